//! Walks a host value beside a swizzled mirror, and pairs the bytes of the two.
//!
//! The walk needs no plan. It serves a part of an upload, and an upload whose pointers the host has
//! changed.

use std::ops::Range;
use std::ptr;

use nestra_backend::error::ErrorKind;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::checks::{self, Mentions};
use super::compare::POINTER_CHANGED;
use super::discover::search;
use super::reordering::{Reordering, Skipped};
use crate::abi::FieldKind;
use crate::coverage::Coverage;
use crate::shape::ShapeKey;
use crate::value::{
    ActiveRun, Context, Failed, Field, HostBytes, Link, Location, Outcome, Run, Values, between,
};

/// Some bytes of the host value that hold no pointer, and the address of the same bytes in the
/// mirror.
pub struct Pair {
    pub host: HostBytes,
    pub in_mirror: usize,
    /// Whether a download may write them.
    pub is_writable: bool,
}

/// An array or an object that a pointer of the host value leads to.
pub struct Child {
    pub host: HostBytes,
    pub in_mirror: usize,
    /// The host address of the run that holds the pointer, and that of the pointer itself.
    pub owner: usize,
    pub pointer: usize,
    /// Whether it is an array that a download writes, or writes through, and that the host can
    /// swap.
    pub is_row: bool,
    /// Whether the pointer is not that of a container.
    pub is_raw: bool,
    pub is_object: bool,
    pub has_pointers: bool,
}

impl Child {
    pub fn memory(&self) -> Range<usize> {
        self.host.address()..self.host.address() + self.host.len()
    }
}

/// What a walk has found. Each tuple is an address on the host, and the same one in the mirror.
pub struct Paired {
    pub pairs: Vec<Pair>,
    pub objects: Vec<(usize, usize)>,
    /// The children of one run are side by side, in the order of its values.
    pub children: Vec<Child>,
    /// The aliases that lead out of what was walked.
    pub aliases: Vec<(usize, usize)>,
}

/// The contexts of the two values, and what is asked of the walk.
pub struct Pairing<'a> {
    pub host: &'a Context,
    pub mirror: &'a Context,
    /// Whether the host's bytes are to be written to the device. A growable array then needs equal
    /// counts.
    pub is_update: bool,
    /// If it is set, only what the pointer at this host address leads to is paired.
    pub only: Option<usize>,
}

#[derive(Default)]
struct State {
    pairs: Vec<Pair>,
    /// The host addresses of the pointers and of the other fields that stay on the host.
    holes: Vec<Range<usize>>,
    /// The runs that wait, and whether their bytes are wanted.
    jobs: Vec<(Run, Run, bool)>,
    /// The address in the mirror of each shared object, and whether a download may write it.
    objects: FxHashMap<(usize, usize), (usize, bool)>,
    /// The host memory of each array, and its address in the mirror.
    arrays: Vec<(Range<usize>, usize)>,
    /// The address that each alias has on the host and in the mirror.
    aliases: Vec<(usize, usize)>,
    children: Vec<Child>,
    /// The rows of numbers of the present value, on the host and in the mirror.
    rows: Vec<[HostBytes; 2]>,
    skipped: Reordering,
}

