//! A slow walk over a host value that finds the device bytes of each part, in any layout.
//!
//! The two may differ in shape, and the bytes may be invalid. A part that the device does not have in the
//! same place is walked without an offset.

use std::any::Any;
use std::mem::replace;
use std::ops::Range;
use std::slice::from_ref;

use nestra_engine::format;
use nestra_engine::format::interleaved::{GROUP, GROUP_ROWS, RowHeader};
use nestra_engine::format::pitched::{self, Extents};
use nestra_engine::mirror::HostMirror;
use nestra_engine::traverse::Strided;
use nestra_engine::walk::Element;
use nestra_schema::{Columns, ListLayout};

use super::deferred::{Deferred, Descend};
use super::tags::mix;
use crate::shape::{Form, Inspect, Key, Lock, Nested, Sealed, SharedPointer, Visit};

/// Where a part of a host value is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Position {
    /// A hash of the fields, indices, keys and variants that lead to the part.
    pub place: u64,
    /// The offset of its bytes in the mirror.
    pub offset: Option<usize>,
    /// The number that the observer has given the shared object that the part lies in.
    pub object: Option<u32>,
    /// Whether a cell of that object holds the part.
    pub is_in_cell: bool,
    /// Whether a download builds the part anew even if the shapes agree, as it does the values of a map.
    pub is_rebuilt: bool,
}

/// What a [`Paired`] walk is for.
pub(super) trait Observer<'v>: Sized {
    /// Whether the observer reads the device bytes of leaves. Otherwise it takes places and digests.
    const COMPARES: bool;

    /// Whether the walk is to enter values of the type `T` behind a pointer.
    fn wants<T: Nested>(&self) -> bool;

    /// Whether the parts that a download rebuilds are to get an offset too.
    fn pairs_rebuilt(&self) -> bool {
        true
    }

    /// Learns that the shapes differ.
    fn differs(&mut self) {}

    /// Sees values without pointers, cells and origin tags, and gives their digest.
    fn leaves<T: Nested>(&mut self, values: &[T], offset: Option<usize>, is_key: bool) -> u64;

    /// Sees an origin tag. `digest` is that of the other fields of its struct.
    fn origin(&mut self, _field: usize, _at: Position, _digest: u64) {}

    /// Walks the items of a list.
    #[inline]
    fn items<T: Nested>(walk: &mut Paired<'v, Self>, items: &Items<'v, T>) {
        walk.each(items, 0..items.count());
    }

    fn shared<P: SharedPointer>(walk: &mut Paired<'v, Self>, target: Option<&P>);

    fn proxy<F: Any, P: Nested>(
        walk: &mut Paired<'v, Self>,
        field: &'v F,
        convert: impl FnOnce() -> P,
    );

    fn cell<C: Lock>(walk: &mut Paired<'v, Self>, cell: &'v C);
}

/// A list whose items are not leaves.
pub(super) struct Items<'v, T> {
    on_host: [&'v [T]; 2],
    on_device: Option<Strided>,
    at: Position,
}

impl<T> Items<'_, T> {
    pub fn count(&self) -> usize {
        self.on_host[0].len() + self.on_host[1].len()
    }
}

pub(super) struct Paired<'v, O> {
    pub observer: O,
    mirror: Option<&'v HostMirror>,
    frame: Frame,
    /// The offsets of the fields of those structs in the SoA layout that are being walked.
    columns: Vec<Option<usize>>,
    is_in_key: bool,
    deferred: Deferred<'v, Self>,
}

/// The value that the walk is in, and how far its fields have been walked.
#[derive(Clone, Copy, Default)]
struct Frame {
    at: Position,
    fields: u64,
    /// Where the last field ended, from the start of the value.
    end: usize,
    /// If the fields lie in columns, the index of the next one in the walk's list.
    column: Option<usize>,
    digest: u64,
}

const fn is_leaf(form: Form) -> bool {
    form.pointer_free && !form.skips
}

