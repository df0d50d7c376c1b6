//! Sends a host value as segments.
//!
//! The engine sees only bytes. Those of plain arrays come straight from the host. The arrays that
//! hold pointers are first copied and relocated, and that copy is kept: it tells a download what
//! each pointer on the device should be.
//!
//! Invariant: every host address in a [`Layout`] was reported by the description during this call.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::OnceLock;

use nestra_backend::error::Result;
use nestra_engine::resident::HostValue;
use nestra_engine::walk::{self, Element, Measure, Pack, Source};
use nestra_engine::{PlacedPlan, threads};

use super::collect::collect;
use super::layout::{Layout, Segment};
use super::relocate::Relocate;
use super::walk::{Offsets, walk};
use crate::destination::{Destination, MAX_KEPT_ROOT_BYTES, Sent};
use crate::host_buffer::HostBuffer;
use crate::placements::Placements;
use crate::shape::ShapeKey;
use crate::value::{Failed, HostBytes, Outcome, Run};
use crate::walks::described_type::DescribedType;
use crate::walks::discover::HostGraph;

/// A segment of this size is worth a copy of its own from the device.
const DIRECT_BYTES: usize = 1 << 20;

/// The most bytes that one job copies.
const JOB_BYTES: usize = 1 << 20;

/// What an upload that was sent as segments keeps for `download_into`.
pub struct Segments {
    /// The upload's bytes, as far as they are arrays with pointers. The other bytes are zeros.
    pub(super) relocated: HostBuffer,
    /// The type of each pool of shared objects, and the offset of each object in it.
    pub(super) pools: Vec<ShapeKey>,
    pub(super) object_offsets: Vec<Vec<usize>>,
    /// The large segments of which a download writes every byte: their offsets, sorted, and the
    /// host address that each was uploaded from.
    pub(super) outputs: Vec<(Range<usize>, usize)>,
    /// The offset at which each segment ends, sorted, if the value has aliases.
    pub(super) ends: Vec<usize>,
    /// Whether a count may read bytes that a kernel can change.
    pub(super) has_described: bool,
    /// [`Merged`](crate::manifest::Merged) documents these two.
    pub(super) has_overlap: bool,
    pub(super) has_pointer_overlap: bool,
}

/// Sends the value of `graph`. If its arrays are to be `separate`, each segment gets an allocation.
pub fn send(
    graph: &HostGraph<'_>,
    destination: &mut Destination<'_>,
    separate: bool,
) -> Result<(Sent, Segments)> {
    let (cx, root) = (graph.cx, &graph.root.values);
    let (manifest, scratch) = collect(graph)?;
    // An alias at the end of one array and the start of the next is right for both if the two join.
    let has_aliases = cx.has_aliases.is_raised();
    let merged = manifest.merge(root, has_aliases, cx.threads);
    let layout = Layout::new(&merged, &scratch, has_aliases);
    let around_pointee = layout.find(cx.pointee.start, cx.pointee.len(), 0);
    if around_pointee.is_some_and(|it| layout.segments[it].is_shared) {
        cx.is_pointee_shared.raise();
    }

    let offset_of = |bytes: Option<HostBytes>| {
        let (address, len) = bytes.map(|it| (it.address(), it.len())).ok_or(Failed)?;
        let index = layout.find(address, len, 0).ok_or(Failed)?;
        Ok(layout.segments[index].offset_of(address))
    };
    let offsets = |pool: &Run| {
        (0..pool.values.count())
            .map(|it| offset_of(pool.values.get(it)))
            .collect()
    };
    let object_offsets: Outcome<Vec<Vec<usize>>> = graph.roots()[1..].iter().map(offsets).collect();
    let value = Segmented {
        graph,
        root_offset: offset_of(root.get(0))?,
        object_offsets: object_offsets?,
        separate,
        has_pointer_overlap: merged.has_pointer_overlap,
        bytes: Bytes {
            layout,
            relocated: OnceLock::new(),
        },
    };
    destination.put(&&value)?;

    let Bytes { layout, relocated } = value.bytes;
    let relocated = relocated.into_inner().ok_or(Failed)?;
    let root_bytes = match root.bytes() <= MAX_KEPT_ROOT_BYTES {
        true => relocated[value.root_offset..][..root.bytes()].to_vec(),
        false => Vec::new(),
    };
    let is_direct = |it: &&Segment| it.is_output && it.host.len() >= DIRECT_BYTES && !separate;
    let (outputs, ends) = (
        layout.segments.iter().filter(is_direct),
        layout.segments.iter(),
    );
    let segments = Segments {
        relocated,
        pools: Vec::from_iter(
            graph.roots()[1..]
                .iter()
                .map(|it| ShapeKey(it.values.shape())),
        ),
        object_offsets: value.object_offsets,
        outputs: outputs.map(|it| (it.offsets(), it.host.start)).collect(),
        ends: ends
            .filter(|_| has_aliases)
            .map(|it| it.padded.end)
            .collect(),
        has_described: cx.has_described.is_raised(),
        has_overlap: merged.has_overlap,
        has_pointer_overlap: merged.has_pointer_overlap,
    };
    let placed = layout
        .by_address()
        .filter_map(|it| Some((it.host.clone(), destination.address(it.offsets().start)?)));
    Ok((
        Sent {
            placements: Placements::of_segments(placed.collect()),
            manifest,
            root_bytes,
        },
        segments,
    ))
}

