//! Finds the pointers in a value's device bytes by running its description on a host mirror.
//!
//! `describe` is host code, and may read through the value's pointers. So pointers are *swizzled*:
//! they are made to point into the mirror, which thereby becomes a host value. A child is walked
//! before `describe` goes on. Only a child with the shape of one of its owners waits in the work
//! list, which bounds the recursion by the types.
//!
//! Invariant: a [`ValuePointer`] is made only for bytes that the mirror has checked and fetched.
//! `traverse` gives the bytes of each value to one thread.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::{Mutex, OnceLock};

use nestra_backend::error::ErrorKind;
use nestra_backend::lock;
use nestra_engine::mirror::HostMirror;
use nestra_engine::traverse::{
    Container, Edge, EdgeKind, EdgeSink, Edges, Interest, Stop, Strided, Visitor,
};
use nestra_engine::walk::memory::prefetch_child;
use nestra_schema::Element;

use super::agreement::{Agreement, DescribedBytes};
use super::invalid::{invalid, leads_nowhere, reword};
use super::pointer_tally::PointerTally;
use super::swizzle::{EarlySwizzles, Window, fetch, swizzle_batch};
use crate::abi::{FieldKind, Form, Shape, SnapshotLink};
use crate::shape::WORD;
use crate::value::shards::{Shards, own_shard};
use crate::value::{
    ActiveRun, BATCH_ROWS, Context, CountBuffer, Failed, Field, HostBytes, Outcome,
};
use crate::value::{BatchBuffer, Pattern, Run, ValuePointer, Values};

/// Which bytes a walk fetches. A description that reads any others finds zeros.
#[derive(Clone, Copy, PartialEq)]
pub enum Fetch {
    /// The whole upload, in one copy.
    All,
    /// What the pointers lead to, but for the rows of tables.
    Reached,
    /// Of that, only what has pointers of its own.
    Pointers,
}

/// Where a walk starts.
#[derive(Clone, Copy)]
pub enum Place {
    /// At this offset in the upload.
    Offset(usize),
    /// At this device address. It may lie in borrowed memory, whose offset differs from one mirror to the next.
    Address(u64),
}

impl Place {
    /// The offset in `mirror` of the `bytes` there.
    pub fn offset(self, mirror: &HostMirror, bytes: usize) -> Option<usize> {
        match self {
            Self::Offset(offset) => Some(offset),
            Self::Address(address) => mirror.offset(address, bytes),
        }
    }
}

/// Shared objects that lie side by side in an upload.
#[derive(Clone)]
pub struct ObjectPool {
    pub shape: &'static Shape,
    pub offsets: Range<usize>,
}

impl ObjectPool {
    /// Whether a field points to one of the objects, or is null, once it has been swizzled to
    /// `host`.
    #[inline(always)]
    fn holds(&self, field: &Field<'_>, host: usize, window: Window) -> bool {
        let distance = window.offset(host).wrapping_sub(self.offsets.start);
        let is_object =
            distance < self.offsets.len() && distance.is_multiple_of(self.shape.ty.size);
        field.kind == FieldKind::Object
            && ptr::eq(field.shape(), self.shape)
            && (is_object || host == 0)
    }
}

/// The edges of a value in a mirror. Failures are left in the context. If a walk for validity raises
/// its `has_overlap`, the mirror cannot be trusted, and an [agreeing](Self::agreeing) walk must decide.
pub struct DescribeEdges<'a> {
    cx: &'a Context,
    root: &'a Run,
    root_place: Place,
    pool: Option<&'a ObjectPool>,
    fetch: Fetch,
    tally: Option<&'a PointerTally>,
    links: Option<&'a Shards<Vec<SnapshotLink>>>,
    window: OnceLock<Window>,
    described: OnceLock<Mutex<DescribedBytes>>,
    /// With this, each value is walked by itself.
    agreement: Option<Mutex<Agreement>>,
}

impl<'a> DescribeEdges<'a> {
    pub(super) fn new(cx: &'a Context, root: &'a Run, root_place: Place) -> Self {
        Self {
            cx,
            root,
            root_place,
            pool: None,
            fetch: Fetch::All,
            tally: None,
            links: None,
            window: OnceLock::new(),
            described: OnceLock::new(),
            agreement: None,
        }
    }

