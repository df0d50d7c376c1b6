//! *Swizzles* the pointers in a host mirror: makes them point into the mirror instead of the
//! device.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nestra_engine::mirror::HostMirror;
use smallvec::SmallVec;

use crate::abi::{FieldKind, Form, Shape, StateKind, Type};
use crate::shape::{WIDE_BYTES, WORD};
use crate::value::{ActiveRun, BatchBuffer, HostBytes, Pattern, Row, RowField};

/// The upload's first allocation, which is usually its only one. Nearly all pointers lead there,
/// and they are checked without asking the mirror.
#[derive(Clone, Copy)]
pub struct Window {
    device: usize,
    host: usize,
    bytes: usize,
}

impl Window {
    pub fn of(mirror: &HostMirror) -> Self {
        Self::at(mirror, mirror.pointer(0..0).expose_provenance())
    }

    /// The window of a `mirror` whose bytes are kept elsewhere, from the address `host` on.
    pub fn at(mirror: &HostMirror, host: usize) -> Self {
        let device = (mirror.device_address(mirror.pointer(0..0).addr())).unwrap_or(0);
        Self {
            device: device as usize,
            host,
            bytes: mirror.rest(device).map_or(0, |rest| rest.len()),
        }
    }

    /// The host address for a device address in the window.
    #[inline(always)]
    pub fn host(self, device: usize) -> Option<usize> {
        let offset = device.wrapping_sub(self.device);
        (offset < self.bytes).then(|| self.host + offset)
    }

    /// The offsets in the mirror from a device address in the window to the window's end.
    #[inline(always)]
    pub fn rest(self, device: usize) -> Option<Range<usize>> {
        let offset = device.wrapping_sub(self.device);
        (offset < self.bytes).then_some(offset..self.bytes)
    }

    /// The offset in the mirror of a host address.
    #[inline(always)]
    pub fn offset(self, host: usize) -> usize {
        host.wrapping_sub(self.host)
    }

    /// The device address for a host address in the window.
    #[inline(always)]
    pub fn device(self, host: usize) -> Option<usize> {
        let offset = host.wrapping_sub(self.host);
        (offset < self.bytes).then(|| self.device + offset)
    }

    /// Whether a swizzled pointer leads to `count` aligned values of `ty` in the window, or is null
    /// with a count of 0.
    #[inline(always)]
    pub fn holds(self, host: usize, count: usize, ty: &Type) -> bool {
        self.holds_bytes(host, count.saturating_mul(ty.size), ty.align)
    }

    #[inline(always)]
    fn holds_bytes(self, host: usize, bytes: usize, align: usize) -> bool {
        let fits =
            |device: usize| bytes <= self.device + self.bytes - device && device & (align - 1) == 0;
        self.device(host).map_or(host == 0 && bytes == 0, fits)
    }

    /// Swizzles a vector of `ty` if it is empty or lies in the window, and tells whether it did.
    #[inline(always)]
    pub fn swizzle_vector(self, slot: HostBytes, ty: &Type) -> bool {
        let (start, bytes) = (slot.word(0), slot.word(WORD).wrapping_sub(slot.word(0)));
        let host = self.host(start).or((start == 0).then_some(0));
        let is_valid =
            |host: &usize| bytes.is_multiple_of(ty.size) && self.holds(*host, bytes / ty.size, ty);
        host.filter(is_valid)
            .inspect(|host| slot.set_pointer(*host, bytes))
            .is_some()
    }
}

/// How many of the structs of `size` in `values`, from the first on, have a `field` that is null or
/// starts in the window. A vector must also be small, and have no spare capacity.
#[inline(always)]
fn count_near(values: HostBytes, size: usize, field: &RowField, window: Window) -> usize {
    let words = |number: usize| values.words(field.offsets.start + number * WORD, size);
    if field.kind != FieldKind::Vector {
        let is_near = |word: &usize| *word == 0 || window.host(*word).is_some();
        return words(0).take_while(is_near).count();
    }
    let is_near = |&((start, end), capacity): &((usize, usize), usize)| {
        let is_small = window.host(start).is_some() && end.wrapping_sub(start) < WIDE_BYTES;
        end == capacity && (is_small || start | end == 0)
    };
    (words(0).zip(words(1)).zip(words(2)))
        .take_while(is_near)
        .count()
}

/// Swizzles the rows of a batch of structs from the start of `indices`, for as long as those follow
/// the `pattern` and their rows lie in the window. Returns those rows, struct after struct. The
/// other structs stay as they were.
#[inline(never)]
pub fn swizzle_batch<'b>(
    run: &ActiveRun<'_>,
    pattern: &Pattern,
    indices: Range<usize>,
    window: Window,
    buffer: &'b mut BatchBuffer,
) -> &'b [Row] {
    let (size, width) = (run.values.shape().ty.size, pattern.rows.len());
    let Some(values) = run.values.slice(indices.clone()) else {
        return &[];
    };
    let translate = |values: HostBytes, by: usize| {
        for offset in (pattern.rows.iter()).flat_map(|field| field.offsets.clone().step_by(WORD)) {
            let words = (offset..).step_by(size).zip(values.words(offset, size));
            words
                .filter(|it| it.1 != 0)
                .for_each(|(at, word)| values.set_word(at, word.wrapping_add(by)));
        }
    };
    let near = (pattern.rows.iter()).map(|field| count_near(values, size, field, window));
    let (near, distance) = (
        near.min().unwrap_or(0),
        window.host.wrapping_sub(window.device),
    );
    translate(values.part(0..near * size), distance);

    let rows = pattern.batch(run, indices.start..indices.start + near, buffer);
    let is_held = |(row, field): &(&Row, &RowField)| {
        let ty = field.element.ty;
        window.holds_bytes(row.address(), row.bytes(), ty.align)
            && (field.kind != FieldKind::Vector || row.bytes().is_multiple_of(ty.size))
    };
    let done = rows
        .iter()
        .zip(pattern.rows.iter().cycle())
        .take_while(is_held)
        .count()
        / width;
    translate(
        values.part(done * size..near * size),
        distance.wrapping_neg(),
    );
    &rows[..done * width]
}

