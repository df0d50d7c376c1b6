//! Remembers which host buffer each row had, so that a download notices rows that the host has
//! swapped.
//!
//! An upload may pack the rows in its only pass over them, so it keeps no list of their addresses.
//! It keeps two sums of those, and samples of a few rows. The samples tell a swap from
//! buffers that were freed and handed out again in another order.

use nestra_backend::error::Result;

use super::rows::{BATCH_ROWS, Batch, Reader};
use crate::abi::Span;
use crate::manifest::{SAMPLES, SWAPPED, Sample, differ_unsampled, differing_offset};

/// Two sums of the addresses of some rows that are not empty. Only the second depends on their
/// order.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct AddressDigest {
    /// How many rows the sums are of.
    pub rows: usize,
    sum: usize,
    /// The sum of each address times the index of its row.
    weighted: usize,
}

impl AddressDigest {
    /// The digest of `rows`, whose first is the row `first`.
    #[inline]
    pub fn of(first: usize, rows: &[Span]) -> Self {
        let (sum, sums) = rows.iter().fold((0usize, 0usize), |(sum, sums), row| {
            let sum = sum.wrapping_add(if row.count > 0 { row.start.addr() } else { 0 });
            (sum, sums.wrapping_add(sum))
        });
        let weighted = sum.wrapping_mul(first + rows.len()).wrapping_sub(sums);
        let rows = rows.len();
        Self {
            rows,
            sum,
            weighted,
        }
    }

    /// The digest of both sets of rows.
    #[inline]
    pub fn and(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            sum: self.sum.wrapping_add(other.sum),
            weighted: self.weighted.wrapping_add(other.weighted),
        }
    }
}

/// The buffers of the rows at their last transfer.
#[derive(Default)]
pub struct Buffers {
    /// [`Reader::table`] of those rows.
    table: usize,
    addresses: AddressDigest,
    /// Each comes with the number of its row, and they are sorted by address. There are none if the
    /// rows look alike.
    samples: Vec<(Sample, usize)>,
}

impl Buffers {
    /// The buffers of `host`, whose rows have been checked and have these `addresses`.
    pub fn of(host: &Reader<'_>, addresses: AddressDigest) -> Result<Self> {
        let (mut rows, mut buffers) = (Vec::new(), Vec::new());
        let step = host.count.div_ceil(SAMPLES).max(1);
        for first in (0..host.count).step_by(step) {
            for row in first..first + step.min(SAMPLES) {
                if let Some(buffer) = host.bytes_of(row)? {
                    rows.push(row);
                    buffers.push(buffer);
                    break;
                }
            }
        }
        let sample = |offset| buffers.iter().map(move |it| Sample::of(*it, offset));
        let samples = differing_offset(&buffers).into_iter().flat_map(sample);
        let mut samples = Vec::from_iter(samples.zip(rows));
        samples.sort_unstable_by_key(|(it, _)| it.address);
        let table = host.table();
        Ok(Self {
            table,
            addresses,
            samples,
        })
    }

    /// Fails if `host`, whose rows have these `addresses`, has swapped the buffers. Otherwise it
    /// tells whether those are the uploaded rows, and not some others.
    pub fn check(&self, host: &Reader<'_>, addresses: AddressDigest) -> Result<bool> {
        let has_same_set = addresses.sum == self.addresses.sum;
        let is_uploaded = host.table() == self.table;
        // A vector that owns its buffer can only be swapped within the value that it was in.
        if addresses == self.addresses || !(is_uploaded || (has_same_set && host.is_pointers())) {
            return Ok(is_uploaded);
        }
        // Rows that look alike may just as well be new ones.
        if self.samples.is_empty() {
            let rows = (0..host.count).filter_map(|row| host.bytes_of(row).transpose());
            return match has_same_set && differ_unsampled(rows.collect::<Result<_>>()?) {
                true => Err(host.refuse(format_args!("in some row, {SWAPPED}"))),
                false => Ok(is_uploaded),
            };
        }
        let (mut moved, mut found, batch) = (None, 0, &mut Batch::default());
        for first in (0..host.count).step_by(BATCH_ROWS) {
            for (row, span) in (first..).zip(host.fetch(first..host.count, batch)?) {
                let at = (self.samples).binary_search_by_key(&span.start.addr(), |it| it.0.address);
                let (sample, sampled_row) = match at {
                    Ok(at) if span.count > 0 => &self.samples[at],
                    _ => continue,
                };
                if !host.bytes_of(row)?.is_some_and(|it| sample.matches(it)) {
                    continue;
                }
                found += 1;
                if row != *sampled_row && !sample.is_zero() {
                    moved.get_or_insert(row);
                }
            }
        }
        match moved {
            Some(row) => Err(host.refuse(format_args!("in row {row}, {SWAPPED}"))),
            None if has_same_set && found == self.samples.len() => {
                Err(host.refuse(format_args!("in some row, {SWAPPED}")))
            }
            None => Ok(is_uploaded),
        }
    }
}