    /// For one thread that walks `mirror`. The walk fails if values that overlap do not agree on
    /// their fields.
    pub fn agreeing(self, mirror: &HostMirror) -> Self {
        let agreement = Some(Agreement::new(mirror).into());
        Self { agreement, ..self }
    }

    /// All objects of the `pool` are walked first, in their order and on many threads, so that no
    /// pointer to one has to be followed. The walk may fail on an object that nothing leads to any
    /// more.
    pub fn by_pool(self, pool: Option<&'a ObjectPool>) -> Self {
        Self { pool, ..self }
    }

    /// The walk may fetch less, and tells `tally` of each pointer.
    pub fn fetching(self, fetch: Fetch, tally: Option<&'a PointerTally>) -> Self {
        Self {
            fetch,
            tally,
            ..self
        }
    }

    /// The walk adds to `links` each pointer that may lead into an entry of a map.
    pub fn noting(self, links: &'a Shards<Vec<SnapshotLink>>) -> Self {
        let links = Some(links);
        Self { links, ..self }
    }
}

/// The shapes of the runs that are being walked, innermost first.
struct Owners<'a>(&'static Shape, Option<&'a Owners<'a>>);

impl Owners<'_> {
    fn have(&self, shape: &Shape) -> bool {
        std::iter::successors(Some(self), |owners| owners.1).any(|it| ptr::eq(it.0, shape))
    }
}

/// Carries a [`Stop`] out through `describe`, which can only be told that a call has failed.
#[inline(always)]
fn through_describe(
    body: impl FnOnce(&mut dyn FnMut(Result<(), Stop>) -> Outcome) -> Outcome,
) -> Result<(), Stop> {
    let mut stop = None;
    let outcome = body(&mut |result| {
        result.map_err(|cause| {
            stop = Some(cause);
            Failed
        })
    });
    outcome.map_err(|Failed| stop.unwrap_or(Stop::Aborted))
}

impl Edges for DescribeEdges<'_> {
    type Ty = Run;
    const MAY_OVERLAP: bool = true;

    fn roots<V: Visitor>(&self, out: &mut EdgeSink<'_, Self, V>) -> Result<(), Stop> {
        let (mirror, size) = (out.mirror(), self.root.values.bytes());
        let offset = self.root_place.offset(mirror, size).ok_or(Stop::Aborted)?;
        out.reserve(offset..offset + size);
        // A count may read any byte of the upload, and one large copy is the fastest way to have
        // them.
        let fetched = if self.fetch == Fetch::All {
            mirror.upload_bytes()
        } else {
            0
        };
        let upload = mirror.pointer(0..fetched).expose_provenance();
        mirror.pointer(offset..offset + size);
        if let Some(ObjectPool { shape, offsets }) = self.pool {
            let (size, count) = (shape.ty.size, offsets.len() / shape.ty.size);
            out.reserve(offsets.clone());
            // SAFETY: the upload has put the objects there, and their pointers are checked as they
            // are met.
            let first = unsafe { ValuePointer::new(upload + offsets.start) };
            let objects = Run::by_type(Values::new(shape, first, count));
            self.edges(&objects, Strided::new(offsets.start, size, count), out)?;
        }
        // SAFETY: the upload has put the root there, and its pointers are checked as they are met.
        let root = self.root.at(unsafe { ValuePointer::new(upload + offset) });
        self.edges(&root, Strided::new(offset, size, 1), out)
    }

    fn edges<V: Visitor>(
        &self,
        run: &Run,
        _: Strided,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        let window = *self.window.get_or_init(|| Window::of(out.mirror()));
        through_describe(|pass| {
            run.enter(self.cx, &mut |run| pass(self.run(run, None, window, out)))
        })
    }
}

