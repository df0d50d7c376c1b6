//! Checks that values which share bytes agree on what those bytes are.
//!
//! A pointer may lead into another value, as to one of its members. Both descriptions then report
//! the same fields there. A forged file can also lay values of unrelated types over each other. A
//! download would then rewrite a pointer or a container of one, after it has checked the same bytes
//! as something else in the other.

use std::ops::Range;

use nestra_backend::error::ErrorKind;
use nestra_engine::mirror::{ByteSet, HostMirror};
use rustc_hash::FxHashMap;

use crate::abi::{FieldKind, Type};
use crate::value::{Field, Outcome};

/// What a field that a download rewrites is taken for.
#[derive(PartialEq)]
struct Meaning {
    bytes: usize,
    kind: FieldKind,
    /// The type that a pointer leads to, and the count if that type has pointers of its own.
    target: Option<(*const Type, i64)>,
}

/// The fields that a walk has met, by their offsets in a mirror.
pub struct Agreement {
    meanings: FxHashMap<usize, Meaning>,
    /// The bytes of the `meanings`.
    rewritten: ByteSet,
    /// The bytes that checks rely on, such as counts.
    relied_on: ByteSet,
}

impl Agreement {
    pub fn new(mirror: &HostMirror) -> Self {
        Self {
            meanings: FxHashMap::default(),
            rewritten: mirror.byte_set(),
            relied_on: mirror.byte_set(),
        }
    }

    /// Adds a `field` of the value at the offset `value`. Fails if an earlier field disagrees.
    pub fn add(&mut self, field: &Field<'_>, value: usize) -> Outcome {
        let in_mirror = |offsets: Range<usize>| value + offsets.start..value + offsets.end;
        let offsets = in_mirror(field.offsets());
        let is_field_agreed = match field.kind {
            FieldKind::Keep => self.rely_on(offsets),
            // These are the bytes of a standard type that only the host uses.
            FieldKind::Skip if field.count == 0 => self.rewrite(field, offsets),
            FieldKind::Constant => self.rewrite(field, offsets),
            _ => field.target.is_none() || self.rewrite(field, offsets),
        };
        if is_field_agreed && self.rely_on(in_mirror(field.count_offsets())) {
            return Ok(());
        }
        let reason =
            "its bytes are also a part of another value, which takes them for something else";
        Err(field.fail(ErrorKind::InvalidData, reason.into()))
    }

    fn rely_on(&mut self, mut offsets: Range<usize>) -> bool {
        offsets.all(|at| {
            self.relied_on.insert(at..at + 1);
            !self.rewritten.contains(at)
        })
    }

    fn rewrite(&mut self, field: &Field<'_>, offsets: Range<usize>) -> bool {
        let count = |has_children| if has_children { field.count } else { 0 };
        let meaning = Meaning {
            bytes: field.bytes,
            kind: field.kind,
            target: (field.target).map(|it| (&raw const *it.ty, count(it.has_children()))),
        };
        if let Some(known) = self.meanings.get(&offsets.start) {
            return *known == meaning;
        }
        self.meanings.insert(offsets.start, meaning);
        !offsets.clone().any(|at| self.relied_on.contains(at)) && self.rewritten.insert(offsets)
    }
}