/// How much of another upload is fetched for a pointer whose count is not known yet.
const LOOK_AHEAD_BYTES: usize = 4096;

/// The host address for a device `address`, from which on the `rest` of an allocation or of a heap
/// block follows. A block is fetched now, and so is the start of what lies in another upload.
#[inline]
pub fn fetch(mirror: &HostMirror, address: u64, rest: Range<usize>) -> usize {
    let end = match rest.start < mirror.upload_bytes() {
        true => rest.start,
        false if mirror.is_in_heap(address) => rest.end,
        false => rest.end.min(rest.start + LOOK_AHEAD_BYTES),
    };
    mirror.pointer(rest.start..end).expose_provenance()
}

/// The pointers of one value that are swizzled before its `describe` begins, since that may look
/// through them to choose its calls. Those that no call turns out to claim get their device
/// addresses back.
pub struct EarlySwizzles {
    /// One bit for each word of the value that is a pointer.
    pointer_words: &'static [AtomicU64],
    /// The offset and the device address of each swizzled word, sorted. A claimed word has the
    /// address 0.
    swizzled: SmallVec<[(usize, usize); 8]>,
    unclaimed: usize,
}

impl EarlySwizzles {
    /// Prepares for values of `shape`.
    #[inline]
    pub fn new(shape: &Shape) -> Self {
        let runs_user_code =
            shape.form == Form::Described || shape.state_kind == StateKind::Closure;
        Self {
            pointer_words: if runs_user_code {
                shape.ty.reflected().pointer_words
            } else {
                &[]
            },
            swizzled: SmallVec::new(),
            unclaimed: 0,
        }
    }

    /// Swizzles those pointers of `value` that are valid device addresses.
    #[inline(always)]
    pub fn swizzle(&mut self, mirror: &HostMirror, window: Window, value: HostBytes) {
        self.swizzle_by(value, |address| {
            let elsewhere = || {
                let address = mirror.forward(address as u64);
                Some(fetch(mirror, address, mirror.rest(address)?))
            };
            window.host(address).or_else(elsewhere)
        });
    }

    /// The same, where `host_of` gives the host address for a valid device address.
    #[inline(always)]
    pub fn swizzle_by(&mut self, value: HostBytes, host_of: impl Fn(usize) -> Option<usize>) {
        self.swizzled.clear();
        for (number, bits) in self.pointer_words.iter().enumerate() {
            let mut bits = bits.load(Relaxed);
            while bits != 0 {
                let offset = (64 * number + bits.trailing_zeros() as usize) * WORD;
                let address = value.word(offset);
                if address != 0
                    && let Some(host) = host_of(address)
                {
                    value.set_word(offset, host);
                    self.swizzled.push((offset, address));
                }
                bits &= bits - 1;
            }
        }
        self.unclaimed = self.swizzled.len();
    }

    /// Notes that the field at `offsets` has been reported as a pointer. A vector gets its device
    /// addresses back, since its length is their difference. So does a pointer that `needs_address`.
    #[inline(always)]
    pub fn claim(&mut self, value: HostBytes, offsets: Range<usize>, needs_address: bool) {
        let restores = offsets.len() > WORD || needs_address;
        self.take(offsets, |offset, address| {
            if restores {
                value.set_word(offset, address);
            }
        });
    }

    /// Notes that the header has set the bytes at `offsets` for the host, as it does the pointer of a
    /// short string. They must stay as they are.
    #[inline(always)]
    pub fn leave(&mut self, offsets: Range<usize>) {
        self.take(offsets, |_, _| {});
    }

    /// Claims the words at `offsets`, and shows `see` the offset and the device address of each.
    #[inline(always)]
    fn take(&mut self, offsets: Range<usize>, see: impl Fn(usize, usize)) {
        // Fields are usually reported in order.
        let next = self.swizzled.len() - self.unclaimed;
        let first = match self.swizzled.get(next) {
            Some(word) if word.0 == offsets.start => next,
            _ => self.swizzled.partition_point(|word| word.0 < offsets.start),
        };
        let within = self.swizzled[first..]
            .iter_mut()
            .take_while(|word| word.0 < offsets.end);
        for (offset, address) in within.filter(|word| word.1 != 0) {
            see(*offset, *address);
            (*address, self.unclaimed) = (0, self.unclaimed - 1);
        }
    }

    /// Gives the words that no call has claimed their device addresses back.
    #[inline(always)]
    pub fn restore(&self, value: HostBytes) {
        if self.unclaimed > 0 {
            let unclaimed = self.swizzled.iter().filter(|word| word.1 != 0);
            unclaimed.for_each(|&(offset, address)| value.set_word(offset, address));
        }
    }
}
