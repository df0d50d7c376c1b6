//! Notices that a kernel or the host has reordered structs which have members that stay on the
//! host.
//!
//! Such a member is zero on the device, so nothing there tells one struct from another but its
//! values. A download would leave each member in its place, beside the values of another struct.
//!
//! Either may also have changed some members. So the structs of one type are taken as a table,
//! whose *columns* are four bytes wide. The columns that still have the host's values, in any
//! order, identify a struct.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::Hasher;
use std::ops::Range;

use nestra_backend::error::ErrorKind;
use rustc_hash::{FxHashMap, FxHasher};

use crate::abi::{FieldKind, Shape};
use crate::manifest::{fingerprint, mix};
use crate::shape::ShapeKey;
use crate::value::{Context, Field, HostBytes, Location, Outcome};

const COLUMN_BYTES: usize = 4;

const REORDERED: &str = "these structs have been reordered, and their `f.skip` members would end up beside \
    the values of other structs. If the host has moved them, call `update` after that. If a kernel has, keep those \
    members in a host array of their own, and give each struct its index there. If the structs have only exchanged \
    values, give each a number of its own that no kernel changes";

/// What the fields of one struct show of its skipped members.
#[derive(Default)]
pub struct Skipped {
    /// A hash of the members that the program has named in `f.skip`, if there are any.
    hash: Option<u64>,
    /// A hash of the addresses of the struct's arrays, where its pointers are known to be the
    /// uploaded ones. A struct that has an array of its own then has not moved.
    arrays: u64,
    /// A hash of the numbers in the struct's rows on the host and on the device, where its pointers
    /// are not known to be the uploaded ones. It serves as one more column.
    rows: [u64; 2],
}

impl Skipped {
    /// Whether the struct has such members.
    #[inline]
    pub fn any(&self) -> bool {
        self.hash.is_some()
    }

    /// Adds the host address of an array that the struct has on both sides.
    #[inline]
    pub fn add_array(&mut self, address: usize) {
        self.arrays = self.arrays.rotate_left(17) ^ address as u64;
    }

    /// Adds a row of numbers on the host and on the device.
    pub fn add_row(&mut self, copies: [HostBytes; 2]) {
        for (hash, row) in self.rows.iter_mut().zip(copies) {
            *hash = mix(*hash, fingerprint(row));
        }
    }

    #[inline]
    pub fn add(&mut self, field: &Field<'_>) {
        if field.kind == FieldKind::Skip
            && field.count != 0
            && let Some(bytes) = field.host()
        {
            let mut hasher = FxHasher::with_seed(self.hash.unwrap_or(0) as usize);
            bytes.hash_into(&mut hasher);
            self.hash = Some(hasher.finish());
        }
    }
}

/// The structs of one type.
struct Table {
    /// The bytes of a struct, in which all bits are set that a download writes and that are no
    /// padding.
    mask: Vec<u8>,
    /// For each column that has changed, the sum of its hashes on the device less that on the host.
    balances: Vec<Option<u64>>,
    /// Each struct on the host and on the device.
    structs: Vec<([HostBytes; 2], Skipped)>,
}

/// The structs with such members that one thread has seen.
#[derive(Default)]
pub struct Reordering(BTreeMap<ShapeKey, Table>);

impl Reordering {
    /// Adds the two `copies` of a struct of `shape`, whose `holes` a download leaves alone.
    pub fn add(
        &mut self,
        shape: &'static Shape,
        copies: [HostBytes; 2],
        holes: &[Range<usize>],
        skipped: Skipped,
    ) {
        let table = self.0.entry(ShapeKey(shape)).or_insert_with(|| {
            let mut mask = shape.ty.value_bits().to_vec();
            mask.resize(shape.ty.size, u8::MAX);
            mask.resize(shape.ty.size.next_multiple_of(COLUMN_BYTES), 0);
            Table {
                balances: vec![None; mask.len() / COLUMN_BYTES],
                mask,
                structs: Vec::new(),
            }
        });
        (holes.iter()).for_each(|hole| table.mask[hole.clone()].fill(0));
        for column in 0..table.balances.len() {
            let [old, new] = copies.map(|bytes| table.cell(bytes, column));
            if old != new {
                table.add_change(column, mix(new, 0).wrapping_sub(mix(old, 0)));
            }
        }
        table.structs.push((copies, skipped));
    }

    /// Fails if the structs of some type have been reordered.
    pub fn check(all: Vec<Self>, cx: &Context) -> Outcome {
        let mut tables = BTreeMap::new();
        for (shape, table) in all.into_iter().flat_map(|it| it.0) {
            match tables.entry(shape) {
                Entry::Vacant(place) => _ = place.insert(table),
                Entry::Occupied(mut earlier) => earlier.get_mut().append(table),
            }
        }
        match tables
            .iter()
            .find(|(_, table)| table.is_reordered() || table.has_copies())
        {
            Some((shape, _)) => Err(cx.fail(
                ErrorKind::InvalidData,
                Location::root(shape.0),
                REORDERED.into(),
            )),
            None => Ok(()),
        }
    }
}

