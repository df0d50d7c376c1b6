//! The first pass of `download_into`: checks each pointer in a copy from the device against the one
//! that was uploaded, and makes it point into the copy.
//!
//! The pass follows the uploaded pointers, and not the target's host addresses. So the arrays of
//! the target need not touch where those of the upload did.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nestra_backend::error::ErrorKind;
use nestra_engine::PlacedPlan;

use super::walk::{Job, Pass, RowField};
use crate::abi::FieldKind;
use crate::manifest::{Flags, PageWriter, Recorder};
use crate::shape::WORD;
use crate::value::{ActiveRun, Context, HostBytes, Link, Outcome};
use crate::walks::checks;
use crate::walks::compare::POINTER_CHANGED;

/// The pointers that the upload wrote.
#[derive(Clone, Copy)]
pub struct Uploaded<'a> {
    pub placed: &'a PlacedPlan<'a>,
    pub relocated: &'a [u8],
}

impl Uploaded<'_> {
    #[inline(always)]
    fn word(self, offset: usize) -> usize {
        let bytes = self.relocated[offset..].first_chunk();
        usize::from_ne_bytes(*bytes.expect("a field lies inside the upload"))
    }

    /// The offset that the pointer at the offset `slot` led to, if there are `bytes` from there on.
    #[inline(always)]
    pub fn target(self, slot: usize, bytes: usize) -> Option<usize> {
        self.shifted_target(slot, bytes, 0)
    }

    /// The same for a pointer that lies `shift` bytes behind the start of its target.
    #[inline(always)]
    pub fn shifted_target(self, slot: usize, bytes: usize, shift: usize) -> Option<usize> {
        let rest = self
            .placed
            .rest(self.word(slot).wrapping_sub(shift) as u64)?;
        (bytes <= rest.len()).then_some(rest.start)
    }
}

/// The offsets to which an alias or a pointer to an object leads that is not const.
pub struct WriteTargets {
    bits: OnceLock<Vec<AtomicU64>>,
    bytes: usize,
}

impl WriteTargets {
    /// An empty set for an upload of `bytes`.
    pub fn new(bytes: usize) -> Self {
        let bits = OnceLock::new();
        Self { bits, bytes }
    }

    fn insert(&self, offset: usize) {
        let bits = (self.bits).get_or_init(|| bytemuck::zeroed_vec(self.bytes / 64 + 1));
        // Threads that only read a bit do not fight over its cache line.
        if bits[offset / 64].load(Relaxed) >> (offset % 64) & 1 == 0 {
            bits[offset / 64].fetch_or(1 << (offset % 64), Relaxed);
        }
    }

    /// Whether the set has any of `offsets`.
    pub fn intersects(&self, offsets: Range<usize>) -> bool {
        let Some(bits) = self.bits.get().filter(|_| !offsets.is_empty()) else {
            return false;
        };
        let (first, last) = (offsets.start, offsets.end - 1);
        (first / 64..=last / 64).any(|word| {
            let from = u64::MAX << first.saturating_sub(64 * word);
            let to = u64::MAX >> (64 * word + 63).saturating_sub(last);
            bits[word].load(Relaxed) & from & to != 0
        })
    }
}

pub struct Verify<'a> {
    pub cx: &'a Context,
    pub uploaded: Uploaded<'a>,
    pub copy: HostBytes,
    /// Whether a pointer may be met twice, since the arrays that hold it overlap.
    pub may_repeat: bool,
    /// The offsets at which segments end, sorted.
    pub ends: &'a [usize],
    pub write_targets: &'a WriteTargets,
    pub recorder: Recorder<'a>,
}