impl DescribeEdges<'_> {
    fn run<V: Visitor>(
        &self,
        run: &ActiveRun<'_>,
        owners: Option<&Owners<'_>>,
        window: Window,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        if !run.values.has_fields() {
            return Ok(());
        }
        if V::INTEREST == Interest::Validity
            && out.allows_overlap()
            && !self.cx.has_overlap.is_raised()
        {
            let described = self
                .described
                .get_or_init(|| DescribedBytes::new(out.mirror()).into());
            if !lock(described).add(out.mirror(), &run.values) {
                self.cx.has_overlap.raise();
            }
        }
        let owners = &Owners(run.values.shape(), owners);
        out.walk_now(0..run.values.count(), |indices, out| {
            match run.values.shape().row_element {
                _ if self.agreement.is_some() => {
                    self.values(run, indices, None, owners, window, out)
                }
                Some(element) => self.rows(run, indices, element, owners, window, out),
                None => self.structs(run, indices, owners, window, out),
            }
        })
    }

    /// Walks pointers to plain values, or vectors of plain values. Rows that are still in the
    /// window need no `describe`.
    fn rows<V: Visitor>(
        &self,
        run: &ActiveRun<'_>,
        mut indices: Range<usize>,
        element: &Shape,
        owners: &Owners<'_>,
        window: Window,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        let (is_vector, mut buffer) = (
            run.values.shape().form == Form::PlainVector,
            CountBuffer::new(),
        );
        while !indices.is_empty() {
            let mut batch = indices.start..indices.end.min(indices.start + BATCH_ROWS);
            let slot = |index| run.values.get(index).ok_or(Stop::Aborted);
            // A count function may read its row, so it runs on a batch only if all rows can be
            // swizzled.
            let is_near = |index| {
                slot(index).is_ok_and(|it| it.word(0) == 0 || window.host(it.word(0)).is_some())
            };
            if let Some(tally) = self.tally.filter(|_| batch.clone().all(is_near)) {
                let rows = batch.clone().flat_map(slot).filter(|it| it.word(0) != 0);
                tally.add_own(batch.start * WORD, rows.count());
                indices.start = batch.end;
                continue;
            }
            if V::INTEREST != Interest::Validity || !batch.clone().all(is_near) {
                indices.start = batch.end;
                self.values(run, batch, None, owners, window, out)?;
                continue;
            }
            let mut counts: &[usize] = &[];
            if !is_vector {
                for slot in batch.clone().flat_map(slot) {
                    slot.set_word(0, window.host(slot.word(0)).unwrap_or(0));
                }
                let end = batch.end;
                counts = (run.row_counts(batch.start, batch.len(), &mut buffer))
                    .map_err(|Failed| Stop::Aborted)?;
                batch.end = batch.start + counts.len();
                for slot in (batch.end..end).flat_map(slot) {
                    slot.set_word(0, window.device(slot.word(0)).unwrap_or(0));
                }
            }
            indices.start = batch.end;
            for (number, index) in batch.enumerate() {
                let is_done = match counts.get(number) {
                    Some(&count) => window.holds(slot(index)?.word(0), count, element.ty),
                    None => window.swizzle_vector(slot(index)?, element.ty),
                };
                if !is_done {
                    self.values(run, index..index + 1, None, owners, window, out)?;
                }
            }
        }
        Ok(())
    }

    /// Walks described values. Those that hold only rows in the window go in batches.
    fn structs<V: Visitor>(
        &self,
        run: &ActiveRun<'_>,
        mut indices: Range<usize>,
        owners: &Owners<'_>,
        window: Window,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        // A batch neither fetches its rows nor shows them to the visitor.
        let allows_batches = match self.tally {
            Some(_) => self.fetch != Fetch::Reached,
            None => V::INTEREST == Interest::Validity && self.fetch == Fetch::All,
        };
        if let Some(mut pattern) = Pattern::begin(run, &indices).filter(|_| allows_batches) {
            let first = indices.start..indices.start + 1;
            indices.start = first.end;
            self.values(run, first, Some(&mut pattern), owners, window, out)?;
            let pattern = pattern.finish(run);
            let buffer = &mut BatchBuffer::new();
            while let Some(pattern) = pattern.as_ref().filter(|_| !indices.is_empty()) {
                let batch = indices.start..indices.end.min(indices.start + pattern.batch_values());
                let rows = swizzle_batch(run, pattern, batch.clone(), window, buffer);
                let done = rows.len() / pattern.rows.len();
                if let Some(tally) = self.tally {
                    let arrays = rows.iter().filter(|row| row.address() != 0);
                    tally.add_own(batch.start * WORD, arrays.count());
                }
                self.values(
                    run,
                    batch.start + done..batch.end,
                    None,
                    owners,
                    window,
                    out,
                )?;
                indices.start = batch.end;
            }
        }
        self.values(run, indices, None, owners, window, out)
    }

    /// Walks values one call at a time, and adds each call to `pattern`.
    fn values<V: Visitor>(
        &self,
        run: &ActiveRun<'_>,
        mut indices: Range<usize>,
        mut pattern: Option<&mut Pattern>,
        owners: &Owners<'_>,
        window: Window,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        let (mut early, mirror) = (EarlySwizzles::new(run.values.shape()), out.mirror());
        through_describe(|pass| {
            indices.try_for_each(|index| {
                let value = run.values.get(index).ok_or(Failed)?;
                early.swizzle(mirror, window, value);
                let walked = run.walk(index, |field| {
                    if let Some(pattern) = &mut pattern {
                        pattern.add(field);
                    }
                    if let Some(agreement) = &self.agreement {
                        lock(agreement).add(field, mirror.offset_of(value.address()))?;
                    }
                    let (Some(target), Some(slot)) = (field.target, field.host()) else {
                        if let Some((tally, slot)) = self.tally.zip(field.host())
                            && field.is_const
                        {
                            tally.add_outside(slot.word(0) as u64);
                        }
                        if field.is_host_only() {
                            early.leave(field.offsets());
                        }
                        return Ok(());
                    };
                    let is_shifted = field.device_shift() != 0;
                    // Outside the window, a host address may stand for the end of one allocation as
                    // well as for the start of another.
                    let is_far = window.device(slot.word(0)).is_none();
                    early.claim(value, field.offsets(), is_shifted || is_far);
                    let is_row = || {
                        field.kind == FieldKind::Array
                            && self.fetch == Fetch::All
                            && !target.has_children()
                            && window.holds(slot.word(0), field.count as usize, target.ty)
                    };
                    let is_pooled = || {
                        self.pool
                            .is_some_and(|it| it.holds(field, slot.word(0), window))
                    };
                    let is_done = V::INTEREST == Interest::Validity
                        && !is_shifted
                        && (is_row() || is_pooled());
                    match is_done {
                        true => Ok(()),
                        false => pass(self.field(field, slot, owners, window, out)),
                    }
                });
                early.restore(value);
                walked
            })
        })
    }

    /// Checks and swizzles a field that is a pointer, and whose own bytes are `slot`.
    fn field<V: Visitor>(
        &self,
        field: &Field<'_>,
        slot: HostBytes,
        owners: &Owners<'_>,
        window: Window,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        let (kind, mirror) = (field.kind, out.mirror());
        // The pointer may have been swizzled early, or through another pointer to the same value.
        let (word, shift) = (field.start(), field.device_shift());
        let address = window.device(word).map(|address| address as u64);
        let address = address.or_else(|| mirror.device_address(word));
        let address = address.unwrap_or_else(|| mirror.forward(word as u64));
        if let Some(tally) = self
            .tally
            .filter(|_| address != 0 && kind != FieldKind::Alias)
        {
            tally.add(mirror, address, kind == FieldKind::Object);
        }
        let count = count(field, address).map_err(|Failed| Stop::Aborted)?;
        // Only a download must have all of the value. Other walks go on without what they cannot
        // reach.
        let count = match V::INTEREST == Interest::Validity || mirror.rest(address).is_some() {
            true => count,
            false => 0,
        };
        let Some(rest) = (window.rest(address as usize)).or_else(|| mirror.rest(address)) else {
            if count == 0 {
                slot.fill_with_zeros();
                return Ok(());
            }
            return Err(invalid(field, leads_nowhere(address, count)));
        };
        let start =
            (window.host(address as usize)).unwrap_or_else(|| fetch(mirror, address, rest.clone()));
        let shifted = start.wrapping_add(shift);
        // An array that lies in an entry overlaps that, so only an agreeing walk can meet one.
        let is_link = matches!(kind, FieldKind::Object | FieldKind::Alias)
            || (self.agreement.is_some()
                && kind == FieldKind::Array
                && field.shape().has_children());
        if let Some(links) = self.links.filter(|_| is_link) {
            let (at, size) = (slot.address(), field.shape().ty.size);
            let bytes = if kind == FieldKind::Alias {
                0
            } else {
                count * size
            };
            links
                .lock(own_shard())
                .push(SnapshotLink { at, shift, bytes });
        }
        if count == 0 || kind == FieldKind::Alias {
            // The header reads the table pointer of an object through an alias.
            mirror.pointer(rest.start..rest.end.min(rest.start + WORD));
            slot.set_pointer(shifted, 0);
            return Ok(());
        }

        if self
            .pool
            .is_some_and(|pool| pool.holds(field, start, window))
        {
            slot.set_pointer(shifted, 0);
            return Ok(());
        }
        let (offset, of) = (mirror.offset_of(slot.address()), field.shape().ty);
        if !matches!(kind, FieldKind::UniquePtr | FieldKind::Object) {
            let found = out.container(Container::List, offset, address);
            found.map_err(|_| Stop::Found(field.location().path))?;
        }
        let edge = Edge {
            slot: offset,
            address,
            count,
            element: Element {
                has_children: field.shape().has_children(),
                ..Element::leaf(of.size, of.align)
            },
            kind: match kind {
                FieldKind::Object => EdgeKind::Shared(ptr::from_ref(of).addr()),
                _ => EdgeKind::Owned,
            },
        };
        let at_once = !owners.have(field.shape());
        let target = (out.edge(edge, at_once)).map_err(|stop| reword(field, stop))?;
        let is_fetched = self.fetch == Fetch::All && rest.start < mirror.upload_bytes();
        if !is_fetched && (self.fetch != Fetch::Pointers || field.shape().has_children()) {
            mirror.pointer(target.offsets.clone());
        }
        if kind == FieldKind::String && find_nul(mirror, rest.clone()).is_none() {
            let reason = "its string has no end inside the upload";
            return Err(invalid(field, reason.into()));
        }
        slot.set_pointer(shifted, target.offsets.len());
        if !target.is_new {
            return Ok(());
        }
        // SAFETY: `edge` has found `count` values there, and has given them to this thread.
        let child = field.child(unsafe { ValuePointer::new(start) }, count);
        if at_once {
            return self.run(&child, Some(owners), window, out);
        }
        prefetch_child(ptr::without_provenance(start), target.offsets.len());
        out.walk_later(child.keep(), Strided::new(rest.start, of.size, count));
        Ok(())
    }
}

