//! Finds the pointers in a value's device bytes by running its `describe` on a host mirror.
//!
//! `describe` is host code, and a count may read what earlier calls have described. So each pointer is
//! swizzled as it is found: it is made to point into the mirror, which thereby becomes a host value.
//! A child is walked before `describe` goes on. Only a child with the shape of one of its owners waits
//! in the work list, which bounds the recursion by the types.

use std::ops::Range;
use std::ptr;

use nestra_backend::error::ErrorKind;
use nestra_engine::mirror::HostMirror;
use nestra_engine::resident::ValueType;
use nestra_engine::traverse::{
    self, Container, Edge, EdgeKind, EdgeSink, Edges, Site, Stop, Strided, Visitor,
};
use nestra_engine::walk::memory::prefetch_child;
use nestra_schema::{Element, Path, Reason};

use crate::abi::{FieldKind, Shape};
use crate::value::{Context, Failed, Field, Live, Outcome, Run};

/// The type of an upload: the description of its root, without a host value.
#[derive(Clone)]
pub struct DescribedType {
    root: Run,
    /// The memory of the device, which bounds every count.
    limit: usize,
}

impl DescribedType {
    pub fn new(root: Run, cx: &Context) -> Self {
        let limit = cx.limit;
        Self { root, limit }
    }

    pub fn root(&self) -> &Run {
        &self.root
    }

    /// The edges of the value at the start of a mirror. Faults are left in `cx`.
    pub fn edges<'a>(&'a self, cx: &'a Context) -> impl Edges + use<'a> {
        let root = &self.root;
        DescribeEdges { cx, root }
    }
}

impl ValueType for DescribedType {
    fn can_own_blocks(&self) -> bool {
        self.root.values.shape.has_children()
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
        traverse::locate(
            mirror,
            &self.edges(&Context::without_call(self.limit)),
            site,
        )
    }
}

struct DescribeEdges<'a> {
    cx: &'a Context,
    root: &'a Run,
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
        let (mirror, size) = (out.mirror(), self.root.values.bytes());
        out.reserve(0..size);
        // A count may read any byte of the upload, and one large copy is the fastest way to have them.
        let root = self.root.at(mirror.pointer(0..mirror.upload_bytes()));
        self.edges(&root, Strided::new(0, size, 1), out)
    }

    fn edges<V: Visitor>(
        &self,
        run: &Run,
        _: Strided,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        through_describe(|pass| run.enter(self.cx, &mut |live| pass(Self::run(live, None, out))))
    }
}

