//! Gives a host value the shape that the device has, and gets rid of what that removes.

use std::mem::needs_drop;

use nestra_engine::walk::memory::advise_huge_pages;

use super::discard::discard;
use super::download_state::{DownloadState, Removed};
use super::dropping::{DropGuard, dispose};
use super::erased::{Action, AnyValue};
use super::pod;
use crate::shape::nested::placeholder;
use crate::shape::{DropQueue, Nested};

/// Whether the current download needs the `T`s that it removes until it has finished.
#[inline]
fn is_kept_until_end<T: Nested>() -> bool {
    needs_drop::<T>() && DownloadState::keeps_removed()
}

/// A value that has been removed.
struct Kept<T: Nested>(DropGuard<T>);

trait AnyKept {
    fn value(&mut self) -> &mut dyn AnyValue;
}

impl<T: Nested> AnyKept for Kept<T> {
    fn value(&mut self) -> &mut dyn AnyValue {
        &mut *self.0
    }
}

#[cold]
fn keep<T: Nested>(value: T) {
    let kept: Box<dyn AnyKept> = Box::new(Kept(DropGuard::new(value)));
    DownloadState::keep_removed(Box::new(kept));
}

/// Shows `action` all that the `removed` values own.
pub(crate) fn walk_removed(removed: &mut Removed, action: &mut dyn Action) {
    let each = removed
        .iter_mut()
        .filter_map(|it| it.downcast_mut::<Box<dyn AnyKept>>());
    each.for_each(|kept| kept.value().walk(action));
}

/// Drops a value of the user's that a download has removed, now or at the end of that download.
#[inline]
pub fn remove<T: Nested>(value: T) {
    match is_kept_until_end::<T>() {
        true => keep(value),
        false => dispose(value),
    }
}

/// Like [`remove`], for many values.
pub fn remove_all<T: Nested>(values: impl IntoIterator<Item = T>) {
    if is_kept_until_end::<T>() {
        return keep(Vec::from_iter(values));
    }
    let mut queue = DropQueue::new::<T>();
    values
        .into_iter()
        .for_each(|value| queue.drop_shallow(value));
}

/// Puts `new` in the place of a placeholder, or of a value of the user's.
#[inline]
pub fn replace<T: Nested>(this: &mut T, new: T, is_placeholder: bool) {
    let old = std::mem::replace(this, new);
    if is_placeholder {
        discard(old)
    } else {
        remove(old)
    }
}

/// Gives `values` the length `len`. New values are placeholders, and POD values may be lost.
#[inline(never)]
pub fn resize_for_overwrite<T: Nested>(values: &mut Vec<T>, len: usize) {
    if len < values.len() && is_kept_until_end::<T>() {
        keep(values.split_off(len));
    } else if len <= values.len() {
        let mut queue = DropQueue::new::<T>();
        queue.each(&mut values[len..]);
        queue.with_enough_stack(|| values.truncate(len));
    } else if T::__FORM.pod {
        pod::grow(values, len);
    } else {
        values.reserve_exact(len - values.len());
        advise_huge_pages(values.as_ptr().cast(), len * size_of::<T>());
        values.resize_with(len, placeholder);
    }
}
