//! What a walk does with each host value and the bytes that the plan gives it.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nestra_backend::lock;
use nestra_engine::PlacedPlan;

use super::routes::Bulk;
use crate::abi::FieldKind;
use crate::destination::MAX_KEPT_ROOT_BYTES;
use crate::shape::ShapeKey;
use crate::value::{Flag, GROUP, HostBytes, Pattern, Row, Values, between};

/// What a pointer or a vector leads to.
#[derive(Clone, Copy, Default)]
pub struct Target {
    /// The device address, which is 0 if there is nothing.
    pub address: u64,
    pub bytes: usize,
    /// The host's own array if the walk has no bytes for it, and otherwise 0.
    pub only_on_host: usize,
}

/// Some rows that are placed at once, and the pointers or vectors of `BYTES` that lead to them.
pub struct Group<'a, const BYTES: usize> {
    pub rows: &'a [Row; GROUP],
    pub is_writable: bool,
    /// The device address of the first row that is not empty.
    pub address: u64,
    /// The planned bytes of the rows, which mean something only if the group is backed.
    pub out: &'a mut [u8],
    pub is_backed: bool,
    /// Starts with the first pointer. The others follow, each `stride` bytes after the one before.
    pub fields: &'a mut [u8],
    pub stride: usize,
}

impl<const BYTES: usize> Group<'_, BYTES> {
    /// Shows each row that is not empty with its planned bytes, and then the pointer to the row.
    #[inline(always)]
    fn each(self, row: impl Fn(HostBytes, &mut [u8]), mut pointer: impl FnMut(&mut [u8], Target)) {
        assert!(self.stride < 1 << 32 && self.fields.len() >= (GROUP - 1) * self.stride + BYTES);
        let mut at = 0;
        for (number, this) in self.rows.iter().enumerate() {
            let mut target = Target::default();
            if this.bytes() > 0 {
                row(this.host(), &mut self.out[at..][..this.bytes()]);
                target = Target {
                    address: self.address + at as u64,
                    bytes: this.bytes(),
                    only_on_host: if self.is_backed { 0 } else { this.address() },
                };
            }
            pointer(&mut self.fields[number * self.stride..][..BYTES], target);
            at += this.padded_bytes();
        }
    }
}

/// Makes the pointer in `field`, or the three of a vector, lead to the `bytes` at `address`.
#[inline(always)]
fn set_pointer(field: &mut [u8], address: u64, bytes: usize) {
    let (start, end) = (
        address.to_ne_bytes(),
        (address + bytes as u64).to_ne_bytes(),
    );
    match field.as_chunks_mut().0 {
        [first, last, capacity] => (*first, *last, *capacity) = (start, end, end),
        words => words[0] = start,
    }
}

/// Whether `field` is as [`set_pointer`] makes it.
#[inline(always)]
fn has_pointer(field: &[u8], address: u64, bytes: usize) -> bool {
    let (start, end) = (
        address.to_ne_bytes(),
        (address + bytes as u64).to_ne_bytes(),
    );
    match field.as_chunks().0 {
        [first, last, capacity] => (*first, *last, *capacity) == (start, end, end),
        words => words[0] == start,
    }
}

/// Shows `see` the offset of each word in a batch of values of `size` that a download writes, and
/// the bits in which that word differs between `host` and `out`.
#[inline(always)]
fn differences(
    host: HostBytes,
    out: &[u8],
    size: usize,
    pattern: &Pattern,
    mut see: impl FnMut(usize, usize),
) {
    for &(offset, mask) in &pattern.plain_words {
        let values = host.words(offset, size).zip(out[offset..].chunks(size));
        for (at, (own, device)) in (offset..).step_by(size).zip(values) {
            let device = device
                .first_chunk()
                .map_or(own, |word| usize::from_ne_bytes(*word));
            see(at, (own ^ device) & mask);
        }
    }
}

/// What a walk does at each step. The constants let the compiler leave out the work that a pass
/// does not need, and each method does nothing by default.
#[allow(unused_variables)]
pub trait Pass: Sync {
    /// Whether the pass touches the host's plain values, which are then prefetched.
    const MOVES: bool = false;
    /// Whether the pass needs the device addresses of shared objects.
    const RESOLVES: bool = true;
    /// Whether [`end`](Self::end) needs the fields that were described.
    const NEEDS_HOLES: bool = false;
    /// Whether the walk records a manifest.
    const RECORDS: bool = false;
    /// Whether that manifest also has the pointer to each array.
    const RECORDS_POINTERS: bool = false;
    /// Whether the walk is *guarded*: it checks each array against a manifest, if it is given one.
    const IS_GUARDED: bool = false;
    /// Whether the walk must keep from the pass any out-of-line bytes that are not backed, since a
    /// download has not fetched them.
    const NEEDS_BACKING: bool = true;
    /// Whether the walk ends as soon as it sees arrays touch or overlap.
    const NEEDS_TREE: bool = false;

