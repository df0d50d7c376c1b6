//! One upload or download of a typed value: what must happen around the engine's walks.

use std::any::type_name;
use std::ops::{Deref, Range};
use std::slice::{from_mut, from_ref};
use std::sync::RwLock;

use nestra_backend::error;
use nestra_engine::{Part, Resident};

use super::check::{Root, check};
use super::schema::Schema;
use super::walk::{
    DiscoveryRun, DownloadState, DropGuard, SharedType, SinkRun, SourceRun, UploadState, discard,
};
use super::{Nested, Traits, impls, short_name};
use crate::Result;

/// Where the shared values of an upload lie. Kernels can relink them, but make no new ones.
#[derive(Clone, Default)]
pub(crate) struct Pools(Vec<Pool>);

/// The shared values of one type, side by side.
#[derive(Clone, Copy)]
pub(crate) struct Pool {
    pub class: SharedType,
    pub address: u64,
    /// From the start of the upload.
    pub offset: usize,
    pub count: usize,
}

impl Pool {
    pub fn offset_of(&self, index: usize) -> usize {
        self.offset + index * self.class.stride()
    }

    pub fn bytes(&self) -> Range<usize> {
        self.offset..self.offset_of(self.count)
    }
}

impl Pools {
    /// The pool that has a value of `class` at `address`, and the value's index there.
    #[inline]
    pub fn find(&self, class: SharedType, address: u64) -> Option<(usize, usize)> {
        let number = self.iter().position(|pool| pool.class == class)?;
        let into = address.checked_sub(self[number].address)? as usize;
        let index = into / class.stride();
        (into.is_multiple_of(class.stride()) && index < self[number].count)
            .then_some((number, index))
    }
}

impl Deref for Pools {
    type Target = [Pool];

    fn deref(&self) -> &[Pool] {
        &self.0
    }
}

/// What a download reads.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Whole(&'a Resident),
    /// With the path to it.
    Part(&'a Part, &'a str),
}

/// Lends `send` the root of `value`, on at most `threads` threads. It must keep no handle.
pub(crate) fn upload<T: Nested, R>(
    value: &T,
    threads: usize,
    send: impl FnOnce(SourceRun) -> Result<R>,
) -> Result<(R, Pools)> {
    let schema = Schema::of::<T>().usable()?;
    // SAFETY: `value` is borrowed until this returns, and no handle outlives that.
    let (scope, _turn) = explored(
        schema,
        &unsafe { DiscoveryRun::of(from_ref(value)) },
        threads,
    )?;
    // SAFETY: as above.
    let sent = scope.enter(|| send(unsafe { SourceRun::of(from_ref(value)) }));
    let pools = Pools(scope.pools());
    drop(scope);
    Ok((sent?, pools))
}

/// Explores `root`. A lock that it finds taken may be held by another upload, so it then waits for
/// all that hold locks, and tries once more alone. The turn must outlast the scope.
fn explored(
    schema: &Schema,
    root: &DiscoveryRun,
    threads: usize,
) -> Result<(UploadState, impl Sized + use<>)> {
    static TURNS: RwLock<()> = RwLock::new(());
    let attempt = || {
        let scope = UploadState::new(schema);
        scope.enter(|| scope.explore(root, threads)).map(|()| scope)
    };
    // An upload that a conversion starts would wait for the one around it.
    if !schema.traits.contains(Traits::HELD) || UploadState::is_under_way() {
        return Ok((attempt()?, (None, None)));
    }
    let shared = TURNS.read();
    if let Ok(scope) = attempt() {
        return Ok((scope, (Some(shared), None)));
    }
    drop(shared);
    let alone = TURNS.write();
    Ok((attempt()?, (None, Some(alone))))
}

/// Overwrites `value` from `origin`, which holds one `T`.
pub(crate) fn download<T: Nested>(origin: Origin<'_>, pools: &Pools, value: &mut T) -> Result<()> {
    let scope = DownloadState::new(Schema::of::<T>(), pools, Root::One);
    scope.enter(|| fill(origin, &scope, from_mut(value), 1, None))
}

/// Builds the `T` that `origin` holds.
pub(crate) fn download_new<T: Nested>(origin: Origin<'_>, pools: &Pools) -> Result<T> {
    let scope = DownloadState::new(Schema::of::<T>(), pools, Root::One);
    scope.enter(|| {
        let mut value = DropGuard::new(T::__placeholder());
        let Err(error) = fill(origin, &scope, from_mut(&mut *value), 0, None) else {
            return Ok(value.into_inner());
        };
        if !scope.has_begun() {
            discard(value.into_inner());
        }
        Err(error)
    })
}

/// Builds the `count` values that `resident` holds, which errors call `name`.
pub(crate) fn download_many<T: Nested>(
    resident: &Resident,
    count: usize,
    name: &str,
) -> Result<Vec<T>> {
    let scope = DownloadState::new(
        Schema::of::<T>().usable()?,
        &Pools::default(),
        Root::Many(count),
    );
    scope.enter(|| {
        let mut values = DropGuard::new(Vec::new());
        impls::fit(&mut values, count);
        let outcome = fill(Origin::Whole(resident), &scope, &mut values, 0, Some(name));
        if outcome.is_err() && !scope.has_begun() {
            values.drain(..).for_each(discard);
        }
        outcome.map(|()| values.into_inner())
    })
}

/// The first `kept` of `values` are the user's, and the others are blanks.
fn fill<T: Nested>(
    origin: Origin<'_>,
    scope: &DownloadState,
    values: &mut [T],
    kept: usize,
    name: Option<&str>,
) -> Result<()> {
    let mut attempts = 0;
    let mut root = || {
        attempts += 1;
        // Blanks that a first attempt has overwritten are blanks no more.
        let kept = if attempts > 1 && scope.streams() {
            usize::MAX
        } else {
            kept
        };
        // SAFETY: `values` are borrowed until the download returns, and the engine has done with
        // one handle before it asks for the next.
        unsafe { SinkRun::of(values, kept) }
    };
    // SAFETY: each handle is fresh, and the callers give as many values as the resident has.
    unsafe { walk(origin, scope, &mut root, name.unwrap_or(type_name::<T>())) }
}

/// The part of a download that is the same for all types.
///
/// # Safety
/// As for [`Resident::download`].
unsafe fn walk(
    origin: Origin<'_>,
    scope: &DownloadState,
    root: &mut dyn FnMut() -> SinkRun,
    name: &str,
) -> Result<()> {
    let (outcome, name) = match origin {
        // SAFETY: passed on to the caller.
        Origin::Whole(resident) => (unsafe { resident.download(root) }, name),
        // SAFETY: as above.
        Origin::Part(part, name) => (unsafe { part.download(root) }, name),
    };
    outcome?.map_err(|invalid| {
        let (path, problem) = match check(
            scope.schema,
            &invalid.image,
            &scope.pools,
            scope.root,
            invalid.root,
        ) {
            Err(flaw) => (flaw.path, flaw.problem),
            Ok(_) => (String::new(), invalid.problem),
        };
        error!(
            InvalidData,
            "cannot download `{}{path}`: {problem}",
            short_name(name)
        )
    })
}