impl DescribeEdges<'_> {
    fn run<V: Visitor>(
        live: &Live<'_>,
        owners: Option<&Owners<'_>>,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        if !live.values.has_fields() {
            return Ok(());
        }
        let owners = Owners(live.values.shape, owners);
        out.walk_now(0..live.values.count, |mut indices, out| {
            through_describe(|pass| {
                indices.try_for_each(|index| {
                    live.walk(index, |field| pass(Self::field(field, &owners, out)))
                })
            })
        })
    }

    fn field<V: Visitor>(
        field: &Field<'_>,
        owners: &Owners<'_>,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop> {
        let (kind, mirror) = (field.edge.kind, out.mirror());
        if matches!(kind, FieldKind::Keep | FieldKind::Skip | FieldKind::Opaque) {
            return Ok(());
        }
        // Bytes that several pointers lead to may have been swizzled before.
        let address = (mirror.device_address(field.word(0))).unwrap_or(field.word(0) as u64);
        let count = count(field, address).map_err(|Failed| Stop::Aborted)?;
        let Some(rest) = mirror.rest(address) else {
            return match (count, address) {
                (0, _) => {
                    swizzle(field, ptr::null_mut(), 0);
                    Ok(())
                }
                (_, 0) => Err(invalid(
                    field,
                    format!("it is null, but its count is {count}"),
                )),
                _ => Err(invalid(
                    field,
                    format!("its pointer {address:#x} leads outside the upload"),
                )),
            };
        };
        let start = fetch(mirror, rest.clone());
        if count == 0 || kind == FieldKind::Alias {
            swizzle(field, start, 0);
            return Ok(());
        }

        let (child, slot) = (
            field.child(start, count),
            mirror.offset_of(field.edge.field.addr()),
        );
        let of = child.values.shape.ty;
        if !child.values.single {
            let found = out.container(Container::List, slot, address);
            found.map_err(|_| Stop::Found(field.path().path))?;
        }
        let edge = Edge {
            slot,
            address,
            count,
            element: Element {
                has_children: child.values.has_fields(),
                ..Element::leaf(of.size, of.align)
            },
            kind: match kind {
                FieldKind::Object => EdgeKind::Shared(ptr::from_ref(of).addr()),
                _ => EdgeKind::Owned,
            },
        };
        let at_once = !owners.have(child.values.shape);
        let target = out
            .edge(edge, at_once)
            .map_err(|stop| reword(field, stop))?;
        // SAFETY: the bytes are in the mirror and have been fetched. They are read one by one up to the
        // string's end, so none is read that another thread swizzles, unless the string has no end.
        let is_nul = |index: usize| unsafe { start.add(index).read_volatile() } == 0;
        if kind == FieldKind::String && !(0..rest.len()).any(is_nul) {
            return Err(invalid(
                field,
                "its string has no end inside the upload".into(),
            ));
        }
        swizzle(field, start, target.offsets.len());
        if target.is_new && at_once {
            return Self::run(&child, Some(owners), out);
        } else if target.is_new {
            prefetch_child(start, target.offsets.len());
            out.walk_later(child.keep(), Strided::new(rest.start, of.size, count));
        }
        Ok(())
    }
}

/// How many values a field's pointer leads to, by the device's bytes.
fn count(field: &Field<'_>, address: u64) -> Outcome<usize> {
    match field.edge.kind {
        FieldKind::Array | FieldKind::Scratch => field.count(ErrorKind::InvalidData),
        FieldKind::Vector => {
            let (start, end, size) = (field.word(0), field.word(1), field.shape().ty.size);
            let bytes = end
                .checked_sub(start)
                .filter(|bytes| bytes.is_multiple_of(size));
            bytes.map(|bytes| bytes / size).ok_or_else(|| {
                let words = format!("{start:#x} and {end:#x} are not the two ends of a vector");
                field.fail(ErrorKind::InvalidData, words)
            })
        }
        _ => Ok(usize::from(address != 0)),
    }
}

/// The host address of the `rest` of an allocation or of a heap block. The upload has been fetched
/// whole, and a block is fetched now.
fn fetch(mirror: &HostMirror, rest: Range<usize>) -> *mut u8 {
    let in_upload = rest.start < mirror.upload_bytes();
    let start = mirror.pointer(if in_upload {
        rest.start..rest.start
    } else {
        rest
    });
    start.expose_provenance();
    start
}

#[cold]
fn invalid(field: &Field<'_>, words: String) -> Stop {
    field.fail(ErrorKind::InvalidData, words);
    Stop::Aborted
}

/// Gives the engine's verdict on a pointer the field's path.
#[cold]
fn reword(field: &Field<'_>, stop: Stop) -> Stop {
    let Stop::Invalid(error) = stop else {
        return stop;
    };
    let words = match error.reason() {
        Reason::OutOfBounds { address, len } => {
            format!("its {len} elements at {address:#x} reach outside the upload")
        }
        other => other.to_string(),
    };
    invalid(field, words)
}

/// Makes a pointer, or a vector of `bytes`, lead to `start`.
fn swizzle(field: &Field<'_>, start: *mut u8, bytes: usize) {
    let words = [start.addr(), start.addr() + bytes, start.addr() + bytes];
    for (number, word) in words.into_iter().take(field.edge.bytes / 8).enumerate() {
        // SAFETY: the field is in the mirror and has this word. `traverse` lets no other thread walk the
        // value that the field is in.
        unsafe {
            field
                .edge
                .field
                .cast::<usize>()
                .add(number)
                .write_unaligned(word)
        };
    }
}
