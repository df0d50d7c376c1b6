//! What one download keeps beside the value: the shared values that it is building.
//!
//! The bytes are checked whole first, which also tells which shared values are still reached.
//! Each of those is made blank, handed to the pointers that lead to it, and overwritten in place.

use std::cell::Cell;
use std::sync::{Mutex, OnceLock};
use std::thread::LocalKey;

use nestra_backend::lock;
use nestra_engine::traverse::Pool;

use super::scope::{Scope, State};
use super::{SharedType, SinkRun};
use crate::shape::Traits;

/// The pools of an upload, each with the Rust type of its objects.
pub(crate) type Pools = Vec<(SharedType, Pool)>;

pub struct DownloadState {
    traits: Traits,
    pub(crate) validates_first: bool,
    pools: Pools,
    begun: OnceLock<()>,
    /// One for each pool.
    built: OnceLock<Vec<Built>>,
    /// Copies of the addresses in `built`, which runs that are being overwritten lie in.
    runs: Mutex<Vec<Vec<usize>>>,
}

struct Built {
    reached: Vec<bool>,
    first: Option<usize>,
    /// The host address of each value, or zero if nothing reaches it.
    addresses: OnceLock<Vec<usize>>,
}

impl State for DownloadState {
    const CURRENT: &'static LocalKey<Cell<*const Self>> = {
        thread_local!(static CURRENT: Cell<*const DownloadState> = const { Cell::new(std::ptr::null()) });
        &CURRENT
    };
}

impl DownloadState {
    pub(crate) fn new(traits: Traits, validates_first: bool, pools: Pools) -> Self {
        let (begun, built, runs) = Default::default();
        Self {
            traits,
            validates_first,
            pools,
            begun,
            built,
            runs,
        }
    }

    /// Makes this the current download while `body` runs. No handle made in it may be used later.
    pub fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        // SAFETY: only handles take the scope, and their constructors ask for that promise.
        unsafe { Scope::new(self) }.enter(body)
    }

    /// Runs `body` as if no download were going on, so that its blanks lead to no shared value.
    pub fn outside<R>(body: impl FnOnce() -> R) -> R {
        Scope::<Self>::none().enter(body)
    }

    /// Whether the thread's download has shared values.
    pub fn shares() -> bool {
        Scope::<Self>::current()
            .get()
            .is_some_and(|this| !this.pools.is_empty())
    }

    pub(super) fn is_thread_bound(&self) -> bool {
        self.traits.intersects(Traits::UNSYNC | Traits::FOREIGN)
    }

    /// Notes that a walk is about to overwrite something.
    pub(super) fn begin(&self) {
        self.begun.get_or_init(|| ());
    }

    /// If not, every blank still is one.
    pub fn has_begun(&self) -> bool {
        self.begun.get().is_some()
    }

    /// Makes a placeholder for each shared object that is `reached`, and gives the run of each pool.
    pub(crate) fn build_pools(&self, reached: Vec<Vec<bool>>) -> Vec<SinkRun> {
        let built = reached.into_iter().map(|reached| Built {
            first: reached.iter().position(|&it| it),
            reached,
            addresses: OnceLock::new(),
        });
        self.built.get_or_init(|| built.collect());

        let runs = self.pools.iter().enumerate().map(|(number, (shared, _))| {
            let mut addresses = self.addresses(number).to_vec();
            // SAFETY: `self` keeps the addresses and the values. Until the walks end, pointers to
            // the values are only cloned and dropped, and no code of the user's is given one.
            let run = unsafe { shared.writing(&mut addresses) };
            lock(&self.runs).push(addresses);
            run
        });
        runs.collect()
    }

    /// A blank may hold pointers into other pools, which are then made first. It never needs one
    /// into its own, since it is its type's shallowest value.
    fn addresses(&self, pool: usize) -> &[usize] {
        let Some(built) = self.built.get() else {
            return &[];
        };
        let placeholder = |&reached: &bool| {
            if reached {
                self.pools[pool].0.placeholder()
            } else {
                0
            }
        };
        (built[pool].addresses)
            .get_or_init(|| built[pool].reached.iter().map(placeholder).collect())
    }

    /// The host address of the shared value at a device address.
    #[inline]
    pub fn object(type_key: SharedType, address: u64) -> Option<usize> {
        let scope = Scope::<Self>::current();
        let this = scope.get()?;
        let pool = this.pools.iter().position(|pool| pool.0 == type_key)?;
        let index = this.pools[pool].1.index_of(address)?;
        this.addresses(pool)
            .get(index)
            .copied()
            .filter(|&at| at != 0)
    }

    /// The host address of any shared value of `class`, for a blank pointer to lead to.
    #[inline]
    pub fn any_object(type_key: SharedType) -> Option<usize> {
        let scope = Scope::<Self>::current();
        let this = scope.get()?;
        let pool = this.pools.iter().position(|pool| pool.0 == type_key)?;
        let first = this.built.get()?[pool].first?;
        Some(this.addresses(pool)[first])
    }
}

impl Drop for DownloadState {
    fn drop(&mut self) {
        for (pool, built) in self.pools.iter().zip(self.built.take().unwrap_or_default()) {
            let addresses = built.addresses.into_inner().unwrap_or_default();
            for address in addresses.into_iter().filter(|&at| at != 0) {
                // SAFETY: it came from `placeholder`, and `built` is gone.
                unsafe { pool.0.release(address) };
            }
        }
    }
}
