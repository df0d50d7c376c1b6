//! One upload or download of a Rust value: what must happen around the engine's walks.

use std::slice::from_mut;

use nestra_engine::PlacedPlan;
use nestra_engine::resident::{HostValue, Resident};
use nestra_engine::traverse::Typed;

use super::in_place;
use super::nested::{Nested, placeholder};
use super::traits::Traits;
use super::type_info::TypeInfo;
use super::walk::{
    DownloadState, DropGuard, Origin, Pools, Row, SourceRun, Target, UploadState, abandon, discard,
    in_turn, resize_for_overwrite,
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
pub(crate) fn upload<T: Nested, R>(
    value: &T,
    threads: usize,
    send: impl FnOnce(Upload<'_>) -> Result<R>,
) -> Result<R> {
    let (info, mut send) = (TypeInfo::of::<T>()?, Some(send));
    in_turn(info.has(Traits::GUARDED), || {
        UploadState::with(value, info.facts.traits, threads, |state, root, row| {
            let send = send.take().expect("only one attempt gets this far");
            send(Upload {
                state,
                info,
                root,
                row,
            })
        })
    })
}

/// The pools of `whole`, which is a value of the type that `info` describes, with their Rust types.
pub(crate) fn pools_of(whole: &Typed, info: &TypeInfo) -> Pools {
    let each = whole.pools.iter().filter_map(|pool| {
        let (shared, _) = info.facts.shared.iter().find(|it| it.1 == pool.pointer)?;
        Some((*shared, pool.clone()))
    });
    each.collect()
}

/// Overwrites `value` from `origin`, which holds one `T`.
pub(crate) fn download<T: Nested>(origin: Origin<'_>, pools: Pools, value: &mut T) -> Result<()> {
    let info = TypeInfo::of::<T>()?;
    if info.has(Traits::SHARED | Traits::SKIP) {
        return in_place::download(origin, pools, info, value);
    }
    let state = DownloadState::new(info, pools);
    let outcome = origin.download(Target::new(&state, from_mut(value), 1));
    outcome.map_err(|error| state.explain(error, &info.typed.path))
}

/// Builds the `T` that `origin` holds.
pub(crate) fn download_new<T: Nested>(origin: Origin<'_>, pools: Pools) -> Result<T> {
    let state = DownloadState::new(TypeInfo::of::<T>()?, pools);
    // A download that a conversion starts must not use the shared objects of the download around it.
    let mut value = DropGuard::new(DownloadState::outside(placeholder::<T>));
    match origin.download(Target::new(&state, from_mut(&mut *value), 0)) {
        Ok(()) if origin.is_whole() => state.record_addresses(true),
        Ok(()) => {}
        Err(error) => {
            give_up([value.into_inner()], &state);
            return Err(error);
        }
    }
    Ok(value.into_inner())
}

/// Builds the `count` values that `resident` holds.
pub(crate) fn download_many<T: Nested>(resident: &Resident, count: usize) -> Result<Vec<T>> {
    let state = DownloadState::new(TypeInfo::of::<T>()?, Pools::new());
    let mut values = DropGuard::new(Vec::new());
    DownloadState::outside(|| resize_for_overwrite(&mut values, count));
    if let Err(error) = Origin::Whole(resident).download(Target::new(&state, &mut values, 0)) {
        give_up(values.into_inner(), &state);
        return Err(error);
    }
    Ok(values.into_inner())
}

/// Gets rid of the new `values` of a download that has failed.
fn give_up<T: Nested>(values: impl IntoIterator<Item = T>, state: &DownloadState) {
    let free = if state.has_begun() { abandon } else { discard };
    values.into_iter().for_each(free);
}
