//! One upload or download of a Rust value: what must happen around the engine's walks.

use std::slice::from_mut;
use std::sync::RwLock;

use nestra_engine::PlacedPlan;
use nestra_engine::resident::{HostValue, Part, Resident};
use nestra_engine::traverse::Typed;

use super::nested::{Nested, placeholder};
use super::traits::Traits;
use super::type_info::TypeInfo;
use super::walk::{
    DownloadState, DropGuard, Pools, Row, SourceRun, Target, UploadState, discard,
    resize_for_overwrite,
};
use crate::Result;

/// A Rust value that is being uploaded. Its locks are held, and its shared objects are known.
pub(crate) struct Upload<'v> {
    state: &'v UploadState,
    info: &'static TypeInfo,
    pub root: SourceRun<'v>,
    /// The value's elements, if it is a row that an update can overwrite in place.
    pub row: Option<Row<'v>>,
}

impl<'v> HostValue for Upload<'v> {
    type Run = SourceRun<'v>;
    type Type = Typed;

    fn roots(&self) -> Vec<SourceRun<'v>> {
        let mut roots = vec![self.root.clone()];
        roots.extend(self.state.pool_runs());
        roots
    }

    fn place(&self, plan: &PlacedPlan<'_>, _: &[SourceRun<'v>]) -> Result<Typed> {
        Ok(Typed {
            pools: self.state.place_pools(plan, &self.info.facts.shared),
            ..self.info.typed.clone()
        })
    }
}

/// Prepares `value` on at most `threads` threads, and lends it to `send`.
///
/// A lock of the value that is taken already may be held by another upload. This then waits for all
/// uploads that hold locks, and tries once more alone.
pub(crate) fn upload<T: Nested, R>(
    value: &T,
    threads: usize,
    send: impl FnOnce(Upload<'_>) -> Result<R>,
) -> Result<R> {
    static LOCKING_UPLOADS: RwLock<()> = RwLock::new(());
    let (info, mut send) = (TypeInfo::of::<T>()?, Some(send));
    // The outer error is one of discovery, which leaves `send` uncalled.
    let mut attempt = || {
        UploadState::with(value, info.facts.traits, threads, |state, root, row| {
            let send = send.take().expect("only one attempt gets this far");
            send(Upload {
                state,
                info,
                root,
                row,
            })
        })
    };
    // An upload that a conversion starts would wait for the upload around it.
    if !info.has(Traits::GUARDED) || UploadState::is_under_way() {
        return attempt()?;
    }
    let together = LOCKING_UPLOADS.read();
    attempt().unwrap_or_else(|_| {
        drop(together);
        let _alone = LOCKING_UPLOADS.write();
        attempt()?
    })
}

/// What a download reads.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Whole(&'a Resident),
    Part(&'a Part),
}

impl Origin<'_> {
    fn download(self, mut target: Target<'_>) -> Result<()> {
        match self {
            Self::Whole(resident) => resident.download(&mut target),
            Self::Part(part) => part.download(&mut target),
        }
    }
}

/// The pools of `whole`, which is a value of the type that `info` describes, with their Rust types.
pub(crate) fn pools_of(whole: &Typed, info: &TypeInfo) -> Pools {
    let each = whole.pools.iter().filter_map(|pool| {
        let (shared, _) = info.facts.shared.iter().find(|it| it.1 == pool.pointer)?;
        Some((*shared, pool.clone()))
    });
    each.collect()
}

/// Lends `body` the state for a download of `T`s.
fn with_state<T: Nested, R>(
    pools: Pools,
    body: impl FnOnce(&DownloadState) -> Result<R>,
) -> Result<R> {
    let info = TypeInfo::of::<T>()?;
    // A download that a conversion starts must not see the shared objects of the download around it.
    DownloadState::outside(|| {
        body(&DownloadState::new(
            info.facts.traits,
            info.validates_first,
            pools,
        ))
    })
}

/// Overwrites `value` from `origin`, which holds one `T`.
pub(crate) fn download<T: Nested>(origin: Origin<'_>, pools: Pools, value: &mut T) -> Result<()> {
    with_state::<T, _>(pools, |state| {
        origin.download(Target::new(state, from_mut(value), 1))
    })
}

/// Builds the `T` that `origin` holds.
pub(crate) fn download_new<T: Nested>(origin: Origin<'_>, pools: Pools) -> Result<T> {
    with_state::<T, _>(pools, |state| {
        let mut value = DropGuard::new(placeholder::<T>());
        let Err(error) = origin.download(Target::new(state, from_mut(&mut *value), 0)) else {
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
    with_state::<T, _>(Pools::new(), |state| {
        let mut values = DropGuard::new(Vec::new());
        resize_for_overwrite(&mut values, count);
        let outcome = Origin::Whole(resident).download(Target::new(state, &mut values, 0));
        if outcome.is_err() && !state.has_begun() {
            values.drain(..).for_each(discard);
        }
        outcome.map(|()| values.into_inner())
    })
}