impl Pairing<'_> {
    /// Fails, with the cause in the host's context, unless the two values have the same shape.
    pub fn pairs(&self, host: Run, in_mirror: Run) -> Outcome<Paired> {
        let mut state = State::default();
        state
            .jobs
            .push((host.clone(), in_mirror, self.only.is_none()));
        while let Some((host, copy, is_wanted)) = state.jobs.pop() {
            host.enter(self.host, &mut |host| {
                copy.enter(self.mirror, &mut |copy| {
                    self.runs(host, copy, is_wanted, &mut state)
                })
            })?;
        }
        if state.has_moved_alias() {
            let reason = "an alias in it points elsewhere on the device";
            return Err(self.refuse(&host, None, reason));
        }
        cut_holes(&mut state.pairs, state.holes, |it| it.host.address());
        if let Some(address) = different_overlap(&state.pairs, self.is_update) {
            let reason = "its array overlaps another on the host or on the device, and not alike on \
                          the other, so a write would be lost";
            return Err(self.refuse(&host, Some(address), reason));
        }
        if !self.is_update {
            Reordering::check(vec![state.skipped], self.host)?;
        }
        let objects = state.objects.into_iter();
        Ok(Paired {
            pairs: state.pairs,
            objects: objects
                .map(|((host, _), (in_mirror, _))| (host, in_mirror))
                .collect(),
            children: state.children,
            aliases: state.aliases,
        })
    }

    /// Fails the walk of `root`, because of the array that has the byte at a host `address`.
    fn refuse(&self, root: &Run, address: Option<usize>, reason: &str) -> Failed {
        let found = address.and_then(|address| {
            search(self.host, root, |field, child| {
                let has_it = address.wrapping_sub(child.values.address()) < child.values.bytes();
                has_it.then(|| field.location())
            })
        });
        let location = found.unwrap_or_else(|| Location::root(root.values.shape()));
        (self.host).fail(ErrorKind::InvalidData, location, reason.into())
    }

    fn runs(
        &self,
        host: &ActiveRun<'_>,
        copy: &ActiveRun<'_>,
        is_wanted: bool,
        state: &mut State,
    ) -> Outcome {
        let (count, in_mirror) = (copy.values.count(), copy.values.address());
        let Some(bytes) = host.values.slice(0..count) else {
            return Ok(());
        };
        state.add_array(&host.values, bytes, in_mirror, is_wanted);
        let mut indices = 0..if host.values.has_fields() { count } else { 0 };
        indices.try_for_each(|index| self.values(host, copy, index, is_wanted, state))
    }

    fn values(
        &self,
        host: &ActiveRun<'_>,
        copy: &ActiveRun<'_>,
        index: usize,
        is_wanted: bool,
        state: &mut State,
    ) -> Outcome {
        let (Some(on_host), Some(in_mirror)) = (host.values.get(index), copy.values.get(index))
        else {
            return Ok(());
        };
        // What each pointer of the copy leads to, by the pointer's offset.
        let mut children = SmallVec::<[_; 4]>::new();
        copy.walk(index, |field| {
            if let Link::Child(child) | Link::Object(child) = field.link()? {
                children.push((field.offset, child.keep()));
            }
            Ok(())
        })?;
        children.sort_by_key(|(offset, _)| *offset);

        let found = host.values.shape().ty.reflected();
        let (mut mentions, mut holes) = (Mentions::new(&found), SmallVec::<[_; 8]>::new());
        let mut members = Skipped::default();
        state.rows.clear();
        let is_root_pointer = host.values.depth == 0 && host.values.shape().ty.is_pointer;
        host.walk(index, |field| {
            mentions.add(field)?;
            holes.extend(field.stays_on_host().then(|| field.offsets()));
            members.add(field);
            let is_the_part = self.only == Some(on_host.address() + field.offset);
            if is_the_part && matches!(field.kind, FieldKind::Scratch | FieldKind::Skip) {
                let reason = "no host memory stands behind it. Use the part's `read` or `write`";
                return Err(field.fail(ErrorKind::InvalidArgument, reason.into()));
            }
            let is_wanted = is_wanted || is_the_part;
            if !is_wanted && !is_root_pointer {
                return field.link().map(drop);
            }
            let child = children.binary_search_by_key(&field.offset, |(offset, _)| *offset);
            let child = child.ok().map(|at| &children[at].1);
            self.field(
                field,
                in_mirror.part(field.offsets()),
                child,
                is_wanted,
                state,
            )
        })?;
        mentions.check(host, index)?;
        if members.any() && is_wanted && !self.is_update {
            state.rows.iter().for_each(|row| members.add_row(*row));
            state
                .skipped
                .add(host.values.shape(), [on_host, in_mirror], &holes, members);
        }
        let start = on_host.address();
        (state.holes).extend(holes.iter().map(|it| start + it.start..start + it.end));
        between(&mut holes, on_host.len(), |part| {
            state.pairs.extend(is_wanted.then(|| Pair {
                in_mirror: in_mirror.address() + part.start,
                host: on_host.part(part),
                is_writable: host.values.is_writable,
            }));
        });
        Ok(())
    }

    /// Checks a field of the host value against its `bytes` in the mirror, which lead to `copy`.
    fn field(
        &self,
        field: &Field<'_>,
        bytes: HostBytes,
        copy: Option<&Run>,
        is_wanted: bool,
        state: &mut State,
    ) -> Outcome {
        let changed = || field.fail(ErrorKind::InvalidData, POINTER_CHANGED.into());
        let is_as_on_host = || field.host().is_none_or(|host| host.matches(bytes));
        let child = match field.link()? {
            Link::Child(child) | Link::Object(child) => child,
            Link::Alias(address) => {
                state.aliases.push((address, bytes.word(0)));
                return Ok(());
            }
            Link::Null => return (bytes.word(0) == 0).then_some(()).ok_or_else(changed),
            Link::Nothing => {
                let is_same = match field.kind {
                    FieldKind::Keep => is_as_on_host(),
                    FieldKind::Constant => is_as_on_host() || bytes.word(0) == field.count as usize,
                    // This is a pointer of `f.resident` that the host has set to null.
                    FieldKind::Skip if self.is_update && field.is_const && field.word(0) == 0 => {
                        is_as_on_host()
                    }
                    _ => true,
                };
                return is_same.then_some(()).ok_or_else(changed);
            }
        };
        let (shape, count) = (child.values.shape(), child.values.count());
        let found = copy.map_or(0, |it| it.values.count());
        let may_be_shorter = field.kind == FieldKind::Growable && !self.is_update;
        if found != count && !(may_be_shorter && found < count) {
            let counts = format!("its count is {count} on the host, but {found} on the device");
            let reason = match (self.is_update, field.kind) {
                (true, FieldKind::Growable) => {
                    "its size is a member beside it. `update` the struct that has both".into()
                }
                (true, _) => counts + ". `update` the whole value",
                (false, _) => counts + ". `download()` follows such changes",
            };
            return Err(field.fail(ErrorKind::InvalidData, reason));
        }
        let Some(copy) = copy.filter(|_| found > 0) else {
            return Ok(());
        };
        if ShapeKey(copy.values.shape()) != ShapeKey(shape) {
            return Err(changed());
        }
        checks::check_target(field, &child.values)?;
        if field.kind == FieldKind::Object {
            let key = (child.values.address(), ptr::from_ref(shape.ty).addr());
            let new = (copy.values.address(), child.values.is_writable);
            // An object is walked again only when a pointer first allows a download to write it.
            match state.objects.get(&key) {
                Some(known) if known.0 != new.0 => return Err(changed()),
                Some(known) if known.1 || !new.1 => return Ok(()),
                _ => state.objects.insert(key, new),
            };
        }
        let (owner, values) = (field.owner.values.address(), &child.values);
        let is_written = values.has_fields() || (values.is_writable && !values.may_be_read_only);
        let memory = values.slice(0..count).zip(field.host());
        (state.children).extend(memory.filter(|_| is_wanted).map(|(host, pointer)| Child {
            host,
            in_mirror: copy.values.address(),
            owner,
            pointer: pointer.address(),
            is_row: is_written && !field.is_map() && field.kind != FieldKind::Object,
            is_raw: matches!(field.kind, FieldKind::Array | FieldKind::Growable),
            is_object: field.kind == FieldKind::Object,
            has_pointers: values.has_fields(),
        }));
        if values.has_fields() {
            state.jobs.push((child.keep(), copy.clone(), is_wanted));
        } else if let Some((host, copy)) = values.slice(0..found).zip(copy.values.slice(0..found)) {
            state.add_array(values, host, copy.address(), is_wanted);
            state.rows.push([host, copy]);
        }
        Ok(())
    }
}

