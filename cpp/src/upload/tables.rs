//! The tables of row pointers of pitched layouts. Kernels can move rows between them and values.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::Buffer;
use nestra_engine::resident::Storage;
use rustc_hash::FxHashSet;

use super::memory::{DeviceMemory, MemorySet};
use super::registry::{Entry, Registry};
use crate::device::Device;

pub(super) static TABLES: Registry<RowPointers> = Registry::new();

/// A table of pointers on the device, and the memory that it keeps alive.
pub struct RowPointers {
    pub(super) device: Arc<Device>,
    pub buffer: Arc<Buffer>,
    pub rows: usize,
    /// The memory of the layout's own rows.
    own: Arc<DeviceMemory>,
    /// The memory of the rows that kernels are known to have moved here.
    borrowed: Mutex<MemorySet>,
    _entry: Entry<Self>,
}

impl RowPointers {
    /// Takes over a `buffer` with pointers to some `rows`, which lie in `storage`.
    pub fn new(
        device: &Arc<Device>,
        buffer: Arc<Buffer>,
        rows: usize,
        storage: &Arc<Storage>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            device: device.clone(),
            buffer,
            rows,
            own: DeviceMemory::of(storage, 0),
            borrowed: Mutex::default(),
            _entry: TABLES.add(this),
        })
    }

    /// The tables on `device`.
    pub(super) fn all(device: &Arc<Device>) -> Vec<Arc<Self>> {
        let all = (TABLES.addresses().into_iter()).filter_map(|it| TABLES.get(it));
        all.filter(|it| Arc::ptr_eq(&it.device, device)).collect()
    }

    /// The pointers as they are now.
    pub fn read(&self) -> Result<Vec<u64>> {
        self.buffer.check_not_freed()?;
        (self.device.engine.transfers()).read_vec(self.buffer.address(), self.rows)
    }

    /// The size of the other uploads that the table keeps alive.
    pub fn borrowed_bytes(&self) -> usize {
        lock(&self.borrowed).upload_bytes()
    }

    /// Whether a value or another table keeps the layout's own rows alive.
    pub fn has_lent_rows(&self) -> bool {
        Arc::strong_count(&self.own) > 1
    }

    /// Keeps alive what the table points to in `memory`. Returns what it has kept and needs no more.
    pub(super) fn adopt(&self, memory: &MemorySet) -> MemorySet {
        let (own, mut used) = (self.own_addresses(), MemorySet::default());
        // A table that cannot be read is lost, with its device or to `cudaFree`.
        let pointers = self.read().unwrap_or_default().into_iter();
        let foreign = pointers.filter(|it| !own.contains(it));
        let mut borrowed = lock(&self.borrowed);
        for held in foreign.filter_map(|it| DeviceMemory::at(&self.device.engine, it)) {
            if memory.count(&held).or(borrowed.count(&held)).is_some() {
                used.add(&held, 1);
            }
        }
        std::mem::replace(&mut *borrowed, used).remove_all_but(&borrowed)
    }

    /// Gives up the memory from which kernels may have moved rows to somewhere else. There is none if the
    /// table still has all its own rows, in any order.
    pub(super) fn take_memory(&self) -> MemorySet {
        let (own, mut memory) = (
            self.own_addresses(),
            std::mem::take(&mut *lock(&self.borrowed)),
        );
        if let Ok(pointers) = self.read() {
            let kept = FxHashSet::from_iter(pointers.into_iter().filter(|it| own.contains(it)));
            if kept.len() < self.rows {
                memory.add(&self.own, 0);
            }
        }
        memory
    }

    fn own_addresses(&self) -> Range<u64> {
        self.own.address()..self.own.address() + self.own.upload_bytes() as u64
    }
}
