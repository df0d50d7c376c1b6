//! Checks that values which share bytes agree on what those bytes are.
//!
//! A pointer may lead into another value, as to one of its members. Both descriptions then report
//! the same fields there. A kernel or a forged file can also lay values of unrelated types over each
//! other. A download would then rewrite a pointer or a container of one, after it has checked the same
//! bytes as something else in the other.

use std::ops::Range;
use std::ptr;

use nestra_backend::error::ErrorKind;
use nestra_engine::mirror::{ByteSet, HostMirror};
use rustc_hash::FxHashMap;

use crate::abi::FieldKind;
use crate::value::{Field, Outcome, Values};

/// The bytes of the values that a walk has described. It is much cheaper than an [`Agreement`], and
/// tells whether one is needed.
pub struct DescribedBytes {
    bytes: ByteSet,
    /// For each type, the offsets at which its values start.
    starts: FxHashMap<usize, ByteSet>,
}

impl DescribedBytes {
    pub fn new(mirror: &HostMirror) -> Self {
        let (bytes, starts) = (mirror.byte_set(), FxHashMap::default());
        Self { bytes, starts }
    }

    /// Adds some `values` in `mirror`. Returns false unless each of them is new, or is exactly an
    /// earlier value of the same type.
    pub fn add(&mut self, mirror: &HostMirror, values: &Values) -> bool {
        let (ty, first) = (values.shape().ty, mirror.offset_of(values.address()));
        let starts = self.starts.entry(ptr::from_ref(ty).addr());
        let starts = starts.or_insert_with(|| mirror.byte_set());
        let mut offsets = (first..first + values.bytes()).step_by(ty.size);
        offsets.all(|at| !starts.insert(at..at + 1) || self.bytes.insert(at..at + ty.size))
    }
}

/// What a field that a download rewrites is taken for.
struct Meaning {
    bytes: usize,
    /// It is `None` for a pointer or a vector, whose target each description checks by itself.
    kind: Option<FieldKind>,
    /// The address of the type and the count of a target that has pointers of its own. Only one
    /// description walks such a target.
    walked: Option<(usize, i64)>,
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
            _ if field.is_host_only() => self.rewrite(field, offsets),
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
        let count = if field.kind.is_counted() {
            field.count
        } else {
            1
        };
        let walked =
            (field.target).filter(|it| it.has_children() && field.kind != FieldKind::Alias);
        let meaning = Meaning {
            bytes: field.bytes,
            kind: field.target.is_none().then_some(field.kind),
            walked: walked.map(|it| (ptr::from_ref(it.ty).addr(), count)),
        };
        if let Some(known) = self.meanings.get_mut(&offsets.start) {
            known.walked = known.walked.or(meaning.walked);
            return (known.bytes, known.kind) == (meaning.bytes, meaning.kind)
                && (meaning.walked.is_none() || meaning.walked == known.walked);
        }
        self.meanings.insert(offsets.start, meaning);
        !offsets.clone().any(|at| self.relied_on.contains(at)) && self.rewritten.insert(offsets)
    }
}