impl State {
    /// Notes where the `host` bytes of `values` are in the mirror, and pairs them if they are plain.
    fn add_array(&mut self, values: &Values, host: HostBytes, in_mirror: usize, is_wanted: bool) {
        let addresses = host.address()..host.address() + host.len();
        self.arrays.push((addresses, in_mirror));
        self.pairs
            .extend((is_wanted && !values.has_fields()).then_some(Pair {
                host,
                in_mirror,
                is_writable: values.is_writable,
            }));
    }

    /// Whether an alias has different places in the two values. Only those that lead out of them
    /// are kept.
    fn has_moved_alias(&mut self) -> bool {
        if !self.aliases.is_empty() {
            self.arrays.sort_unstable_by_key(|(host, _)| host.start);
        }
        let mut has_moved = false;
        self.aliases.retain(|&(alias, in_mirror)| {
            let is_alike = |(host, start): &(Range<usize>, usize)| {
                in_mirror.wrapping_sub(*start) == alias - host.start
            };
            let last_before = |end: usize| {
                self.arrays[..self.arrays.partition_point(|(host, _)| host.start < end)].last()
            };
            let array = last_before(alias.saturating_add(1)).filter(|(host, _)| alias < host.end);
            // On the host, the end of one array may be the start of the next.
            let is_end = last_before(alias).is_some_and(|it| it.0.end == alias && is_alike(it));
            has_moved |= !is_end && array.is_some_and(|it| !is_alike(it));
            array.is_none()
        });
        has_moved
    }
}