/// Fetches the string at the start of `rest`, and gives its length if it ends within that.
fn find_nul(mirror: &HostMirror, rest: Range<usize>) -> Option<usize> {
    const STEP: usize = 1024;
    rest.clone().step_by(STEP).find_map(|at| {
        let offsets = at..rest.end.min(at + STEP);
        let start = mirror.pointer(offsets.clone()).expose_provenance();
        // SAFETY: these bytes have just been fetched.
        unsafe { HostBytes::new(start, offsets.len()) }
            .find_nul()
            .map(|nul| at - rest.start + nul)
    })
}

/// How many values a field's pointer leads to, by the device's bytes.
pub(super) fn count(field: &Field<'_>, address: u64) -> Outcome<usize> {
    match field.kind {
        kind if kind.is_counted() => field.checked_count(ErrorKind::InvalidData),
        FieldKind::Vector => {
            let (start, end, size) = (field.word(0), field.word(1), field.shape().ty.size);
            let bytes = (end.checked_sub(start)).filter(|bytes| bytes.is_multiple_of(size));
            bytes.map(|bytes| bytes / size).ok_or_else(|| {
                let reason = format!("{start:#x} and {end:#x} are not the two ends of a vector");
                field.fail(ErrorKind::InvalidData, reason)
            })
        }
        _ => Ok(usize::from(address != 0)),
    }
}
