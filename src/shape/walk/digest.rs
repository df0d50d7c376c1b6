//! Hashes of the fields that a struct sends to the device. They recognise a struct that has moved.

use std::hash::Hasher;
use std::slice::from_ref;

use nestra_engine::walk::Element;
use rustc_hash::FxHasher;

use super::children::pack_pointer_free;
use super::dropping::DropGuard;
use super::inspect::{Inspect, Lock};
use super::pod;
use super::shared::SharedPointer;
use super::visit::{Sealed, Visit};
use crate::shape::{Key, Nested};

/// How many pointers deep a hash looks. With a bound, hashing all nodes of a tree takes linear time.
const MAX_DEPTH: usize = 2;

/// A hash of two words, in which each bit of either affects all bits.
#[inline]
pub fn mix(hash: u64, next: u64) -> u64 {
    let product = u128::from(hash ^ 0x9e37_79b9_7f4a_7c15) * 0xbf58_476d_1ce4_e5b9;
    let folded = product as u64 ^ (product >> 64) as u64;
    let product = u128::from(folded ^ next) * 0x94d0_49bb_1331_11eb;
    product as u64 ^ (product >> 64) as u64
}

/// A hash of what `value` sends to the device.
#[inline]
pub fn digest<T: Nested>(value: &T) -> u64 {
    Digest::of(value, 0)
}

/// Adds a hash of each field of `record`. A field that is a struct counts as its own fields.
pub(super) fn digest_fields<T: Nested>(record: &T, out: &mut Vec<u64>) {
    T::__parts(record, &mut Fields(out));
}

struct Fields<'a>(&'a mut Vec<u64>);

impl Sealed for Fields<'_> {}

impl Visit<'_> for Fields<'_> {
    #[inline]
    fn part<T: Nested>(&mut self, part: &T) {
        match T::__FORM.is_struct {
            true => T::__parts(part, self),
            false => self.0.push(digest(part)),
        }
    }
}

struct Digest {
    hash: u64,
    depth: usize,
}

impl Digest {
    #[inline]
    fn of<T: Nested>(value: &T, depth: usize) -> u64 {
        let mut digest = Self { hash: 0, depth };
        digest.part(value);
        digest.hash
    }

    #[inline]
    fn add(&mut self, word: u64) {
        self.hash = mix(self.hash, word);
    }

    #[inline]
    fn add_bytes(&mut self, bytes: &[u8]) {
        let mut hasher = FxHasher::default();
        hasher.write(bytes);
        self.add(hasher.finish());
    }
}

impl Sealed for Digest {}

impl Visit<'_> for Digest {
    #[inline]
    fn part<T: Nested>(&mut self, part: &T) {
        let size = T::__FORM.element.size;
        if T::__FORM.pod {
            self.add_bytes(pod::bytes(from_ref(part)));
        } else if T::__FORM.pointer_free {
            let (mut small, mut large) = ([0; 64], Vec::new());
            let bytes = small.get_mut(..size).unwrap_or_else(|| {
                large.resize(size, 0);
                &mut large
            });
            pack_pointer_free(part, bytes);
            self.add_bytes(bytes);
        } else {
            T::__inspect(part, self);
        }
    }
}

impl<'v> Inspect<'v> for Digest {
    fn variant(&mut self, tag: usize, _: usize, _: usize) {
        self.add(tag as u64);
    }

    fn list<T: Nested>(&mut self, items: &[T]) {
        self.add(items.len() as u64);
        if self.depth == MAX_DEPTH {
        } else if T::__FORM.pod {
            self.add_bytes(pod::bytes(items));
        } else {
            self.depth += 1;
            items.iter().for_each(|item| self.part(item));
            self.depth -= 1;
        }
    }

    fn entries<K: Key, V: Nested>(
        &mut self,
        _: Element,
        entries: impl Iterator<Item = (&'v K, Option<&'v V>)>,
    ) {
        if self.depth < MAX_DEPTH {
            let depth = self.depth + 1;
            let value = |value: Option<&V>| value.map_or(0, |value| Self::of(value, depth));
            let each = entries.map(|entry| mix(Self::of(entry.0, depth), value(entry.1)));
            self.add(each.fold(0, u64::wrapping_add));
        }
    }

    fn shared<P: SharedPointer>(&mut self, target: Option<&P>, _: bool) {
        self.add(target.map_or(0, P::address) as u64);
    }

    fn proxy<P: Nested>(&mut self, convert: impl FnOnce() -> P) {
        self.part::<P>(&DropGuard::new(convert()));
    }

    fn cell<C: Lock>(&mut self, cell: &C) {
        if let Some(value) = cell.try_write() {
            self.part::<C::Value>(&value);
        }
    }
}