/// The roots of `graph`, each with where its values are in the upload.
pub(super) fn placed_roots<'a>(
    graph: &HostGraph<'_>,
    root_offset: usize,
    object_offsets: &'a [Vec<usize>],
) -> impl Iterator<Item = (Run, Offsets<'a>)> {
    let objects = object_offsets.iter().map(|all| Offsets::Each(all));
    (graph.roots().into_iter()).zip([Offsets::From(root_offset)].into_iter().chain(objects))
}

/// A host value as the engine uploads it.
struct Segmented<'a> {
    graph: &'a HostGraph<'a>,
    root_offset: usize,
    object_offsets: Vec<Vec<usize>>,
    separate: bool,
    has_pointer_overlap: bool,
    bytes: Bytes,
}

/// Where the bytes of the upload come from.
struct Bytes {
    layout: Layout,
    /// The arrays that hold pointers, as the device gets them. They are made once the device
    /// addresses are known.
    relocated: OnceLock<HostBuffer>,
}

impl<'a> HostValue for &'a Segmented<'a> {
    type Run = ByteRun<'a>;
    type Type = DescribedType;

    fn roots(&self) -> Vec<ByteRun<'a>> {
        let (bytes, segments) = (&self.bytes, self.bytes.layout.segments.iter());
        let run = |segment: &Segment| ByteRun {
            bytes,
            offsets: segment.padded.clone(),
            align: segment.align,
            is_zeros: segment.is_zeros,
        };
        if self.separate {
            return segments.map(run).collect();
        }
        // Each scratch area is a run of its own, so that the device can make its zeros.
        let scratch = segments.clone().filter(|it| it.host.is_empty());
        let copied = segments.clone().rfind(|it| !it.host.is_empty());
        let copied = ByteRun {
            bytes,
            offsets: 0..copied.map_or(0, |last| last.padded.end),
            align: segments.map(|it| it.align).fold(1, usize::max),
            is_zeros: false,
        };
        [copied].into_iter().chain(scratch.map(run)).collect()
    }

    fn place(&self, plan: &PlacedPlan<'_>, runs: &[ByteRun<'a>]) -> Result<DescribedType> {
        let (cx, layout) = (self.graph.cx, &self.bytes.layout);
        let mut shifts = Vec::from_iter(plan.roots().zip(runs).map(|((address, offsets), run)| {
            assert!(
                offsets == run.offsets,
                "the plan aligns runs as the layout does"
            );
            address.wrapping_sub(offsets.start as u64)
        }));
        shifts.truncate(if self.separate { runs.len() } else { 1 });
        let with_pointers = layout.with_pointers.iter().map(|it| it.0.clone());
        let mut relocated = HostBuffer::sparse(layout.bytes(), with_pointers)?;
        // SAFETY: the buffer is borrowed until the walk has ended. Threads write different arrays,
        // and only one thread walks if arrays with pointers overlap.
        let out =
            unsafe { HostBytes::new(relocated.as_mut_ptr().expose_provenance(), layout.bytes()) };
        copy_arrays(layout, out, cx.threads);
        let pass = Relocate {
            cx,
            layout,
            shifts: &shifts,
            out,
        };
        let threads = if self.has_pointer_overlap {
            1
        } else {
            cx.threads
        };
        walk(
            cx,
            &pass,
            placed_roots(self.graph, self.root_offset, &self.object_offsets),
            threads,
        )?;
        self.bytes.relocated.get_or_init(|| relocated);
        Ok(DescribedType::new(&self.graph.root, self.root_offset, cx))
    }
}

