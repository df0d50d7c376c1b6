//! Lists the arrays and the pointers of a value on the device, for a clone, a file or a message.
//!
//! The walk checks and swizzles each pointer, in the order in which a download does, so a
//! `describe` sees the same value. But it fetches only the arrays that it describes. It never
//! fetches elements that are plain, nor a long table of rows, unless a `describe` reads them.
//!
//! Invariant: a [`ValuePointer`] is made only for bytes that have been checked. Those of a run that
//! is walked value by value have also been fetched.

#![allow(unsafe_code)]

mod rows;
mod text;

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr;

use nestra_backend::error::ErrorKind;
use nestra_engine::mirror::ByteSet;
use nestra_engine::packed::Piece;
use nestra_engine::walk::Element;
use rustc_hash::FxHashMap;

use super::agreement::Agreement;
use super::edges;
use super::invalid::{leads_nowhere, reason};
use super::swizzle::{EarlySwizzles, Window};
use crate::abi::{FieldKind, Form, Shape, StateKind, Type};
use crate::image::{Array, Contents, Counts, LONG_TABLE_ROWS, Pointer, PointerKind, StoredType};
use crate::paging::PagedMirror;
use crate::shape::WORD;
use crate::value::{
    self, ActiveRun, Context, Failed, Field, HostBytes, Outcome, Pattern, Run, ValuePointer,
};

/// A run or a string of this size is looked at once, however many pointers lead to it.
const REMEMBERED_BYTES: usize = 64;

/// Text is read from the device in aligned pieces of this size.
const TEXT_BYTES: usize = 16 << 10;

/// Stands for a number of arrays that is not known. A value with so many is always taken to miss
/// some.
const UNCOUNTED: usize = usize::MAX / 4;

/// What a survey is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To move the pointers of a copy of the value's allocation. The tables are left to a kernel.
    Relocate,
    /// To make an image on the same device.
    Gather,
    /// To make an image that leaves the device, and so can hold no pointer which nestra does not
    /// follow.
    Export,
    /// To check an image that has arrived, by looking at no more than this many bytes. Nothing is
    /// listed.
    Check(usize),
    /// To check that values which overlap agree on their fields. This walk is slower, so it follows
    /// another that has found such values.
    CheckOverlaps,
}

impl Purpose {
    /// Whether the walk tells if values overlap. A writer checks those too, so that it makes no file
    /// which a reader refuses.
    fn checks_overlap(self) -> bool {
        matches!(self, Self::Export | Self::Check(_))
    }
}

/// How a value is surveyed.
#[derive(Clone, Copy)]
pub struct Survey {
    pub purpose: Purpose,
    /// Whether arrays that touch must stay together.
    pub has_segments: bool,
    /// The piece to take of a root that is a `std::vector`.
    pub piece: Option<Piece>,
}

/// The shape, the host address and the count of a run.
type RunKey = [usize; 3];

struct Walk<'a> {
    survey: Survey,
    mirror: &'a PagedMirror,
    window: Window,
    contents: Contents,
    types: FxHashMap<*const Type, &'static Type>,
    /// The bytes of the values that have fields.
    described: ByteSet,
    /// It is there only for [`Purpose::CheckOverlaps`], and needs each value to be walked by itself.
    agreement: Option<Agreement>,
    /// The pointers that have been followed.
    slots: ByteSet,
    /// The shared objects and the long runs that have been met, and whether each has been walked.
    runs: FxHashMap<RunKey, bool>,
    /// The size of each long string, by its offset.
    strings: FxHashMap<usize, usize>,
    /// The shapes of the runs that are being walked. A run with one of those waits in the queue,
    /// which bounds the recursion by the types.
    owners: Vec<&'static Shape>,
    queue: VecDeque<Run>,
    /// The address, the element type and the size of the last growable array.
    growable: Option<(u64, &'static Type, usize)>,
    /// The offset and the bytes of the text that was read last, and how many more such reads are
    /// allowed.
    text: (usize, Vec<u8>),
    text_reads: usize,
}

fn key_of(values: &value::Values) -> RunKey {
    [
        ptr::from_ref(values.shape()).addr(),
        values.address(),
        values.count(),
    ]
}

#[cold]
fn invalid(field: &Field<'_>, reason: impl Into<String>) -> Failed {
    field.fail(ErrorKind::InvalidData, reason.into())
}

