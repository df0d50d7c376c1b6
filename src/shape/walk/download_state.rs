//! What one download keeps beside the value: its shared objects, and what it has removed from the value.
//!
//! A value with shared objects is validated first, which also tells which of them are still reached.
//! Each of those is either one of the host's that is reused, or a new placeholder that is overwritten in
//! place. Both are handed to the pointers that lead to them.
//!
//! Invariants:
//! 1. The state owns one strong count of each object in `objects`.
//! 2. Until the walks end, pointers to new objects are only cloned and dropped. No code of the user's is
//!    given one, so nothing reads an object while it is being written.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;
use std::sync::{Mutex, OnceLock};
use std::thread::LocalKey;

use nestra_backend::{error, lock};
use nestra_engine::traverse::Pool;
use nestra_schema::Path;

use super::deep::AnyValue;
use super::objects::AnyShared;
use super::scope::{self, State};
use super::shared::clone_at;
use super::{DropGuard, SharedPointer, SharedType};
use crate::Error;
use crate::shape::type_info::TypeInfo;
use crate::shape::{Nested, Traits};

/// The pools of an upload, each with the Rust type of its objects.
pub(crate) type Pools = Vec<(SharedType, Pool)>;

/// Values of the user's that a download has taken out of the host value.
pub(crate) type Removed = Vec<Box<dyn AnyValue>>;

pub struct DownloadState {
    traits: Traits,
    pub(super) validates_first: bool,
    pools: Pools,
    begun: OnceLock<()>,
    finished: OnceLock<()>,
    /// The host's side of each pool.
    objects: OnceLock<Vec<HostPool>>,
    /// If this is `None`, removed values are dropped at once.
    removed: Option<Mutex<Removed>>,
}

struct HostPool {
    reached: Vec<bool>,
    first_reached: Option<usize>,
    /// The host address of each object that is reused, and zero for the others.
    reused: Vec<usize>,
    /// The host address of each object, or zero if nothing leads to it.
    addresses: OnceLock<Vec<usize>>,
}

// SAFETY: other threads add to `removed` only if the download is not thread-bound, and then all types of
// the value are `Send`.
unsafe impl Sync for DownloadState {}

impl State for DownloadState {
    const CURRENT: &'static LocalKey<Cell<*const Self>> = {
        thread_local!(static CURRENT: Cell<*const DownloadState> = const { Cell::new(ptr::null()) });
        &CURRENT
    };
}

impl DownloadState {
    /// The state for downloading a value of the type that `info` describes.
    pub(crate) fn new(info: &TypeInfo, pools: Pools) -> Self {
        let (begun, finished, objects) = Default::default();
        Self {
            traits: info.facts.traits,
            validates_first: info.validates_first,
            pools,
            begun,
            finished,
            objects,
            removed: None,
        }
    }

    /// Like [`new`](Self::new), for a download that drops nothing before its state is dropped.
    pub(crate) fn keeping_removed(info: &TypeInfo, pools: Pools) -> Self {
        let mut state = Self::new(info, pools);
        state.removed = Some(Mutex::default());
        state
    }

    /// Runs `body` as if no download were going on, so that its placeholders lead to no shared object.
    pub fn outside<R>(body: impl FnOnce() -> R) -> R {
        scope::enter(None::<&Self>, body)
    }

    /// Whether the thread is inside a download for which `holds` is true.
    #[inline]
    fn current_is(holds: impl FnOnce(&Self) -> bool) -> bool {
        scope::with(|this: Option<&Self>| this.is_some_and(holds))
    }

    /// Whether the thread is inside a download, as it is in a conversion of the user's.
    pub fn is_under_way() -> bool {
        Self::current_is(|_| true)
    }

    /// Whether the thread's download has shared objects.
    pub fn has_shared_values() -> bool {
        Self::current_is(|this| !this.pools.is_empty())
    }

    /// Whether the thread's download overwrites a value that can have skipped fields.
    pub fn keeps_skipped() -> bool {
        Self::current_is(|this| this.removed.is_some() && this.traits.contains(Traits::SKIP))
    }

    /// Whether the thread's download keeps what it removes.
    #[inline]
    pub(super) fn keeps_removed() -> bool {
        Self::current_is(|this| this.removed.is_some())
    }

    /// Keeps `value` until the thread's download has ended, if that [does so](Self::keeps_removed).
    #[cold]
    pub(super) fn keep_removed<T: Nested>(value: T) {
        let value = Box::new(DropGuard::new(value));
        scope::with(|this: Option<&Self>| {
            if let Some(removed) = this.and_then(|this| this.removed.as_ref()) {
                lock(removed).push(value);
            }
        });
    }

