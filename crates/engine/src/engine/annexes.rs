//! Further memory of a value, for parts that were replaced by ones of another shape.
//!
//! Parts go one behind the other into a few growing annexes. Now and then the value's pointers are
//! traced, and an annex that none leads into is freed, so replacing costs constant time on average.

use std::ops::Range;

use super::Buffer;
use crate::HostMirror;
use nestra_backend::error::Result;
use nestra_backend::lock;

/// The least size of an annex, and of all of them before any is looked at for freeing.
const LEAST_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Annexes {
    all: Vec<Buffer>,
    /// The addresses of the newest that are still free.
    rest: Range<u64>,
    /// The size of all that were kept the last time.
    kept_bytes: usize,
}

impl Annexes {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn bytes(&self) -> usize {
        self.all.iter().map(Buffer::room).sum()
    }
}

impl Buffer {
    fn addresses(&self) -> Range<u64> {
        self.address()..self.address() + self.room() as u64
    }

    /// An image of the buffer, its annexes and the heap, which fetches what is read of it.
    pub fn image(&self, len: usize) -> Result<HostMirror> {
        let annexes = lock(&self.annexes)
            .all
            .iter()
            .map(Self::addresses)
            .collect();
        HostMirror::spanning(self.engine(), self.address(), len, annexes)
    }

    /// The same, for all of the buffer.
    pub fn whole_image(&self) -> Result<HostMirror> {
        self.image(self.room())
    }

    /// Room for `bytes` at a multiple of `align`. Nothing is using the value.
    pub(crate) fn annex(&self, bytes: usize, align: usize) -> Result<u64> {
        let place = |rest: &Range<u64>| rest.start.next_multiple_of(align as u64);
        let fits = |rest: &Range<u64>| place(rest) + bytes as u64 <= rest.end;
        if !fits(&lock(&self.annexes).rest) {
            self.free_unreached()?;
            // Allocating may settle, and that may look into this value, so it is not locked yet.
            let least = LEAST_BYTES.max(lock(&self.annexes).bytes() / 16);
            let annex = self.engine().allocate(bytes.max(least), align)?;
            let mut annexes = lock(&self.annexes);
            annexes.rest = annex.addresses();
            annexes.all.push(annex);
        }
        let mut annexes = lock(&self.annexes);
        let address = place(&annexes.rest);
        annexes.rest.start = address + bytes as u64;
        Ok(address)
    }

    fn free_unreached(&self) -> Result<()> {
        let annexes = lock(&self.annexes);
        if annexes.bytes()
            <= (2 * annexes.kept_bytes)
                .max(self.room() / 2)
                .max(LEAST_BYTES)
        {
            return Ok(());
        }
        drop(annexes);
        let image = self.whole_image()?;
        let mut pointers = lock(&self.tracer)
            .as_ref()
            .map_or(Vec::new(), |trace| trace(&image));
        image.check()?;
        pointers.sort_unstable();
        let mut annexes = lock(&self.annexes);
        annexes.all.retain(|annex| {
            let first = pointers.partition_point(|&at| at < annex.address());
            pointers
                .get(first)
                .is_some_and(|at| annex.addresses().contains(at))
        });
        (annexes.rest, annexes.kept_bytes) = (0..0, annexes.bytes());
        Ok(())
    }

    /// Frees all annexes. Nothing is using the value, which is about to be overwritten.
    pub(crate) fn free_annexes(&self) {
        *lock(&self.annexes) = Annexes::default();
    }
}
