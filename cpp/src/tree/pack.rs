//! Walks a host value beside the bytes that the plan gives it. A [`Pass`] says what to do there.

use std::ops::Range;
use std::ptr;

use nestra_backend::error::ErrorKind;
use nestra_engine::walk::memory::{AHEAD, prefetch_child};
use nestra_engine::walk::{self, Measure, Source};
use smallvec::SmallVec;

use super::passes::Pass;
use super::task::{RowType, Task, Walk};
use crate::abi::FieldKind;
use crate::manifest::{Flags, PageWriter, mix};
use crate::shape::ShapeKey;
use crate::value::{ActiveRun, Failed, Field, Link, Outcome};
use crate::value::{COUNTED, Counts, Row, Rows, UNIFORM, VECTORS};
use crate::walks::compare::POINTER_CHANGED;

type Pack<'o, 'a, P> = walk::Pack<'o, Task<'a, P>>;

impl<P: Pass> Source for Task<'_, P> {
    fn measure(&self, range: Range<usize>, to: &mut Measure<Self>) -> usize {
        let mut end = range.end;
        let measured = self.run.enter(self.walk.cx, &mut |run| {
            end = self.walk.measure_run::<true>(run, range.clone(), to)?;
            Ok(())
        });
        if let Err(failed) = measured {
            to.fail(failed.into());
        }
        end
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], to: &mut walk::Pack<'_, Self>) {
        if let Err(failed) = self.try_pack(range, out, to) {
            to.fail(failed.into());
        }
    }
}

impl<'a, P: Pass> Task<'a, P> {
    fn try_pack(&self, range: Range<usize>, out: &mut [u8], to: &mut Pack<'_, 'a, P>) -> Outcome {
        let (walk, values) = (self.walk, &self.run.values);
        let mut packer = Packer {
            walk,
            page: PageWriter::default(),
            last_address: 0,
        };
        (self.run).enter(walk.cx, &mut |run| packer.run(run, range.clone(), out, to))?;
        if values.depth == 0 && values.is_single {
            walk.pass.root(out);
        }
        if P::NEEDS_TREE && packer.page.has_contact() {
            walk.cx.has_overlap.raise();
            return Err(Failed);
        }
        // No two jobs place the same array, and none but this one has these objects.
        let key = match values.is_gathered() {
            true => mix(
                ptr::from_ref(values.shape().ty).addr() as u64,
                range.start as u64,
            ),
            false => packer.last_address,
        };
        walk.recorder.add(key, packer.page);
        Ok(())
    }
}

/// One job of a walk.
struct Packer<'a, P> {
    walk: &'a Walk<'a, P>,
    page: PageWriter,
    /// The device address of the last array in `page`.
    last_address: u64,
}

impl<'a, P: Pass> Packer<'a, P> {
    fn run(
        &mut self,
        run: &ActiveRun<'_>,
        range: Range<usize>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let values = &run.values;
        if !values.has_fields() && !values.is_gathered() {
            self.walk.pass.pod(values, range, out);
            return Ok(());
        }
        match run.rows() {
            Some(UNIFORM) => return self.rows::<UNIFORM>(run, range, out, to),
            Some(COUNTED) => return self.rows::<COUNTED>(run, range, out, to),
            Some(_) => return self.rows::<VECTORS>(run, range, out, to),
            None => {}
        }
        let (ty, objects) = (values.shape().ty, self.walk.objects.filter(|_| P::RESOLVES));
        let pointers = ty.reflected().pointers;
        for (index, out) in range.zip(out.chunks_exact_mut(ty.size)) {
            values.prefetch_after(index);
            // The pointers of an object most likely lead to others of its kind.
            values.pointers_after(index, pointers, |target| match objects {
                _ if P::MOVES && !values.is_gathered() => {
                    prefetch_child(ptr::without_provenance(target), 64);
                }
                Some(objects) => objects.prefetch(ShapeKey(values.shape()), target),
                None => {}
            });
            if P::RECORDS && values.is_gathered() {
                self.page.add_object(values, index);
            }
            self.value(run, index, out, to)?;
            to.flush_deferred();
        }
        Ok(())
    }

