//! Sends a host value in the way that suits it.
//!
//! Most values are trees, so a value is first sent as one. Overlapping arrays usually show within
//! the first rows, and at the latest in the manifest. The value is then sent again as segments.

use std::alloc::Layout;
use std::mem::take;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::lock;

use super::members::Members;
use super::row_order::RowOrder;
use crate::destination::{Destination, Sent};
use crate::manifest::{Manifest, Samples};
use crate::placements::Placements;
use crate::segments::{self, Segments};
use crate::shape::{WIDE_ALIGN, WIDE_BYTES};
use crate::tree;
use crate::value::{Context, Flag, Link, Run, ValuePointer, Values};
use crate::walks::checks::problem_in_plain;
use crate::walks::discover::{HostGraph, explain};
use crate::walks::record::record;

/// A value that the program passes to a call.
#[derive(Clone, Copy)]
pub struct HostValue {
    pub root: ValuePointer,
    /// [`HostRoot::identity`](crate::abi::HostRoot::identity), as a number.
    pub identity: usize,
}

/// What an upload remembers of the host value.
pub(super) struct Seen {
    pub manifest: Arc<Manifest>,
    /// The first bytes of a few buffers. They are taken anew whenever a download has overwritten
    /// the same buffers.
    pub samples: Mutex<Samples>,
    /// Whether the program has read a part, and so may hold the device address of a row.
    pub has_read_parts: Flag,
    /// Whether new arrays of the host value have had the addresses of uploaded ones. The manifest then no
    /// longer tells which pointer a buffer belongs to.
    pub has_reused_buffers: Flag,
    pub identity: usize,
    /// [`Pointee`](crate::given::Pointee) documents these two.
    pub pointee_layout: Option<Layout>,
    pub is_pointee_shared: bool,
    pub members: Mutex<Members>,
    pub row_order: Mutex<RowOrder>,
    pub placements: Mutex<Placements>,
    /// The device addresses of the fields that lie in plain arrays, once a part has needed them.
    pub holes: Mutex<Option<Vec<Range<u64>>>>,
    /// What `download_into` needs of a value that was sent as segments.
    pub segments: Option<Segments>,
    /// Whether the value was made from an image. Its host buffers are then those of its last
    /// download, and until that those of its original.
    pub is_image: bool,
    /// A value shares this with its copies, which are likely to have the same host buffers. It is raised
    /// when an `update` or a `set_value` of any of them shows that the program has reordered those.
    reordered: Mutex<Arc<Flag>>,
    /// For a copy, that flag as it was when the order of the buffers was inherited.
    reordered_since_copy: Option<Arc<Flag>>,
    /// Whether the value was made from an image of one that was sent as segments.
    is_image_of_segments: bool,
}

impl Seen {
    /// What is known of a value that was made from an image, and so has never been on the host.
    pub fn of_image(has_segments: bool, pointee_layout: Option<Layout>) -> Self {
        let manifest = Arc::default();
        Self {
            samples: Mutex::new(sample(&manifest)),
            manifest,
            has_read_parts: Flag::default(),
            has_reused_buffers: Flag::default(),
            identity: 0,
            pointee_layout,
            is_pointee_shared: true,
            members: Mutex::default(),
            row_order: Mutex::default(),
            holes: Mutex::default(),
            segments: None,
            is_image: true,
            reordered: Mutex::default(),
            reordered_since_copy: None,
            is_image_of_segments: has_segments,
            placements: Mutex::default(),
        }
    }

    /// What is known of a copy of this value, for which the same host buffers count as swapped.
    pub fn of_copy(&self, has_segments: bool) -> Self {
        let mut copy = Self::of_image(has_segments, self.pointee_layout);
        let mut reordered = lock(&self.reordered);
        if reordered.is_raised() {
            *reordered = Arc::default();
        }
        copy.reordered = Mutex::new(reordered.clone());
        copy.reordered_since_copy = self
            .reordered_since_copy
            .clone()
            .or(Some(reordered.clone()));
        copy.members = Mutex::new(lock(&self.members).clone());
        // The manifest has the order of the rows only until some of them are transferred again.
        if lock(&self.row_order).is_empty() {
            copy.samples = Mutex::new(lock(&self.samples).clone());
            (copy.manifest, copy.identity) = (self.manifest.clone(), self.identity);
        }
        copy
    }

    /// Tells the value's copies that the program has put its buffers in another order, unless it
    /// `keeps_order`. That is asked only if there are copies.
    pub fn note_order(&self, keeps_order: impl FnOnce() -> bool) {
        let reordered = lock(&self.reordered).clone();
        if Arc::strong_count(&reordered) > 2 && !keeps_order() {
            reordered.raise();
        }
    }

    /// Whether anything is known of the order of the host's buffers at the upload.
    pub fn knows_order(&self) -> bool {
        !self.is_image || self.identity != 0
    }

    /// Becomes what an update has seen.
    pub fn replace(&mut self, mut new: Self) {
        // The manifest has the order of the rows only until some of them are transferred again.
        let is_known = self.knows_order() && lock(&self.row_order).is_empty();
        self.note_order(|| is_known && !new.manifest.reorders(&self.manifest));
        new.reordered = take(&mut self.reordered);
        *self = new;
    }

    /// Whether this is a copy, and the program has reordered its buffers since. The order that the copy has
    /// inherited is then out of date.
    pub fn is_out_of_date(&self) -> bool {
        (self.reordered_since_copy.as_ref()).is_some_and(|it| it.is_raised())
    }

