//! A slow walk over all that a value owns, for the work around a download into an existing value.
//!
//! The walk shows an [`Action`] each shared pointer, and each struct. It does not enter shared
//! objects. It recurses only to a fixed depth, and defers what lies deeper.

use std::any::{Any, TypeId};

use nestra_engine::walk::MAX_DEPTH;

use super::digest::{digest_fields, mix};
use super::dropping::DropGuard;
use super::objects::AnyShared;
use super::visit::{Sealed, VisitMut};
use crate::shape::Nested;

/// What a [`DeepWalk`] is for.
pub(crate) trait Action {
    /// Sees a pointer to a live shared object. For a weak pointer, `pointer` is an upgraded copy.
    fn shared(&mut self, _pointer: &mut dyn AnyShared, _is_weak: bool) {}

    /// Whether the action needs to see the structs that may hold skipped fields.
    fn wants_records(&self) -> bool {
        false
    }

    /// Sees such a struct, and returns true if it has changed that struct.
    fn record(&mut self, _place: Place, _record: &mut dyn Record) -> bool {
        false
    }
}

/// Where a value lies, as hashes of the fields, indices, keys and variants that lead there.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    /// The [`id`](Self::id) of the nearest struct that holds the value.
    pub owner: u64,
    /// The way from that struct to the value.
    pub relative: u64,
}

impl Place {
    /// The place of the root with this number.
    pub fn root(number: u64) -> Self {
        let (owner, relative) = (number, 0);
        Self { owner, relative }
    }

    /// A hash of the whole way.
    pub fn id(self) -> u64 {
        mix(self.owner, self.relative)
    }

    fn then(self, step: u64) -> Self {
        let relative = mix(self.relative, step);
        Self { relative, ..self }
    }
}

/// The type of a [`Record`], and the number of its variant.
pub(crate) type RecordType = (TypeId, usize);

/// The skipped fields of one [`Record`].
pub(crate) type SkippedFields = Vec<Box<dyn Any>>;

/// A struct, a tuple or a variant, with its type erased.
pub(crate) trait Record {
    fn record_type(&self) -> RecordType;

    /// Whether some of the record's own fields are skipped.
    fn has_skipped(&self) -> bool;

    /// Adds a hash of each field that is sent. All records of one type add the same number.
    fn digest(&self, out: &mut Vec<u64>);

    /// Takes the skipped fields, and leaves their defaults.
    fn take(&mut self) -> SkippedFields;

    /// Sets the skipped fields to those of another record of the same type.
    fn put(&mut self, fields: SkippedFields);
}

struct Variant<'a, T> {
    value: &'a mut T,
    number: usize,
    has_skipped: bool,
}

impl<T: Nested> Record for Variant<'_, T> {
    fn record_type(&self) -> RecordType {
        (TypeId::of::<T>(), self.number)
    }

    fn has_skipped(&self) -> bool {
        self.has_skipped && T::__FORM.skips
    }

    fn digest(&self, out: &mut Vec<u64>) {
        digest_fields(self.value, out);
    }

    fn take(&mut self) -> SkippedFields {
        let mut taken = Transfer::Take(Vec::new());
        T::__parts_mut(self.value, &mut taken);
        let (Transfer::Take(fields) | Transfer::Put(fields)) = taken;
        fields
    }

    fn put(&mut self, mut fields: SkippedFields) {
        fields.reverse();
        T::__parts_mut(self.value, &mut Transfer::Put(fields));
    }
}

/// Moves the skipped fields of one record to the end of a list, or from there.
enum Transfer {
    Take(SkippedFields),
    Put(SkippedFields),
}

impl Sealed for Transfer {}

impl VisitMut<'_> for Transfer {
    fn part<T: Nested>(&mut self, _: &mut T) {}

    fn skipped<T: Default + 'static>(&mut self, field: &mut T) {
        match self {
            Self::Take(fields) => fields.push(Box::new(std::mem::take(field))),
            Self::Put(fields) => {
                let next = fields.pop().and_then(|it| it.downcast().ok());
                *field = *next.expect("records of one type have the same fields");
            }
        }
    }
}

/// Any `Nested` value, with its type erased.
pub(crate) trait AnyValue {
    fn start<'v>(&'v mut self, walk: &mut DeepWalk<'_, 'v>);
}