impl<'v, O: Observer<'v>> Paired<'v, O> {
    #[inline]
    pub fn new(observer: O, mirror: Option<&'v HostMirror>) -> Self {
        let (frame, columns, is_in_key, deferred) = Default::default();
        Self {
            observer,
            mirror,
            frame,
            columns,
            is_in_key,
            deferred,
        }
    }

    /// Walks all of `value`.
    #[inline]
    pub fn run<T: Nested>(&mut self, value: &'v T, at: Position) {
        self.value(value, at);
        self.finish();
    }

    /// Walks a value that the current one leads to.
    pub fn child<T: Nested>(&mut self, value: &'v T, at: Position) {
        self.descend(move |this| _ = this.value(value, at));
    }

    /// Walks the `items` that have these `indices`.
    pub fn each<T: Nested>(&mut self, items: &Items<'v, T>, indices: Range<usize>) {
        let Items {
            on_host: [front, back],
            ref on_device,
            at,
        } = *items;
        for index in indices {
            let item = front
                .get(index)
                .unwrap_or_else(|| &back[index - front.len()]);
            self.value(
                item,
                Self::step(at, index as u64, offset_in(on_device, index)),
            );
        }
    }

    /// The position of the current value.
    #[inline]
    pub fn position(&self) -> Position {
        self.frame.at
    }

    /// The position of the current value, if a download rebuilds what that value holds.
    pub fn rebuilt(&self) -> Position {
        let at = self.frame.at;
        let offset = at.offset.filter(|_| self.observer.pairs_rebuilt());
        Position {
            offset,
            is_rebuilt: true,
            ..at
        }
    }

    /// The first `len` device bytes of the current value.
    #[inline]
    pub fn bytes(&self, len: usize) -> Option<&'v [u8]> {
        let start = self.frame.at.offset?;
        Some(self.mirror?.at(start..start + len))
    }

    #[inline(always)]
    fn mix(hash: u64, next: u64) -> u64 {
        if O::COMPARES { 0 } else { mix(hash, next) }
    }

    /// The position that the places of what the current value points to are counted from.
    #[inline(always)]
    fn behind_pointer(&self) -> Position {
        let place = Self::mix(self.frame.at.place, 0);
        Position {
            place,
            ..self.frame.at
        }
    }

    /// This is linear, so that the places of the same field in the items of a list grow in equal steps.
    #[inline(always)]
    fn step(from: Position, step: u64, offset: Option<usize>) -> Position {
        let place =
            (from.place.wrapping_add(step).wrapping_add(1)).wrapping_mul(0xd134_2543_de82_ef95);
        Position {
            place,
            offset,
            ..from
        }
    }

    #[inline(always)]
    fn add_to_digest(&mut self, word: u64) {
        if !O::COMPARES {
            self.frame.digest =
                (self.frame.digest.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
    }

    #[inline]
    fn require(&mut self, is_same: bool) {
        if !is_same {
            self.observer.differs();
        }
    }

    /// Walks `value`, and gives its digest.
    #[inline(always)]
    fn value<T: Nested>(&mut self, value: &'v T, at: Position) -> u64 {
        match const { is_leaf(T::__FORM) } {
            true => (self.observer).leaves(from_ref(value), at.offset, self.is_in_key),
            false => self.enter(value, at, None).digest,
        }
    }

    #[inline(always)]
    fn enter<T: Nested>(&mut self, value: &'v T, at: Position, column: Option<usize>) -> Frame {
        let outer = replace(
            &mut self.frame,
            Frame {
                at,
                column,
                ..Frame::default()
            },
        );
        T::__inspect(value, self);
        replace(&mut self.frame, outer)
    }

    #[inline(always)]
    fn next_field(&mut self, element: Element) -> Position {
        let frame = &mut self.frame;
        let bytes = element.place(frame.end, 1);
        (frame.fields, frame.end) = (frame.fields + 1, bytes.end);
        let offset = match &mut frame.column {
            Some(column) => self.columns[replace(column, *column + 1)],
            None => frame.at.offset.map(|start| start + bytes.start),
        };
        Self::step(frame.at, frame.fields, offset)
    }

    /// The offset of the `count` elements at a device address, unless they are none or are invalid.
    fn resolve(&mut self, address: u64, count: usize, element: Element) -> Option<usize> {
        let mirror = self.mirror.filter(|_| count > 0)?;
        let offsets = mirror.resolve(address, count, element, false);
        self.require(offsets.is_ok());
        Some(offsets.ok()?.start)
    }

    /// The address and the length in the header of the current list, of which the host has `len` items.
    fn header(&mut self, len: usize) -> Option<(u64, usize)> {
        let header = format::header(self.bytes(16)?);
        self.require(header.1 == len);
        Some(header)
    }

    /// The device's items of the current list.
    fn items(&mut self, len: usize, element: Element) -> Option<Strided> {
        let (address, len) = self.header(len)?;
        Some(Strided::new(
            self.resolve(address, len, element)?,
            element.size,
            len,
        ))
    }

    /// Finds the cells of each row of the current value, of which the host has `count`.
    fn row_finder(
        &mut self,
        (layout, extents): (ListLayout, Option<Extents>),
        count: usize,
        cell: Element,
    ) -> Option<Box<dyn Fn(usize) -> Option<Strided> + 'v>> {
        let ListLayout::Pitched(rank) = layout else {
            let ((address, len), mirror) = (self.header(count)?, self.mirror?);
            let groups = self.resolve(address, len.div_ceil(GROUP_ROWS), GROUP)?;
            return Some(Box::new(move |row| {
                let group = (row < len).then_some(groups + row / GROUP_ROWS * GROUP.size)?;
                let own = RowHeader::read(mirror.at(group..group + GROUP.size), row % GROUP_ROWS);
                let span = (own.len.checked_sub(1)?)
                    .checked_mul(own.stride)?
                    .checked_add(1)?;
                let start = mirror.resolve(own.first, span, cell, false).ok()?.start;
                Some(Strided::new(start, own.stride * cell.size, own.len))
            }));
        };
        let header = pitched::Header::read(self.bytes(pitched::header_bytes(rank))?, cell).ok();
        let header = header.filter(|it| extents.is_none_or(|own| own == it.extents));
        self.require(header.as_ref().is_some_and(|it| it.rows() == count));
        let header = header?;
        let start = self.resolve(header.address, header.rows(), header.row)?;
        Some(Box::new(move |row| {
            let first = (row < header.rows()).then(|| start + row * header.row.size)?;
            Some(Strided::new(first, cell.size, header.extents[2]))
        }))
    }
}

