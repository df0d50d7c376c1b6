//! What a walk does with each host value and the bytes that the plan gives it.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nestra_backend::lock;
use nestra_engine::PlacedPlan;

use crate::abi::FieldKind;
use crate::destination::MAX_KEPT_ROOT_BYTES;
use crate::shape::{ShapeKey, WORD};
use crate::value::{HostBytes, Values, between};

#[allow(unused_variables)]
pub trait Pass: Sync {
    /// Whether the pass touches the host's POD, which is then prefetched.
    const MOVES: bool = false;
    /// Whether the pass needs the device addresses of shared objects.
    const RESOLVES: bool = true;
    /// Whether [`end`](Self::end) needs the fields that were described.
    const NEEDS_HOLES: bool = false;
    /// Whether the walk records a manifest.
    const RECORDS: bool = false;
    /// Whether the walk ends as soon as it sees arrays touch or overlap.
    const NEEDS_TREE: bool = false;

    /// Sees a row and its planned bytes.
    fn row(&self, host: HostBytes, out: &mut [u8], is_writable: bool) {}

    /// Sees some of `values`, which have no fields, and their planned bytes.
    fn pod(&self, values: &Values, indices: Range<usize>, out: &mut [u8]) {}

    /// Sees a value before its fields. `host` is `None` for scratch.
    fn begin(&self, host: Option<HostBytes>, out: &mut [u8]) {}

    /// Sees a value after its fields, whose offsets are `holes`.
    fn end(&self, values: &Values, index: usize, out: &[u8], holes: &mut [Range<usize>]) {}

    /// Sees a pointer, and the address that the plan has for it. False means that it has changed.
    fn pointer(&self, out: &mut [u8; WORD], address: u64) -> bool {
        true
    }

    /// Sees a field that is no pointer to follow. False means that it has changed.
    fn other(&self, kind: FieldKind, host: HostBytes, out: &mut [u8]) -> bool {
        true
    }

    /// Sees a pointer to the shared object at the device `address`.
    fn object(&self, address: u64, is_const: bool) {}

    /// Sees the root once it is complete.
    fn root(&self, out: &[u8]) {}
}

/// Makes the device's bytes, and keeps those of a small root.
#[derive(Default)]
pub struct Write {
    pub root_bytes: Mutex<Vec<u8>>,
}

impl Pass for Write {
    const MOVES: bool = true;
    const RECORDS: bool = true;
    const NEEDS_TREE: bool = true;

    #[inline(always)]
    fn row(&self, host: HostBytes, out: &mut [u8], _: bool) {
        host.copy_to(out);
    }

    #[inline(always)]
    fn pod(&self, values: &Values, indices: Range<usize>, out: &mut [u8]) {
        self.begin(values.slice(indices), out);
    }

    #[inline(always)]
    fn begin(&self, host: Option<HostBytes>, out: &mut [u8]) {
        match host {
            Some(host) => host.copy_to(out),
            None => out.fill(0),
        }
    }

    #[inline(always)]
    fn pointer(&self, out: &mut [u8; WORD], address: u64) -> bool {
        *out = address.to_ne_bytes();
        true
    }

    fn other(&self, kind: FieldKind, _: HostBytes, out: &mut [u8]) -> bool {
        if kind == FieldKind::Skip {
            out.fill(0);
        }
        true
    }

    fn root(&self, out: &[u8]) {
        if out.len() <= MAX_KEPT_ROOT_BYTES {
            *lock(&self.root_bytes) = out.into();
        }
    }
}

/// The shared objects of one type, and which of them a pointer that is not const leads to.
pub struct Pool {
    key: ShapeKey,
    address: u64,
    is_writable: Vec<AtomicBool>,
}

impl Pool {
    /// The pool of `objects`, which is at the device `address`.
    pub fn new(objects: &Values, address: u64) -> Self {
        Self {
            key: ShapeKey(objects.shape()),
            address,
            is_writable: bytemuck::zeroed_vec(objects.count()),
        }
    }
}

/// Checks each pointer in a copy from the device against the plan. If the copy is going to be
/// described, the pointer is then made to point into the copy.
pub struct Verify<'a> {
    pub placed: &'a PlacedPlan<'a>,
    /// The host address of the copy, if it is going to be described.
    pub copy: Option<usize>,
    pub pools: &'a [Pool],
}

impl Pass for Verify<'_> {
    const RECORDS: bool = true;

    #[inline(always)]
    fn pointer(&self, out: &mut [u8; WORD], address: u64) -> bool {
        let is_same = *out == address.to_ne_bytes();
        if let Some(copy) = self.copy {
            let in_copy = self.placed.rest(address).map(|rest| copy + rest.start);
            *out = in_copy.unwrap_or(0).to_ne_bytes();
        }
        is_same
    }

    fn other(&self, kind: FieldKind, host: HostBytes, out: &mut [u8]) -> bool {
        // A count may read what the host keeps to itself.
        if kind == FieldKind::Skip {
            host.copy_to(out);
        }
        kind != FieldKind::Keep || host.equals(out)
    }

    fn object(&self, address: u64, is_const: bool) {
        for pool in self.pools.iter().filter(|_| !is_const) {
            let index = address.wrapping_sub(pool.address) as usize / pool.key.0.ty.size;
            // Threads that only read a flag do not fight over its cache line.
            if let Some(flag) = pool.is_writable.get(index).filter(|it| !it.load(Relaxed)) {
                flag.store(true, Relaxed);
            }
        }
    }
}

/// Copies verified bytes to the host, around the fields that were described.
pub struct Scatter<'a>(pub &'a [Pool]);

impl Pass for Scatter<'_> {
    const MOVES: bool = true;
    const RESOLVES: bool = false;
    const NEEDS_HOLES: bool = true;

    #[inline(always)]
    fn row(&self, host: HostBytes, out: &mut [u8], is_writable: bool) {
        if is_writable {
            host.write(out);
        }
    }

    #[inline(always)]
    fn pod(&self, values: &Values, indices: Range<usize>, out: &mut [u8]) {
        if let Some(host) = values.slice(indices)
            && !(values.may_be_read_only && host.equals(out))
        {
            self.row(host, out, values.is_writable);
        }
    }

    fn end(&self, values: &Values, index: usize, out: &[u8], holes: &mut [Range<usize>]) {
        let is_own = |pool: &&Pool| values.is_gathered() && pool.key == ShapeKey(values.shape());
        let is_writable = match self.0.iter().find(is_own) {
            Some(pool) => pool.is_writable[index].load(Relaxed),
            None => values.is_writable,
        };
        if let Some(host) = values.get(index).filter(|_| is_writable) {
            between(holes, out.len(), |part| {
                host.part(part.clone()).write(&out[part])
            });
        }
    }
}
