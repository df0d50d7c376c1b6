//! Finds the pointers in a value's device bytes by running its description on a host mirror.
//!
//! `describe` is host code, and may read through the value's pointers. So pointers are *swizzled*:
//! they are made to point into the mirror, which thereby becomes a host value. A child is walked
//! before `describe` goes on. Only a child with the shape of one of its owners waits in the work list,
//! which bounds the recursion by the types.
//!
//! Invariant: a [`ValuePointer`] is made only for bytes that the mirror has checked and fetched.
//! `traverse` gives the bytes of each value to one thread.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use nestra_backend::error::ErrorKind;
use nestra_engine::mirror::HostMirror;
use nestra_engine::resident::ValueType;
use nestra_engine::traverse::{
    self, Container, Edge, EdgeKind, EdgeSink, Edges, Site, Stop, Strided, Visitor,
};
use nestra_engine::walk::memory::prefetch_child;
use nestra_schema::{Element, Path, Reason};
use smallvec::SmallVec;

use crate::abi::{FieldKind, Form, Shape, StateKind};
use crate::shape::WORD;
use crate::value::{ActiveRun, Context, Failed, Field, HostBytes, Outcome, Run, ValuePointer};

/// The type of an upload: the description of its root, without a host value.
#[derive(Clone)]
pub struct DescribedType {
    root: Run,
    /// Where the root is in the upload. It is 0 unless the root lies inside one of the value's arrays.
    pub root_offset: usize,
    /// The size of the device's memory, which bounds every count.
    limit: usize,
}

impl DescribedType {
    /// The type of a value that is described as `root` is.
    pub fn new(root: &Run, root_offset: usize, cx: &Context) -> Self {
        Self {
            root: root.at(ValuePointer::SCRATCH),
            root_offset,
            limit: cx.limit,
        }
    }

    pub fn root(&self) -> &Run {
        &self.root
    }

    /// The edges of the value in a mirror. Failures are left in `cx`.
    pub fn edges<'a>(&'a self, cx: &'a Context) -> impl Edges + use<'a> {
        DescribeEdges { cx, ty: self }
    }
}

impl ValueType for DescribedType {
    fn can_own_blocks(&self) -> bool {
        self.root.values.shape().has_children()
    }

    fn heap_pointers(&self, mirror: &HostMirror, threads: usize) -> Vec<u64> {
        // Most uploads never get a block, and their `describe` need not run again.
        let (words, _) = mirror.at(0..mirror.upload_bytes()).as_chunks();
        if !(words.iter()).any(|word| mirror.is_in_heap(u64::from_le_bytes(*word))) {
            return Vec::new();
        }
        let cx = Context::without_call(self.limit);
        traverse::heap_pointers(mirror, &self.edges(&cx), threads)
    }

    fn locate(&self, mirror: &HostMirror, site: &Site) -> Option<Path> {
        let cx = Context::without_call(self.limit);
        traverse::locate(mirror, &self.edges(&cx), site)
    }
}

struct DescribeEdges<'a> {
    cx: &'a Context,
    ty: &'a DescribedType,
}

/// The shapes of the runs that are being walked, innermost first.
struct Owners<'a>(&'static Shape, Option<&'a Owners<'a>>);

impl Owners<'_> {
    fn have(&self, shape: &Shape) -> bool {
        std::iter::successors(Some(self), |owners| owners.1).any(|it| ptr::eq(it.0, shape))
    }
}

/// Carries a [`Stop`] out through `describe`, which can only be told that a call has failed.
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
        let (mirror, offset, size) = (
            out.mirror(),
            self.ty.root_offset,
            self.ty.root.values.bytes(),
        );
        out.reserve(offset..offset + size);
        // A count may read any byte of the upload, and one large copy is the fastest way to have them.
        let upload = mirror.pointer(0..mirror.upload_bytes()).expose_provenance();
        // SAFETY: the upload has put the root there, and its pointers are checked as they are met.
        let root = self
            .ty
            .root
            .at(unsafe { ValuePointer::new(upload + offset) });
        self.edges(&root, Strided::new(offset, size, 1), out)
    }

    fn edges<V: Visitor>(
        &self,
        run: &Run,
        _: Strided,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        through_describe(|pass| run.enter(self.cx, &mut |run| pass(Self::run(run, None, out))))
    }
}

/// The pointers of one value that were swizzled before its `describe` began, which may look through
/// them to choose its calls. Each is kept as its offset and its device address, until a call claims it.
struct Unclaimed(SmallVec<[(usize, usize); 8]>);

impl Unclaimed {
    /// Swizzles those of the words at `offsets` that are valid device addresses.
    fn swizzle(mirror: &HostMirror, value: HostBytes, offsets: &[usize]) -> Self {
        let swizzle = |&offset: &usize| {
            let address = value.word(offset);
            value.set_word(offset, fetch(mirror, mirror.rest(address as u64)?));
            Some((offset, address))
        };
        Self(offsets.iter().filter_map(swizzle).collect())
    }

    /// Puts the device addresses back in the words within `offsets`.
    fn restore(&mut self, value: HostBytes, offsets: Range<usize>) {
        let first = self.0.partition_point(|it| it.0 < offsets.start);
        let within = self.0[first..].iter_mut();
        for (offset, address) in within.take_while(|it| it.0 < offsets.end) {
            if *address != 0 {
                value.set_word(*offset, std::mem::take(address));
            }
        }
    }
}

