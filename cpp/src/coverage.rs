//! A set of addresses, made from ranges that may overlap.

use std::ops::Range;

/// The addresses, as sorted ranges that neither touch nor overlap.
pub struct Coverage(Vec<Range<usize>>);

impl Coverage {
    pub fn of(ranges: impl IntoIterator<Item = Range<usize>>) -> Self {
        let mut ranges = Vec::from_iter(ranges.into_iter().filter(|it| !it.is_empty()));
        ranges.sort_by_key(|it| it.start);
        ranges.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            if joins {
                last.end = last.end.max(next.end);
            }
            joins
        });
        Self(ranges)
    }

    pub fn of_addresses(addresses: impl IntoIterator<Item = usize>) -> Self {
        Self::of(addresses.into_iter().map(|it| it..it + 1))
    }

    pub fn ranges(&self) -> &[Range<usize>] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ranges that overlap `memory`.
    pub fn around(&self, memory: Range<usize>) -> impl Iterator<Item = &Range<usize>> {
        let later = &self.0[self.0.partition_point(|it| it.end <= memory.start)..];
        later.iter().take_while(move |it| it.start < memory.end)
    }

    pub fn overlaps(&self, memory: Range<usize>) -> bool {
        self.around(memory).next().is_some()
    }

    pub fn contains(&self, address: usize) -> bool {
        self.overlaps(address..address + 1)
    }
}