impl Table {
    #[inline]
    fn cell(&self, bytes: HostBytes, column: usize) -> u64 {
        let (start, mut cell) = (column * COLUMN_BYTES, [0; COLUMN_BYTES]);
        match bytes.len() - start {
            COLUMN_BYTES.. => bytes.part(start..start + COLUMN_BYTES).copy_to(&mut cell),
            rest => bytes.part(start..start + rest).copy_to(&mut cell[..rest]),
        }
        (u32::from_ne_bytes(cell) & u32::from_ne_bytes(self.mask.as_chunks().0[column])).into()
    }

    fn add_change(&mut self, column: usize, change: u64) {
        let balance = self.balances[column].get_or_insert(0);
        *balance = balance.wrapping_add(change);
    }

    fn append(&mut self, other: Self) {
        (self.mask.iter_mut().zip(other.mask)).for_each(|(own, other)| *own &= other);
        for (column, balance) in other.balances.into_iter().enumerate() {
            balance.inspect(|&change| self.add_change(column, change));
        }
        self.structs.extend(other.structs);
    }

    /// Whether each struct that has changed has become a copy of another with other skipped members, as
    /// when a kernel erases some. A single column would often match by chance.
    fn has_copies(&self) -> bool {
        let changed_columns = (0..self.balances.len()).filter(|it| self.balances[*it].is_some());
        let changed_columns = Vec::from_iter(changed_columns);
        if changed_columns.len() < 2 {
            return false;
        }
        let are_alike =
            |a, b| (changed_columns.iter()).all(|&it| self.cell(a, it) == self.cell(b, it));
        let changed = || {
            self.structs
                .iter()
                .filter(|([old, new], _)| !are_alike(*old, *new))
        };
        let Some(([_, first], _)) = changed().next() else {
            return false;
        };
        if !self
            .structs
            .iter()
            .any(|([old, _], _)| are_alike(*old, *first))
        {
            return false;
        }
        let key = |bytes, skipped: &Skipped| {
            (0..self.balances.len()).fold(skipped.arrays, |key, it| mix(key, self.cell(bytes, it)))
        };
        let on_host = Vec::from_iter(
            self.structs
                .iter()
                .map(|([old, _], it)| (key(*old, it), it.hash)),
        );
        let skipped = FxHashMap::from_iter(on_host.iter().copied());
        changed().all(|([_, new], it)| {
            skipped
                .get(&key(*new, it))
                .is_some_and(|hash| *hash != it.hash)
        }) && are_mostly_unique(on_host.iter().map(|it| it.0).collect())
    }

    /// Whether the device has the host's structs in another order, in which some have other skipped
    /// members beside them. Structs that are mostly alike are taken to have changed in place, as
    /// the cells of a lattice do.
    fn is_reordered(&self) -> bool {
        let rows = || self.structs.iter().map(|(_, it)| it.rows);
        let sum = |side: usize| rows().map(|it| it[side]).fold(0, u64::wrapping_add);
        let are_rows_kept = sum(0) == sum(1);
        let have_rows_moved = are_rows_kept && rows().any(|[old, new]| old != new);
        if !self.balances.contains(&Some(0)) && !have_rows_moved {
            return false;
        }
        let is_kept = |column: &usize| self.balances[*column].is_none_or(|it| it == 0);
        let kept = Vec::from_iter((0..self.balances.len()).filter(is_kept));
        let keys = Vec::from_iter(self.structs.iter().map(|(copies, skipped)| {
            let add = |bytes, key, &column| mix(key, self.cell(bytes, column));
            [0, 1].map(|side| {
                let first = skipped.arrays ^ if are_rows_kept { skipped.rows[side] } else { 0 };
                (kept.iter()).fold(first, |key, it| add(copies[side], key, it))
            })
        }));
        // The sum does not depend on the order.
        let digest = |side: usize, skipped_mask: u64| {
            let each = keys.iter().zip(&self.structs);
            let hashes =
                each.map(|(keys, (_, it))| mix(keys[side], it.hash.unwrap_or(0) & skipped_mask));
            hashes.fold(0, u64::wrapping_add)
        };
        if digest(0, 0) != digest(1, 0) || digest(0, u64::MAX) == digest(1, u64::MAX) {
            return false;
        }
        are_mostly_unique(keys.iter().map(|[on_host, _]| *on_host).collect())
    }
}

/// Whether at least half of `keys` occur only once.
pub fn are_mostly_unique(mut keys: Vec<u64>) -> bool {
    keys.sort_unstable();
    let unique = keys.chunk_by(u64::eq).filter(|alike| alike.len() == 1);
    2 * unique.count() >= keys.len()
}
