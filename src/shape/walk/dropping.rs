//! Drops values of any depth without overflowing the stack.
//!
//! Before a value is dropped, a walk of bounded depth cuts its deeper parts off and moves them to a
//! queue. Those are then dropped one by one in the same way.
//!
//! A `Drop` of the user's would see such a cut, and Rust cannot run it without recursing into the
//! fields. So a value that can hold one is never cut. If it is deep, it is dropped on a large stack.

use std::ops::{Deref, DerefMut};

use corosensei::stack::DefaultStack;

use super::visit::{Sealed, VisitMut};
use crate::shape::type_info::TypeInfo;
use crate::shape::{Nested, Traits};

/// A value that cannot be cut is dropped on the thread's own stack up to this many pointers deep.
const MAX_UNCUT_DEPTH: usize = 64;

/// The address space for a large stack. Only the pages that are used take memory.
const LARGE_STACK_BYTES: usize = 64 << 30;

/// Whether a `T` can hold a value for which the user has implemented `Drop`.
pub fn has_user_drop<T: Nested>() -> bool {
    TypeInfo::of::<T>().is_ok_and(|info| info.has(Traits::DROP))
}

/// The deep parts of values that are being dropped. Dropping the queue drops them.
pub struct DropQueue {
    depth: usize,
    deferred: Vec<Deferred>,
    /// `has_user_drop` for the type of the values, and its answer once a deep part has needed that.
    has_user_drop: (fn() -> bool, Option<bool>),
    needs_large_stack: bool,
}

type Deferred = Box<dyn FnOnce(&mut DropQueue)>;

impl DropQueue {
    /// A queue for dropping values of the type `T`.
    pub(crate) fn new<T: Nested>() -> Self {
        Self {
            depth: 0,
            deferred: Vec::new(),
            has_user_drop: (has_user_drop::<T>, None),
            needs_large_stack: false,
        }
    }

    /// Drops `value`, except for its deep parts, which join the queue.
    pub(crate) fn drop_shallow<T: Nested>(&mut self, mut value: T) {
        self.part(&mut value);
        self.with_enough_stack(|| drop(value));
    }

    /// Runs `drop`, which drops the values that have just been walked.
    #[inline]
    pub(crate) fn with_enough_stack(&mut self, drop: impl FnOnce()) {
        if !std::mem::take(&mut self.needs_large_stack) {
            return drop();
        }
        let mut drop = Some(drop);
        on_large_stack(&mut || drop.take().map_or((), |drop| drop()));
    }

    /// Moves the deep parts of `values` to the queue.
    pub(crate) fn each<T: Nested>(&mut self, values: &mut [T]) {
        values.iter_mut().for_each(|value| self.part(value));
    }

    /// How many pointers lead to the value that the walk is at.
    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// Whether the current value lies at least `depth` pointers deep, and may be cut off.
    #[inline]
    pub(crate) fn should_cut(&mut self, depth: usize) -> bool {
        let (ask, answer) = &mut self.has_user_drop;
        self.depth >= depth && !*answer.get_or_insert_with(*ask)
    }

    /// Walks what is behind a pointer that has not been cut.
    #[inline]
    pub(crate) fn descend(&mut self, walk: impl FnOnce(&mut Self)) {
        if self.depth >= MAX_UNCUT_DEPTH && !self.should_cut(0) {
            self.needs_large_stack = true;
            return;
        }
        self.depth += 1;
        walk(self);
        self.depth -= 1;
    }

    /// Runs `later` after the value that is being walked has been dropped.
    pub(crate) fn defer(&mut self, later: impl FnOnce(&mut Self) + 'static) {
        self.deferred.push(Box::new(later));
    }

    /// Drops `value` after the value that it was taken from.
    pub(crate) fn defer_value<T: Nested>(&mut self, value: T) {
        self.defer(|queue| queue.drop_shallow(value));
    }
}

/// Runs `body` on the calling thread, on the largest stack that the system grants.
#[cold]
fn on_large_stack(body: &mut dyn FnMut()) {
    let mut sizes = (0..16).map(|halvings| LARGE_STACK_BYTES >> halvings);
    match sizes.find_map(|bytes| DefaultStack::new(bytes).ok()) {
        Some(stack) => corosensei::on_stack(stack, body),
        None => body(),
    }
}

impl Sealed for DropQueue {}

impl VisitMut<'_> for DropQueue {
    #[inline]
    fn part<T: Nested>(&mut self, part: &mut T) {
        if !T::__FORM.pointer_free {
            T::__drop_deep(part, self);
        }
    }
}

impl Drop for DropQueue {
    fn drop(&mut self) {
        while let Some(part) = self.deferred.pop() {
            self.depth = 0;
            part(self);
        }
    }
}

/// Drops a value of any depth.
#[inline]
pub fn dispose<T: Nested>(value: T) {
    if !T::__FORM.pointer_free {
        DropQueue::new::<T>().drop_shallow(value);
    }
}

/// Gets rid of a value that may be unfinished. It is leaked if a `Drop` of the user's could see it.
#[cold]
pub fn abandon<T: Nested>(value: T) {
    match has_user_drop::<T>() {
        true => std::mem::forget(value),
        false => dispose(value),
    }
}

/// Owns a value, and drops it with [`dispose`]. During a panic it [abandons](abandon) the value.
pub struct DropGuard<T: Nested>(Option<T>);

impl<T: Nested> DropGuard<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect("the value is taken only once")
    }
}

impl<T: Nested> Deref for DropGuard<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the value is taken last")
    }
}

impl<T: Nested> DerefMut for DropGuard<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("the value is taken last")
    }
}

impl<T: Nested> Drop for DropGuard<T> {
    fn drop(&mut self) {
        match self.0.take() {
            Some(value) if std::thread::panicking() => abandon(value),
            Some(value) => dispose(value),
            None => {}
        }
    }
}
