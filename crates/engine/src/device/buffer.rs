//! One allocation of device memory.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use nestra_backend::error::Result;
use nestra_backend::{ALLOCATION_ALIGN, error};

use super::Engine;
use super::last_uses::LastUses;
use crate::capacity::out_of_memory;

/// Device memory. Dropping it frees it, once the launches queued so far have ended.
pub struct Buffer {
    engine: Arc<Engine>,
    /// The allocation itself, which may begin before `address` to align that.
    start: u64,
    reserved: usize,
    address: u64,
    /// The buffer's entry in the heap's list of uploads, if that is kept.
    listed: Option<usize>,
    pub(crate) uses: LastUses,
    /// The driver's number for the allocation, once it has been [exposed](Self::expose).
    id: OnceLock<Option<u64>>,
}

/// The size of an allocation that has room for `bytes` at a multiple of `align`.
fn reserved_bytes(bytes: usize, align: usize) -> usize {
    bytes.max(1) + align.saturating_sub(ALLOCATION_ALIGN)
}

impl Buffer {
    /// Allocates `bytes` at a multiple of `align`. If the device is full, it trims the heap first.
    pub fn new(engine: &Arc<Engine>, bytes: usize, align: usize) -> Result<Self> {
        let mut buffer = Self::if_room(engine, bytes, align)?;
        if buffer.is_none() && engine.heap.may_trim() {
            engine.trim_heap()?;
            buffer = Self::if_room(engine, bytes, align)?;
        }
        buffer.ok_or_else(|| out_of_memory(engine.backend(), reserved_bytes(bytes, align)))
    }

    /// Like [`new`](Self::new), but returns `None` if the device is full, and leaves the heap
    /// alone.
    pub(crate) fn if_room(
        engine: &Arc<Engine>,
        bytes: usize,
        align: usize,
    ) -> Result<Option<Self>> {
        let reserved = reserved_bytes(bytes, align);
        let Some(start) = engine.backend().allocate(reserved)? else {
            return Ok(None);
        };
        engine.uploaded_bytes.fetch_add(reserved, Relaxed);
        let mut buffer = Self {
            engine: engine.clone(),
            start,
            reserved,
            address: start.next_multiple_of(align as u64),
            listed: None,
            uses: LastUses::default(),
            id: OnceLock::new(),
        };
        buffer.listed = engine.heap.add_upload(start, reserved)?;
        Ok(Some(buffer))
    }

    /// The device that the memory is on.
    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// The device address of the first byte.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Notes that a C++ program gets the address, which by old habit it may give to `cudaFree`.
    pub fn expose(&self) {
        self.id.get_or_init(|| self.present_id());
    }

    fn present_id(&self) -> Option<u64> {
        self.engine.backend().allocation_id(self.start).ok()
    }

    /// Whether the program has freed the memory, whose addresses may now be those of another
    /// allocation.
    pub fn was_freed(&self) -> bool {
        let first = self.id.get().copied().flatten();
        first.is_some_and(|first| self.present_id().is_some_and(|now| now != first))
    }

    /// Fails if the memory [was freed](Self::was_freed).
    pub fn check_not_freed(&self) -> Result<()> {
        match self.was_freed() {
            false => Ok(()),
            true => Err(error!(
                InvalidArgument,
                "the upload is gone, since the program has given its device pointer {:#x} to \
                 `cudaFree`. Remove that call: the handle frees its own memory",
                self.address
            )),
        }
    }

    /// Sets the bytes at `offsets` to zero on the device, and waits until they are.
    ///
    /// # Panics
    /// If the offsets lie outside the buffer.
    pub fn zero(&self, offsets: Range<usize>) -> Result<()> {
        assert!(
            offsets.end <= self.capacity(),
            "a range lies outside its buffer"
        );
        let backend = self.engine.backend();
        backend.zero(self.address + offsets.start as u64, offsets.len())?;
        backend.main_stream().wait()
    }

    /// How many bytes there are from the address on.
    pub(crate) fn capacity(&self) -> usize {
        self.reserved - (self.address - self.start) as usize
    }

    /// The device addresses of the whole buffer.
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.capacity() as u64
    }

    /// Whether the buffer can hold `bytes` at `align`.
    pub(crate) fn fits(&self, bytes: usize, align: usize) -> bool {
        bytes <= self.capacity() && self.address.is_multiple_of(align as u64)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let (engine, backend) = (&self.engine, self.engine.backend());
        if let Some(entry) = self.listed {
            engine.heap.remove_upload(entry);
        }
        engine.uploaded_bytes.fetch_sub(self.reserved, Relaxed);
        if self.was_freed() {
            return;
        }
        // A free goes behind the main stream, and behind the other streams that use the memory.
        let stream = (engine.free_stream.get()).filter(|_| !self.uses.is_empty());
        let stream = stream.filter(|stream| {
            let ordered = (backend.main_stream().record_event())
                .and_then(|event| stream.wait_event(&*event))
                .and_then(|()| self.uses.order(&***stream, None, true));
            ordered.inspect_err(|_| _ = backend.wait()).is_ok()
        });
        backend.free(stream.map(|stream| stream.handle()), self.start);
    }
}