impl Survey {
    /// Walks the value that `root` describes, and that has this `offset` in `mirror`. Returns its
    /// contents, and its root as a host value.
    pub fn of(
        self,
        cx: &Context,
        mirror: &PagedMirror,
        root: &Run,
        offset: usize,
    ) -> Outcome<(Contents, Run)> {
        let (bytes, ty) = (root.values.bytes(), root.values.shape().ty);
        let mut walk = Walk {
            survey: self,
            mirror,
            window: Window::at(&mirror.map, mirror.at(0)),
            contents: Contents {
                has_segments: self.has_segments,
                ..Contents::default()
            },
            types: FxHashMap::from_iter([(ptr::from_ref(ty), ty)]),
            described: mirror.map.byte_set(),
            agreement: (self.purpose == Purpose::CheckOverlaps)
                .then(|| Agreement::new(&mirror.map)),
            slots: mirror.map.byte_set(),
            runs: FxHashMap::default(),
            strings: FxHashMap::default(),
            owners: Vec::new(),
            queue: VecDeque::new(),
            growable: None,
            text: (usize::MAX, Vec::new()),
            text_reads: 64 + mirror.map.upload_bytes() / TEXT_BYTES * 4,
        };
        walk.add_array(mirror.device(mirror.at(offset)).ok_or(Failed)?, bytes, ty);
        // SAFETY: the caller has a root there. It is fetched before it is walked, and its pointers
        // are checked as they are met.
        let root = root.at(unsafe { ValuePointer::new(mirror.at(offset)) });
        root.enter(cx, &mut |run| walk.run(run, true))?;
        while let Some(run) = walk.queue.pop_front() {
            if walk.runs.get(&key_of(&run.values)) != Some(&true) {
                run.enter(cx, &mut |run| walk.run(run, false))?;
            }
        }
        walk.contents.types = walk.types.values().map(|it| StoredType::of(it)).collect();
        Ok((walk.contents, root))
    }
}

