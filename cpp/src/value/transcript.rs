//! The calls that a description made for the values of a run, kept as plain data.
//!
//! A function that is given to `upload` may refer to the caller's variables, which can be gone or
//! changed when a later call needs the description. So the upload runs such a function once, and
//! records its calls. Every later walk replays them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::describer::CountBuffer;
use super::units::Units;
use super::values::HostBytes;
use crate::abi::{FieldKind, Shape};

/// The values of a run are recorded in pages of this many, each by one thread.
pub const PAGE_VALUES: usize = 8192;

/// The recorded description of one run.
pub struct Transcript {
    pages: Box<[OnceLock<Page>]>,
    count: usize,
}

/// The recorded description of up to [`PAGE_VALUES`] values.
pub enum Page {
    /// The counts of rows, if all are the same.
    Uniform(usize),
    /// The counts of rows, if all are small.
    Short(Units),
    /// The counts of any other rows.
    Long(Box<[usize]>),
    /// The calls for any other values, and for each value the index at which its calls end.
    Calls(Vec<RecordedCall>, Vec<usize>),
}

/// One call of a `describe`.
pub struct RecordedCall {
    pub kind: FieldKind,
    pub is_const: bool,
    /// The field's offsets in its value.
    pub field: Range<usize>,
    pub count: RecordedCount,
    pub shift: isize,
    pub shape: Option<&'static Shape>,
    /// The description of what the field points to, unless that is described by its type.
    pub target: Option<Arc<Transcript>>,
    /// What [`Reported::names`](super::describer::Reported::names) gave, if any name was set.
    pub names: Box<[Option<String>]>,
}

/// The count that a recorded call gave.
#[derive(Clone, Copy)]
pub enum RecordedCount {
    Fixed(i64),
    /// The count was a member of the value. It is read again, so that a kernel's change is seen.
    Member {
        offset: usize,
        bytes: u8,
        is_signed: bool,
    },
}

impl RecordedCount {
    /// The count for `value`, which is `None` for scratch.
    pub(super) fn of(self, value: Option<HostBytes>) -> i64 {
        let (offset, bytes, is_signed) = match self {
            Self::Fixed(count) => return count,
            Self::Member {
                offset,
                bytes,
                is_signed,
            } => (offset, usize::from(bytes), is_signed),
        };
        let mut word = [0; 8];
        if let Some(value) = value {
            (value.part(offset..offset + bytes)).copy_to(&mut word[..bytes]);
        }
        let (number, unused_bits) = (u64::from_le_bytes(word), 64 - 8 * bytes);
        match is_signed {
            true => (number << unused_bits) as i64 >> unused_bits,
            false => number.min(i64::MAX as u64) as i64,
        }
    }
}

impl Page {
    /// The smallest page that holds these counts of rows.
    pub fn of_counts(counts: &[usize]) -> Self {
        let (any, all) = (counts.iter()).fold((0, !0), |(any, all), it| (any | it, all & it));
        if any == all {
            Self::Uniform(any)
        } else if any <= u16::MAX.into() {
            let mut units = Units::default();
            units.extend(counts.iter().map(|&count| count as u16));
            Self::Short(units)
        } else {
            Self::Long(counts.into())
        }
    }
}

impl Transcript {
    /// A transcript for `count` values, whose pages are yet to be [set](Self::set).
    pub fn new(count: usize) -> Arc<Self> {
        let pages = (0..count.div_ceil(PAGE_VALUES)).map(|_| OnceLock::new());
        let pages = pages.collect();
        Arc::new(Self { pages, count })
    }

    /// The number of values that were recorded.
    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Stores the page that starts with the value `first`.
    pub fn set(&self, first: usize, page: Page) {
        self.pages[first / PAGE_VALUES].get_or_init(|| page);
    }

    fn page(&self, index: usize) -> Option<(&Page, usize)> {
        let page = self.pages.get(index / PAGE_VALUES)?.get()?;
        (index < self.count).then_some((page, index % PAGE_VALUES))
    }

    /// The calls for one value that is no row.
    pub(super) fn calls(&self, index: usize) -> Option<&[RecordedCall]> {
        let (Page::Calls(calls, ends), at) = self.page(index)? else {
            return None;
        };
        Some(&calls[at.checked_sub(1).map_or(0, |before| ends[before])..ends[at]])
    }

    /// The counts of the row `first`, and of up to `n - 1` rows that follow it in its page.
    #[inline]
    pub(super) fn row_counts<'c>(
        &self,
        first: usize,
        n: usize,
        buffer: &'c mut CountBuffer,
    ) -> Option<&'c mut [usize]> {
        let (page, at) = self.page(first)?;
        let n = n.min(PAGE_VALUES - at).min(self.count - first);
        match page {
            Page::Uniform(count) => Some(buffer.fill(std::iter::repeat_n(*count, n))),
            Page::Short(all) => Some(buffer.fill(all[at..at + n].iter().map(|&it| it.into()))),
            Page::Long(all) => Some(buffer.fill(all[at..at + n].iter().copied())),
            Page::Calls(..) => None,
        }
    }

    fn take_targets(&mut self, targets: &mut Vec<Arc<Self>>) {
        for page in &mut self.pages {
            if let Some(Page::Calls(calls, _)) = page.get_mut() {
                targets.extend(calls.iter_mut().filter_map(|call| call.target.take()));
            }
        }
    }
}

/// Transcripts nest as deep as the data, so they are dropped without recursion.
impl Drop for Transcript {
    fn drop(&mut self) {
        let mut targets = Vec::new();
        self.take_targets(&mut targets);
        while let Some(target) = targets.pop() {
            if let Some(mut target) = Arc::into_inner(target) {
                target.take_targets(&mut targets);
            }
        }
    }
}
