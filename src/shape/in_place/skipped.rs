//! Keeps each struct's skipped fields with that struct when a kernel has moved it.
//!
//! A download overwrites each struct where it lies, so its skipped fields stay in their place. If
//! `inventory` finds that structs have moved, one walk takes the skipped fields out of the wrong places,
//! and a second puts them into the right ones. Otherwise no skipped field is touched.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::inventory::{Inventory, Matched, Records, Roots};
use super::matching::whole_digest;
use crate::shape::walk::{AnyValue, Place, Record, RecordType, Removed, SkippedFields};

/// A struct before the download: its type, and its index in the table of that type.
type Old = (RecordType, usize);

/// Which skipped fields have to move.
#[derive(Default)]
struct Moves {
    /// Whose fields are to be taken from each place.
    from: FxHashMap<(RecordType, u64), Old>,
    /// Whose fields are to be taken from the removed structs, by the hash of those structs.
    from_removed: FxHashMap<(RecordType, u64), VecDeque<Old>>,
    /// Whose fields each place gets.
    to: FxHashMap<(RecordType, u64), Old>,
    taken: FxHashMap<Old, SkippedFields>,
}

impl Moves {
    fn take(&mut self, roots: &mut dyn Roots) {
        roots.walk(&mut Records(|place: Place, record: &mut dyn Record| {
            let old = self.from.get(&(record.record_type(), place.id()));
            old.map(|&old| self.taken.insert(old, record.take()))
                .is_some()
        }));
    }

    fn take_removed(&mut self, removed: &mut Removed) {
        let mut fields = Vec::new();
        let mut take = Records(|_, record: &mut dyn Record| {
            if !record.has_skipped() {
                return false;
            }
            fields.clear();
            record.digest(&mut fields);
            let alike = self
                .from_removed
                .get_mut(&(record.record_type(), whole_digest(&fields)));
            let old = alike.and_then(VecDeque::pop_front);
            old.map(|old| self.taken.insert(old, record.take()))
                .is_some()
        });
        for value in removed {
            (&mut **value as &mut dyn AnyValue).walk(&mut take);
        }
    }

    /// Puts the fields into their new places, and drops those of structs that no longer exist.
    fn put(mut self, roots: &mut dyn Roots) {
        roots.walk(&mut Records(|place: Place, record: &mut dyn Record| {
            let old = self.to.get(&(record.record_type(), place.id()));
            let fields = old.and_then(|old| self.taken.remove(old));
            fields.map(|fields| record.put(fields)).is_some()
        }));
    }
}

/// Moves skipped fields after `roots` have been overwritten in place. `removed` has the structs whose
/// places have gone. Returns how many structs cannot be told apart, and so are left with defaults.
pub(super) fn follow_moves(
    before: &Inventory,
    after: &Inventory,
    roots: &mut dyn Roots,
    removed: &mut Removed,
) -> usize {
    let (mut moves, all) = (Moves::default(), before.match_with(after));
    for Matched {
        ty,
        old,
        new,
        stayed,
        sources,
        ..
    } in all.iter().filter(|it| it.sources != it.stayed)
    {
        let mut is_removed = vec![true; old.places.len()];
        (stayed.iter().filter_map(|it| it.index())).for_each(|index| is_removed[index] = false);
        let each = new.places.iter().zip(sources.iter().zip(stayed));
        for (place, (source, stayed)) in each.filter(|(_, (source, stayed))| source != stayed) {
            let entry = |index| ((*ty, place.id()), (*ty, index));
            moves.from.extend(stayed.index().map(entry));
            moves.to.extend(source.index().map(entry));
            if let Some(index) = source.index().filter(|&index| is_removed[index]) {
                let alike = moves
                    .from_removed
                    .entry((*ty, whole_digest(old.row(index))));
                alike.or_default().push_back((*ty, index));
            }
        }
    }
    if !moves.from.is_empty() || !moves.to.is_empty() {
        moves.take(roots);
        moves.take_removed(removed);
        moves.put(roots);
    }
    all.iter().map(Matched::ambiguous).sum()
}

/// Moves all skipped fields of `old` to `new`, which was built from what a kernel made of `old`. The
/// result is that of [`follow_moves`].
pub(super) fn transplant(mut old: &mut dyn AnyValue, mut new: &mut dyn AnyValue) -> usize {
    let (before, after) = (Inventory::of_all(&mut old), Inventory::of_all(&mut new));
    let (mut moves, all) = (Moves::default(), before.match_with(&after));
    for Matched {
        ty,
        old,
        new,
        sources,
        ..
    } in &all
    {
        for (place, source) in new.places.iter().zip(sources) {
            if let Some(index) = source.index() {
                moves
                    .from
                    .insert((*ty, old.places[index].id()), (*ty, index));
                moves.to.insert((*ty, place.id()), (*ty, index));
            }
        }
    }
    moves.take(&mut old);
    moves.put(&mut new);
    all.iter().map(Matched::ambiguous).sum()
}