    /// Lends `body` the values that have been removed.
    pub(crate) fn with_removed<R>(&self, body: impl FnOnce(&mut Removed) -> R) -> R {
        match &self.removed {
            Some(removed) => body(&mut lock(removed)),
            None => body(&mut Vec::new()),
        }
    }

    pub(crate) fn pools(&self) -> &Pools {
        &self.pools
    }

    pub(super) fn is_thread_bound(&self) -> bool {
        (self.traits).intersects(Traits::NOT_SYNC | Traits::THREAD_BOUND_FIELD)
    }

    /// Notes that a walk is about to overwrite something.
    pub(super) fn begin(&self) {
        self.begun.get_or_init(|| ());
    }

    /// Notes that every value is complete.
    pub(super) fn finish(&self) {
        self.finished.get_or_init(|| ());
    }

    /// Whether a walk may have overwritten something.
    pub fn has_begun(&self) -> bool {
        self.begun.get().is_some()
    }

    /// Adds to the error of a download into the host's `root` what has become of that value.
    pub(crate) fn explain(&self, error: Error, root: &Path) -> Error {
        let outcome = match (self.has_begun(), self.finished.get()) {
            (false, _) => return error,
            (true, None) => "is valid, but partly overwritten",
            (true, Some(())) => "has been overwritten",
        };
        error::caused_by(
            error.kind(),
            format!("{error}; the host's `{root}` {outcome}"),
            &error,
        )
    }

    /// Takes over the `reused` objects, each with its index in its pool, and makes a placeholder for each
    /// other object that is `reached`. Returns for each pool the addresses of those, and zero for the rest.
    pub(super) fn make_objects(
        &self,
        reached: Vec<Vec<bool>>,
        reused: Vec<(Box<dyn AnyShared>, usize)>,
    ) -> Vec<Vec<usize>> {
        let mut pools = Vec::from_iter(reached.into_iter().map(|reached| HostPool {
            first_reached: reached.iter().position(|&it| it),
            reused: vec![0; reached.len()],
            reached,
            addresses: OnceLock::new(),
        }));
        for (pointer, index) in reused {
            let pool = self.pools.iter().position(|pool| pool.0 == pointer.key().0);
            pools[pool.expect("the object has a pool")].reused[index] = pointer.into_address();
        }
        let pools = self.objects.get_or_init(|| pools).iter().enumerate();
        let new = pools.map(|(number, pool)| {
            let each = self.addresses(number).iter().zip(&pool.reused);
            Vec::from_iter(each.map(|(&address, &reused)| if reused == 0 { address } else { 0 }))
        });
        new.collect()
    }

    /// The host addresses of a pool's objects, of which the new ones are made on the first call. A
    /// placeholder may hold pointers into other pools, which are then made first. It never needs one into
    /// its own pool, since it is its type's shallowest value.
    fn addresses(&self, pool: usize) -> &[usize] {
        let Some(objects) = self.objects.get() else {
            return &[];
        };
        let (own, placeholder) = (&objects[pool], self.pools[pool].0.methods.placeholder);
        let make = |(&reached, &reused)| {
            if reached && reused == 0 {
                placeholder()
            } else {
                reused
            }
        };
        own.addresses
            .get_or_init(|| own.reached.iter().zip(&own.reused).map(make).collect())
    }

    /// Has each pool remember where its objects now are on the host. Unless `even_if_reused` is true, a
    /// pool without new objects is left out.
    pub(crate) fn record_addresses(&self, even_if_reused: bool) {
        let each = self
            .pools
            .iter()
            .zip(self.objects.get().into_iter().flatten());
        for (number, ((_, pool), own)) in each.enumerate() {
            if even_if_reused || self.addresses(number) != own.reused {
                pool.host_addresses.record(self.addresses(number));
            }
        }
    }

    /// The object `index` of a pool, which the download has made.
    ///
    /// # Safety
    /// The walks have ended, and nothing else uses the object while the result is in use.
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn new_object(&self, pool: usize, index: usize) -> &mut dyn AnyValue {
        let address = self.addresses(pool)[index];
        assert!(address != 0, "the value leads to the object");
        // SAFETY: by invariant 1 the object is alive, and the caller has it to itself.
        unsafe { &mut *(self.pools[pool].0.methods.erase)(address) }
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
        // A new object may be unfinished, and is then leaked if a `Drop` of the user's could see it.
        let leaks = self.finished.get().is_none() && self.traits.contains(Traits::DROP);
        let pools = self.objects.take().unwrap_or_default();
        for ((shared, _), pool) in self.pools.iter().zip(pools) {
            let addresses = pool.addresses.into_inner().filter(|_| !leaks);
            for address in addresses
                .unwrap_or(pool.reused)
                .into_iter()
                .filter(|&at| at != 0)
            {
                // SAFETY: this gives up the count of invariant 1, once.
                unsafe { (shared.methods.release)(address) };
            }
        }
    }
}
