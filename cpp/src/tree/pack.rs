//! Walks a host value beside the bytes that the plan gives it. A [`Pass`] says what to do there.

use std::ops::Range;
use std::ptr;

use nestra_engine::walk;
use nestra_engine::walk::memory::prefetch_child;
use smallvec::SmallVec;

use super::passes::{Pass, Target};
use super::refusal::Refusal;
use super::task::{Task, Walk};
use crate::abi::FieldKind;
use crate::manifest::{Flags, PageReader, PageWriter};
use crate::shape::ShapeKey;
use crate::value::{ActiveRun, Field, Link, Outcome, Pattern};
use crate::value::{COUNTED, Row, UNIFORM, VECTORS};

pub(super) type Pack<'o, 'a, P> = walk::Pack<'o, Task<'a, P>>;

/// One job of a walk.
pub(super) struct Packer<'a, P> {
    pub walk: &'a Walk<'a, P>,
    pub page: PageWriter,
    /// The arrays that a guarded walk has yet to meet.
    pub expected: Option<PageReader<'a>>,
}

impl<'a, P: Pass> Packer<'a, P> {
    /// Whether the pass may see the out-of-line bytes of `to`. Bytes are *backed* if the transfer
    /// has moved them or will, and otherwise only their addresses mean anything.
    #[inline(always)]
    pub fn is_backed(to: &Pack<'_, 'a, P>) -> bool {
        !P::NEEDS_BACKING || to.is_backed()
    }

    /// Whether the array that the walk has met is the one that it should meet.
    #[inline(always)]
    pub fn expects(&mut self, start: usize, bytes: usize) -> bool {
        !P::IS_GUARDED
            || bytes == 0
            || (self.expected.as_mut()).is_none_or(|it| it.next_is(start, bytes))
    }

    /// Walks some values beside their bytes in `out`, which mean something if they are `backed`.
    pub fn run(
        &mut self,
        run: &ActiveRun<'_>,
        range: Range<usize>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
        backed: bool,
    ) -> Outcome {
        let values = &run.values;
        if !values.has_fields() && !values.is_pool() {
            if backed {
                self.walk.pass.plain(values, range, out);
            }
            return Ok(());
        }
        match run.rows() {
            Some(UNIFORM) => return self.rows::<UNIFORM>(run, range, out, to),
            Some(COUNTED) => return self.rows::<COUNTED>(run, range, out, to),
            Some(_) => return self.rows::<VECTORS>(run, range, out, to),
            None if run.has_scratch_rows() => return self.scratch_rows(run, range, out, to),
            None => {}
        }
        if let Some(pattern) = Pattern::of(run, &range)? {
            return self.structs(run, &pattern, range, out, to);
        }
        let (ty, objects) = (values.shape().ty, self.walk.objects.filter(|_| P::RESOLVES));
        let pointers = ty.reflected().pointers;
        for (index, out) in range.zip(out.chunks_exact_mut(ty.size)) {
            values.prefetch_after(index);
            // The pointers of an object most likely lead to others of its kind.
            values.pointers_after(index, pointers, |target| match objects {
                _ if P::MOVES && !values.is_pool() => {
                    prefetch_child(ptr::without_provenance(target), 64);
                }
                Some(objects) => objects.prefetch(ShapeKey(values.shape()), target),
                None => {}
            });
            if P::RECORDS && values.is_pool() {
                self.page.add_object(values, index);
            }
            if let Some(object) = values
                .get(index)
                .filter(|_| P::IS_GUARDED && values.is_pool())
                && !self.expects(object.address(), object.len())
            {
                return Err(Refusal::CountsChanged.fail(run, index));
            }
            self.value(run, index, out, to)?;
            to.flush_deferred();
        }
        Ok(())
    }

    /// Records a row whose pointer is at the host address `pointer`.
    #[inline(always)]
    pub fn record_one(&mut self, row: Row, pointer: usize, flags: Flags) {
        if P::RECORDS && row.bytes() > 0 {
            self.page.add(row.address(), row.bytes(), flags);
            if P::RECORDS_POINTERS {
                self.page.pointers.add(pointer);
            }
        }
    }

