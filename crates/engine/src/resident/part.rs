//! Reading and replacing one part of a resident value, without moving the rest.

use std::sync::Arc;

use super::Resident;
use super::download::{Invalid, follow};
use crate::heap::Heap;
use crate::plan::{Layout, plan};
use crate::walk::{Sink, Source};
use crate::{Buffer, HostMirror, steps, transfer};
use nestra_backend::Span;
use nestra_backend::error;
use nestra_backend::error::Result;

/// Some bytes that are known to lie in a value's allocation, annexes or heap blocks.
#[derive(Clone)]
pub struct Part {
    buffer: Arc<Buffer>,
    /// The size of the whole value's layout.
    whole_bytes: usize,
    address: u64,
    bytes: usize,
}

impl Resident {
    /// The root, as a part.
    pub fn root(&self) -> Part {
        Part {
            buffer: self.buffer.clone(),
            whole_bytes: self.layout.bytes,
            address: self.buffer.address(),
            bytes: self.layout.extents[0].bytes(),
        }
    }
}

impl Part {
    /// The memory of the whole value.
    pub fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }

    /// Where it is.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size, without what it points to.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The `bytes` that begin `offset` into it.
    pub fn inside(&self, offset: usize, bytes: usize) -> Self {
        assert!(
            offset + bytes <= self.bytes,
            "a part lies outside its owner"
        );
        Self {
            address: self.address + offset as u64,
            bytes,
            ..self.clone()
        }
    }

    /// The `bytes` at `address`, if they are memory that the value can own. The caller has waited.
    pub fn elsewhere(&self, address: u64, bytes: usize) -> Result<Option<Self>> {
        let offset = address.wrapping_sub(self.buffer.address()) as usize;
        let found = offset.saturating_add(bytes) <= self.whole_bytes || {
            let image = self.image()?;
            let found = image.offset(address, bytes).is_some();
            image.check().map(|()| found)?
        };
        Ok(found.then(|| Self {
            address,
            bytes,
            ..self.clone()
        }))
    }

    /// The number in each of `parts`, which have up to 16 bytes and are few, in one trip over the
    /// bus. The caller has waited.
    pub fn numbers(parts: &[Self]) -> Result<Vec<u128>> {
        let Some(first) = parts.first() else {
            return Ok(Vec::new());
        };
        let span = |(index, part): (usize, &Self)| Span {
            address: part.address,
            staging: 16 * index..16 * index + part.bytes.min(16),
        };
        let spans: Vec<_> = parts.iter().enumerate().map(span).collect();
        let mut staging = first.buffer.engine().staging.lend(16 * parts.len())?;
        staging.fetch(&spans)?;
        let bytes = staging.buffer()?;
        let number = |span: &Span| {
            (bytes[span.staging.clone()].iter().rev())
                .fold(0, |high, &byte| high << 8 | u128::from(byte))
        };
        let numbers = spans.iter().map(number).collect();
        staging.give_back().map(|()| numbers)
    }

    fn image(&self) -> Result<HostMirror> {
        self.buffer.image(self.whole_bytes)
    }

    /// An image, and where the part is in it.
    fn located(&self) -> Result<(HostMirror, usize)> {
        let image = self.image()?;
        let offset = image.offset(self.address, self.bytes);
        image.check()?;
        let freed = || {
            error!(
                InvalidData,
                "a kernel has freed the memory at {:#x} that the part lay in", self.address
            )
        };
        Ok((image, offset.ok_or_else(freed)?))
    }

    /// Like [`Resident::download`].
    ///
    /// # Safety
    /// As there, and the handles are to as many bytes as the part has.
    pub unsafe fn download<K: Sink>(
        &self,
        mut root: impl FnMut() -> K,
    ) -> Result<Result<(), Invalid>> {
        self.buffer.wait()?;
        let (engine, first) = (self.buffer.engine(), root());
        if !first.element().has_children {
            let layout = Layout::bare(first.element(), first.count());
            // SAFETY: the caller gives a fresh handle.
            if unsafe { transfer::stream(engine, self.address, &layout, first) }? {
                return Ok(Ok(()));
            }
            let (image, offset) = self.located()?;
            // SAFETY: the caller gives a fresh handle, and `stream` has let go of the first.
            return unsafe { follow(engine, image, offset, root()) };
        }
        let (image, offset) = self.located()?;
        // SAFETY: the caller gives a fresh handle.
        unsafe { follow(engine, image, offset, first) }
    }

    /// Waits for the launches that use the value, and puts `root` in the part's place. `trace` lists
    /// the pointers of the old part, at an offset of an image. An error before the part's own bytes
    /// are overwritten leaves it whole; a later one poisons the value.
    pub fn update<S: Source>(
        &self,
        root: S,
        trace: impl FnOnce(&HostMirror, usize) -> Vec<u64>,
    ) -> Result<()> {
        let (buffer, engine) = (&self.buffer, self.buffer.engine());
        let has_children = root.element().has_children;
        let (layout, runs) = plan(engine, vec![root])?;
        assert!(
            layout.extents[0].bytes() == self.bytes,
            "a part is replaced by one of its size"
        );
        buffer.settle()?;
        buffer.health().check()?;
        let poison = |cause: &_| {
            buffer
                .health()
                .poison(format!("the update of a part failed: {cause}"))
        };
        if !has_children {
            return transfer::send(engine, self.address, &layout, &runs).inspect_err(poison);
        }

        let annex = buffer.annex(layout.bytes, layout.align)?;
        transfer::send(engine, annex, &layout, &runs)?;
        let mut bytes = vec![0; self.bytes];
        steps::read(engine, annex, &mut bytes)?;
        let old = buffer.is_owner().then(|| self.located()).transpose()?;
        let old = old.map(|(image, offset)| (trace(&image, offset), image));
        steps::write(engine, self.address, &bytes).inspect_err(poison)?;
        old.map_or(Ok(()), |(pointers, image)| {
            Heap::free(engine, &image, pointers)
        })
    }
}
