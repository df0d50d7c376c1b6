//! The host's shared objects while a download overwrites them: pointers with their type erased, and the
//! locks on their cells.
//!
//! Invariant: a [`HeldObject`] drops its guards before the pointer that keeps their cells alive.

#![allow(unsafe_code)]

use std::any::{Any, type_name};
use std::mem::ManuallyDrop;
use std::ops::DerefMut;
use std::ptr;
use std::slice::from_mut;

use nestra_backend::error;
use nestra_engine::mirror::HostMirror;
use nestra_engine::walk::Element;
use rustc_hash::FxHashMap;

use super::compare::{Unchanged, compare};
use super::deep::{Action, AnyValue};
use super::inspect::{Deferred, Descend, Inspect, Lock};
use super::shared::{ObjectKey, SharedPointer, SharedType};
use super::visit::{Sealed, Visit};
use super::{DownloadState, DropGuard, SinkRun, discard, dispose, in_own_frame};
use crate::shape::type_info::TypeInfo;
use crate::shape::{Key, Nested, Traits, short_name};
use crate::{Error, Result};

/// An `Rc` or an `Arc` to any type.
pub(crate) trait AnyShared: Any {
    fn key(&self) -> ObjectKey;

    /// The numbers of strong and of weak pointers to the object.
    fn counts(&self) -> (usize, usize);

    fn clone_boxed(&self) -> Box<dyn AnyShared>;

    /// The address of the object. The caller takes over this pointer's strong count.
    fn into_address(self: Box<Self>) -> usize;

    /// Makes this pointer lead to the placeholder of its type, which is made if there is none.
    fn sever(&mut self, placeholders: &mut Placeholders);

    /// Compares the object's immutable part with the bytes at `offset` in `mirror`.
    fn compare(&self, mirror: &HostMirror, offset: usize) -> Option<Unchanged>;

    /// Locks the object's cells, and reports the shared pointers outside them.
    fn search<'v>(&'v self, search: &mut CellSearch<'v>);

    /// The object, if this was the last strong pointer to it.
    fn into_value(self: Box<Self>) -> Option<Box<dyn AnyValue>>;

    /// Drops the pointer. If its object is a placeholder, no `Drop` of the user's sees that.
    fn release(self: Box<Self>, is_placeholder: bool);
}

impl<P: SharedPointer> AnyShared for P {
    fn key(&self) -> ObjectKey {
        P::key(self)
    }

    fn counts(&self) -> (usize, usize) {
        P::counts(self)
    }

    fn clone_boxed(&self) -> Box<dyn AnyShared> {
        Box::new(self.clone())
    }

    fn into_address(self: Box<Self>) -> usize {
        P::address(&ManuallyDrop::new(*self))
    }

    fn sever(&mut self, placeholders: &mut Placeholders) {
        let entry = placeholders.0.entry(SharedType::of::<P>());
        let placeholder: &dyn Any = &**entry.or_insert_with(|| Box::new(P::with_placeholder()));
        self.clone_from(placeholder.downcast_ref().expect("the key is the type"));
    }

    fn compare(&self, mirror: &HostMirror, offset: usize) -> Option<Unchanged> {
        compare::<P::Target>(self, mirror, offset)
    }

    fn search<'v>(&'v self, search: &mut CellSearch<'v>) {
        search.part::<P::Target>(self);
    }

    fn into_value(self: Box<Self>) -> Option<Box<dyn AnyValue>> {
        Some(Box::new(DropGuard::new(P::into_inner(*self)?)))
    }

    fn release(self: Box<Self>, is_placeholder: bool) {
        match is_placeholder {
            false => dispose(*self),
            true if P::counts(&self).0 == 1 => in_own_frame(|| discard(*self)),
            // A `Drop` has kept a pointer, and would later drop the placeholder.
            true => std::mem::forget(*self),
        }
    }
}

/// The objects that severed pointers lead to, until their owners have been dropped.
#[derive(Default)]
pub(crate) struct Placeholders(FxHashMap<SharedType, Box<dyn AnyShared>>);

impl Drop for Placeholders {
    fn drop(&mut self) {
        self.0.drain().for_each(|(_, it)| it.release(true));
    }
}

/// The guard of a cell of any type.
pub(crate) trait AnyGuard {
    fn value(&mut self) -> &mut dyn AnyValue;

    /// A run through which a download overwrites the cell's value.
    fn run<'v>(&'v mut self, state: &'v DownloadState) -> SinkRun<'v>;
}

impl<G: DerefMut<Target: Nested>> AnyGuard for G {
    fn value(&mut self) -> &mut dyn AnyValue {
        &mut **self
    }

    fn run<'v>(&'v mut self, state: &'v DownloadState) -> SinkRun<'v> {
        SinkRun::of(from_mut(&mut **self), 1, Some(state))
    }
}

