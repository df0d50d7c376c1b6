//! What one upload keeps beside the value: its shared values, the locks that it holds, and the
//! stand-ins of what has another form on the device.
//!
//! A value with shared parts or cells is explored once before it is measured. That takes every
//! lock, on the calling thread, and keeps it to the end. Nothing can change after that, so the
//! later walks only read, touch no count or flag, and may use any thread.

use std::any::{Any, TypeId};
use std::cell::Cell;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};
use std::thread::LocalKey;

use nestra_backend::lock;
use nestra_engine::identity::{self, Objects};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::scope::{Scope, State};
use super::{DiscoveryRun, DropGuard, GraphVisitor, Nested, SharedType, SourceRun};
use crate::Result;
use crate::shape::Traits;

use nestra_engine::PlacedPlan;
use nestra_engine::traverse::Pool;
use nestra_schema::TypeIx;

/// Enough that the threads of an upload seldom want the same one.
const SHARDS: usize = 64;

type Proxies = Mutex<FxHashMap<(usize, TypeId), Box<dyn Any>>>;

pub struct UploadState {
    traits: Traits,
    /// Guards and strong pointers, each after those that keep it valid.
    held: Mutex<Vec<Box<dyn Any>>>,
    /// Where the value lies in each type of lock.
    offsets: Mutex<Vec<(TypeId, usize)>>,
    proxies: OnceLock<Box<[Proxies; SHARDS]>>,
    explored: OnceLock<Explored>,
}

struct Explored {
    objects: Objects<SharedType>,
    offsets: Vec<(TypeId, usize)>,
}

// SAFETY: only the calling thread adds to `held`, since `explore` then uses no other. Other threads
// make stand-ins only if the upload is not solitary, and those hold no `Rc` and nothing foreign.
unsafe impl Sync for UploadState {}

impl State for UploadState {
    const CURRENT: &'static LocalKey<Cell<*const Self>> = {
        thread_local!(static CURRENT: Cell<*const UploadState> = const { Cell::new(std::ptr::null()) });
        &CURRENT
    };
}

impl UploadState {
    pub(crate) fn new(traits: Traits) -> Self {
        let (held, offsets, proxies, explored) = Default::default();
        Self {
            traits,
            held,
            offsets,
            proxies,
            explored,
        }
    }

