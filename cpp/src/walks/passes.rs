//! What a [`Packing`](super::task::Packing) does with each host value and its planned bytes.
//!
//! Host pointers here are those of a description, so as many bytes lie behind each as the plan
//! has for it. They are null for scratch.

use std::ops::Range;
use std::slice;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nestra_backend::lock;
use nestra_engine::identity::{Objects, Region};
use nestra_engine::walk::memory::copy;

use crate::abi::FieldKind;
use crate::shape::ShapeKey;
use crate::value::Values;
use nestra_engine::PlacedPlan;

pub const CHANGED: &str = "its pointer on the device is not the one that was uploaded. Either a \
                           kernel changed it, and `download()` would follow it, or the host value \
                           has another shape than the upload";

/// The largest root of which an upload keeps a copy. No symbol or argument is larger.
const MAX_ROOT_BYTES: usize = 64 << 10;

#[allow(unused_variables)]
pub trait Pass: Sync {
    /// Whether it touches the host's leaves.
    const MOVES: bool = false;
    /// Whether it needs the addresses of objects and aliases.
    const RESOLVES: bool = true;
    /// Whether `end` needs the fields that were described.
    const HOLES: bool = false;

    /// Some plain bytes.
    fn row(&self, host: *mut u8, out: &mut [u8], writable: bool) {}

    /// Some values without fields, from the index `first`.
    #[inline(always)]
    fn leaves(&self, values: &Values, first: usize, out: &mut [u8]) {
        self.row(values.at(first), out, values.writable);
    }

    /// A value, before its fields and after them.
    fn begin(&self, host: *mut u8, out: &mut [u8]) {}
    fn end(&self, values: &Values, index: usize, out: &[u8], holes: &mut [Range<usize>]) {}

    /// A pointer and what the plan says it is. False means that this is a fault.
    fn pointer(&self, out: &mut [u8; 8], address: u64) -> bool {
        true
    }

    /// A field that is kept, skipped or mentioned. False means that this is a fault.
    fn other(&self, kind: FieldKind, host: *mut u8, out: &mut [u8]) -> bool {
        true
    }

    /// An array has got its address.
    fn placed(&self, type_key: ShapeKey, host: *mut u8, bytes: usize, address: u64) {}

    /// A pointer leads to the object at `address`.
    fn object(&self, address: u64, constant: bool) {}

    /// The root is complete.
    fn root(&self, out: &[u8]) {}
}

/// The host bytes that `out` stands for.
#[inline(always)]
fn host_bytes<'a>(host: *mut u8, out: &[u8]) -> &'a [u8] {
    // SAFETY: see the module's header. Callers have ruled out scratch.
    unsafe { slice::from_raw_parts(host, out.len()) }
}

/// Only finds the faults that a [`Write`] would.
pub struct Check;

impl Pass for Check {}

/// Finds the objects and aliases that lie in each array.
pub struct Locate<'a>(pub &'a Objects<ShapeKey>);

impl Pass for Locate<'_> {
    const RESOLVES: bool = false;

    fn placed(&self, type_key: ShapeKey, host: *mut u8, bytes: usize, address: u64) {
        if bytes > 0 && !host.is_null() {
            let bytes = host.addr()..host.addr() + bytes;
            self.0.locate(&Region { bytes, type_key }, address);
        }
    }
}

/// Makes the device's bytes, and keeps those of a small root.
#[derive(Default)]
pub struct Write(pub Mutex<Vec<u8>>);

impl Pass for Write {
    const MOVES: bool = true;

    #[inline(always)]
    fn row(&self, host: *mut u8, out: &mut [u8], _: bool) {
        match host.is_null() {
            true => out.fill(0),
            false => copy(out, host_bytes(host, out)),
        }
    }

    #[inline(always)]
    fn begin(&self, host: *mut u8, out: &mut [u8]) {
        self.row(host, out, false);
    }