impl<T: Nested> AnyValue for T {
    fn start<'v>(&'v mut self, walk: &mut DeepWalk<'_, 'v>) {
        T::__walk_deep(self, walk);
    }
}

impl<T: Nested> AnyValue for DropGuard<T> {
    fn start<'v>(&'v mut self, walk: &mut DeepWalk<'_, 'v>) {
        T::__walk_deep(self, walk);
    }
}

/// Shows `action` all that `root`, which is at `place`, owns. Returns true if a record was changed.
pub(crate) fn walk_deep(root: &mut dyn AnyValue, place: Place, action: &mut dyn Action) -> bool {
    let mut walk = DeepWalk {
        wants_records: action.wants_records(),
        action,
        place,
        fields: 0,
        depth: 0,
        changed: false,
        deferred: vec![(place, root)],
    };
    while let Some((place, value)) = walk.deferred.pop() {
        (walk.place, walk.fields) = (place, 0);
        value.start(&mut walk);
    }
    walk.changed
}

/// The context of a walk over all that a value owns.
pub struct DeepWalk<'a, 'v> {
    action: &'a mut dyn Action,
    wants_records: bool,
    /// The place of the current value, and how many of its fields have been walked.
    place: Place,
    fields: u64,
    depth: usize,
    changed: bool,
    deferred: Vec<(Place, &'v mut dyn AnyValue)>,
}

impl<'v> DeepWalk<'_, 'v> {
    /// Walks a struct, a tuple, or an enum whose current variant has the given `number`.
    pub fn record<T: Nested>(&mut self, value: &'v mut T, number: usize, has_skipped: bool) {
        self.distinguish(number as u64);
        if self.wants_records {
            let record = &mut Variant {
                value,
                number,
                has_skipped,
            };
            self.changed |= self.action.record(self.place, record);
        }
        self.place = Place::root(self.place.id());
        T::__parts_mut(value, self);
    }

    /// Gives the parts of the current value other places for each `kind`, such as its variant.
    pub(crate) fn distinguish(&mut self, kind: u64) {
        self.place = self.place.then(kind);
    }

    /// Whether a `T` can hold something for the action.
    pub(crate) fn wants<T: Nested>(&self) -> bool {
        !T::__FORM.pointer_free || (T::__FORM.skips && self.wants_records)
    }

    /// Walks the `values` behind a pointer, each with its index or a hash of its key.
    pub(crate) fn children<T: Nested>(&mut self, values: impl Iterator<Item = (u64, &'v mut T)>) {
        if !self.wants::<T>() {
        } else if self.depth < MAX_DEPTH {
            self.depth += 1;
            values.for_each(|(step, value)| self.enter(step, value));
            self.depth -= 1;
        } else {
            for (step, value) in values {
                self.deferred.push((self.place.then(step), value));
            }
        }
    }

    /// Reports a pointer to a live shared object.
    pub(crate) fn shared(&mut self, pointer: &mut dyn AnyShared, is_weak: bool) {
        self.action.shared(pointer, is_weak);
    }

    /// Walks the proxy of a converted field, which `convert` gives if it can hold records. Returns the
    /// proxy if the action has changed it.
    pub(crate) fn proxy<P: Nested>(&mut self, convert: impl FnOnce() -> Option<P>) -> Option<P> {
        let mut proxy = DropGuard::new(self.wants_records.then(convert).flatten()?);
        let changed = walk_deep(&mut proxy, self.place, self.action);
        self.changed |= changed;
        changed.then(|| proxy.into_inner())
    }

    fn enter<T: Nested>(&mut self, step: u64, value: &'v mut T) {
        let outer = (self.place, self.fields);
        (self.place, self.fields) = (self.place.then(step), 0);
        T::__walk_deep(value, self);
        (self.place, self.fields) = outer;
    }
}

impl Sealed for DeepWalk<'_, '_> {}

impl<'v> VisitMut<'v> for DeepWalk<'_, 'v> {
    fn part<T: Nested>(&mut self, part: &'v mut T) {
        self.fields += 1;
        if self.wants::<T>() {
            self.enter(self.fields, part);
        }
    }
}
