//! Gives each array of a value its place in the image, and lists the image as records.
//!
//! The arrays are placed in the order in which the walk has met them. So equal values give equal
//! images, wherever kernels have moved their arrays.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use nestra_backend::error;
use nestra_backend::error::{Error, Result};
use nestra_engine::Engine;
use nestra_engine::mirror::HostMirror;

use super::contents::{Array, Contents, Pointer, PointerKind};
use super::head::Head;
use super::table::{Scan, Table, place_row, rows_start};
use crate::abi::Type;
use crate::shape::{VECTOR_BYTES, WORD, array_align};

/// A value that is ready to be copied. No kernel may change it meanwhile.
pub struct Image {
    pub(super) engine: Arc<Engine>,
    pub(super) map: Arc<HostMirror>,
    pub head: Head,
    /// Its arrays and its pointers are sorted by address.
    pub(super) contents: Contents,
    /// Sorted by address.
    blocks: Vec<Block>,
    /// The indices of the blocks, sorted by offset.
    order: Vec<usize>,
}

/// Arrays that overlap, and so keep their distances. Most blocks have one array.
struct Block {
    addresses: Range<u64>,
    /// The index of its first array.
    first: usize,
    offset: usize,
}

/// Searches in one sorted list. Arrays mostly lie in the order of the walk, so each search first
/// tries where the last one has ended, and the place behind that.
struct Search(usize);

impl Search {
    #[inline]
    fn partition_point<T>(&mut self, all: &[T], is_before: impl Fn(&T) -> bool) -> usize {
        let is_point = |&at: &usize| {
            (at == 0 || all.get(at - 1).is_some_and(&is_before))
                && !all.get(at).is_some_and(&is_before)
        };
        let near = (self.0..self.0 + 2).find(is_point);
        self.0 = near.unwrap_or_else(|| all.partition_point(is_before));
        self.0
    }
}

