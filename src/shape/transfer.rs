//! One upload or download of a Rust value: what must happen around the engine's walks.

use std::slice::{from_mut, from_ref};
use std::sync::RwLock;

use nestra_engine::PlacedPlan;
use nestra_engine::resident::{HostTarget, HostValue, Part, Resident};
use nestra_engine::traverse::Typed;

use super::type_info::TypeInfo;
use super::types::Traits;
use super::walk::{
    DiscoveryRun, DownloadState, DropGuard, Pools, SinkRun, SourceRun, UploadState, discard,
};
use super::{Nested, impls};
use crate::Result;

/// What a download reads.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Whole(&'a Resident),
    Part(&'a Part),
}

/// A Rust value that is being uploaded. Its locks are held, and its shared objects are known.
pub(crate) struct Upload<'a> {
    state: &'a UploadState,
    info: &'static TypeInfo,
    pub root: SourceRun,
}

impl HostValue for Upload<'_> {
    type Run = SourceRun;
    type Type = Typed;

    fn roots(&self) -> Vec<SourceRun> {
        let mut roots = vec![self.root.clone()];
        roots.extend(self.state.pool_runs());
        roots
    }

    fn place(&self, plan: &PlacedPlan<'_>, _: &[SourceRun]) -> Result<Typed> {
        Ok(Typed {
            pools: self.state.place_pools(plan, &self.info.facts.shared),
            ..self.info.typed.clone()
        })
    }
}

/// Prepares `value` on at most `threads` threads, and lends it to `send`, which must keep no run.
pub(crate) fn upload<T: Nested, R>(
    value: &T,
    threads: usize,
    send: impl FnOnce(Upload<'_>) -> Result<R>,
) -> Result<R> {
    let info = TypeInfo::of::<T>()?;
    // SAFETY: `value` is borrowed until this returns, and no run outlives that.
    let (state, _turn) = discovered(info, &unsafe { DiscoveryRun::of(from_ref(value)) }, threads)?;
    let sent = state.enter(|| {
        // SAFETY: as above.
        let (state, root) = (&state, unsafe { SourceRun::of(from_ref(value)) });
        send(Upload { state, info, root })
    });
    drop(state);
    sent
}

/// Finds the shared objects of `root` and takes its locks. A lock that is taken already may be held by
/// another upload, so this then waits for all uploads that hold locks, and tries once more alone. The
/// second result is this upload's turn, which must outlast the state.
fn discovered(
    info: &TypeInfo,
    root: &DiscoveryRun,
    threads: usize,
) -> Result<(UploadState, impl Sized + use<>)> {
    static TURNS: RwLock<()> = RwLock::new(());
    let attempt = || {
        let state = UploadState::new(info.facts.traits);
        state.enter(|| state.explore(root, threads)).map(|()| state)
    };
    // An upload that a conversion starts would wait for the one around it.
    if !info.has(Traits::HELD) || UploadState::is_under_way() {
        return Ok((attempt()?, (None, None)));
    }
    let shared = TURNS.read();
    if let Ok(state) = attempt() {
        return Ok((state, (Some(shared), None)));
    }
    drop(shared);
    let alone = TURNS.write();
    Ok((attempt()?, (None, Some(alone))))
}

/// The pools of `whole`, which is a value of the type that `info` describes, with their Rust types.
pub(crate) fn pools_of(whole: &Typed, info: &TypeInfo) -> Pools {
    let each = whole.pools.iter().filter_map(|pool| {
        let (shared, _) = info.facts.shared.iter().find(|it| it.1 == pool.pointer)?;
        Some((*shared, pool.clone()))
    });
    each.collect()
}

fn state_for<T: Nested>(pools: Pools) -> Result<DownloadState> {
    let info = TypeInfo::of::<T>()?;
    Ok(DownloadState::new(
        info.facts.traits,
        info.validates_first,
        pools,
    ))
}

/// Overwrites `value` from `origin`, which holds one `T`.
pub(crate) fn download<T: Nested>(origin: Origin<'_>, pools: Pools, value: &mut T) -> Result<()> {
    let state = state_for::<T>(pools)?;
    state.enter(|| fill(origin, &state, from_mut(value), 1))
}

/// Builds the `T` that `origin` holds.
pub(crate) fn download_new<T: Nested>(origin: Origin<'_>, pools: Pools) -> Result<T> {
    let state = state_for::<T>(pools)?;
    state.enter(|| {
        let mut value = DropGuard::new(T::__placeholder());
        let Err(error) = fill(origin, &state, from_mut(&mut *value), 0) else {
            return Ok(value.into_inner());
        };
        if !state.has_begun() {
            discard(value.into_inner());
        }
        Err(error)
    })
}

/// Builds the `count` values that `resident` holds.
pub(crate) fn download_many<T: Nested>(resident: &Resident, count: usize) -> Result<Vec<T>> {
    let state = state_for::<T>(Pools::new())?;
    state.enter(|| {
        let mut values = DropGuard::new(Vec::new());
        impls::fit(&mut values, count);
        let outcome = fill(Origin::Whole(resident), &state, &mut values, 0);
        if outcome.is_err() && !state.has_begun() {
            values.drain(..).for_each(discard);
        }
        outcome.map(|()| values.into_inner())
    })
}

/// Overwrites `values`, of which the first `kept` are the user's and the others are placeholders.
fn fill<T: Nested>(
    origin: Origin<'_>,
    state: &DownloadState,
    values: &mut [T],
    kept: usize,
) -> Result<()> {
    let root = &mut || {
        // Placeholders that a first attempt has overwritten are placeholders no more.
        let kept = if state.has_begun() { usize::MAX } else { kept };
        // SAFETY: `values` are borrowed until the download returns, and the engine lets go of one run
        // before it asks for the next.
        unsafe { SinkRun::of(values, kept) }
    };
    Target { state, root }.fill_from(origin)
}

/// The host's side of a download, with its type erased.
struct Target<'a> {
    state: &'a DownloadState,
    root: &'a mut dyn FnMut() -> SinkRun,
}

impl Target<'_> {
    fn fill_from(mut self, origin: Origin<'_>) -> Result<()> {
        match origin {
            Origin::Whole(resident) => resident.download(&mut self),
            Origin::Part(part) => part.download(&mut self),
        }
    }
}

// SAFETY: `fill` makes a new run for each call of `root`, and the pools' objects are newly made.
unsafe impl HostTarget for Target<'_> {
    type Run = SinkRun;

    fn root(&mut self) -> SinkRun {
        (self.root)()
    }

    fn validates_first(&self) -> bool {
        self.state.validates_first
    }

    fn pools(&mut self, reached: Vec<Vec<bool>>) -> Vec<SinkRun> {
        self.state.build_pools(reached)
    }
}