/// The offset of the value `index`, if the device has it.
#[inline]
fn offset_in(values: &Option<Strided>, index: usize) -> Option<usize> {
    let values = values.as_ref().filter(|it| index < it.indices.end)?;
    Some(values.at(index))
}

impl<'v, O> Descend<'v> for Paired<'v, O> {
    #[inline]
    fn deferred(&mut self) -> &mut Deferred<'v, Self> {
        &mut self.deferred
    }
}

impl<O> Sealed for Paired<'_, O> {}

impl<'v, O: Observer<'v>> Visit<'v> for Paired<'v, O> {
    #[inline(always)]
    fn part<T: Nested>(&mut self, part: &'v T) {
        let first = self.frame.column.filter(|_| T::__FORM.is_struct);
        let at = self.next_field(T::__FORM.element);
        let digest = match first {
            None => self.value(part, at),
            Some(_) => {
                // A struct is split into columns of its own, and takes one if it is empty.
                let split = self.enter(part, at, first);
                self.frame.column = self.frame.column.max(split.column);
                split.digest
            }
        };
        self.add_to_digest(digest);
    }

    #[inline(always)]
    fn origin(&mut self, field: usize) {
        let at = self.next_field(Form::ORIGIN.element);
        (self.observer).origin(field, at, Self::mix(self.frame.digest, 0));
    }
}

impl<'v, O: Observer<'v>> Inspect<'v> for Paired<'v, O> {
    fn variant(&mut self, tag: usize, tag_bytes: usize, offset: usize) {
        let most = if tag_bytes == 8 { 1 } else { u128::MAX };
        let device = self.bytes(tag_bytes).map(|it| format::number(it).min(most));
        let is_same = device == Some(tag as u128);
        self.require(is_same);
        self.add_to_digest(tag as u64);
        let start = self.frame.at.offset.filter(|_| is_same);
        self.frame.at = Self::step(self.frame.at, tag as u64, start.map(|it| it + offset));
    }

