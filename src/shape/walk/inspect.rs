//! The trait through which a slow walk reads a value that it shares with other owners.

use std::ops::DerefMut;

use nestra_engine::walk::{Element, MAX_DEPTH};

use super::shared::SharedPointer;
use super::visit::Visit;
use crate::shape::{Key, Nested};

/// A `RefCell`, a `Mutex` or an `RwLock`.
pub trait Lock: Nested {
    type Value: Nested;

    /// What error messages call the state of a cell that is in use.
    const IN_USE: &str;

    /// Exclusive access to the value, unless the cell is in use.
    fn try_write(&self) -> Option<impl DerefMut<Target = Self::Value>>;
}

/// A walk that is told the structure of a value. Fields come through [`Visit::part`]. The walk reads a
/// pointer-free part by itself, so the types of those need not describe themselves.
pub trait Inspect<'v>: Visit<'v> {
    /// The value is the variant `tag`. On the device, the tag takes `tag_bytes`, and the variant's
    /// fields start at `offset`. A tag of 8 bytes is a pointer, which counts as 1 unless it is null.
    fn variant(&mut self, _tag: usize, _tag_bytes: usize, _offset: usize) {}

    /// The value has a custom layout, so its device bytes do not follow what is reported.
    fn rearranged(&mut self) {}

    /// The value is a list of `items`.
    fn list<T: Nested>(&mut self, items: &'v [T]);

    /// The value is a box.
    fn boxed<T: Nested>(&mut self, target: &'v T) {
        self.list(std::slice::from_ref(target));
    }

    /// The value is a map, or a set if there are no values. The entries come in any order.
    fn entries<K: Key, V: Nested>(
        &mut self,
        entry: Element,
        entries: impl Iterator<Item = (&'v K, Option<&'v V>)>,
    );

    /// The value is a shared pointer. `target` is `None` if it is a dead weak one.
    fn shared<P: SharedPointer>(&mut self, target: Option<&P>, is_weak: bool);

    /// The value is sent as what `convert` gives, which holds no shared pointer.
    fn proxy<P: Nested>(&mut self, convert: impl FnOnce() -> P);

    /// The value is a cell, which may be in use.
    fn cell<C: Lock>(&mut self, cell: &'v C);
}

/// The work of the walk `W` that lies too deep to recurse to.
pub(super) struct Deferred<'v, W> {
    depth: usize,
    work: Vec<Work<'v, W>>,
}

type Work<'v, W> = Box<dyn FnOnce(&mut W) + 'v>;

impl<W> Default for Deferred<'_, W> {
    fn default() -> Self {
        let work = Vec::new();
        Self { depth: 0, work }
    }
}

/// A walk that follows pointers to any depth, with a bounded stack.
pub(super) trait Descend<'v>: Sized {
    fn deferred(&mut self) -> &mut Deferred<'v, Self>;

    /// Runs `walk`, which looks behind a pointer, now or in [`finish`](Self::finish).
    fn descend(&mut self, walk: impl FnOnce(&mut Self) + 'v) {
        if self.deferred().depth == MAX_DEPTH {
            return self.deferred().work.push(Box::new(walk));
        }
        self.deferred().depth += 1;
        walk(self);
        self.deferred().depth -= 1;
    }

    /// Does all deferred work.
    fn finish(&mut self) {
        while let Some(walk) = self.deferred().work.pop() {
            walk(self);
        }
    }
}