/// A shared object that is kept alive, and whose outermost cells are locked.
pub(crate) struct HeldObject {
    /// The host address and the guard of each cell, sorted by address.
    guards: Vec<(usize, Box<dyn AnyGuard>)>,
    pointer: Option<Box<dyn AnyShared>>,
    pub has_cells: bool,
    /// Whether there is a skipped field outside the cells.
    pub has_skipped: bool,
}

impl HeldObject {
    /// Locks the cells of an object, and shows `action` the shared pointers outside them.
    pub fn lock(pointer: Box<dyn AnyShared>, action: &mut dyn Action) -> Result<Self> {
        let (mut guards, has_skipped, error) = {
            let mut search = CellSearch {
                action,
                guards: Vec::new(),
                has_skipped: false,
                error: None,
                deferred: Deferred::default(),
            };
            pointer.search(&mut search);
            search.finish();
            (search.guards, search.has_skipped, search.error)
        };
        guards.sort_unstable_by_key(|(address, _)| *address);
        let object = Self {
            has_cells: !guards.is_empty(),
            guards,
            pointer: Some(pointer),
            has_skipped,
        };
        error.map_or(Ok(object), Err)
    }

    /// The pointer, unless [`take_if_last`](Self::take_if_last) has taken it.
    pub fn pointer(&self) -> &dyn AnyShared {
        self.pointer.as_deref().expect("the object is still held")
    }

    /// The cells that are locked, in the order of their addresses.
    pub fn cells(&mut self) -> impl Iterator<Item = &mut (dyn AnyGuard + 'static)> {
        self.guards.iter_mut().map(|(_, guard)| &mut **guard)
    }

    pub fn unlock(&mut self) {
        self.guards.clear();
    }

    /// Takes the object, if nothing else owns it.
    pub fn take_if_last(&mut self) -> Option<Box<dyn AnyValue>> {
        let last = self.pointer.take_if(|pointer| pointer.counts().0 == 1)?;
        self.unlock();
        last.into_value()
    }
}

impl Drop for HeldObject {
    fn drop(&mut self) {
        self.unlock();
        if let Some(pointer) = self.pointer.take() {
            pointer.release(false);
        }
    }
}

/// The walk of [`HeldObject::lock`].
pub(crate) struct CellSearch<'v> {
    action: &'v mut dyn Action,
    guards: Vec<(usize, Box<dyn AnyGuard>)>,
    has_skipped: bool,
    error: Option<Error>,
    deferred: Deferred<'v, Self>,
}

impl<'v> Descend<'v> for CellSearch<'v> {
    fn deferred(&mut self) -> &mut Deferred<'v, Self> {
        &mut self.deferred
    }
}

impl Sealed for CellSearch<'_> {}

impl<'v> Visit<'v> for CellSearch<'v> {
    fn part<T: Nested>(&mut self, part: &'v T) {
        self.has_skipped |= T::__FORM.skips;
        if !T::__FORM.pointer_free {
            T::__inspect(part, self);
        }
    }
}

impl<'v> Inspect<'v> for CellSearch<'v> {
    fn list<T: Nested>(&mut self, items: &'v [T]) {
        if !T::__FORM.pointer_free || T::__FORM.skips {
            self.descend(move |this| items.iter().for_each(|item| this.part(item)));
        }
    }

    fn entries<K: Key, V: Nested>(
        &mut self,
        _: Element,
        entries: impl Iterator<Item = (&'v K, Option<&'v V>)>,
    ) {
        entries
            .filter_map(|entry| entry.1)
            .for_each(|value| self.boxed(value));
    }

    fn shared<P: SharedPointer>(&mut self, target: Option<&P>, is_weak: bool) {
        if let Some(target) = target {
            self.action.shared(&mut target.clone(), is_weak);
        }
    }

    fn proxy<P: Nested>(&mut self, _: impl FnOnce() -> P) {
        self.has_skipped |= TypeInfo::of::<P>().is_ok_and(|info| info.has(Traits::SKIP));
    }

    fn cell<C: Lock>(&mut self, cell: &'v C) {
        // SAFETY: the cell is owned by the object, which cannot change outside its cells while it is
        // shared. By the invariant, the guard is dropped before the object can be.
        let cell: &'static C = unsafe { &*ptr::from_ref(cell) };
        match cell.try_write() {
            Some(guard) => self
                .guards
                .push((ptr::from_ref(cell).addr(), Box::new(guard))),
            None => {
                self.error = Some(error!(
                    InvalidArgument,
                    "cannot download into a value while a `{}` in it is {}",
                    short_name(type_name::<C>()),
                    C::IN_USE
                ))
            }
        }
    }
}