    /// Makes this the current upload while `body` runs. No handle made in it may be used later.
    pub fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        // SAFETY: only handles take the scope, and their constructors ask for that promise.
        unsafe { Scope::new(self) }.enter(body)
    }

    /// Calls `body` with the upload that the thread's walk is part of.
    #[inline]
    pub fn current<R>(body: impl FnOnce(&Self) -> R) -> R {
        body(
            Scope::current()
                .get()
                .expect("only a `Value` is walked outside an upload"),
        )
    }

    pub fn is_under_way() -> bool {
        Scope::<Self>::current().get().is_some()
    }

    pub(super) fn is_thread_bound(&self) -> bool {
        self.traits.contains(Traits::VIA | Traits::FOREIGN)
    }

    /// Finds the shared values and takes the locks, if the type can have any.
    pub fn explore(&self, root: &DiscoveryRun, threads: usize) -> Result<()> {
        if !self.traits.intersects(Traits::SHARED | Traits::HELD) {
            return Ok(());
        }
        let alone = self.is_thread_bound() || self.traits.contains(Traits::HELD);
        let threads = if alone { 1 } else { threads };
        let objects = identity::discover(&Graph(Scope::current()), root, 1, threads)?;
        let offsets = std::mem::take(&mut *lock(&self.offsets));
        self.explored.get_or_init(|| Explored { objects, offsets });
        Ok(())
    }

    /// Keeps a guard or a strong pointer until the upload ends.
    pub fn hold(&self, guard: impl Any) {
        lock(&self.held).push(Box::new(guard));
    }

    /// Notes, while exploring, how far into a lock of the type `L` its value lies.
    pub fn note_offset<L: Any>(&self, offset: usize) {
        let (mut offsets, note) = (lock(&self.offsets), (TypeId::of::<L>(), offset));
        if !offsets.contains(&note) {
            offsets.push(note);
        }
    }

    /// What [`note_offset`](Self::note_offset) was told.
    pub fn offset<L: Any>(&self) -> usize {
        let mut notes = self.explored.get().into_iter().flat_map(|it| &it.offsets);
        notes
            .find(|note| note.0 == TypeId::of::<L>())
            .expect("each lock was explored")
            .1
    }

    /// What is uploaded in place of `value`. It is made once, and stays until the upload ends.
    pub fn proxy<T: Any, S: Nested>(&self, value: &T, make: impl FnOnce() -> S) -> &S {
        let key = (std::ptr::from_ref(value).addr(), TypeId::of::<T>());
        let shards = self
            .proxies
            .get_or_init(|| Box::new([(); SHARDS].map(|()| Mutex::default())));
        let shard = &shards[(FxBuildHasher.hash_one(key.0) >> 32) as usize % SHARDS];
        let inside = |boxed: &dyn Any| {
            boxed
                .downcast_ref()
                .map(|it: &DropGuard<S>| &raw const **it)
        };
        let known = lock(shard).get(&key).and_then(|boxed| inside(&**boxed));
        let kept = known.or_else(|| {
            let made = Box::new(DropGuard::new(make()));
            inside(&**lock(shard).entry(key).or_insert(made))
        });
        // SAFETY: it is boxed, and nothing leaves the table while `self` lives.
        unsafe { &*kept.expect("a type has one type of stand-in") }
    }

    /// The device address of the shared value at a host address, or null if it is dead.
    #[inline]
    pub fn object(&self, type_key: SharedType, address: usize) -> u64 {
        let explored = self.explored.get();
        explored
            .and_then(|it| it.objects.object(type_key, address))
            .unwrap_or(0)
    }

    fn objects(&self) -> impl Iterator<Item = (SharedType, &[usize])> {
        self.explored
            .get()
            .into_iter()
            .flat_map(|it| it.objects.pools())
    }

    pub(crate) fn pool_runs(&self) -> Vec<SourceRun> {
        // SAFETY: the root or `held` keeps each value alive, and `self` keeps the addresses.
        let run = |(type_key, addresses): (SharedType, _)| unsafe { type_key.reading(addresses) };
        self.objects().map(run).collect()
    }

    /// Learns where the pools go, and describes them. `pointers` has the schema's type for each.
    pub(crate) fn place_pools(
        &self,
        plan: &PlacedPlan<'_>,
        pointers: &[(SharedType, TypeIx)],
    ) -> Vec<Pool> {
        let Some(Explored { objects, .. }) = self.explored.get() else {
            return Vec::new();
        };
        let placed = objects.pools().zip(plan.roots().skip(1));
        let pools = Vec::from_iter(placed.map(|((shared, _), (address, offsets))| {
            let pointer = pointers.iter().find(|it| it.0 == shared);
            Pool {
                pointer: pointer
                    .expect("a pointer of the value's type led to the pool")
                    .1,
                address,
                offsets,
                stride: shared.stride(),
            }
        }));
        objects.place_pools(pools.iter().map(|pool| (pool.address, pool.stride)));
        pools
    }
}

impl Drop for UploadState {
    fn drop(&mut self) {
        let mut held = lock(&self.held);
        while held.pop().is_some() {}
    }
}

/// This front's side of the engine's search for shared values.
pub struct Graph(Scope<UploadState>);

impl identity::Graph for Graph {
    type Key = SharedType;
    type Run = DiscoveryRun;

    fn values(&self, run: &DiscoveryRun, range: Range<usize>, cx: &mut GraphVisitor<'_>) {
        self.0.enter(|| run.explore(range, cx));
    }

    fn objects(
        &self,
        type_key: SharedType,
        _: usize,
        addresses: &[usize],
        cx: &mut GraphVisitor<'_>,
    ) {
        // SAFETY: a pointer of this class gave each address, and it or `held` keeps that alive.
        self.0.enter(|| unsafe { type_key.explore(addresses, cx) });
    }
}