impl Walk<'_> {
    fn is_check(&self) -> bool {
        matches!(
            self.survey.purpose,
            Purpose::Check(_) | Purpose::CheckOverlaps
        )
    }

    fn add_array(&mut self, address: u64, bytes: usize, ty: &'static Type) {
        let (room, rank) = (bytes, self.contents.arrays.len());
        if !self.is_check() {
            (self.contents.arrays).push(Array {
                address,
                bytes,
                room,
                ty,
                rank,
            });
        }
    }

    /// Lists the field at the host address `slot`.
    fn add_field(&mut self, slot: usize, kind: PointerKind, target: u64, number: usize) {
        if let Some(slot) = self.mirror.device(slot).filter(|_| !self.is_check()) {
            (self.contents.pointers).push(Pointer {
                slot,
                kind,
                target,
                number,
            });
        }
    }

    /// Notes that the walk looks at `bytes` more because of `run`.
    fn charge(&mut self, run: &ActiveRun<'_>, bytes: usize) -> Outcome {
        self.contents.work = self.contents.work.saturating_add(bytes);
        match self.survey.purpose {
            Purpose::Check(limit) if self.contents.work > limit => {
                let reason = "its arrays are far larger than the file";
                Err(run
                    .cx
                    .fail(ErrorKind::InvalidData, run.location(), reason.into()))
            }
            _ => Ok(()),
        }
    }

    /// The counts of the root's arrays that are `depth` pointers away from it.
    fn level(&mut self, depth: usize) -> &mut Counts {
        let levels = &mut self.contents.counts;
        levels.resize_with(levels.len().max(depth + 1), Counts::default);
        &mut levels[depth]
    }

    /// Walks `run`. It `is_counted` if nothing but the counts of the root may have led to it.
    fn run(&mut self, run: &ActiveRun<'_>, is_counted: bool) -> Outcome {
        let (values, shape, mirror) = (&run.values, run.values.shape(), self.mirror);
        if !values.has_fields() {
            return Ok(());
        }
        if let Some(is_walked) = self.runs.get_mut(&key_of(values)) {
            *is_walked = true;
        }
        self.charge(run, values.bytes())?;
        let is_counted = is_counted && matches!(shape.form, Form::CountedPointer | Form::PlainRow);
        let offset = mirror.offset_of(values.address());
        let offsets = offset..offset + values.bytes();
        if self.survey.purpose.checks_overlap() {
            self.contents.has_overlap |= !self.described.insert(offsets.clone());
        }
        let allows_batches = self.agreement.is_none();
        if let Some(element) = shape
            .row_element
            .filter(|_| allows_batches && values.count() >= LONG_TABLE_ROWS)
        {
            return self.table(run, offsets, element.ty, is_counted);
        }
        mirror.fetch(offsets).then_some(()).ok_or(Failed)?;
        self.owners.push(shape);
        let mut indices = 0..values.count();
        if let Some(mut pattern) = Pattern::begin(run, &indices).filter(|_| allows_batches) {
            indices.start = 1;
            self.values(run, 0..1, Some(&mut pattern), is_counted)?;
            let pattern = pattern.finish(run).filter(|it| it.others.is_empty());
            while let Some(pattern) = pattern.as_ref().filter(|_| !indices.is_empty()) {
                let batch = indices.start..indices.end.min(indices.start + pattern.batch_values());
                let done = self.batch(run, pattern, batch.clone())?;
                self.values(run, batch.start + done..batch.end, None, is_counted)?;
                indices.start = batch.end;
            }
        }
        self.values(run, indices, None, is_counted)?;
        self.owners.pop();
        Ok(())
    }

    /// Walks values one call at a time, and adds each call to `pattern`.
    fn values(
        &mut self,
        run: &ActiveRun<'_>,
        indices: Range<usize>,
        mut pattern: Option<&mut Pattern>,
        is_counted: bool,
    ) -> Outcome {
        let (mut early, mirror) = (EarlySwizzles::new(run.values.shape()), self.mirror);
        for index in indices {
            let value = run.values.get(index).ok_or(Failed)?;
            early.swizzle_by(value, |address| mirror.host(address as u64));
            run.walk(index, |field| {
                if let Some(pattern) = &mut pattern {
                    pattern.add(field);
                }
                if let Some(agreement) = &mut self.agreement {
                    agreement.add(field, mirror.offset_of(value.address()))?;
                }
                let slot = field.host().ok_or(Failed)?;
                if field.target.is_none() {
                    return self.other_field(field, slot);
                }
                // A host address may stand for the end of one allocation and the start of another.
                early.claim(value, field.offsets(), true);
                self.pointer(field, slot, is_counted)
            })?;
            early.restore(value);
        }
        Ok(())
    }

    /// Looks at a field that is no pointer which nestra follows.
    fn other_field(&mut self, field: &Field<'_>, slot: HostBytes) -> Outcome {
        let is_portable = self.is_check() || self.survey.purpose == Purpose::Export;
        match field.kind {
            // This call follows that of an `f.growable`, and gives the size of its capacity.
            FieldKind::Plain if field.count > 0 => return self.add_room(field),
            _ if field.is_const && is_portable && !slot.equals(&vec![0; slot.len()]) => {
                let reason = "it points to device memory outside the value, by `f.keep` or \
                              `f.resident`, and would mean nothing elsewhere. Keep that pointer \
                              outside the value, or make it null first";
                return Err(field.fail(ErrorKind::InvalidArgument, reason.into()));
            }
            FieldKind::Constant if !field.is_const => {
                self.add_field(slot.address(), PointerKind::Constant, 0, 0)
            }
            FieldKind::Skip if field.count < 0 => {
                self.add_field(slot.address(), PointerKind::Unused, 0, slot.len())
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives the last growable array the room that `field` reports.
    fn add_room(&mut self, field: &Field<'_>) -> Outcome {
        let Some((address @ 1.., ty, size)) = self.growable.take() else {
            return Ok(());
        };
        let (room, element) = (field.count as usize, Element::leaf(ty.size, ty.align));
        let resolved = (self.mirror.map).resolve(address, room / ty.size, element, false);
        resolved.map_err(|cause| invalid(field, reason(&cause)))?;
        if size == 0 {
            self.add_array(address, 0, ty);
        }
        if let (Some(array), Some(pointer)) = (
            self.contents.arrays.last_mut(),
            self.contents.pointers.last_mut(),
        ) {
            (array.room, pointer.kind) = (room, PointerKind::Array);
        }
        Ok(())
    }

    /// The device address that a pointer holds. It may have been swizzled early, or through another
    /// pointer.
    fn address_in(&self, field: &Field<'_>) -> u64 {
        let (mirror, start) = (self.mirror, field.start());
        // Segments that have allocations of their own touch in a mirror, and an alias between two
        // belongs to the first.
        let as_end = || {
            let (end, offset) = (
                mirror.device(start.checked_sub(1)?)? + 1,
                mirror.offset_of(start),
            );
            (offset < mirror.map.upload_bytes() && mirror.map.offset(end, 0) == Some(offset))
                .then_some(end)
        };
        let as_end = (field.kind == FieldKind::Alias).then(as_end).flatten();
        as_end
            .or_else(|| mirror.device(start))
            .unwrap_or_else(|| mirror.map.forward(start as u64))
    }

    /// Checks, swizzles and lists a field that is a pointer, and whose own bytes are `slot`.
    fn pointer(&mut self, field: &Field<'_>, slot: HostBytes, is_counted: bool) -> Outcome {
        let (kind, ty, shift, mirror) = (
            field.kind,
            field.shape().ty,
            field.device_shift(),
            self.mirror,
        );
        let mut address = self.address_in(field);
        let mut count = edges::count(field, address)?;
        if kind != FieldKind::Alias {
            self.types.insert(ty, ty);
        }
        if is_counted && !self.is_check() {
            self.level(field.owner.values.depth).push(count);
        }
        if let Some(piece) = self.survey.piece.filter(|_| field.owner.values.depth == 0) {
            let piece = piece.of(count);
            (address, count) = (address + (piece.start * ty.size) as u64, piece.len());
        }
        if kind == FieldKind::Growable {
            self.growable = Some((address, ty, count));
        }
        let is_vector = kind == FieldKind::Vector;
        let listed = match kind {
            FieldKind::Vector => PointerKind::Vector,
            FieldKind::Alias => PointerKind::Alias,
            _ if count == 0 => PointerKind::Empty,
            _ => PointerKind::Array,
        };
        self.contents.has_stray |= is_vector && self.is_check() && field.word(2) != field.word(1);
        let Some(rest) = mirror.map.rest(address) else {
            if count > 0 {
                return Err(invalid(field, leads_nowhere(address, count)));
            }
            self.contents.has_stray |= slot.word(0) != 0;
            self.add_field(slot.address(), listed, 0, 0);
            slot.fill_with_zeros();
            return Ok(());
        };
        let start = mirror.at(rest.start);
        if count == 0 || kind == FieldKind::Alias {
            // The header reads the table pointer of an object through an alias of bytes.
            if kind == FieldKind::Alias && ty.size == 1 {
                mirror.fetch(rest.start..rest.end.min(rest.start + WORD));
            }
            self.contents.array_count += usize::from(kind != FieldKind::Alias);
            self.add_field(
                slot.address(),
                listed,
                address,
                if is_vector { 0 } else { shift },
            );
            slot.set_pointer(start.wrapping_add(shift), 0);
            return Ok(());
        }

        if kind == FieldKind::String {
            count = self.string_bytes(field, rest)?;
        }
        let offsets = mirror
            .map
            .resolve(address, count, Element::leaf(ty.size, ty.align), false);
        let offsets = offsets.map_err(|cause| invalid(field, reason(&cause)))?;
        if kind == FieldKind::Owned
            && !field.shape().has_children()
            && self.survey.purpose != Purpose::Relocate
        {
            let mut last = offsets.end - ty.size..offsets.end;
            if !last.all(|it| self.text(it..it + 1, |byte| byte == [0])) {
                return Err(invalid(field, "its string no longer ends in NUL"));
            }
        }
        slot.set_pointer(start.wrapping_add(shift), offsets.len());
        self.add_field(
            slot.address(),
            listed,
            address,
            if is_vector { offsets.len() } else { shift },
        );
        // SAFETY: `resolve` has found `count` values there.
        let child = field.child(unsafe { ValuePointer::new(start) }, count);
        self.child(field, &child, address, is_counted)
    }

    /// Lists and walks the `child` that `field` leads to, unless that has been done.
    fn child(
        &mut self,
        field: &Field<'_>,
        child: &ActiveRun<'_>,
        address: u64,
        is_counted: bool,
    ) -> Outcome {
        let (values, shape) = (&child.values, child.values.shape());
        let (is_object, has_fields) = (field.kind == FieldKind::Object, values.has_fields());
        let slot = self.mirror.offset_of(field.host().ok_or(Failed)?.address());
        let is_new_slot = !has_fields || self.slots.insert(slot..slot + 1);
        let is_long =
            has_fields && shape.state_kind == StateKind::None && values.bytes() >= REMEMBERED_BYTES;
        let was_walked = match is_object || is_long {
            true => self
                .runs
                .get(&key_of(values))
                .copied()
                .or_else(|| self.runs.insert(key_of(values), false)),
            false => None,
        };
        let is_new = was_walked.is_none() && (is_new_slot || is_counted);
        if is_new {
            self.contents.array_count += 1;
            self.add_array(address, values.bytes(), shape.ty);
        } else if !is_object {
            self.contents.array_count = UNCOUNTED;
        }
        let must_wait = self.owners.iter().any(|it| ptr::eq(*it, shape));
        match (must_wait, was_walked) {
            (false, Some(false)) => self.run(child, false),
            (false, None) if is_new => self.run(child, is_counted),
            _ => {
                self.queue.extend(is_new.then(|| child.keep()));
                Ok(())
            }
        }
    }
}
