//! What one download keeps beside the value: the shared objects that it is building.
//!
//! A value with shared objects is validated first, which also tells which of them are still reached.
//! Each of those starts as a placeholder, is handed to the pointers that lead to it, and is overwritten
//! in place.
//!
//! Invariants:
//! 1. The state owns one strong count of each object in `objects`.
//! 2. Until the walks end, pointers to those objects are only cloned and dropped. No code of the user's
//!    is given one, so nothing reads an object while it is being written.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;
use std::thread::LocalKey;

use nestra_engine::resident::HostTarget;
use nestra_engine::traverse::Pool;

use super::scope::{self, State};
use super::shared::clone_at;
use super::{SharedPointer, SharedType, SinkRun};
use crate::shape::{Nested, Traits};

/// The pools of an upload, each with the Rust type of its objects.
pub(crate) type Pools = Vec<(SharedType, Pool)>;

pub struct DownloadState {
    traits: Traits,
    validates_first: bool,
    pools: Pools,
    begun: OnceLock<()>,
    /// The host's side of each pool.
    objects: OnceLock<Vec<HostPool>>,
}

struct HostPool {
    reached: Vec<bool>,
    first_reached: Option<usize>,
    /// The host address of each object, or zero if nothing leads to it.
    addresses: OnceLock<Vec<usize>>,
}

impl State for DownloadState {
    const CURRENT: &'static LocalKey<Cell<*const Self>> = {
        thread_local!(static CURRENT: Cell<*const DownloadState> = const { Cell::new(ptr::null()) });
        &CURRENT
    };
}

impl DownloadState {
    pub(crate) fn new(traits: Traits, validates_first: bool, pools: Pools) -> Self {
        let (begun, objects) = Default::default();
        Self {
            traits,
            validates_first,
            pools,
            begun,
            objects,
        }
    }

    /// Runs `body` as if no download were going on, so that its placeholders lead to no shared object.
    pub fn outside<R>(body: impl FnOnce() -> R) -> R {
        scope::enter(None::<&Self>, body)
    }

    /// Whether the thread's download has shared objects.
    pub fn has_shared_values() -> bool {
        scope::with(|this: Option<&Self>| this.is_some_and(|this| !this.pools.is_empty()))
    }

    pub(super) fn is_thread_bound(&self) -> bool {
        (self.traits).intersects(Traits::NOT_SYNC | Traits::THREAD_BOUND_FIELD)
    }

    /// Notes that a walk is about to overwrite something.
    pub(super) fn begin(&self) {
        self.begun.get_or_init(|| ());
    }

    /// Whether a walk may have overwritten something.
    pub fn has_begun(&self) -> bool {
        self.begun.get().is_some()
    }

    /// The host addresses of a pool's objects, which are made on the first call. A placeholder may hold
    /// pointers into other pools, which are then made first. It never needs one into its own pool,
    /// since it is its type's shallowest value.
    fn addresses(&self, pool: usize) -> &[usize] {
        let Some(objects) = self.objects.get() else {
            return &[];
        };
        let placeholder = self.pools[pool].0.methods.placeholder;
        let make = |&reached: &bool| if reached { placeholder() } else { 0 };
        (objects[pool].addresses).get_or_init(|| objects[pool].reached.iter().map(make).collect())
    }

    /// A new pointer to the object that `choose` picks from the current download's pool of `P`.
    #[inline]
    fn pointer<P: SharedPointer>(choose: impl FnOnce(&Self, usize) -> Option<usize>) -> Option<P> {
        scope::with(|this: Option<&Self>| {
            let (this, shared) = (this?, SharedType::of::<P>());
            let pool = this.pools.iter().position(|pool| pool.0 == shared)?;
            let index = choose(this, pool)?;
            let address = *this.addresses(pool).get(index)?;
            // SAFETY: the pool has the type `P`, and by invariant 1 the object is alive.
            (address != 0).then(|| unsafe { clone_at(address) })
        })
    }

    /// A new pointer to the shared object that has a device address.
    #[inline]
    pub(crate) fn object<P: SharedPointer>(address: u64) -> Option<P> {
        Self::pointer(|this, pool| this.pools[pool].1.index_of(address))
    }

    /// A new pointer to any shared object of its type, which is cheaper than a new placeholder.
    #[inline]
    pub(crate) fn any_object<P: SharedPointer>() -> Option<P> {
        Self::pointer(|this, pool| this.objects.get()?[pool].first_reached)
    }
}

impl Drop for DownloadState {
    fn drop(&mut self) {
        let pools = self.objects.take().unwrap_or_default();
        for ((shared, _), pool) in self.pools.iter().zip(pools) {
            let addresses = pool.addresses.into_inner().unwrap_or_default();
            for address in addresses.into_iter().filter(|&at| at != 0) {
                // SAFETY: this gives up the count of invariant 1, once.
                unsafe { (shared.methods.release)(address) };
            }
        }
    }
}

/// The host values that a download overwrites, with their type erased.
pub struct Target<'v> {
    state: &'v DownloadState,
    /// Makes a run of the values, given how many of them are the user's.
    root: Box<dyn FnMut(usize) -> SinkRun<'v> + 'v>,
    existing: usize,
    /// The addresses that the pools' runs lie in.
    pool_addresses: Vec<Vec<usize>>,
}

impl<'v> Target<'v> {
    /// The first `existing` of `values` are the user's, and the others are placeholders.
    pub fn new<T: Nested>(state: &'v DownloadState, values: &'v mut [T], existing: usize) -> Self {
        let values = ptr::from_mut(values);
        // SAFETY: the values are borrowed for `'v`. Only the engine asks for a root, and it lets go of
        // one before it asks for the next.
        let root = move |existing| SinkRun::of(unsafe { &mut *values }, existing, Some(state));
        Self {
            state,
            root: Box::new(root),
            existing,
            pool_addresses: Vec::new(),
        }
    }
}

// SAFETY: each root is a new run, and the pools' objects are newly made.
unsafe impl<'v> HostTarget for Target<'v> {
    type Run = SinkRun<'v>;

    fn root(&mut self) -> SinkRun<'v> {
        // Placeholders that a first attempt has overwritten are placeholders no more.
        let begun = self.state.has_begun();
        (self.root)(if begun { usize::MAX } else { self.existing })
    }

    fn validates_first(&self) -> bool {
        self.state.validates_first
    }

    fn pools(&mut self, reached: Vec<Vec<bool>>) -> Vec<SinkRun<'v>> {
        let (state, pools) = (self.state, reached.into_iter());
        let pools = pools.map(|reached| HostPool {
            first_reached: reached.iter().position(|&it| it),
            reached,
            addresses: OnceLock::new(),
        });
        state.objects.get_or_init(|| pools.collect());
        let addresses = (0..state.pools.len()).map(|pool| state.addresses(pool).to_vec());
        self.pool_addresses = scope::enter(Some(state), || addresses.collect());
        let each = state.pools.iter().zip(&mut self.pool_addresses);
        // SAFETY: by both invariants. `self` keeps the addresses until the download has ended.
        each.map(|((shared, _), at)| unsafe {
            (shared.methods.sink)(&mut *ptr::from_mut(&mut at[..]), state)
        })
        .collect()
    }
}