/// Copies the host's arrays that hold pointers to their offsets in `out`.
fn copy_arrays(layout: &Layout, out: HostBytes, threads: usize) {
    let mut jobs = Vec::new();
    for (offsets, address) in layout.with_pointers.iter().filter(|it| it.1 != 0) {
        // SAFETY: by the invariant, the description has named these bytes.
        let (from, to) = (
            unsafe { HostBytes::new(*address, offsets.len()) },
            out.part(offsets.clone()),
        );
        if from.len() <= JOB_BYTES {
            to.write_from(from);
            continue;
        }
        let parts = (0..from.len()).step_by(JOB_BYTES);
        let parts = parts.map(|at| at..from.len().min(at + JOB_BYTES));
        jobs.extend(parts.map(|part| (from.part(part.clone()), to.part(part))));
    }
    let copy = |_: &mut (), (from, to): (HostBytes, HostBytes), _: &mut _| {
        to.write_from(from);
        Ok::<_, ()>(())
    };
    let _ = threads::run_jobs(threads, jobs, copy);
}

/// Some bytes of the upload, which have an allocation of their own if the arrays are separate.
#[derive(Clone)]
struct ByteRun<'a> {
    bytes: &'a Bytes,
    offsets: Range<usize>,
    align: usize,
    is_zeros: bool,
}

impl walk::Run for ByteRun<'_> {
    fn element(&self) -> Element {
        Element::leaf(1, self.align)
    }

    fn count(&self) -> usize {
        self.offsets.len()
    }

    fn zeros(&self) -> [bool; 2] {
        [self.is_zeros; 2]
    }
}

impl Source for ByteRun<'_> {
    fn measure(&self, range: Range<usize>, _: &mut Measure<Self>) -> usize {
        range.end
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], _: &mut Pack<'_, Self>) {
        let Bytes { layout, relocated } = self.bytes;
        let (start, end) = (
            self.offsets.start + range.start,
            self.offsets.start + range.end,
        );
        let within = |offsets: &Range<usize>| offsets.start.clamp(start, end)..offsets.end.min(end);

        let first = layout.segments.partition_point(|it| it.padded.end <= start);
        let mut filled = start;
        for segment in layout.segments[first..]
            .iter()
            .take_while(|it| it.padded.start < end)
        {
            let (all, part) = (segment.offsets(), within(&segment.offsets()));
            if !part.is_empty() {
                out[filled - start..part.start - start].fill(0);
                // SAFETY: by the invariant, the description has named the segment's bytes.
                let host = unsafe { HostBytes::new(segment.host.start, segment.host.len()) };
                let host = host.part(part.start - all.start..part.end - all.start);
                host.copy_to(&mut out[part.start - start..part.end - start]);
                filled = part.end;
            }
        }
        out[filled - start..].fill(0);

        let relocated = relocated
            .get()
            .expect("a value is placed before it is packed");
        let first = layout.with_pointers.partition_point(|it| it.0.end <= start);
        let with_pointers = layout.with_pointers[first..].iter();
        for part in with_pointers
            .take_while(|it| it.0.start < end)
            .map(|it| within(&it.0))
        {
            out[part.start - start..part.end - start].copy_from_slice(&relocated[part]);
        }
    }
}
