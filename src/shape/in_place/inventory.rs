//! Lists the structs of a value before and after a download, and tells where each has come from.
//!
//! `matching` recognises a struct by its own fields. A struct that those do not tell apart is taken to
//! have moved together with the struct that holds it.

use std::any::TypeId;

use rustc_hash::FxHashMap;

use super::matching::{Change, Key, Source, Table};
use crate::shape::type_info::TypeInfo;
use crate::shape::walk::{Action, AnyValue, Place, Record, RecordType, walk_deep};

/// Through how many levels of structs a move is passed on to the structs inside.
const MAX_ROUNDS: usize = 8;

/// Some values, each of which has its own place.
pub(super) trait Roots {
    fn walk(&mut self, action: &mut dyn Action);
}

impl Roots for &mut dyn AnyValue {
    fn walk(&mut self, action: &mut dyn Action) {
        walk_deep(*self, Place::root(0), action);
    }
}

/// Shows a function each record and its place. The function returns true if it changes the record.
pub(super) struct Records<F>(pub F);

impl<F: FnMut(Place, &mut dyn Record) -> bool> Action for Records<F> {
    fn wants_records(&self) -> bool {
        true
    }

    fn record(&mut self, place: Place, record: &mut dyn Record) -> bool {
        (self.0)(place, record)
    }
}

/// The structs of a value, by their type.
#[derive(Default)]
pub(super) struct Inventory(FxHashMap<RecordType, Table>);

impl Inventory {
    /// Lists the structs that a kernel may have moved with skipped fields inside. `roots` make up a value
    /// of the type that `info` describes. The list is empty unless structs `may_have_moved`.
    pub fn of_movable(roots: &mut dyn Roots, info: &TypeInfo, may_have_moved: bool) -> Self {
        match may_have_moved && !info.movable.is_empty() {
            true => Self::of(roots, |ty| info.movable.contains(ty)),
            false => Self::default(),
        }
    }

    /// Lists all structs that may have skipped fields inside.
    pub fn of_all(roots: &mut dyn Roots) -> Self {
        Self::of(roots, |_| true)
    }

    fn of(roots: &mut dyn Roots, is_wanted: impl Fn(&TypeId) -> bool) -> Self {
        let mut tables = FxHashMap::default();
        roots.walk(&mut Records(|place, record: &mut dyn Record| {
            let ty = record.record_type();
            let new_table = || is_wanted(&ty.0).then(|| Table::new(record.has_skipped()));
            if let Some(table) = tables.entry(ty).or_insert_with(new_table) {
                table.places.push(place);
                record.digest(&mut table.fields);
            }
            false
        }));
        Self(
            tables
                .into_iter()
                .filter_map(|(ty, table)| Some((ty, table?)))
                .collect(),
        )
    }

    /// Whether any of the structs has a skipped field of its own.
    pub fn has_skipped(&self) -> bool {
        self.0.values().any(|table| table.has_skipped)
    }

    /// Matches the structs of each type that has skipped fields of its own with those `after` a download.
    pub fn match_with<'a>(&'a self, after: &'a Self) -> Vec<Matched<'a>> {
        let both =
            (self.0.iter()).filter_map(|(ty, old)| Some(Matched::new(*ty, old, after.0.get(ty)?)));
        let mut all = Vec::from_iter(both);
        for _ in 0..MAX_ROUNDS {
            let moves = FxHashMap::from_iter(all.iter().flat_map(Matched::moves));
            if moves.is_empty()
                || all
                    .iter_mut()
                    .map(|it| it.inherit(&moves))
                    .filter(|&it| it)
                    .count()
                    == 0
            {
                break;
            }
        }
        all.retain(|it| it.new.has_skipped);
        all
    }
}

/// Where the structs of one type have come from. Each list has an entry for each new struct.
pub(super) struct Matched<'a> {
    pub ty: RecordType,
    pub old: &'a Table,
    pub new: &'a Table,
    /// The old struct that was in the same place.
    pub stayed: Vec<Source>,
    /// The old struct that it is if it has not moved within its owner. It is empty while no owner has
    /// moved, and `stayed` then holds.
    expected: Vec<Source>,
    /// The old struct that it is.
    pub sources: Vec<Source>,
    /// The fields that have shown a move.
    key: Option<Key>,
}

impl<'a> Matched<'a> {
    fn new(ty: RecordType, old: &'a Table, new: &'a Table) -> Self {
        let stayed = old.find_all(new.places.iter().map(|place| place.id()));
        let change = Change::new(old, new, &stayed);
        let key = change.best_key();
        let sources = key
            .as_ref()
            .map_or_else(|| stayed.clone(), |key| change.follow(key));
        let expected = Vec::new();
        Self {
            ty,
            old,
            new,
            stayed,
            expected,
            sources,
            key,
        }
    }

    /// The place of each new struct that is not the one that was there, with its old place if it has one.
    fn moves(&self) -> impl Iterator<Item = (u64, Result<u64, Source>)> {
        let each = self
            .new
            .places
            .iter()
            .zip(self.sources.iter().zip(&self.stayed));
        each.filter(|(_, (source, stayed))| source != stayed)
            .map(|(place, (&source, _))| {
                let old_place = source.index().map(|index| self.old.places[index].id());
                (place.id(), old_place.ok_or(source))
            })
    }

    /// Matches the structs again, given the `moves` of their owners. Returns false if those change nothing.
    fn inherit(&mut self, moves: &FxHashMap<u64, Result<u64, Source>>) -> bool {
        let owners = Vec::from_iter(self.new.places.iter().map(|place| moves.get(&place.owner)));
        let old_places = self
            .new
            .places
            .iter()
            .zip(&owners)
            .map(|(&place, owner)| match owner {
                Some(Ok(owner)) => Place {
                    owner: *owner,
                    ..place
                }
                .id(),
                _ => place.id(),
            });
        let mut expected = self.old.find_all(old_places);
        for (expected, owner) in expected.iter_mut().zip(owners) {
            *expected = owner.and_then(|it| it.err()).unwrap_or(*expected);
        }
        if expected
            == *if self.expected.is_empty() {
                &self.stayed
            } else {
                &self.expected
            }
        {
            return false;
        }
        let change = Change::new(self.old, self.new, &expected);
        let contradicted = || self.key.clone().filter(|key| !change.agrees_on(key));
        let key = change.best_key().or_else(contradicted);
        self.sources = key
            .as_ref()
            .map_or_else(|| expected.clone(), |key| change.follow(key));
        (self.expected, self.key) = (expected, key.or(self.key.take()));
        true
    }

    /// The number of new structs that may be one of several old ones.
    pub fn ambiguous(&self) -> usize {
        self.sources
            .iter()
            .filter(|&&it| it == Source::Ambiguous)
            .count()
    }
}
