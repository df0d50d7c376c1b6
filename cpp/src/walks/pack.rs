//! Walks a host value beside the bytes that the plan gives it. A [`Pass`] says what to do there.

use std::ops::Range;
use std::ptr;

use nestra_backend::error::ErrorKind;

use nestra_engine::walk;
use nestra_engine::walk::memory::{AHEAD, prefetch_child};
use smallvec::SmallVec;

use super::passes::{CHANGED, Pass};
use super::task::{Packing, Task};
use crate::abi::{FieldKind, Shape};
use crate::shape::ShapeKey;
use crate::value::{COUNTED, Counts, Row, Rows, UNIFORM, VECTORS};
use crate::value::{Field, Link, Live, Outcome, Values};

/// How many of the arrays just before it an alias is tried against first.
const NEIGHBOURS: usize = 8;

type Pack<'o, 'a, P> = walk::Pack<'o, Task<'a, P>>;

impl<'a, P: Pass> Packing<'a, P> {
    pub(super) fn run(
        &'a self,
        live: &Live<'_>,
        range: Range<usize>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let values = &live.values;
        if !values.has_fields() && values.gather.is_null() {
            self.pass.leaves(values, range.start, out);
            return Ok(());
        }
        match live.rows() {
            Some(UNIFORM) => return self.rows::<UNIFORM>(live, range, out, to),
            Some(COUNTED) => return self.rows::<COUNTED>(live, range, out, to),
            Some(_) => return self.rows::<VECTORS>(live, range, out, to),
            None => {}
        }
        let (of, objects) = (
            values.shape.ty,
            self.objects.as_ref().filter(|_| P::RESOLVES),
        );
        let pointers = of.pointers();
        for (index, out) in range.zip(out.chunks_exact_mut(of.size)) {
            values.prefetch_after(index);
            // The pointers of an object most likely lead to others of its kind.
            values.pointers_after(index, pointers, |to| match objects {
                _ if P::MOVES && values.gather.is_null() => prefetch_child(to, 64),
                Some(objects) => objects.prefetch(ShapeKey(values.shape), to.addr()),
                None => {}
            });
            self.value(live, index, out, to)?;
            to.flush_deferred();
        }
        Ok(())
    }

    #[inline(never)]
    fn rows<const KIND: u8>(
        &'a self,
        live: &Live<'_>,
        mut range: Range<usize>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let (mut counts, (leaf, writable)) = (Counts::uninit(), live.leaves());
        let mut headers = out.chunks_exact_mut(Rows::<KIND>::HEADER);
        let mut cold = P::MOVES;
        while !range.is_empty() {
            let rows = Rows::<KIND>::new(live, range.clone(), &mut counts)?;
            if std::mem::take(&mut cold) {
                (0..AHEAD.min(range.len())).for_each(|by| rows.prefetch(by));
            }
            for (index, header) in (range.start..rows.end).zip(&mut headers) {
                if P::MOVES {
                    rows.prefetch(index - range.start + AHEAD);
                }
                // SAFETY: the index is in the batch.
                match unsafe { rows.get(index) } {
                    Some(row) if self.row(row, leaf, writable, header, to) => {}
                    Some(_) => {
                        return Err(live.fail(index, ErrorKind::InvalidData, CHANGED.into()));
                    }
                    None => self.value(live, index, header, to)?,
                }
            }
            range.start = rows.end;
        }
        Ok(())
    }

    /// Places a row, and shows the pass its bytes and the pointer in `field`.
    #[inline(always)]
    fn row(
        &'a self,
        row: Row,
        leaf: &'static Shape,
        writable: bool,
        field: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> bool {
        let run = move || self.task(row.keep(leaf, writable));
        let write = move |out: &mut [u8], _: &mut _| self.pass.row(row.start, out, writable);
        let address = to.child(row.bytes, Row::BYTE, run, write);
        (self.pass).placed(ShapeKey(leaf), row.start, row.bytes, address);
        self.point(field, address, row.bytes)
    }

    /// Shows the pass the pointer in `field`, or the three of a vector of `bytes`.
    #[inline(always)]
    fn point(&self, field: &mut [u8], address: u64, bytes: usize) -> bool {
        let (words, _) = field.as_chunks_mut();
        let end = address + bytes as u64;
        match words {
            [start, last, capacity] => {
                self.pass.pointer(start, address)
                    && self.pass.pointer(last, end)
                    && self.pass.pointer(capacity, end)
            }
            _ => self.pass.pointer(&mut words[0], address),
        }
    }

    #[inline(never)]
    fn value(
        &'a self,
        live: &Live<'_>,
        index: usize,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let mut holes = SmallVec::<[Range<usize>; 8]>::new();
        let mut arrays = Neighbours::new();
        let usual = self.objects.is_none();
        self.pass.begin(live.values.at(index), out);
        let see = |field: &Field<'_>| {
            let (edge, hole) = (field.edge, field.offset..field.offset + field.edge.bytes);
            let bytes = &mut out[hole.clone()];
            if P::HOLES && edge.kind != FieldKind::Opaque {
                holes.push(hole);
            }
            let same = match field.row().filter(|_| usual) {
                Some(row) => self.row(row, field.shape(), field.is_writable(), bytes, to),
                None => self.field(field, bytes, &mut arrays, to)?,
            };
            let changed = || field.fail(ErrorKind::InvalidData, CHANGED.into());
            same.then_some(()).ok_or_else(changed)
        };
        if live.values.has_fields() {
            live.walk(index, see)?;
        }
        self.pass.end(&live.values, index, out, &mut holes);
        Ok(())
    }

