//! Gets rid of values: those of any depth without recursing through all of it, and blanks without
//! a `Drop` of the user's.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use super::{Nested, VisitMut};

/// The parts of dropped values that lay too deep. Dropping the pile drops them, piece by piece.
#[derive(Default)]
pub struct Pile {
    depth: usize,
    cut_off: Vec<Later>,
}

type Later = Box<dyn FnOnce(&mut Pile)>;

impl Pile {
    /// Drops `value`, but for what lies deep in it.
    pub(crate) fn take<T: Nested>(&mut self, mut value: T) {
        self.part(&mut value);
    }

    pub(crate) fn each<T: Nested>(&mut self, values: &mut [T]) {
        values.iter_mut().for_each(|value| self.part(value));
    }

    /// How many pointers lead to the value that is being shed.
    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// Sheds what is behind a pointer.
    pub(crate) fn below(&mut self, walk: impl FnOnce(&mut Self)) {
        self.depth += 1;
        walk(self);
        self.depth -= 1;
    }

    /// Runs `later` when the value that is being shed has been dropped.
    pub(crate) fn keep(&mut self, later: impl FnOnce(&mut Self) + 'static) {
        self.cut_off.push(Box::new(later));
    }

    /// Drops `value` when the value that it was cut from has been dropped.
    pub(crate) fn keep_value<T: Nested>(&mut self, value: T) {
        self.keep(|pile| pile.take(value));
    }
}

impl VisitMut for Pile {
    #[inline]
    fn part<T: Nested>(&mut self, part: &mut T) {
        if !T::__FORM.inert {
            T::__shed(part, self);
        }
    }
}

impl Drop for Pile {
    fn drop(&mut self) {
        while let Some(part) = self.cut_off.pop() {
            self.depth = 0;
            part(self);
        }
    }
}

/// Drops a value of any depth.
#[inline]
pub fn dispose<T: Nested>(value: T) {
    if !T::__FORM.inert {
        Pile::default().take(value);
    }
}

/// The walk that frees a blank. Only [`discard`] can start one.
pub struct Discard(());

impl VisitMut for Discard {
    #[inline]
    fn part<T: Nested>(&mut self, part: &mut T) {
        // SAFETY: it is a part of the value that `discard` has forgotten, and is visited once.
        unsafe { T::__discard(part, self) }
    }

    fn skipped<T>(&mut self, field: &mut T) {
        // SAFETY: as above.
        unsafe { std::ptr::drop_in_place(field) }
    }
}

#[inline]
pub fn discard<T: Nested>(blank: T) {
    Discard(()).part(&mut *ManuallyDrop::new(blank));
}

/// Puts `new` in the place of a blank, or of a value of the user's.
#[inline]
pub fn replace<T: Nested>(this: &mut T, new: T, blank: bool) {
    let old = std::mem::replace(this, new);
    if blank { discard(old) } else { dispose(old) }
}

/// A value that is dropped by [`dispose`].
pub struct Loose<T: Nested>(Option<T>);

impl<T: Nested> Loose<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect("it is taken once")
    }
}

impl<T: Nested> Deref for Loose<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is taken last")
    }
}

impl<T: Nested> DerefMut for Loose<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("it is taken last")
    }
}

impl<T: Nested> Drop for Loose<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            dispose(value);
        }
    }
}
