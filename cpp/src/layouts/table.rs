//! A table of pointers to the rows of a pitched layout, for kernels that take a `T**`.

use std::sync::Arc;

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::Buffer;
use nestra_engine::resident::Storage;

use super::rows::Reader;
use super::transfer::Placement;
use crate::device::Device;
use crate::given::Pointee;
use crate::upload::RowPointers;

/// The table in device memory. A kernel may reorder its pointers.
pub struct Table {
    pub pointers: Arc<RowPointers>,
}

impl Placement {
    fn row_address(&self, row: usize) -> u64 {
        self.data + (row * self.shape.pitch) as u64
    }
}

impl Table {
    /// A table that points to the rows of `placement` in order. It keeps the address of `old` if
    /// that has room for them.
    pub fn new(
        device: &Arc<Device>,
        (storage, placement): (&Arc<Storage>, &Placement),
        old: Option<&Self>,
    ) -> Result<Self> {
        let (engine, rows) = (&device.engine, placement.shape.rows);
        let has_room = |old: &&Self| 8 * rows <= old.bytes() && !old.pointers.buffer.was_freed();
        let buffer = match old.filter(has_room) {
            Some(old) => old.pointers.buffer.clone(),
            None => Buffer::new(engine, 8 * rows.max(1), 8)?.into(),
        };
        let pointers = (0..rows).map(|row| placement.row_address(row).to_le_bytes());
        let pointers: Vec<_> = pointers.collect();
        engine
            .transfers()
            .write(buffer.address(), pointers.as_flattened())?;
        let pointers = RowPointers::new(device, buffer, rows, storage);
        Ok(Self { pointers })
    }

    /// The table's address, unless the program has freed it.
    pub fn address(&self) -> Result<u64> {
        let buffer = &self.pointers.buffer;
        buffer.expose();
        buffer.check_not_freed().map(|()| buffer.address())
    }

    pub fn bytes(&self) -> usize {
        let addresses = self.pointers.buffer.addresses();
        (addresses.end - addresses.start) as usize
    }

    /// A table moves only when it has outgrown its place, so it gets no proxy.
    pub fn pointee(&self) -> Pointee {
        Pointee {
            address: self.pointers.buffer.address(),
            layout: None,
            is_shared: false,
        }
    }

    /// Fails if a kernel has changed any pointer.
    pub fn check_unchanged(&self, placement: &Placement, host: &Reader<'_>) -> Result<()> {
        let mut pointers = self.pointers.read()?.into_iter().enumerate();
        match pointers.find(|&(row, pointer)| pointer != placement.row_address(row)) {
            None => Ok(()),
            Some((row, _)) => Err(error!(
                InvalidData,
                "{}: a kernel changed the pointer to row {row}. `download()` follows such pointers",
                host.failure()
            )),
        }
    }

    /// Writes to `order` the stored row that each pointer now points to.
    pub fn follow(&self, placement: &Placement, order: &mut [usize]) -> Result<()> {
        let mut taken = vec![false; self.pointers.rows];
        for ((row, pointer), place) in self.pointers.read()?.into_iter().enumerate().zip(order) {
            *place = pointer.wrapping_sub(placement.data) as usize / placement.shape.pitch;
            let why = match taken.get_mut(*place) {
                Some(true) => "leads to the same row as an earlier one",
                Some(taken) if placement.row_address(*place) == pointer => {
                    *taken = true;
                    continue;
                }
                _ => {
                    "is not the start of a row of this upload. Have a kernel put its own row back, or `update`"
                }
            };
            return Err(error!(
                InvalidData,
                "cannot read the pitched rows in their order: the pointer to row {row}, {pointer:#x}, {why}"
            ));
        }
        Ok(())
    }
}
