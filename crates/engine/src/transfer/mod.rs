//! Moves planned values over PCIe, in both directions, through a ring of pinned staging buffers.
//!
//! This folder may use `plan`, `walk`, `mirror` and `threads`. It knows nothing of who owns the
//! device memory. It waits for launches only in an upload whose zeros the device makes, since that
//! work goes on the main stream.

mod autotuner;
mod bytes;
mod chained_offsets;
mod download;
mod partial;
mod placed;
mod ring;
mod speculative;
mod staging;
mod upload;
mod writer;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use nestra_backend::error::Result;
use nestra_backend::{Backend, error};

use self::autotuner::Autotuner;
pub(crate) use self::download::{download_mirrored, download_planned};
pub use self::partial::Route;
pub(crate) use self::placed::Addresses;
pub use self::placed::PlacedPlan;
pub(crate) use self::staging::Lease;
use self::staging::{DEFAULT_PINNED_BYTES, LEAST_PINNED_BYTES, StagingPool};
pub use self::writer::SparseWriter;
use crate::plan::Planner;
use crate::threads::MAX_THREADS;

/// What all transfers of one device share.
pub struct Transfers {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) staging: StagingPool,
    autotuner: Mutex<Autotuner>,
    threads: AtomicUsize,
}

impl Transfers {
    pub(crate) fn new(backend: Arc<dyn Backend>, threads: usize) -> Self {
        Self {
            staging: StagingPool::new(backend.clone(), DEFAULT_PINNED_BYTES),
            backend,
            autotuner: Mutex::default(),
            threads: threads.clamp(1, MAX_THREADS).into(),
        }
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

    /// Keeps the staging buffers within `bytes` of pinned memory.
    pub fn set_pinned_limit(&self, bytes: usize) -> Result<()> {
        if bytes < LEAST_PINNED_BYTES {
            return Err(error!(
                InvalidArgument,
                "cannot limit pinned memory to {bytes} bytes: transfers need {LEAST_PINNED_BYTES}"
            ));
        }
        self.backend.check_process()?;
        self.staging.set_limit(bytes);
        Ok(())
    }

    /// The pinned memory that the staging buffers hold now.
    pub fn pinned_bytes(&self) -> usize {
        self.staging.pinned_bytes()
    }

    /// A planner with the present limits. It gives each run its own place if they are `separate`.
    pub(crate) fn planner(&self, separate: bool) -> Planner<'_> {
        Planner {
            backend: &*self.backend,
            threads: self.threads(),
            separate,
        }
    }
}
