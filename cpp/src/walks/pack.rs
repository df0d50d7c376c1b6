//! Walks a host value beside the bytes that the plan gives it. A [`Pass`] says what to do there.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use nestra_engine::error::ErrorKind;
use nestra_engine::identity::Objects;
use nestra_engine::walk::memory::{AHEAD, prefetch_child};
use nestra_engine::walk::{self, Element, Measure, Source};
use smallvec::SmallVec;

use super::passes::{CHANGED, Pass};
use crate::abi::{Form, Kind, Species};
use crate::memory::Pieces;
use crate::value::{Context, Field, Link, Live, Outcome, Rows, Run, Values};

/// How many of the arrays just before it an alias is tried against first.
const NEIGHBOURS: usize = 8;

type Pack<'o, 'a, P> = walk::Pack<'o, Task<'a, P>>;

/// One walk.
pub struct Packing<'a, P> {
    pub cx: &'a Context,
    pub pass: P,
    pub objects: Option<&'a Objects<Species>>,
    /// Turns the plan's addresses into real ones, if each array has an allocation of its own.
    pub pieces: Option<&'a Pieces>,
}

/// A run of one walk, for the engine.
pub struct Task<'a, P> {
    run: Run,
    packing: &'a Packing<'a, P>,
}

impl<P> Clone for Task<'_, P> {
    fn clone(&self) -> Self {
        let (run, packing) = (self.run.clone(), self.packing);
        Self { run, packing }
    }
}

impl<P: Pass> walk::Run for Task<'_, P> {
    fn element(&self) -> Element {
        self.run.values.element()
    }

    fn count(&self) -> usize {
        self.run.values.count
    }
}

impl<P: Pass> Source for Task<'_, P> {
    fn measure(&self, _: Range<usize>, _: &mut Measure<Self>) -> usize {
        unreachable!("tasks are made from measured runs");
    }

    fn pack<'o>(&self, range: Range<usize>, out: &'o mut [u8], to: &mut walk::Pack<'o, Self>) {
        let Packing { cx, pass, .. } = self.packing;
        let walk = &mut |live: &Live<'_>| self.packing.run(live, range.clone(), out, to);
        match self.run.enter(cx, walk) {
            Ok(()) if self.run.values.depth == 0 && self.run.values.single => pass.root(out),
            Ok(()) => {}
            Err(failed) => to.fail(failed.into()),
        }
    }
}