    /// Sees a row and its planned bytes.
    fn row(&self, host: HostBytes, out: &mut [u8], is_writable: bool) {}

    /// Does for a `group` of rows what [`row`](Self::row) and [`pointer`](Self::pointer) do for
    /// each. The result is the number of the first row whose pointer has changed.
    #[inline(always)]
    fn group<const BYTES: usize>(&self, group: Group<'_, BYTES>) -> Option<usize> {
        if group.is_backed {
            let is_writable = group.is_writable;
            group.each(
                |host, out| self.row(host, out, is_writable),
                |field, target| _ = self.pointer(field, target),
            );
        }
        None
    }

    /// Sees some of `values`, which have no fields, and their planned bytes.
    fn plain(&self, values: &Values, indices: Range<usize>, out: &mut [u8]) {}

    /// Sees a value before its fields. `host` is `None` for scratch.
    fn begin(&self, host: Option<HostBytes>, out: &mut [u8]) {}

    /// Sees a value after its fields, whose offsets are `holes`.
    fn end(&self, values: &Values, index: usize, out: &[u8], holes: &mut [Range<usize>]) {}

    /// Sees some values of one `pattern` after their fields.
    fn end_batch(&self, values: &Values, host: HostBytes, out: &[u8], pattern: &Pattern) {}

    /// Sees a pointer or a vector, and what the plan has for it. False means that it has changed.
    fn pointer(&self, field: &mut [u8], target: Target) -> bool {
        true
    }

    /// Whether the walk gets no bytes for `values`, if they are placed separately.
    fn lacks(&self, values: &Values) -> bool {
        false
    }

    /// Sees a field that is no pointer to follow. False means that it has changed.
    fn other(&self, kind: FieldKind, host: HostBytes, out: &mut [u8]) -> bool {
        true
    }