/// Takes `holes` out of the `pairs`, on the side whose address `start_of` gives. One description may
/// have a hole among the plain bytes of another, as the nodes in an arena of bytes do.
pub fn cut_holes(pairs: &mut Vec<Pair>, holes: Vec<Range<usize>>, start_of: fn(&Pair) -> usize) {
    let holes = Coverage::of(holes);
    let mut pieces = Vec::new();
    pairs.retain(|pair| {
        let (start, len) = (start_of(pair), pair.host.len());
        let inside = holes.around(start..start + len);
        let offsets = |it: &Range<usize>| it.start.saturating_sub(start)..len.min(it.end - start);
        let mut inside = Vec::from_iter(inside.map(offsets));
        if !inside.is_empty() {
            between(&mut inside, len, |part| {
                pieces.push(Pair {
                    in_mirror: pair.in_mirror + part.start,
                    host: pair.host.part(part),
                    is_writable: pair.is_writable,
                });
            });
        }
        inside.is_empty()
    });
    pairs.append(&mut pieces);
}

/// The host address of one of `pairs` that shares bytes with another on the host, and not the same
/// ones in the mirror. An update minds the reverse too. A download minds only the bytes that it
/// writes.
fn different_overlap(pairs: &[Pair], is_update: bool) -> Option<usize> {
    let differ = |starts: fn(&Pair) -> [usize; 2]| {
        let written = pairs.iter().filter(|it| is_update || it.is_writable);
        let mut places = Vec::from_iter(written.map(|it| (starts(it), it.host.len())));
        places.sort();
        // The end of the bytes that reach furthest so far, and their distance from their
        // counterpart.
        let mut furthest = (0, 0);
        let found = places.into_iter().find(|&([start, other], bytes)| {
            let (before, distance) = (furthest, other.wrapping_sub(start));
            furthest = furthest.max((start + bytes, distance));
            bytes > 0 && start < before.0 && distance != before.1
        });
        found.map(|(starts, _)| starts)
    };
    let on_device = || is_update.then(|| differ(|it| [it.in_mirror, it.host.address()]))?;
    (differ(|it| [it.host.address(), it.in_mirror]).map(|[host, _]| host))
        .or_else(|| on_device().map(|[_, host]| host))
}