    #[inline(never)]
    fn rows<const KIND: u8>(
        &mut self,
        run: &ActiveRun<'_>,
        mut range: Range<usize>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let (mut counts, (element, is_writable)) = (Counts::new(), run.row_element());
        let ty = &RowType {
            walk: self.walk,
            element,
            is_writable,
        };
        let flags = Flags::of_row(Rows::<KIND>::FIELD_KIND, is_writable);
        let (first, header_bytes) = (range.start, Rows::<KIND>::HEADER_BYTES);
        let mut is_cold = P::MOVES;
        while !range.is_empty() {
            let rows = Rows::<KIND>::new(run, range.clone(), &mut counts)?;
            if std::mem::take(&mut is_cold) {
                (0..AHEAD.min(range.len())).for_each(|by| rows.prefetch(by));
            }
            // The rows are recorded afterwards, in a loop of their own, which leaves this one its registers.
            let (mut recorded, mut last_address) = (range.start, 0);
            let headers =
                out[(range.start - first) * header_bytes..].chunks_exact_mut(header_bytes);
            for (index, header) in rows.indices().zip(headers) {
                if P::MOVES {
                    rows.prefetch(index - range.start + AHEAD);
                }
                let Some(row) = rows.get(index) else {
                    self.record(rows.places(recorded..index), flags, last_address);
                    (recorded, last_address) = (index + 1, 0);
                    self.value(run, index, header, to)?;
                    continue;
                };
                let Some(address) = Self::row(row, ty, header, to) else {
                    return Err(run.fail(index, ErrorKind::InvalidData, POINTER_CHANGED.into()));
                };
                if address != 0 {
                    last_address = address;
                }
            }
            range.start = rows.indices().end;
            self.record(rows.places(recorded..range.start), flags, last_address);
        }
        Ok(())
    }

    /// Records `rows`. The last that is not empty is at `last_address`, which is 0 if all are empty.
    #[inline(always)]
    fn record(
        &mut self,
        rows: impl Iterator<Item = (usize, usize)>,
        flags: Flags,
        last_address: u64,
    ) {
        if P::RECORDS && last_address != 0 {
            self.page.add_rows(rows, flags);
            self.last_address = last_address;
        }
    }

    /// Places a row, shows the pass its bytes and the pointer in `field`, and gives its device address.
    /// `None` means that the pass finds the pointer changed.
    #[inline(always)]
    fn row(
        row: Row,
        ty: &RowType<'a, P>,
        field: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Option<u64> {
        let (pass, is_writable) = (&ty.walk.pass, ty.is_writable);
        let write = move |out: &mut [u8], _: &mut _| pass.row(row.host(), out, is_writable);
        let address = to.child(row.bytes(), Row::BYTE, move || ty.task(row), write);
        point(pass, field, address, row.bytes()).then_some(address)
    }

    #[inline(never)]
    fn value(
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
            let is_same = match field.row() {
                Some(row) => {
                    let (walk, element, is_writable) =
                        (self.walk, field.shape(), field.is_writable());
                    let address = Self::row(
                        row,
                        &RowType {
                            walk,
                            element,
                            is_writable,
                        },
                        bytes,
                        to,
                    );
                    if let Some(address @ 1..) = address.filter(|_| P::RECORDS) {
                        let flags = Flags::of_row(field.kind, is_writable);
                        self.page.add(row.address(), row.bytes(), flags);
                        self.last_address = address;
                    }
                    address.is_some()
                }
                None => self.field(field, bytes, to)?,
            };
            let changed = || field.fail(ErrorKind::InvalidData, POINTER_CHANGED.into());
            is_same.then_some(()).ok_or_else(changed)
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
        let (address, bytes) = match field.link()? {
            Link::Child(child) => (self.child(field.kind, &child, to)?, child.values.bytes()),
            Link::Object(_) if !P::RESOLVES => (0, 0),
            Link::Object(object) => {
                let (key, host) = (ShapeKey(field.shape()), object.values.address());
                let Some(address) = self.walk.objects.and_then(|all| all.object(key, host)) else {
                    // The object overlaps another of its type.
                    self.walk.cx.has_overlap.raise();
                    return Ok(false);
                };
                pass.object(address, field.is_const);
                (address, 0)
            }
            Link::Alias(_) => return Ok(false),
            Link::Null => (0, 0),
            Link::Nothing => {
                return Ok(field
                    .host()
                    .is_none_or(|it| pass.other(field.kind, it, out)));
            }
        };
        Ok(point(pass, out, address, bytes))
    }

    /// Places and walks a child, and returns its device address.
    #[inline(always)]
    fn child(
        &mut self,
        kind: FieldKind,
        child: &ActiveRun<'_>,
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome<u64> {
        let (walk, values, mut outcome) = (self.walk, &child.values, Ok(()));
        // An array is usually allocated before its children, so this order keeps addresses ascending.
        if P::RECORDS {
            self.page.add_values(kind, values);
        }
        let write =
            |out: &mut [u8], to: &mut _| outcome = self.run(child, 0..values.count(), out, to);
        let address = to.child(
            values.count(),
            values.element(),
            || walk.task(child.keep()),
            write,
        );
        if values.count() > 0 {
            self.last_address = address;
        }
        outcome.map(|()| address)
    }
}

/// Shows the pass the pointer in `field`, or the three of a vector of `bytes`.
#[inline(always)]
fn point(pass: &impl Pass, field: &mut [u8], address: u64, bytes: usize) -> bool {
    let (words, _) = field.as_chunks_mut();
    let end = address + bytes as u64;
    match words {
        [start, last, capacity] => {
            pass.pointer(start, address) && pass.pointer(last, end) && pass.pointer(capacity, end)
        }
        _ => pass.pointer(&mut words[0], address),
    }
}
