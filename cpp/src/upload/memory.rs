//! Device memory that several values may point into, and the way from an address to it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Mutex, Weak};

use nestra_backend::error::Result;
use nestra_backend::process::PerProcess;
use nestra_backend::{ALLOCATION_ALIGN, lock};
use nestra_engine::resident::Storage;
use nestra_engine::{Buffer, Engine};

use crate::device::Device;

/// The allocations of one upload, or the one of a growable array. They are freed with the last
/// share.
pub struct DeviceMemory {
    /// The address of the engine that has the memory.
    engine: usize,
    addresses: Vec<Range<u64>>,
    owner: Owner,
}

enum Owner {
    /// The memory of an upload, and the host address of the value that it was made for, which
    /// is 0 for a layout.
    Upload(Arc<Storage>, usize),
    Reserved {
        _memory: Buffer,
    },
}

/// The end of each allocation and the memory that it is part of, by its engine and its start.
type Index = BTreeMap<(usize, u64), (u64, Weak<DeviceMemory>)>;

static INDEX: PerProcess<Mutex<Index>> = PerProcess::new();

/// The header's share in the memory of a growable array.
pub struct Reserved(pub Arc<DeviceMemory>);

impl Reserved {
    /// Gives the share up. Memory that a reset has destroyed, or that belongs to the parent of a
    /// forked process, must not be freed.
    pub fn release(self) {
        if !Device::is_open(self.0.engine) {
            std::mem::forget(self);
        }
    }
}

impl DeviceMemory {
    fn new(engine: &Arc<Engine>, addresses: Vec<Range<u64>>, owner: Owner) -> Arc<Self> {
        let memory = Arc::new(Self {
            engine: Arc::as_ptr(engine).addr(),
            addresses,
            owner,
        });
        let entry =
            |it: &Range<u64>| ((memory.engine, it.start), (it.end, Arc::downgrade(&memory)));
        lock(INDEX.get()).extend(memory.addresses.iter().map(entry));
        memory
    }

    /// The memory of the value at the host address `value`.
    pub(super) fn of(storage: &Arc<Storage>, value: usize) -> Arc<Self> {
        Self::new(
            storage.engine(),
            storage.allocated(),
            Owner::Upload(storage.clone(), value),
        )
    }

    pub(super) fn is_of(&self, storage: &Arc<Storage>) -> bool {
        matches!(&self.owner, Owner::Upload(own, _) if Arc::ptr_eq(own, storage))
    }

    /// The host address of the value that the memory was made for, which may be gone.
    pub(super) fn value(&self) -> Option<usize> {
        match self.owner {
            Owner::Upload(_, value) => Some(value),
            Owner::Reserved { .. } => None,
        }
    }

    fn bytes(&self) -> usize {
        (self.addresses.iter().map(|it| (it.end - it.start) as usize)).sum()
    }

    /// The size of the memory, if it is that of an upload.
    pub(super) fn upload_bytes(&self) -> usize {
        self.value().map_or(0, |_| self.bytes())
    }

    /// New memory of `bytes`, which are zeroed on the device.
    pub fn reserve(engine: &Arc<Engine>, bytes: usize) -> Result<Arc<Self>> {
        let buffer = Buffer::new(engine, bytes, ALLOCATION_ALIGN)?;
        buffer.zero(0..bytes)?;
        let addresses = buffer.address()..buffer.address() + bytes as u64;
        Ok(Self::new(
            engine,
            vec![addresses],
            Owner::Reserved { _memory: buffer },
        ))
    }

    /// The address of the first allocation.
    pub fn address(&self) -> u64 {
        self.addresses[0].start
    }

    /// The memory that a device `address` leads into.
    pub(super) fn at(engine: &Arc<Engine>, address: u64) -> Option<Arc<Self>> {
        let (index, engine) = (lock(INDEX.get()), Arc::as_ptr(engine).addr());
        let (_, (end, memory)) = index.range((engine, 0)..=(engine, address)).next_back()?;
        (address < *end).then(|| memory.upgrade())?
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        let mut index = lock(INDEX.get());
        for addresses in &self.addresses {
            // After a `cudaFree`, the entry may be that of a later upload.
            if let Entry::Occupied(entry) = index.entry((self.engine, addresses.start))
                && ptr::eq(entry.get().1.as_ptr(), self)
            {
                entry.remove();
            }
        }
    }
}

/// The memory of some uploads and growable arrays, each with a number of arrays that lie in it.
#[derive(Clone, Default)]
pub(super) struct MemorySet(BTreeMap<u64, (Arc<DeviceMemory>, usize)>);

impl MemorySet {
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<DeviceMemory>, usize)> {
        self.0.values().map(|(memory, count)| (memory, *count))
    }

    /// The number of arrays in `memory`, if that is one of these.
    pub fn count(&self, memory: &DeviceMemory) -> Option<usize> {
        self.0.get(&memory.address()).map(|(_, count)| *count)
    }

    /// Adds `count` arrays in `memory`.
    pub fn add(&mut self, memory: &Arc<DeviceMemory>, count: usize) {
        (self
            .0
            .entry(memory.address())
            .or_insert_with(|| (memory.clone(), 0)))
        .1 += count;
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Lowers each count by that in `other`, and keeps only the memory whose count is then above 0.
    pub fn subtract(&mut self, other: &Self) {
        self.0.retain(|_, (memory, count)| {
            *count = count.saturating_sub(other.count(memory).unwrap_or(0));
            *count > 0
        });
    }

    /// Moves all of `other` into this set.
    pub fn append(&mut self, other: &mut Self) {
        self.0.extend(std::mem::take(&mut other.0));
    }

    /// Takes out the memory that is not in `other`.
    pub fn remove_all_but(&mut self, other: &Self) -> Self {
        let all = std::mem::take(&mut self.0).into_iter();
        let removed;
        (self.0, removed) = all.partition(|(key, _)| other.0.contains_key(key));
        Self(removed)
    }

    /// The size of all the memory.
    pub fn bytes(&self) -> usize {
        self.iter().map(|(it, _)| it.bytes()).sum()
    }

    /// The same, without the memory of growable arrays.
    pub fn upload_bytes(&self) -> usize {
        self.iter().map(|(it, _)| it.upload_bytes()).sum()
    }

    pub fn addresses(&self) -> Vec<Range<u64>> {
        self.iter()
            .flat_map(|(it, _)| it.addresses.clone())
            .collect()
    }

    /// Whether one allocation has all `bytes` at `address`.
    pub fn contain(&self, address: u64, bytes: usize) -> bool {
        let mut all = self.iter().flat_map(|(it, _)| &it.addresses);
        all.any(|it| it.contains(&address) && bytes as u64 <= it.end - address)
    }
}