    /// Sees a field that is `word` on the device. False means that it has changed.
    fn constant(&self, word: i64, host: HostBytes, out: &mut [u8]) -> bool {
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
    const RECORDS_POINTERS: bool = true;
    const NEEDS_BACKING: bool = false;
    const NEEDS_TREE: bool = true;

    #[inline(always)]
    fn row(&self, host: HostBytes, out: &mut [u8], _: bool) {
        host.copy_to(out);
    }

    #[inline(always)]
    fn plain(&self, values: &Values, indices: Range<usize>, out: &mut [u8]) {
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
    fn pointer(&self, field: &mut [u8], target: Target) -> bool {
        set_pointer(field, target.address, target.bytes);
        true
    }

    fn other(&self, kind: FieldKind, _: HostBytes, out: &mut [u8]) -> bool {
        if kind == FieldKind::Skip {
            out.fill(0);
        }
        true
    }

    fn constant(&self, word: i64, _: HostBytes, out: &mut [u8]) -> bool {
        out.copy_from_slice(&word.to_ne_bytes());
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

/// Checks each pointer in a copy from the device against the plan. If the copy may have to be
/// described, the pointer is then made to point into the copy, or for bulk data to the host's own
/// array.
pub struct Verify<'a> {
    pub placed: &'a PlacedPlan<'a>,
    /// The host address of the copy, if it may have to be described.
    pub copy: Option<usize>,
    pub bulk: Bulk,
    pub pools: &'a [Pool],
    /// Whether such a copy differs from the host in more than its pointers. Only then can a count
    /// differ.
    pub has_changed: Flag,
}

impl Verify<'_> {
    #[inline(always)]
    fn note_change(&self, differs: impl FnOnce() -> bool) {
        if self.copy.is_some() && !self.has_changed.is_raised() && differs() {
            self.has_changed.raise();
        }
    }
}

impl Pass for Verify<'_> {
    const NEEDS_HOLES: bool = true;
    const RECORDS: bool = true;

    #[inline(always)]
    fn row(&self, host: HostBytes, out: &mut [u8], _: bool) {
        self.note_change(|| !host.equals(out));
    }

    fn plain(&self, values: &Values, indices: Range<usize>, out: &mut [u8]) {
        self.note_change(|| values.slice(indices).is_some_and(|host| !host.equals(out)));
    }

    fn end(&self, values: &Values, index: usize, out: &[u8], holes: &mut [Range<usize>]) {
        if let Some(host) = values.get(index) {
            between(holes, out.len(), |part| {
                self.note_change(|| !host.part(part.clone()).equals(&out[part]));
            });
        }
    }

    fn end_batch(&self, values: &Values, host: HostBytes, out: &[u8], pattern: &Pattern) {
        self.note_change(|| {
            let mut all = 0;
            differences(host, out, values.shape().ty.size, pattern, |_, bits| {
                all |= bits
            });
            all != 0
        });
    }

    #[inline(always)]
    fn pointer(&self, field: &mut [u8], target: Target) -> bool {
        let is_same = has_pointer(field, target.address, target.bytes);
        if let Some(copy) = self.copy {
            let address = match target.only_on_host {
                0 => (self.placed.rest(target.address)).map_or(0, |rest| copy + rest.start),
                on_host => on_host,
            };
            set_pointer(field, address as u64, target.bytes);
        }
        is_same
    }

    #[inline(always)]
    fn group<const BYTES: usize>(&self, group: Group<'_, BYTES>) -> Option<usize> {
        let (mut changed, mut bit) = (0u32, 1);
        let mut note = |is_same: bool| {
            changed |= if is_same { 0 } else { bit };
            bit <<= 1;
        };
        // These are the three cases of `pointer`, decided once for the group.
        match (self.copy, group.is_backed) {
            (None, _) => group.each(
                |_, _| {},
                |field, it| note(has_pointer(field, it.address, it.bytes)),
            ),
            (Some(_), true) => group.each(
                |host, out| self.row(host, out, true),
                |field, it| note(self.pointer(field, it)),
            ),
            (Some(_), false) => group.each(
                |_, _| {},
                |field, it| {
                    note(has_pointer(field, it.address, it.bytes));
                    set_pointer(field, it.only_on_host as u64, it.bytes);
                },
            ),
        }
        (changed != 0).then(|| changed.trailing_zeros() as usize)
    }

    #[inline(always)]
    fn lacks(&self, values: &Values) -> bool {
        self.bulk.includes(values)
    }

    fn other(&self, kind: FieldKind, host: HostBytes, out: &mut [u8]) -> bool {
        // A count may read what the host keeps to itself.
        if kind == FieldKind::Skip {
            host.copy_to(out);
        }
        kind != FieldKind::Keep || host.equals(out)
    }

    fn constant(&self, word: i64, host: HostBytes, out: &mut [u8]) -> bool {
        let is_same = *out == word.to_ne_bytes();
        host.copy_to(out);
        is_same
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
pub struct Scatter<'a> {
    pub pools: &'a [Pool],
    /// False if the values that have fields are known to be on the host already.
    pub writes_structs: bool,
}

impl Pass for Scatter<'_> {
    const MOVES: bool = true;
    const IS_GUARDED: bool = true;
    const RESOLVES: bool = false;
    const NEEDS_HOLES: bool = true;

    #[inline(always)]
    fn row(&self, host: HostBytes, out: &mut [u8], is_writable: bool) {
        if is_writable {
            host.write(out);
        }
    }

    #[inline(always)]
    fn plain(&self, values: &Values, indices: Range<usize>, out: &mut [u8]) {
        if let Some(host) = values.slice(indices)
            && !(values.is_compared_first() && host.equals(out))
        {
            self.row(host, out, values.is_writable);
        }
    }

    fn end(&self, values: &Values, index: usize, out: &[u8], holes: &mut [Range<usize>]) {
        let is_own = |pool: &&Pool| values.is_pool() && pool.key == ShapeKey(values.shape());
        let is_writable = match self.pools.iter().find(is_own) {
            Some(pool) => pool.is_writable[index].load(Relaxed),
            None => values.is_writable,
        };
        if let Some(host) = values
            .get(index)
            .filter(|_| is_writable && self.writes_structs)
        {
            between(holes, out.len(), |part| {
                host.part(part.clone()).write(&out[part])
            });
        }
    }

    fn end_batch(&self, values: &Values, host: HostBytes, out: &[u8], pattern: &Pattern) {
        if values.is_writable && self.writes_structs {
            differences(host, out, values.shape().ty.size, pattern, |at, bits| {
                host.set_word(at, host.word(at) ^ bits);
            });
        }
    }
}