impl Verify<'_> {
    /// Checks the pointer, or the vector, at the offsets `slot`, which should lead to `bytes`. The
    /// result is their offset, or `None` if something has changed.
    #[inline(always)]
    fn pointer(&self, slot: Range<usize>, bytes: usize) -> Option<usize> {
        self.shifted_pointer(slot, bytes, 0)
    }

    #[inline(always)]
    fn shifted_pointer(&self, slot: Range<usize>, bytes: usize, shift: usize) -> Option<usize> {
        let uploaded = self.uploaded;
        let in_copy = |word| {
            uploaded
                .shifted_target(word, 0, shift)
                .map_or(0, |at| (self.copy.address() + at).wrapping_add(shift))
        };
        let is_unchanged = |word| {
            let found = self.copy.word(word);
            found == uploaded.word(word) || (self.may_repeat && found == in_copy(word))
        };
        if !is_unchanged(slot.start) {
            return None;
        }
        if slot.len() > WORD {
            let ends = [slot.start + WORD, slot.start + 2 * WORD];
            let length = uploaded
                .word(ends[0])
                .wrapping_sub(uploaded.word(slot.start));
            if length != bytes || !ends.into_iter().all(is_unchanged) {
                return None;
            }
            ends.into_iter()
                .for_each(|end| self.copy.set_word(end, in_copy(end)));
        }
        self.copy.set_word(slot.start, in_copy(slot.start));
        match bytes {
            0 => Some(0),
            _ => uploaded.shifted_target(slot.start, bytes, shift),
        }
    }

    /// Checks an alias that is not null, and notes what a kernel may have written through it.
    fn alias(&self, slot: Range<usize>, is_const: bool) -> bool {
        if let Some(offset) = self.uploaded.target(slot.start, 0).filter(|_| !is_const) {
            // An alias that points just past a segment gives access to the array before it.
            let is_past = self.ends.binary_search(&offset).is_ok();
            self.write_targets.insert(offset - usize::from(is_past));
        }
        self.pointer(slot, 0).is_some()
    }
}

impl Pass for Verify<'_> {
    type Notes = PageWriter;

    fn begin_job(&self, _: u64) -> PageWriter {
        PageWriter::default()
    }

    fn end_job(&self, key: u64, page: PageWriter) {
        self.recorder.add(key, page);
    }

    fn value(
        &self,
        job: &mut Job<'_, Self>,
        run: &ActiveRun<'_>,
        index: usize,
        at: usize,
    ) -> Outcome {
        if run.values.is_pool() {
            job.notes.add_object(&run.values, index);
        }
        if !run.values.has_fields() {
            return Ok(());
        }
        let found = run.values.shape().ty.reflected();
        let mut mentions = checks::Mentions::new(&found);
        run.walk(index, |field| {
            mentions.add(field)?;
            let slot = at + field.offset..at + field.offset + field.bytes;
            let changed = || field.fail(ErrorKind::InvalidData, POINTER_CHANGED.into());
            let is_same = match field.link()? {
                Link::Child(child) => {
                    checks::check_target(field, &child.values)?;
                    let offset = self
                        .shifted_pointer(slot, child.values.bytes(), field.device_shift())
                        .ok_or_else(changed)?;
                    job.notes.add_values(field.kind, &child.values);
                    return job.child(&child, offset);
                }
                Link::Object(object) => {
                    let offset =
                        self.shifted_pointer(slot, object.values.bytes(), field.device_shift());
                    (offset.iter().filter(|_| !field.is_const))
                        .for_each(|&offset| self.write_targets.insert(offset));
                    offset.is_some()
                }
                Link::Alias(_) => self.alias(slot, field.is_const),
                Link::Null if field.kind == FieldKind::Alias => self.alias(slot, field.is_const),
                Link::Null => {
                    self.uploaded.word(slot.start) == 0 && self.pointer(slot, 0).is_some()
                }
                Link::Nothing if field.kind == FieldKind::Constant => {
                    let (found, on_host) = (self.copy.word(slot.start), field.word(0));
                    self.copy.set_word(slot.start, on_host);
                    found == field.count as usize || (self.may_repeat && found == on_host)
                }
                Link::Nothing => field.host().is_none_or(|host| {
                    // A count may read what the host keeps to itself.
                    if field.kind == FieldKind::Skip {
                        self.copy.part(slot.clone()).write_from(host);
                    }
                    field.kind != FieldKind::Keep || host.matches(self.copy.part(slot))
                }),
            };
            is_same.then_some(()).ok_or_else(changed)
        })?;
        mentions.check(run, index)
    }

    #[inline(always)]
    fn row(&self, page: &mut PageWriter, field: RowField) -> bool {
        let RowField { row, slot, .. } = field;
        let slot = slot..slot + field.slot_bytes;
        if !checks::accepts_row(self.cx, field.element, row)
            || self.pointer(slot, row.bytes()).is_none()
        {
            return false;
        }
        if row.bytes() > 0 {
            page.add(
                row.address(),
                row.bytes(),
                Flags::of_row(field.kind, field.is_writable),
            );
        }
        true
    }
}
