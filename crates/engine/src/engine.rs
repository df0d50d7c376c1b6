//! One open device: its backend, its lanes and its memory.

mod annexes;
mod buffer;
mod streams;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use buffer::Buffer;
pub use streams::{Access, Stream};

use crate::fault::Faults;
use crate::heap;
use crate::threads::MAX_THREADS;
use crate::transfer::{DEFAULT_PINNED_BYTES, LEAST_PINNED_BYTES, StagingPool};
use nestra_backend::error;
use nestra_backend::error::{Error, Result};
use nestra_backend::settings::setting;
use nestra_backend::{ALLOCATION_ALIGN, Backend};

/// Everything that the handles of one device share.
pub struct Engine {
    pub(crate) heap: heap::State,
    pub(crate) faults: Faults,
    pub(crate) staging: StagingPool,
    streams: streams::Streams,
    backend: Arc<dyn Backend>,
    threads: AtomicUsize,
    live_bytes: AtomicUsize,
}

impl Engine {
    /// Starts an engine on `backend`, with the limits that the environment sets.
    pub fn new(backend: Arc<dyn Backend>) -> Result<Arc<Self>> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let engine = Self::with_threads(
            backend,
            setting("NESTRA_THREADS", 1 << 16)?.unwrap_or(cores),
        );
        if let Some(mebibytes) = setting("NESTRA_PINNED_MIB", 1 << 30)? {
            engine.set_pinned_limit(mebibytes << 20)?;
        }
        Ok(engine)
    }

    /// Starts an engine whose transfers use at most `threads` threads.
    pub fn with_threads(backend: Arc<dyn Backend>, threads: usize) -> Arc<Self> {
        Arc::new(Self {
            heap: heap::State::default(),
            faults: Faults::default(),
            staging: StagingPool::new(backend.clone(), DEFAULT_PINNED_BYTES),
            streams: Default::default(),
            backend,
            threads: threads.clamp(1, MAX_THREADS).into(),
            live_bytes: AtomicUsize::new(0),
        })
    }

    /// The backend.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub(crate) fn shared_backend(&self) -> Arc<dyn Backend> {
        self.backend.clone()
    }

    /// The most threads that a transfer uses.
    pub fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    /// Lets later transfers use up to `threads`, the caller included.
    pub fn set_thread_limit(&self, threads: usize) -> Result<()> {
        if threads == 0 {
            return Err(error!(
                InvalidArgument,
                "cannot limit transfers to 0 threads: the caller counts as one"
            ));
        }
        self.threads.store(threads.min(MAX_THREADS), Relaxed);
        Ok(())
    }

    /// Keeps the lanes within `bytes` of pinned memory.
    pub fn set_pinned_limit(&self, bytes: usize) -> Result<()> {
        if bytes < LEAST_PINNED_BYTES {
            return Err(error!(
                InvalidArgument,
                "cannot limit pinned memory to {bytes} bytes: transfers need {LEAST_PINNED_BYTES}"
            ));
        }
        self.staging.set_limit(bytes);
        Ok(())
    }

    /// The pinned memory that the lanes hold now.
    pub fn pinned_bytes(&self) -> usize {
        self.staging.pinned_bytes()
    }

    /// The device memory that [`Buffer`]s hold now.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes.load(Relaxed)
    }

    /// Refuses a size that even the empty device could not hold.
    pub(crate) fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes > self.backend.info().memory_bytes {
            return Err(self.out_of_memory(bytes));
        }
        Ok(())
    }

    /// Allocates `bytes` at a multiple of `align`.
    pub(crate) fn allocate(self: &Arc<Self>, bytes: usize, align: usize) -> Result<Buffer> {
        let reserved = bytes.max(1) + align.saturating_sub(ALLOCATION_ALIGN);
        let mut start = self.backend.allocate(reserved)?;
        if start.is_none() && self.heap().may_trim() {
            self.heap().trim()?;
            start = self.backend.allocate(reserved)?;
        }
        let start = start.ok_or_else(|| self.out_of_memory(reserved))?;
        Buffer::new(self.clone(), start, reserved, align)
    }

    fn out_of_memory(&self, needed: usize) -> Error {
        let info = self.backend.info();
        let more = if needed == usize::MAX { "over " } else { "" };
        match self.backend.free_bytes() {
            Ok(free) => error!(
                OutOfMemory,
                "out of memory on {}: {more}{needed} bytes are needed, and {free} of {} are free",
                info.name,
                info.memory_bytes
            ),
            Err(error) => error,
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Kernels that are still queued may need the heap, its thread and the fault record.
        if self.faults.is_linked() {
            let _ = self.backend.wait();
        }
    }
}