    /// Whether the arrays that touch on the device are those that have touched on the host.
    pub fn has_segments(&self) -> bool {
        self.segments.is_some() || self.is_image_of_segments
    }
}

/// How a value is sent.
#[derive(Clone, Copy)]
pub(super) struct SendOptions {
    /// Whether the value is not tried as a tree first. A value that was sent as segments is updated
    /// as segments, so that it keeps its addresses.
    pub as_segments: bool,
    /// Whether each array, or each segment, gets an allocation of its own.
    pub separate: bool,
}

/// Sends `host`, as `description` describes it. The result includes the bytes of a small root.
pub(super) fn send(
    mut cx: Context,
    description: &Run,
    host: HostValue,
    send_options: SendOptions,
    destination: &mut Destination<'_>,
) -> Result<(Seen, Vec<u8>)> {
    let root = &description.at(host.root);
    let prepared = prepare(&cx, root).map_err(|error| explain(&cx, root, "upload", error))?;
    let pointee = pointee(&cx, &prepared);
    cx.pointee = pointee.map_or(0..0, |(start, layout)| start..start + layout.size());
    let explained = |error| explain(&cx, root, "upload", error);
    let root = prepared;
    let sent = send_graph(
        &HostGraph::new(&cx, root.clone()),
        send_options,
        destination,
    );
    let (sent, segments) = sent.map_err(explained)?;
    let is_pointee_shared = cx.is_pointee_shared.is_raised();
    let members = match host.identity {
        0 => Members::default(),
        // Only such a walk shows the buffer of a growable array that has device memory of its own.
        // A description that fails now has just passed, and a later call reports it.
        _ => Members::of(&cx.following_device(), &root).unwrap_or_default(),
    };
    let seen = Seen {
        members: Mutex::new(members),
        row_order: Mutex::default(),
        placements: Mutex::new(sent.placements),
        samples: Mutex::new(sample(&sent.manifest)),
        manifest: sent.manifest.into(),
        has_read_parts: Flag::default(),
        has_reused_buffers: Flag::default(),
        identity: host.identity,
        pointee_layout: pointee.map(|it| it.1),
        is_pointee_shared,
        holes: Mutex::default(),
        segments,
        is_image: false,
        reordered: Mutex::default(),
        reordered_since_copy: None,
        is_image_of_segments: false,
    };
    Ok((seen, sent.root_bytes))
}

/// Checks a root that is plain, and records a description that cannot be run again later.
fn prepare(cx: &Context, root: &Run) -> Result<Run> {
    if let Some(reason) = problem_in_plain(cx, &root.values) {
        root.enter(cx, &mut |root| {
            Err(root.fail(0, ErrorKind::InvalidArgument, reason.clone()))
        })?;
    }
    match root.values.shape().borrows && !root.is_recorded() {
        true => Ok(record(cx, root)?),
        false => Ok(root.clone()),
    }
}

/// The host address and the layout of what `get()` will point to, unless a pointer that is the root leads to
/// scratch memory, or into the middle of its target. The upload itself finds any failure again.
pub(super) fn pointee(cx: &Context, root: &Run) -> Option<(usize, Layout)> {
    let place = |values: &Values| {
        // Kernels may read a wide array of numbers in vectors, as they may one from `cudaMalloc`.
        let is_wide = !values.has_fields() && values.bytes() >= WIDE_BYTES;
        let align = (values.shape().ty.align).max(if is_wide { WIDE_ALIGN } else { 1 });
        Some((
            values.address(),
            Layout::from_size_align(values.bytes(), align).ok()?,
        ))
    };
    if !root.values.shape().ty.is_pointer {
        return place(&root.values);
    }
    let mut found = None;
    let _ = root.enter(cx, &mut |root| {
        root.walk(0, |field| {
            if let Link::Child(child) | Link::Object(child) = field.link()?
                && !child.values.is_scratch()
                && field.device_shift() == 0
            {
                found = place(&child.values);
            }
            Ok(())
        })
    });
    cx.take_failure();
    found
}

fn send_graph(
    graph: &HostGraph<'_>,
    send_options: SendOptions,
    destination: &mut Destination<'_>,
) -> Result<(Sent, Option<Segments>)> {
    let (cx, root) = (graph.cx, &graph.root.values);
    let mut has_split_arrays = false;
    if !send_options.as_segments || root.is_scratch() {
        match tree::send(graph, destination) {
            Ok(sent) if !sent.manifest.has_contact(root, cx.threads) => return Ok((sent, None)),
            Ok(_) => has_split_arrays = true,
            Err(_) if cx.has_overlap.is_raised() || cx.has_aliases.is_raised() => {
                cx.take_failure();
            }
            // Arrays that overlap take less memory than they would one by one.
            Err(error)
                if error.kind() == ErrorKind::OutOfMemory
                    && root.address() != 0
                    && root.has_fields() => {}
            Err(error) => return Err(error),
        }
    }
    let sent = segments::send(graph, destination, send_options.separate);
    if let (Err(cause), true) = (&sent, has_split_arrays) {
        destination.poison(cause);
    }
    sent.map(|(sent, segments)| (sent, Some(segments)))
}

#[allow(unsafe_code)]
fn sample(manifest: &Manifest) -> Samples {
    // SAFETY: the manifest is empty, or the caller has just recorded it from the value that it was
    // given.
    unsafe { manifest.sample() }
}