    /// Shows the pass a field whose bytes are `out`. False means that the pass finds it changed.
    #[inline(never)]
    fn field(
        &'a self,
        field: &Field<'_>,
        out: &mut [u8],
        arrays: &mut Neighbours,
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome<bool> {
        let (address, bytes) = match field.link()? {
            Link::Child(child) => {
                let address = self.child(&child, to)?;
                if self.objects.is_some() && !child.values.is_scratch() {
                    arrays.push(Neighbour(child.values, address));
                }
                (address, child.values.bytes())
            }
            Link::Object(type_key, host) => {
                let address = self.object(field, type_key, host)?;
                self.pass.object(address, field.edge.is_const);
                (address, 0)
            }
            Link::Alias(type_key, host) => (self.alias(field, type_key, host, arrays)?, 0),
            Link::Null => (0, 0),
            Link::Nothing => {
                return Ok(self
                    .pass
                    .other(field.edge.kind, field.edge.field.cast(), out));
            }
        };
        Ok(self.point(out, address, bytes))
    }

    /// Places and walks a child, and returns its device address.
    #[inline(always)]
    fn child(&'a self, child: &Live<'_>, to: &mut Pack<'_, 'a, P>) -> Outcome<u64> {
        let (values, mut outcome) = (&child.values, Ok(()));
        let write = |out: &mut [u8], to: &mut _| match values.has_fields() {
            true => outcome = self.run(child, 0..values.count, out, to),
            false => self.pass.leaves(values, 0, out),
        };
        let run = || self.task(child.keep());
        let address = to.child(values.count, values.element(), run, write);

        (self.pass).placed(
            ShapeKey(values.shape),
            values.start,
            values.bytes(),
            address,
        );
        outcome.map(|()| address)
    }

    fn object(&self, field: &Field<'_>, type_key: ShapeKey, host: usize) -> Outcome<u64> {
        if !P::RESOLVES {
            return Ok(0);
        }
        let found = self
            .objects
            .as_ref()
            .and_then(|all| all.object(type_key, host));
        found.ok_or_else(|| {
            let words = format!(
                "its object at {host:#x} overlaps another `{}`",
                type_key.0.ty
            );
            field.fail(ErrorKind::InvalidArgument, words)
        })
    }

    /// An alias that is the end of one array may be the start of another, if the two touch on the
    /// host. The arrays of its own struct are likelier to be meant than any others.
    fn alias(
        &self,
        field: &Field<'_>,
        type_key: ShapeKey,
        host: usize,
        arrays: &[Neighbour],
    ) -> Outcome<u64> {
        if !P::RESOLVES {
            return Ok(0);
        }
        let near = arrays.iter().rev().take(NEIGHBOURS);
        let near = near.filter_map(|Neighbour(values, address)| {
            let offset = host.checked_sub(values.start.addr())?;
            let fits = ptr::eq(values.shape.ty, type_key.0.ty) && offset <= values.bytes();
            fits.then(|| (offset == values.bytes(), address + offset as u64))
        });
        let near = near
            .min_by_key(|(past, _)| *past)
            .map(|(_, address)| address);
        let found = near.or_else(|| self.objects.as_ref()?.alias(type_key, host));
        found.ok_or_else(|| {
            let words = format!("the alias {host:#x} points into nothing that this upload copies");
            field.fail(ErrorKind::InvalidArgument, words)
        })
    }
}

/// An array of the same struct, and its device address.
struct Neighbour(Values, u64);

type Neighbours = SmallVec<[Neighbour; NEIGHBOURS]>;