/// The offsets at which values of `shape` have pointers that user code may look through.
fn pointer_offsets(shape: &Shape) -> SmallVec<[usize; 8]> {
    let mut offsets = SmallVec::new();
    if shape.form == Form::Described || shape.state_kind == StateKind::Closure {
        for (number, bits) in shape.ty.reflected().pointer_words.iter().enumerate() {
            let mut bits = bits.load(Relaxed);
            while bits != 0 {
                offsets.push((64 * number + bits.trailing_zeros() as usize) * WORD);
                bits &= bits - 1;
            }
        }
    }
    offsets
}

impl DescribeEdges<'_> {
    fn run<V: Visitor>(
        run: &ActiveRun<'_>,
        owners: Option<&Owners<'_>>,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        if !run.values.has_fields() {
            return Ok(());
        }
        let owners = Owners(run.values.shape(), owners);
        let pointers = pointer_offsets(run.values.shape());
        out.walk_now(0..run.values.count(), |mut indices, out| {
            through_describe(|pass| {
                indices.try_for_each(|index| {
                    let value = run.values.get(index).ok_or(Failed)?;
                    let mut unclaimed = Unclaimed::swizzle(out.mirror(), value, &pointers);
                    let walked = run.walk(index, |field| {
                        if field.target.is_none() {
                            return Ok(());
                        }
                        unclaimed.restore(value, field.offsets());
                        pass(Self::field(
                            field,
                            value.part(field.offsets()),
                            &owners,
                            out,
                        ))
                    });
                    unclaimed.restore(value, 0..value.len());
                    walked
                })
            })
        })
    }

    /// Checks and swizzles a field that is a pointer, and whose own bytes are `slot`.
    fn field<V: Visitor>(
        field: &Field<'_>,
        slot: HostBytes,
        owners: &Owners<'_>,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        let (kind, mirror) = (field.kind, out.mirror());
        // Bytes that several pointers lead to may have been swizzled before.
        let address = (mirror.device_address(slot.word(0))).unwrap_or(slot.word(0) as u64);
        let count = count(field, address).map_err(|Failed| Stop::Aborted)?;
        let Some(rest) = mirror.rest(address) else {
            let reason = match (count, address) {
                (0, _) => {
                    slot.fill_with_zeros();
                    return Ok(());
                }
                (_, 0) => format!("it is null, but its count is {count}"),
                _ => format!(
                    "its pointer {address:#x} leads outside the upload. If a kernel took it from \
                     another upload, upload both values as one, or describe it with `f.keep`"
                ),
            };
            return Err(invalid(field, reason));
        };
        let start = fetch(mirror, rest.clone());
        if count == 0 || kind == FieldKind::Alias {
            swizzle(slot, start, 0);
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
        // SAFETY: the rest of the allocation has been fetched.
        let text = unsafe { HostBytes::new(start, rest.len()) };
        if kind == FieldKind::String && text.find_nul().is_none() {
            let reason = "its string has no end inside the upload";
            return Err(invalid(field, reason.into()));
        }
        swizzle(slot, start, target.offsets.len());
        if !target.is_new {
            return Ok(());
        }
        // SAFETY: `edge` has found `count` values there, and has given them to this thread.
        let child = field.child(unsafe { ValuePointer::new(start) }, count);
        if at_once {
            return Self::run(&child, Some(owners), out);
        }
        prefetch_child(ptr::without_provenance(start), target.offsets.len());
        out.walk_later(child.keep(), Strided::new(rest.start, of.size, count));
        Ok(())
    }
}

/// How many values a field's pointer leads to, by the device's bytes.
fn count(field: &Field<'_>, address: u64) -> Outcome<usize> {
    match field.kind {
        FieldKind::Array | FieldKind::Scratch => field.checked_count(ErrorKind::InvalidData),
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

/// The host address of the `rest` of an allocation or of a heap block. The upload has been fetched
/// whole, and a block is fetched now.
fn fetch(mirror: &HostMirror, rest: Range<usize>) -> usize {
    let is_fetched = rest.start < mirror.upload_bytes();
    let end = if is_fetched { rest.start } else { rest.end };
    mirror.pointer(rest.start..end).expose_provenance()
}

#[cold]
fn invalid(field: &Field<'_>, reason: String) -> Stop {
    field.fail(ErrorKind::InvalidData, reason);
    Stop::Aborted
}

/// Gives the engine's verdict on a pointer the field's path.
#[cold]
fn reword(field: &Field<'_>, stop: Stop) -> Stop {
    let Stop::Invalid(error) = stop else {
        return stop;
    };
    let reason = match error.reason() {
        Reason::OutOfBounds { address, len } => {
            format!("its {len} elements at {address:#x} reach outside the upload")
        }
        other => other.to_string(),
    };
    invalid(field, reason)
}

/// Makes a pointer, or a vector of `bytes`, lead to `start`.
fn swizzle(slot: HostBytes, start: usize, bytes: usize) {
    slot.set_word(0, start);
    for offset in (WORD..slot.len()).step_by(WORD) {
        slot.set_word(offset, start + bytes);
    }
}
