//! Failures that kernels record themselves, and that leave the device usable.
//!
//! Every module has a [`Link`] to its device's one fault record, and launches are logged here. A
//! wait that finds a fault says what happened, and poisons what the failed launches could write.
//!
//! This folder may use `transfer` and `traverse`. Waiting for the device belongs to `device`.

mod attribution;
mod kind;
mod launch_log;
mod launcher;
mod link;
mod poison;
mod record;
mod reports;
mod site;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use nestra_backend::error::Result;
use nestra_backend::{Backend, lock};
use nestra_schema::Path;

pub(crate) use self::attribution::{attribute, explain_loss};
pub(crate) use self::launch_log::LaunchLog;
pub use self::link::{KernelId, LINK_MANGLED, LINK_SYMBOL, Link};

pub use self::poison::PoisonState;
use self::record::Record;
pub(crate) use self::reports::Awaited;
use self::reports::Reports;
use crate::traverse::Site;

/// A value that kernels work on, as far as their faults concern it.
pub(crate) trait DeviceValue: Send + Sync + 'static {
    /// The path to the container of a failed check, if that is in this value. The device is idle,
    /// and the caller keeps it so.
    fn locate(&self, site: &Site) -> Option<Path>;

    fn poison_state(&self) -> &PoisonState;
}

/// What one device keeps for the faults of its kernels.
#[derive(Default)]
pub(crate) struct Faults {
    /// The fault record, which is made when the first module is loaded.
    pub record: OnceLock<Record>,
    /// How many numbers have gone to modules and their kernels.
    numbered: AtomicU32,
    /// The sequence number of the last logged launch. It changes only under the lock of `state`.
    pub launched: AtomicU64,
    /// The lock is held while a logged launch is queued, so whoever holds it keeps such launches
    /// out.
    pub state: Mutex<FaultState>,
    /// The values that kernels can reach without the engine's knowledge, by their host address.
    external: Mutex<BTreeMap<usize, Weak<dyn DeviceValue>>>,
}

#[derive(Default)]
pub(crate) struct FaultState {
    pub log: LaunchLog,
    pub reports: Reports,
    /// Whether a wait has reported the loss of the device, and with it the recorded fault.
    pub reported_loss: bool,
}

impl Faults {
    /// A link without a heap for one more module, which has this many kernels.
    pub fn link(&self, backend: &dyn Backend, kernels: usize) -> Result<Link> {
        /// The numbers below this are those of the built-in kernels.
        const FIRST: u32 = 2;
        let record = match self.record.get() {
            Some(record) => record,
            None => Record::new(backend).map(|new| self.record.get_or_init(|| new))?,
        };
        let before = self
            .numbered
            .fetch_add((1 + kernels + link::SPARE_NUMBERS) as u32, Relaxed);
        Ok(Link {
            faults: record.address(),
            module: before.wrapping_add(FIRST),
            heap: [0; 7],
        })
    }

    /// Registers a value that external kernels can reach. The container of each later fault is
    /// looked for in it, whichever kernel has failed.
    pub fn add_external(&self, value: Weak<dyn DeviceValue>) {
        lock(&self.external).insert(value.as_ptr().addr(), value);
    }

    pub fn remove_external(&self, value: &dyn DeviceValue) {
        lock(&self.external).remove(&std::ptr::from_ref(value).addr());
    }

    pub fn external_values(&self) -> Vec<Arc<dyn DeviceValue>> {
        Vec::from_iter(lock(&self.external).values().filter_map(Weak::upgrade))
    }
}