impl<'a, P: Pass> Packing<'a, P> {
    pub fn task(&'a self, run: Run) -> Task<'a, P> {
        Task { run, packing: self }
    }

    fn run(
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
        match live.short_cut() {
            Form::Rows => return self.rows::<false>(live, range, out, to),
            Form::Vectors => return self.rows::<true>(live, range, out, to),
            _ => {}
        }
        let (of, objects) = (values.shape.of, self.objects.filter(|_| P::RESOLVES));
        let pointers = of.pointers();
        for (index, out) in range.zip(out.chunks_exact_mut(of.size)) {
            values.prefetch_after(index);
            // The pointers of an object most likely lead to others of its kind.
            values.pointers_after(index, pointers, |to| match objects {
                _ if P::MOVES && values.gather.is_null() => prefetch_child(to, 64),
                Some(objects) => objects.prefetch(Species(values.shape), to.addr()),
                None => {}
            });
            self.value(live, index, out, to)?;
            to.settle();
        }
        Ok(())
    }

    fn rows<const VECTORS: bool>(
        &'a self,
        live: &Live<'_>,
        range: Range<usize>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let mut counts = MaybeUninit::uninit();
        let mut rows = Rows::<VECTORS>::new(live, &mut counts);
        let (leaf, writable, pieces) = (rows.leaf, rows.writable, self.pieces);
        let mut ready = rows.prepare(range.start)?;
        if P::MOVES {
            range.clone().take(AHEAD).for_each(|i| rows.prefetch(i));
        }
        for (index, header) in range.zip(out.chunks_exact_mut(Rows::<VECTORS>::HEADER)) {
            if index == ready {
                ready = rows.prepare(index)?;
            }
            rows.prefetch_headers(index);
            if P::MOVES {
                rows.prefetch(index + AHEAD);
            }
            let Some((start, bytes)) = rows.get(index) else {
                self.value(live, index, header, to)?;
                continue;
            };
            let run = || self.task(Rows::<VECTORS>::keep(leaf, start, bytes, writable));
            let write = |out: &mut [u8], _: &mut _| self.pass.row(start, out, writable);
            let planned = to.child(bytes, rows.element(bytes), run, write);
            let address = Pieces::real(pieces, planned);
            self.pass.placed(Species(leaf), start, bytes, address);
            if !self.point(header, address, bytes) {
                return Err(live.fail(index, ErrorKind::InvalidData, CHANGED.into()));
            }
        }
        Ok(())
    }

    /// Shows the pass the pointer in `field`, or the three of a vector of `bytes`.
    #[inline(always)]
    fn point(&self, field: &mut [u8], address: u64, bytes: usize) -> bool {
        let (words, _) = field.as_chunks_mut();
        let end = address + bytes as u64;
        match words {
            [start, last, capacity] => {
                let each = [(start, address), (last, end), (capacity, end)];
                each.into_iter()
                    .all(|(word, to)| self.pass.pointer(word, to))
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
        let mut arrays = SmallVec::<[Neighbour; NEIGHBOURS]>::new();
        self.pass.begin(live.values.at(index), out);
        let see = |field: &Field<'_>| {
            let (edge, hole) = (field.edge, field.offset..field.offset + field.edge.bytes);
            let bytes = &mut out[hole.clone()];
            if P::HOLES && edge.kind != Kind::Mention {
                holes.push(hole);
            }
            let same = match field.link()? {
                Link::Child(child) => {
                    let address = self.child(&child, to)?;
                    if self.objects.is_some() && !child.values.is_scratch() {
                        arrays.push(Neighbour(child.values, address));
                    }
                    self.point(bytes, address, child.values.bytes())
                }
                Link::Object(class, host) => {
                    let address = self.object(field, class, host)?;
                    self.pass.object(address, edge.constant);
                    self.point(bytes, address, 0)
                }
                Link::Alias(class, host) => {
                    self.point(bytes, self.alias(field, class, host, &arrays)?, 0)
                }
                Link::Null => self.point(bytes, 0, 0),
                Link::Nothing => self.pass.other(edge.kind, edge.field, bytes),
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

    /// Places and walks a child, and returns its device address.
    #[inline(always)]
    fn child(&'a self, child: &Live<'_>, to: &mut Pack<'_, 'a, P>) -> Outcome<u64> {
        let (values, mut outcome) = (&child.values, Ok(()));
        let write = |out: &mut [u8], to: &mut _| match values.has_fields() {
            true => outcome = self.run(child, 0..values.count, out, to),
            false => self.pass.leaves(values, 0, out),
        };
        let run = || self.task(child.keep());
        let planned = to.child(values.count, values.element(), run, write);
        let address = Pieces::real(self.pieces, planned);
        (self.pass).placed(Species(values.shape), values.start, values.bytes(), address);
        outcome.map(|()| address)
    }

    fn object(&self, field: &Field<'_>, class: Species, host: usize) -> Outcome<u64> {
        if !P::RESOLVES {
            return Ok(0);
        }
        let found = self.objects.and_then(|all| all.object(class, host));
        found.ok_or_else(|| {
            let words = format!("its object at {host:#x} overlaps another `{}`", class.0.of);
            field.fail(ErrorKind::InvalidArgument, words)
        })
    }

    /// An alias that is the end of one array may be the start of another, if the two touch on the
    /// host. The arrays of its own struct are likelier to be meant than any others.
    fn alias(
        &self,
        field: &Field<'_>,
        class: Species,
        host: usize,
        arrays: &[Neighbour],
    ) -> Outcome<u64> {
        if !P::RESOLVES {
            return Ok(0);
        }
        let near = arrays.iter().rev().take(NEIGHBOURS);
        let near = near.filter_map(|Neighbour(values, address)| {
            let offset = host.checked_sub(values.start.addr())?;
            let fits = ptr::eq(values.shape.of, class.0.of) && offset <= values.bytes();
            fits.then(|| (offset == values.bytes(), address + offset as u64))
        });
        let near = near
            .min_by_key(|(past, _)| *past)
            .map(|(_, address)| address);
        let found = near.or_else(|| self.objects?.alias(class, host));
        found.ok_or_else(|| {
            let words = format!("the alias {host:#x} points into nothing that this upload copies");
            field.fail(ErrorKind::InvalidArgument, words)
        })
    }
}

/// An array of the same struct, and its device address.
struct Neighbour(Values, u64);
