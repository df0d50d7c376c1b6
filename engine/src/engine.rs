//! One open device: its backend, its lanes and its memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::backend::{ALLOCATION_ALIGN, Backend};
use crate::error;
use crate::error::{Error, Result};
use crate::threads::MAX_THREADS;
use crate::transfer::Lanes;

/// Everything that the handles of one device share.
pub struct Engine {
    pub(crate) lanes: Lanes,
    backend: Arc<dyn Backend>,
    threads: usize,
    live_bytes: AtomicUsize,
}

impl Engine {
    /// Starts an engine on `backend`.
    pub fn new(backend: Arc<dyn Backend>) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::with_threads(backend, cores)
    }

    /// Starts an engine whose transfers use at most `threads` threads.
    pub fn with_threads(backend: Arc<dyn Backend>, threads: usize) -> Arc<Self> {
        Arc::new(Self {
            lanes: Lanes::new(backend.clone()),
            backend,
            threads: threads.clamp(1, MAX_THREADS),
            live_bytes: AtomicUsize::new(0),
        })
    }

    /// The backend.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// The most threads that a transfer uses.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The device memory that [`Buffer`]s hold now.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes.load(Relaxed)
    }

    /// Refuses a size that even the empty device could not hold.
    pub(crate) fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes > self.backend.about().memory_bytes {
            return Err(self.out_of_memory(bytes));
        }
        Ok(())
    }

    /// Allocates `bytes` at a multiple of `align`.
    pub(crate) fn allocate(self: &Arc<Self>, bytes: usize, align: usize) -> Result<Buffer> {
        let reserved = bytes.max(1) + align.saturating_sub(ALLOCATION_ALIGN);
        let Some(start) = self.backend.allocate(reserved)? else {
            return Err(self.out_of_memory(reserved));
        };
        self.live_bytes.fetch_add(reserved, Relaxed);
        Ok(Buffer {
            engine: self.clone(),
            start,
            reserved,
            address: start.next_multiple_of(align as u64),
        })
    }

    fn out_of_memory(&self, needed: usize) -> Error {
        let about = self.backend.about();
        let more = if needed == usize::MAX { "over " } else { "" };
        match self.backend.free_bytes() {
            Ok(free) => error!(
                OutOfMemory,
                "out of memory on {}: {more}{needed} bytes are needed, and {free} of {} are free",
                about.name,
                about.memory_bytes
            ),
            Err(error) => error,
        }
    }
}

/// Device memory. Dropping it frees it once the launches queued so far have ended.
pub struct Buffer {
    engine: Arc<Engine>,
    start: u64,
    reserved: usize,
    address: u64,
}

impl Buffer {
    /// The device that the memory is on.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// The device address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Whether the buffer can hold `bytes` at `align` without being more than half empty.
    pub(crate) fn suits(&self, bytes: usize, align: usize) -> bool {
        let room = self.reserved - (self.address - self.start) as usize;
        (room / 2..=room).contains(&bytes) && self.address.is_multiple_of(align as u64)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.engine.backend.free(self.start);
        self.engine.live_bytes.fetch_sub(self.reserved, Relaxed);
    }
}