    /// Places a row, and shows the pass its bytes and the pointer in `field`. `keep` makes its
    /// task.
    #[inline(always)]
    pub fn row(
        &mut self,
        row: Row,
        keep: impl FnOnce() -> Task<'a, P>,
        is_writable: bool,
        field: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Result<(), Refusal> {
        if !self.expects(row.address(), row.bytes()) {
            return Err(Refusal::CountsChanged);
        }
        let (pass, mut only_on_host) = (&self.walk.pass, 0);
        let write = |out: &mut [u8], to: &mut Pack<'_, 'a, P>| match Self::is_backed(to) {
            true => pass.row(row.host(), out, is_writable),
            false => only_on_host = row.address(),
        };
        let (address, bytes) = (to.child(row.bytes(), Row::BYTE, keep, write), row.bytes());
        let is_same = pass.pointer(
            field,
            Target {
                address,
                bytes,
                only_on_host,
            },
        );
        is_same.then_some(()).ok_or(Refusal::PointerChanged)
    }

    #[inline(never)]
    pub fn value(
        &mut self,
        run: &ActiveRun<'_>,
        index: usize,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let (pass, mut holes) = (&self.walk.pass, SmallVec::<[Range<usize>; 8]>::new());
        pass.begin(run.values.get(index), out);
        let see = |field: &Field<'_>| {
            let bytes = &mut out[field.offsets()];
            if P::NEEDS_HOLES && field.stays_on_host() {
                holes.push(field.offsets());
            }
            if let Some(target) = field
                .object()
                .and_then(|address| self.object(field, address))
            {
                let is_same = pass.pointer(bytes, target);
                return is_same
                    .then_some(())
                    .ok_or_else(|| Refusal::PointerChanged.fail_in(field));
            }
            // The arrays of a single struct are few, and a download compares each before it writes.
            let placed = match field
                .row()
                .filter(|_| !(P::IS_GUARDED && run.values.is_single))
            {
                Some(row) => {
                    let (walk, is_writable) = (self.walk, field.is_writable());
                    self.record_one(row, field.address(), Flags::of_row(field.kind, is_writable));
                    let keep = || walk.row_task(row, field.shape(), is_writable);
                    self.row(row, keep, is_writable, bytes, to)
                }
                None => self
                    .field(field, bytes, to)?
                    .then_some(())
                    .ok_or(Refusal::PointerChanged),
            };
            placed.map_err(|it| it.fail_in(field))
        };
        if run.values.has_fields() {
            run.walk(index, see)?;
        }
        pass.end(&run.values, index, out, &mut holes);
        Ok(())
    }

    /// Shows the pass a field whose bytes are `out`. False means that the pass finds it changed.
    #[inline(never)]
    fn field(
        &mut self,
        field: &Field<'_>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome<bool> {
        let pass = &self.walk.pass;
        let target = match field.link()? {
            Link::Child(child) => self.child(field, &child, to)?,
            Link::Object(object) => {
                let Some(target) = self.object(field, object.values.address()) else {
                    // The object overlaps another of its type.
                    self.walk.cx.has_overlap.raise();
                    return Ok(false);
                };
                target
            }
            Link::Alias(_) => return Ok(false),
            Link::Null => Target::default(),
            Link::Nothing => {
                return Ok(field.host().is_none_or(|host| match field.kind {
                    FieldKind::Constant => pass.constant(field.count, host, out),
                    kind => pass.other(kind, host, out),
                }));
            }
        };
        // The pass sees a pointer to the start of the target.
        let shift = |out: &mut [u8], by: usize| {
            if let Some(word) = out.first_chunk_mut().filter(|_| by != 0) {
                *word = usize::from_ne_bytes(*word).wrapping_add(by).to_ne_bytes();
            }
        };
        shift(out, field.device_shift().wrapping_neg());
        let is_same = pass.pointer(out, target);
        shift(out, field.device_shift());
        Ok(is_same)
    }

    /// Where the shared object is on the device that `field` points to. It has this `host` address.
    #[inline(always)]
    fn object(&self, field: &Field<'_>, host: usize) -> Option<Target> {
        let mut target = Target::default();
        if P::RESOLVES && host != 0 {
            target.address = self.walk.objects?.object(ShapeKey(field.shape()), host)?;
            self.walk.pass.object(target.address, field.is_const);
        }
        Some(target)
    }

    /// Places and walks the child of `field`.
    #[inline(always)]
    fn child(
        &mut self,
        field: &Field<'_>,
        child: &ActiveRun<'_>,
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome<Target> {
        let (walk, values, mut outcome) = (self.walk, &child.values, Ok(()));
        // An array is usually allocated before its children, so this order keeps addresses
        // ascending.
        if P::RECORDS {
            self.page.add_values(field.kind, values);
        }
        if P::RECORDS_POINTERS {
            self.page.add_pointer(field, values);
        }
        if !self.expects(values.address(), values.bytes()) {
            return Err(Refusal::CountsChanged.fail_in(field));
        }
        let mut backed = !walk.pass.lacks(values);
        let write = |out: &mut [u8], to: &mut Pack<'_, 'a, P>| {
            backed = to.is_backed();
            outcome = self.run(child, 0..values.count(), out, to, backed);
        };
        let address = to.child(
            values.count(),
            values.element(),
            || walk.task(child.keep()),
            write,
        );
        outcome.map(|()| Target {
            address,
            bytes: values.bytes(),
            only_on_host: if backed { 0 } else { values.address() },
        })
    }
}