/// What lies at some offset of the image. The bytes between records are zero.
pub(super) enum Record<'a> {
    /// The bytes at these addresses, with the type and the address of the array that tells which
    /// are padding.
    Bytes(Range<u64>, Option<(&'static Type, u64)>),
    /// This many bytes of an array, which are zero in the image whatever they are on the device.
    Unused(usize),
    /// This many null pointers.
    Null(usize),
    /// A pointer to the offset `target`, to which `shift` is added.
    Pointer { target: usize, shift: usize },
    /// A vector whose elements have these offsets.
    Vector(Range<usize>),
    /// A table that its rows follow.
    Table(&'a Table),
}

/// Marks the tables that share memory with another array, or into which an alias leads.
fn mark_shared(contents: &mut Contents) {
    const NO_TABLE: usize = usize::MAX;
    let Contents {
        arrays,
        pointers,
        tables,
        has_segments,
        ..
    } = contents;
    let is_loose = |it: &&Pointer| {
        it.kind == PointerKind::Alias || it.kind == PointerKind::Empty && *has_segments
    };
    let loose = pointers
        .iter()
        .filter(is_loose)
        .map(|it| it.target..it.target);
    let spans = arrays.iter().map(Array::addresses).chain(loose);
    let mut spans = Vec::from_iter(spans.map(|it| (it, NO_TABLE)));

    for pointer in pointers.iter().filter(|it| it.kind == PointerKind::Table) {
        spans[pointer.target as usize].1 = pointer.number;
    }
    for (index, table) in tables.iter().enumerate() {
        spans.extend(table.scan.stretches.iter().map(|it| (it.clone(), index)));
    }
    spans.sort_unstable_by_key(|(it, _)| (it.start, Reverse(it.end)));
    let (mut end, mut first) = (0, NO_TABLE);
    for (span, table) in spans.into_iter().filter(|it| it.0.start != 0) {
        if span.start < end + u64::from(*has_segments || span.is_empty()) {
            for index in [first, table].into_iter().filter(|it| *it != NO_TABLE) {
                tables[index].scan.is_shared = true;
            }
            end = end.max(span.end);
        } else if !span.is_empty() {
            (end, first) = (span.end, table);
        }
    }
}

/// Decides for each table whether its rows follow it. The rows of any other become arrays of their
/// own.
fn resolve_tables(contents: &mut Contents, map: &HostMirror) -> Result<()> {
    if contents.tables.is_empty() {
        return Ok(());
    }
    mark_shared(contents);
    // So far the stretches include gaps, in which another array may lie without touching a row.
    let mut is_decided = true;
    for table in contents.tables.iter_mut().filter(|it| it.scan.is_shared) {
        let mut scan = Scan::default();
        table.read(map, (0, false), |row| {
            scan.add(table, row, contents.has_segments, true);
            Ok(())
        })?;
        (table.scan, is_decided) = (scan, false);
    }
    if !is_decided {
        mark_shared(contents);
    }
    for table in &mut contents.tables {
        if table.scan.is_sequential(map) {
            continue;
        }
        let stretches = std::mem::take(&mut table.scan.stretches).into_iter();
        for row in stretches.filter(|it| table.scan.is_shared && !it.is_empty()) {
            let bytes = (row.end - row.start) as usize;
            contents.arrays.push(Array {
                address: row.start,
                bytes,
                room: bytes,
                ty: table.element,
                rank: contents.arrays.len(),
            });
        }
    }
    Ok(())
}

impl Image {
    /// Lays out the `contents` of a value whose device addresses `map` knows.
    pub fn new(engine: &Arc<Engine>, map: Arc<HostMirror>, mut contents: Contents) -> Result<Self> {
        let root = contents.arrays[0].address;
        resolve_tables(&mut contents, &map)?;
        (contents.arrays).sort_unstable_by_key(|it| (it.address, Reverse(it.room), it.rank));
        (contents.pointers).sort_unstable_by_key(|it| (it.slot, it.kind, Reverse(it.number)));
        let mut image = Self {
            engine: engine.clone(),
            map,
            head: Head {
                types: std::mem::take(&mut contents.types),
                has_segments: contents.has_segments,
                counts: std::mem::take(&mut contents.counts),
                ..Head::default()
            },
            contents,
            blocks: Vec::new(),
            order: Vec::new(),
        };
        image.group();
        image.place();
        image.head.root_offset = image
            .offset_of(root, &mut Search(0))
            .expect("the root is an array");
        let is_filled_vector =
            |it: &&Pointer| it.slot == root && it.kind == PointerKind::Vector && it.number > 0;
        if let Some(vector) = image
            .pointers_from(root, &mut Search(0))
            .first()
            .filter(is_filled_vector)
            && let Some(start) = image.offset_of(vector.target, &mut Search(0))
        {
            image.head.elements = start..start + vector.number;
        }
        Ok(image)
    }

    fn group(&mut self) {
        let reach = u64::from(self.head.has_segments);
        for (first, array) in self.contents.arrays.iter().enumerate() {
            let addresses = array.addresses();
            match self.blocks.last_mut().map(|it| &mut it.addresses) {
                Some(last) if addresses.start < last.end + reach => {
                    last.end = last.end.max(addresses.end)
                }
                _ => self.blocks.push(Block {
                    addresses,
                    first,
                    offset: 0,
                }),
            }
        }
        let mut order = Vec::from_iter(0..self.blocks.len());
        order.sort_by_cached_key(|&index| self.arrays_of(index).iter().map(|it| it.rank).min());
        self.order = order;
    }

    fn place(&mut self) {
        let (mut end, mut most_align) = (0, 1);
        for &index in &self.order {
            let Range { start, end: last } = self.blocks[index].addresses;
            let align = (self.arrays_of(index).iter()).fold(1, |most, it| it.ty.align.max(most));
            // Blocks must not come to touch, or a later walk would take them for one.
            let (bytes, gap) = (
                (last - start) as usize,
                usize::from(self.head.has_segments && end > 0),
            );
            let offset =
                (end + gap).next_multiple_of(array_align(align, bytes)) + start as usize % align;
            (self.blocks[index].offset, end, most_align) =
                (offset, offset + bytes, align.max(most_align));
            if let Some(table) = self.whole_table_at(start) {
                end = rows_start(end, table.element.align) + table.scan.extent;
                most_align = table.element.align.max(most_align);
            }
        }
        (self.head.bytes, self.head.align) = (end, most_align);
    }

    /// The table at `address`, if its rows follow it.
    fn whole_table_at(&self, address: u64) -> Option<&Table> {
        let tables = Some(&self.contents.tables).filter(|it| !it.is_empty())?;
        let is_it = |it: &&Pointer| (it.slot, it.kind) == (address, PointerKind::Table);
        let pointer = self
            .pointers_from(address, &mut Search(0))
            .first()
            .filter(is_it)?;
        Some(&tables[pointer.number]).filter(|it| !it.scan.is_shared)
    }

    fn arrays_of(&self, block: usize) -> &[Array] {
        let arrays = &self.contents.arrays;
        &arrays[self.blocks[block].first
            ..self
                .blocks
                .get(block + 1)
                .map_or(arrays.len(), |it| it.first)]
    }

    fn pointers_from(&self, address: u64, search: &mut Search) -> &[Pointer] {
        let all = &self.contents.pointers;
        &all[search.partition_point(all, |it| it.slot < address)..]
    }

    /// The offset in the image of a device address in a block, or at its end.
    fn offset_of(&self, address: u64, search: &mut Search) -> Option<usize> {
        let behind = search.partition_point(&self.blocks, |it| it.addresses.start <= address);
        let block = self.blocks[..behind].last()?;
        (address <= block.addresses.end)
            .then(|| block.offset + (address - block.addresses.start) as usize)
    }

    /// Shows `see` each record with its offset, in the order of the offsets.
    pub(super) fn records(
        &self,
        mut see: impl FnMut(usize, Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let (slots, targets) = (&mut Search(0), &mut Search(0));
        for &index in &self.order {
            let Block {
                ref addresses,
                offset,
                ..
            } = self.blocks[index];
            let mut see = |address: u64, record: Record<'_>| {
                see(offset + (address - addresses.start) as usize, record)
            };
            let (mut at, mut pointers) =
                (addresses.start, self.pointers_from(addresses.start, slots));
            for array in self.arrays_of(index) {
                // An array that starts inside another may see padding where the other has data.
                let of = (array.address >= at).then_some((array.ty, array.address));
                let end = array.address + array.bytes as u64;
                at = at.max(array.address);
                while at < end {
                    let next = pointers.first().map_or(end, |it| it.slot.min(end));
                    if next > at {
                        see(at, Record::Bytes(at..next, of))?;
                        at = next;
                    } else if let Some(pointer) = pointers.split_off_first() {
                        at = self.field(pointer, array, at, targets, &mut see)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Shows `see` what a field of `array` has from the address `at` on, and gives the address
    /// behind that.
    fn field(
        &self,
        field: &Pointer,
        array: &Array,
        mut at: u64,
        targets: &mut Search,
        see: &mut impl FnMut(u64, Record<'_>) -> Result<()>,
    ) -> Result<u64> {
        if field.kind != PointerKind::Table {
            if field.slot == at {
                see(at, self.record(field, array, targets)?)?;
                at += field.bytes() as u64;
            }
            return Ok(at);
        }
        let table = &self.contents.tables[field.number];
        if !table.scan.is_shared {
            return see(at, Record::Table(table)).map(|()| table.addresses().end);
        }
        let first = ((at - table.address) as usize).div_ceil(table.width());
        let mut slot = table.address + (first * table.width()) as u64;
        table.read(&self.map, (first, false), |row| {
            let (kind, target, number) = match (&table.counts, row.is_empty()) {
                (None, true) => (PointerKind::Vector, 0, 0),
                (None, false) => (
                    PointerKind::Vector,
                    row.start,
                    (row.end - row.start) as usize,
                ),
                (Some(_), true) => (PointerKind::Empty, row.start, 0),
                (Some(_), false) => (PointerKind::Array, row.start, 0),
            };
            let entry = Pointer {
                slot,
                kind,
                target,
                number,
            };
            slot += table.width() as u64;
            see(entry.slot, self.record(&entry, array, targets)?)
        })?;
        Ok(at.max(table.addresses().end))
    }

    fn record(&self, field: &Pointer, array: &Array, targets: &mut Search) -> Result<Record<'_>> {
        let &Pointer {
            slot,
            kind,
            target,
            number,
        } = field;
        let offset = (target != 0).then(|| self.offset_of(target, targets));
        Ok(match (kind, offset.flatten()) {
            (PointerKind::Unused, _) => Record::Unused(number),
            (PointerKind::Constant, _) => Record::Bytes(slot..slot + WORD as u64, None),
            (PointerKind::Vector, _) if number == 0 => Record::Null(VECTOR_BYTES / WORD),
            (PointerKind::Vector, Some(start)) => Record::Vector(start..start + number),
            (PointerKind::Empty, found) if found.is_none() || !self.head.has_segments => {
                Record::Null(1)
            }
            (_, Some(target)) => Record::Pointer {
                target,
                shift: number,
            },
            (_, None) if target == 0 => Record::Null(1),
            (PointerKind::Alias, None) => {
                let (ty, offset) = (array.ty, (slot - array.address) as usize % array.ty.size);
                return Err(error!(
                    InvalidData,
                    "the alias at byte offset {offset} of a `{ty}` leads to nothing that is \
                     copied with it"
                ));
            }
            (_, None) => return Err(changed()),
        })
    }

    /// Shows `see` the device addresses of each row of a `table` that has this `offset`, and the
    /// offset of that row. Returns the offset at which the rows end.
    #[inline(always)]
    pub(super) fn rows(
        &self,
        table: &Table,
        offset: usize,
        mut see: impl FnMut(Range<u64>, usize) -> Result<()>,
    ) -> Result<usize> {
        let (align, mut end) = (table.element.align, 0);
        let start = rows_start(offset + table.rows * table.width(), align);
        table.read(&self.map, (0, false), |row| {
            let bytes = (row.end - row.start) as usize;
            if bytes > 0 {
                end = place_row(end, bytes, align, self.head.has_segments) + bytes;
            }
            match end <= table.scan.extent {
                true => see(row, start + end - bytes),
                false => Err(changed()),
            }
        })?;
        (end == table.scan.extent)
            .then_some(start + end)
            .ok_or_else(changed)
    }

    /// How many bytes of the image its records give, without the rows that follow their tables.
    pub(super) fn supplied(&self) -> usize {
        let mut end = 0;
        let new_bytes = |it: &Array| {
            let start = it.address.max(end);
            end = end.max(it.address + it.bytes as u64);
            end.saturating_sub(start) as usize
        };
        self.contents.arrays.iter().map(new_bytes).sum()
    }

    /// As in [`Contents`].
    pub fn array_count(&self) -> usize {
        self.contents.array_count
    }
}

#[cold]
fn changed() -> Error {
    error!(InvalidData, "the value has changed while it was being read")
}
