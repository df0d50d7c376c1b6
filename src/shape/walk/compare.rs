//! Tells whether a kernel has changed the immutable part of a shared object: all that lies outside its
//! cells. The device bytes have been validated.

use std::slice::from_ref;

use nestra_engine::format;
use nestra_engine::mirror::HostMirror;
use nestra_engine::walk::Element;

use super::children::pack_pointer_free;
use super::dropping::DropGuard;
use super::inspect::{Deferred, Descend, Inspect, Lock};
use super::pod;
use super::shared::{ObjectKey, SharedPointer};
use super::visit::{Sealed, Visit};
use crate::shape::{Key, Nested};

/// What an object has beside its immutable bytes, if those are the same on the host and on the device.
#[derive(Default)]
pub(crate) struct Unchanged {
    /// For each shared pointer, the object that it leads to on the host, and its device address.
    pub pointers: Vec<(ObjectKey, u64)>,
    /// For each cell, its host address, and the offset of its value in the mirror.
    pub cells: Vec<(usize, usize)>,
}

/// Compares `object` with the bytes at `offset` in `mirror`.
pub(super) fn compare<T: Nested>(
    object: &T,
    mirror: &HostMirror,
    offset: usize,
) -> Option<Unchanged> {
    let mut walk = Compare {
        mirror,
        start: 0,
        end: 0,
        found: Some(Unchanged::default()),
        scratch: Vec::new(),
        deferred: Deferred::default(),
    };
    walk.values(from_ref(object), offset);
    walk.finish();
    walk.found
}

struct Compare<'v> {
    mirror: &'v HostMirror,
    /// Where the current value's fields start in the mirror, and where the last one ended, from there.
    start: usize,
    end: usize,
    /// This is `None` once a difference has been found.
    found: Option<Unchanged>,
    scratch: Vec<u8>,
    deferred: Deferred<'v, Self>,
}

impl<'v> Compare<'v> {
    fn require(&mut self, same: bool) {
        self.found.take_if(|_| !same);
    }

    /// The number in `bytes` at `offset` in the current value.
    fn number(&self, offset: usize, bytes: usize) -> u64 {
        let start = self.start + offset;
        format::number(self.mirror.at(start..start + bytes)) as u64
    }

    /// Compares `values` with as many at the offset `first`.
    fn values<T: Nested>(&mut self, values: &'v [T], first: usize) {
        let (size, mirror) = (T::__FORM.element.size, self.mirror);
        if T::__FORM.pod {
            let bytes = pod::bytes(values);
            return self.require(bytes == mirror.at(first..first + bytes.len()));
        }
        let outer = (self.start, self.end);
        for (value, start) in values.iter().zip((first..).step_by(size)) {
            if self.found.is_none() {
                break;
            } else if T::__FORM.pointer_free {
                // Packing leaves the padding as it is, so that cannot differ.
                let device = mirror.at(start..start + size);
                device.clone_into(&mut self.scratch);
                pack_pointer_free(value, &mut self.scratch);
                self.require(self.scratch == device);
            } else {
                (self.start, self.end) = (start, 0);
                T::__inspect(value, self);
            }
        }
        (self.start, self.end) = outer;
    }

    /// The offset of the `len` elements that the current value points to, unless there are none.
    fn target(&mut self, len: usize, element: Element) -> Option<usize> {
        self.found.as_ref().filter(|_| len > 0)?;
        let target = self.mirror.resolve(self.number(0, 8), len, element, true);
        self.require(target.is_ok());
        Some(target.ok()?.start)
    }
}

impl<'v> Descend<'v> for Compare<'v> {
    fn deferred(&mut self) -> &mut Deferred<'v, Self> {
        &mut self.deferred
    }
}

impl Sealed for Compare<'_> {}

impl<'v> Visit<'v> for Compare<'v> {
    fn part<T: Nested>(&mut self, part: &'v T) {
        let bytes = T::__FORM.element.place(self.end, 1);
        self.end = bytes.end;
        if self.found.is_some() {
            self.values(from_ref(part), self.start + bytes.start);
        }
    }
}

impl<'v> Inspect<'v> for Compare<'v> {
    fn variant(&mut self, tag: usize, tag_bytes: usize, offset: usize) {
        let device = self.number(0, tag_bytes);
        self.require(
            tag as u64
                == if tag_bytes == 8 {
                    device.min(1)
                } else {
                    device
                },
        );
        self.start += offset;
    }

    fn rearranged(&mut self) {
        self.require(false);
    }

    fn list<T: Nested>(&mut self, items: &'v [T]) {
        self.require(self.number(8, 8) == items.len() as u64);
        if let Some(first) = self.target(items.len(), T::__FORM.element) {
            self.descend(move |this| this.values(items, first));
        }
    }

    fn boxed<T: Nested>(&mut self, target: &'v T) {
        if let Some(first) = self.target(1, T::__FORM.element) {
            self.descend(move |this| this.values(from_ref(target), first));
        }
    }

    fn entries<K: Key, V: Nested>(
        &mut self,
        entry: Element,
        entries: impl Iterator<Item = (&'v K, Option<&'v V>)>,
    ) {
        let mut entries = Vec::from_iter(entries);
        self.require(self.number(8, 8) == entries.len() as u64);
        let Some(first) = self.target(entries.len(), entry) else {
            return;
        };
        entries.sort_unstable_by(|a, b| K::__compare(a.0, b.0));
        self.descend(move |this| {
            let value_offset = V::__FORM.element.place(K::__FORM.element.size, 1).start;
            for ((key, value), start) in entries.into_iter().zip((first..).step_by(entry.size)) {
                this.values(from_ref(key), start);
                if let Some(value) = value {
                    this.values(from_ref(value), start + value_offset);
                }
            }
        });
    }

    fn shared<P: SharedPointer>(&mut self, target: Option<&P>, _: bool) {
        match (target, self.number(0, 8), &mut self.found) {
            (Some(target), device, Some(found)) => found.pointers.push((P::key(target), device)),
            (_, device, _) => self.require(device == 0),
        }
    }

    fn proxy<P: Nested>(&mut self, convert: impl FnOnce() -> P) {
        // Overwriting a cell of the proxy would not change the field.
        let found = compare::<P>(&DropGuard::new(convert()), self.mirror, self.start);
        self.require(found.is_some_and(|it| it.cells.is_empty()));
    }

    fn cell<C: Lock>(&mut self, cell: &'v C) {
        if let Some(found) = &mut self.found {
            found
                .cells
                .push((std::ptr::from_ref(cell).addr(), self.start));
        }
    }
}