    #[inline(always)]
    fn pointer(&self, out: &mut [u8; 8], address: u64) -> bool {
        *out = address.to_ne_bytes();
        true
    }

    fn other(&self, kind: FieldKind, _: *mut u8, out: &mut [u8]) -> bool {
        if kind == FieldKind::Skip {
            out.fill(0);
        }
        true
    }

    fn root(&self, out: &[u8]) {
        if out.len() <= MAX_ROOT_BYTES {
            *lock(&self.0) = out.into();
        }
    }
}

/// For each pool, where it is, and which of its objects a pointer that is not const leads to.
pub struct Writable(pub Vec<(Values, u64, Vec<AtomicBool>)>);

/// Checks each pointer in an image against the plan, and makes it point into the image, so that
/// the image can be described as a host value can.
pub struct Verify<'a> {
    pub placed: &'a PlacedPlan<'a>,
    /// The image's address, if it is going to be described.
    pub copy: Option<usize>,
    pub writable: &'a Writable,
}

impl Pass for Verify<'_> {
    #[inline(always)]
    fn pointer(&self, out: &mut [u8; 8], address: u64) -> bool {
        let same = *out == address.to_ne_bytes();
        if let Some(copy) = self.copy {
            let moved = self.placed.rest(address).map(|rest| copy + rest.start);
            *out = moved.unwrap_or(0).to_ne_bytes();
        }
        same
    }

    fn other(&self, kind: FieldKind, host: *mut u8, out: &mut [u8]) -> bool {
        // A count may read what the host keeps to itself.
        if kind == FieldKind::Skip {
            out.copy_from_slice(host_bytes(host, out));
        }
        kind != FieldKind::Keep || out == host_bytes(host, out)
    }

    fn object(&self, address: u64, constant: bool) {
        for (values, start, flags) in self.writable.0.iter().filter(|_| !constant) {
            let offset = address.wrapping_sub(*start) as usize;
            if offset < values.bytes() {
                let flag = &flags[offset / values.shape.ty.size];
                // Threads that only read a flag do not fight over its cache line.
                if !flag.load(Relaxed) {
                    flag.store(true, Relaxed);
                }
            }
        }
    }
}

/// Copies a verified image to the host, around the fields that were described.
pub struct Scatter<'a>(pub &'a Writable);

impl Pass for Scatter<'_> {
    const MOVES: bool = true;
    const RESOLVES: bool = false;
    const HOLES: bool = true;

    #[inline(always)]
    fn row(&self, host: *mut u8, out: &mut [u8], writable: bool) {
        if writable {
            put(host, out);
        }
    }

    #[inline(always)]
    fn leaves(&self, values: &Values, first: usize, out: &mut [u8]) {
        // C lets a `char*` point to a literal, where even writing the same bytes would crash.
        let host = values.at(first);
        if !(values.text && out == host_bytes(host, out)) {
            self.row(host, out, values.writable);
        }
    }

    fn end(&self, values: &Values, index: usize, out: &[u8], holes: &mut [Range<usize>]) {
        let mut pools = self.0.0.iter();
        let writable = match pools.find(|(pool, ..)| pool.gather == values.gather) {
            Some((_, _, flags)) => flags[index].load(Relaxed),
            None => values.writable,
        };
        if !writable || values.is_scratch() {
            return;
        }
        holes.sort_unstable_by_key(|hole| hole.start);
        let (host, mut at) = (values.at(index), 0);
        for hole in holes.iter().chain([&(out.len()..out.len())]) {
            if at < hole.start {
                put(host.wrapping_add(at), &out[at..hole.start]);
            }
            at = at.max(hole.end);
        }
    }
}

#[inline(always)]
fn put(host: *mut u8, bytes: &[u8]) {
    if !host.is_null() {
        // SAFETY: see the module's header. `download_into` was given them to write.
        copy(
            unsafe { slice::from_raw_parts_mut(host, bytes.len()) },
            bytes,
        );
    }
}
