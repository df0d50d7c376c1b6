//! Measures a host value, and checks that its description forgets no pointer.

use std::ops::Range;

use nestra_backend::error::ErrorKind;
use nestra_engine::walk;
use smallvec::SmallVec;

use super::passes::Pass;
use super::task::{Packing, Task};
use crate::abi::{FieldKind, Form, PointerField, Shape, StateKind};
use crate::value::{COUNTED, Counts, Row, Rows, UNIFORM, VECTORS};
use crate::value::{Failed, Field, Link, Live, Outcome};

type Measure<'a, P> = walk::Measure<Task<'a, P>>;

/// Calls `walk` for the indices of a block's run until it is full, or for all those of a child.
#[inline(always)]
fn each<'a, P: Pass, const BLOCK: bool>(
    range: Range<usize>,
    to: &mut Measure<'a, P>,
    mut walk: impl FnMut(usize, &mut Measure<'a, P>) -> Outcome,
) -> Outcome<usize> {
    if !BLOCK {
        for index in range.clone() {
            if to.will_retry() {
                break;
            }
            walk(index, to)?;
        }
        return Ok(range.end);
    }
    let mut outcome = Ok(());
    let end = to.values(range, |index, to| {
        if let Err(failed) = walk(index, to) {
            outcome = Err(failed);
        }
    });
    outcome.map(|()| end)
}

impl<'a, P: Pass> Packing<'a, P> {
    pub(super) fn measure_run<const BLOCK: bool>(
        &'a self,
        live: &Live<'_>,
        range: Range<usize>,
        to: &mut Measure<'a, P>,
    ) -> Outcome<usize> {
        match live.rows() {
            _ if !live.values.has_fields() => Ok(range.end),
            Some(UNIFORM) => self.measure_rows::<BLOCK, UNIFORM>(live, range, to),
            Some(COUNTED) => self.measure_rows::<BLOCK, COUNTED>(live, range, to),
            Some(_) => self.measure_rows::<BLOCK, VECTORS>(live, range, to),
            _ => {
                let Shape {
                    ty: of,
                    form,
                    state_kind: state,
                    ..
                } = live.values.shape;
                if *form == Form::Described && (of.is_record || *state != StateKind::None) {
                    self.cx.described.get_or_init(|| ());
                }
                let (pointers, mut failed) = (of.pointers(), false);
                each::<P, BLOCK>(range, to, |index, to| {
                    live.values.prefetch_after(index);
                    // A block cannot be left early, and each further fault would cost an exception.
                    failed = failed || self.measure_value(live, index, pointers, to).is_err();
                    (!failed).then_some(()).ok_or(Failed)
                })
            }
        }
    }

    #[inline(never)]
    fn measure_rows<const BLOCK: bool, const KIND: u8>(
        &'a self,
        live: &Live<'_>,
        mut range: Range<usize>,
        to: &mut Measure<'a, P>,
    ) -> Outcome<usize> {
        let (mut counts, (leaf, writable)) = (Counts::uninit(), live.leaves());
        loop {
            let rows = Rows::<KIND>::new(live, range.clone(), &mut counts)?;
            range.start = each::<P, BLOCK>(range.start..rows.end, to, move |index, to| {
                // SAFETY: `each` gives the indices of the batch.
                let Some(row) = (unsafe { rows.get(index) }) else {
                    return self.measure_value(live, index, &[], to);
                };
                let run = move || self.task(row.keep(leaf, writable));
                to.child(row.bytes, Row::BYTE, run, |_| {});
                Ok(())
            })?;
            if range.start < rows.end || range.is_empty() {
                return Ok(range.start);
            }
        }
    }

    #[inline(never)]
    fn measure_value(
        &'a self,
        live: &Live<'_>,
        index: usize,
        pointers: &[PointerField],
        to: &mut Measure<'a, P>,
    ) -> Outcome {
        let mut mentions = Mentions::new(pointers);
        live.walk(index, |field| {
            mentions.add(field)?;
            let Some(row) = field.row() else {
                return self.measure_field(field, to);
            };
            let run = || self.task(row.keep(field.shape(), field.is_writable()));
            to.child(row.bytes, Row::BYTE, run, |_| {});
            Ok(())
        })?;
        mentions.check(live, index)
    }

    #[inline(never)]
    fn measure_field(&'a self, field: &Field<'_>, to: &mut Measure<'a, P>) -> Outcome {
        let mut outcome = Ok(0);
        match field.link()? {
            Link::Child(child) => {
                let (count, element) = (child.values.count, child.values.element());
                let walk = |to: &mut _| outcome = self.measure_run::<false>(&child, 0..count, to);
                to.child(count, element, || self.task(child.keep()), walk);
            }
            Link::Object(..) | Link::Alias(..) if self.objects.is_none() => {
                self.cx.shared.get_or_init(|| ());
                return Err(Failed);
            }
            _ => {}
        }
        outcome.map(drop)
    }
}

/// Which of the pointers that reflection found in one value have been mentioned.
struct Mentions<'a> {
    pointers: &'a [PointerField],
    /// How many came in order. Only what comes after that needs `bits`.
    ordered: usize,
    bits: SmallVec<[u64; 2]>,
    count: usize,
}

impl<'a> Mentions<'a> {
    #[inline(always)]
    fn new(pointers: &'a [PointerField]) -> Self {
        Self {
            pointers,
            ordered: 0,
            bits: SmallVec::new(),
            count: 0,
        }
    }

    fn has(&self, number: usize) -> bool {
        let word = self.bits.get(number / 64).unwrap_or(&0);
        number < self.ordered || word >> (number % 64) & 1 == 1
    }

    #[inline(always)]
    fn add(&mut self, field: &Field<'_>) -> Outcome {
        let is_next =
            |slot: &PointerField| (slot.offset, slot.bytes) == (field.offset, field.edge.bytes);
        if self.ordered != self.count || !self.pointers.get(self.ordered).is_some_and(is_next) {
            return self.add_any(field);
        }
        self.ordered += 1;
        self.count += 1;
        Ok(())
    }

    #[inline(never)]
    fn add_any(&mut self, field: &Field<'_>) -> Outcome {
        self.bits.resize(self.pointers.len().div_ceil(64), 0);
        let (pointers, end) = (self.pointers, field.offset + field.edge.bytes);
        let first = pointers.partition_point(|slot| slot.offset + slot.bytes <= field.offset);
        let touched = pointers[first..]
            .iter()
            .take_while(|slot| slot.offset < end);
        for (number, slot) in (first..).zip(touched) {
            if !self.has(number) {
                self.bits[number / 64] |= 1 << (number % 64);
                self.count += 1;
            } else if slot.bytes == size_of::<usize>() && field.edge.kind != FieldKind::Opaque {
                let words = "its description mentions it twice".into();
                return Err(field.fail(ErrorKind::InvalidArgument, words));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn check(&self, live: &Live<'_>, index: usize) -> Outcome {
        if self.count == self.pointers.len() {
            return Ok(());
        }
        let forgotten = (0..).find(|&number| !self.has(number)).unwrap_or_default();
        let words = format!(
            "`{}` has a pointer at byte offset {} that its description does not mention. Describe \
             it, or leave it out with `f.skip`; if a class is there that holds no pointer, declare \
             it NESTRA_PLAIN",
            live.values.shape.ty, self.pointers[forgotten].offset
        );
        Err(live.fail(index, ErrorKind::InvalidArgument, words))
    }
}