    fn list<T: Nested>(&mut self, pieces: [&'v [T]; 2]) {
        let (len, element) = (pieces[0].len() + pieces[1].len(), T::__FORM.element);
        self.add_to_digest(len as u64);
        if const { is_leaf(T::__FORM) } {
            let items = O::COMPARES.then(|| self.items(len, element)).flatten();
            let items = items.filter(|it| it.indices.end == len);
            for (piece, first) in pieces.into_iter().zip([0, pieces[0].len()]) {
                if !piece.is_empty() {
                    let digest =
                        (self.observer).leaves(piece, offset_in(&items, first), self.is_in_key);
                    self.add_to_digest(digest);
                }
            }
        } else if len > 0 && !self.observer.wants::<T>() {
        } else {
            let items = Items {
                on_host: pieces,
                on_device: self.items(len, element),
                at: self.behind_pointer(),
            };
            self.descend(move |this| O::items(this, &items));
        }
    }

    fn boxed<T: Nested>(&mut self, target: &'v T) {
        if self.observer.wants::<T>() {
            let address = self.bytes(8).map(|bytes| format::word(bytes, 0));
            let offset = address.and_then(|it| self.resolve(it, 1, T::__FORM.element));
            self.child(
                target,
                Position {
                    offset,
                    ..self.behind_pointer()
                },
            );
        }
    }

    fn columns<T: Nested>(&mut self, structs: &'v [T], columns: &Columns) {
        if !self.observer.wants::<T>() {
            return;
        }
        let (address, len) = self.header(structs.len()).unwrap_or_default();
        let ((element, capacity), at) = (columns.run(len), self.behind_pointer());
        let start = self.resolve(address, capacity, element);
        let columns = Vec::from_iter(columns.all.iter().map(|column| {
            Some(Strided::new(
                start? + column.place(capacity, 0),
                column.element.size,
                len,
            ))
        }));
        self.descend(move |this| {
            let first = this.columns.len();
            for (index, value) in structs.iter().enumerate() {
                (this.columns).extend(columns.iter().map(|it| offset_in(it, index)));
                this.enter(value, Self::step(at, index as u64, None), Some(first));
                this.columns.truncate(first);
            }
        });
    }

    fn rows<T: Nested, R: ExactSizeIterator<Item = &'v T>>(
        &mut self,
        layout: ListLayout,
        extents: Option<Extents>,
        rows: impl ExactSizeIterator<Item = R>,
    ) {
        if !self.observer.wants::<T>() {
            return;
        }
        let find = self.row_finder((layout, extents), rows.len(), T::__FORM.element);
        for (number, row) in rows.enumerate() {
            let cells = find.as_ref().and_then(|find| find(number));
            self.require(cells.as_ref().map_or(0, |it| it.indices.end) == row.len());
            let at = Self::step(self.behind_pointer(), number as u64, None);
            for (index, cell) in row.enumerate() {
                self.child(cell, Self::step(at, index as u64, offset_in(&cells, index)));
            }
        }
    }

    fn entries<K: Key, V: Nested>(
        &mut self,
        entry: Element,
        sorts: bool,
        entries: impl Iterator<Item = (&'v K, Option<&'v V>)>,
    ) {
        if !self.observer.wants::<V>() {
            return;
        }
        let mut entries = Vec::from_iter(entries);
        if sorts {
            entries.sort_unstable_by(|a, b| K::__compare(a.0, b.0));
        }
        let at = self.rebuilt();
        self.require(O::COMPARES || at.offset.is_some());
        let items = at.offset.and_then(|_| self.items(entries.len(), entry));
        let value_offset = V::__FORM.element.place(K::__FORM.element.size, 1).start;
        self.descend(move |this| {
            for (index, (key, value)) in entries.into_iter().enumerate() {
                let offset = offset_in(&items, index);
                this.is_in_key = true;
                let step = this.value(key, Position { offset, ..at });
                this.is_in_key = false;
                if let Some(value) = value {
                    this.value(
                        value,
                        Self::step(
                            at,
                            Self::mix(at.place, step),
                            offset.map(|it| it + value_offset),
                        ),
                    );
                }
            }
        });
    }

    fn shared<P: SharedPointer>(&mut self, target: Option<&P>, _: bool) {
        O::shared(self, target);
    }

    fn proxy<F: Any, P: Nested>(&mut self, field: &'v F, convert: impl FnOnce() -> P) {
        if self.observer.wants::<P>() {
            O::proxy(self, field, convert);
        }
    }

    #[inline]
    fn cell<C: Lock>(&mut self, cell: &'v C) {
        O::cell(self, cell);
    }
}
