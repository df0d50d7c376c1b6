//! The first pass over the host's rows: checks their lengths, and sums them batch by batch.

use nestra_engine::error::Result;
use nestra_engine::layouts::pitched;
use nestra_engine::{Engine, error, threads};

use super::rows::{BATCH, Batch, Layout, Reader};

/// The batches that a thread takes at once.
const JOB_BATCHES: usize = 32;

/// The shape of some rows, in a few words.
#[derive(Clone, Copy)]
pub struct Outline {
    pub layout: Layout,
    pub rows: usize,
    pub elements: usize,
    /// Of pitched rows: their length, and their distance in bytes.
    pub columns: usize,
    pub pitch: usize,
    /// The sum of each row's [`mark`].
    digest: u64,
}

/// Without rows there is no length to compare.
impl PartialEq for Outline {
    fn eq(&self, other: &Self) -> bool {
        (self.rows, self.elements, self.digest) == (other.rows, other.elements, other.digest)
    }
}

impl Outline {
    /// Whether the rows have these lengths.
    pub fn has(&self, lengths: &[usize]) -> bool {
        let marks = (lengths.iter().enumerate()).map(|(row, &len)| mark(row, len));
        let elements = lengths.iter().copied().fold(0, usize::saturating_add);
        (elements, marks.fold(0, u64::wrapping_add)) == (self.elements, self.digest)
    }
}

/// Mixes a row's number and length into bits that look random.
#[inline(always)]
fn mark(row: usize, len: usize) -> u64 {
    let mix = |x: u64| (x ^ x >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    let mixed = mix(mix(mix(row as u64 + 1).wrapping_add(len as u64)));
    mixed ^ mixed >> 32
}

pub struct Survey {
    pub outline: Outline,
    /// The number of elements before each batch, and before one more.
    pub starts: Vec<usize>,
}

impl Survey {
    pub fn of(engine: &Engine, host: &Reader<'_>) -> Result<Self> {
        host.check_all()?;
        let memory = engine.backend().about().memory_bytes;
        let check_size = |bytes: usize| match bytes <= memory {
            true => Ok(()),
            false => Err(error!(
                OutOfMemory,
                "{}: they take at least {bytes} bytes, and the device has {memory}",
                host.failure()
            )),
        };
        let even = host.layout == Layout::Pitched;
        check_size(host.count.saturating_mul(if even { 1 } else { 8 }))?;
        let columns = match host.fetch(0..1, &mut Batch::default())? {
            _ if !even => 0,
            [first] => first.len(),
            _ => host.columns,
        };
        let pitch = pitched::row(host.cell, columns).size;
        if even {
            check_size(host.count.saturating_mul(pitch))?;
        }

        // Threads meet bad rows in any order, and a lone one meets the first.
        let sums = |threads| sum_batches(host, even.then_some(columns), threads);
        let (mut starts, digest) = sums(engine.threads()).or_else(|_| sums(1))?;
        let mut elements = 0usize;
        for start in &mut starts {
            elements = elements.saturating_add(*start);
            *start = elements;
        }
        check_size(elements.saturating_mul(host.cell.size))?;
        let outline = Outline {
            layout: host.layout,
            rows: host.count,
            elements,
            columns,
            pitch,
            digest,
        };
        Ok(Self { outline, starts })
    }
}

/// The elements in each batch, behind a zero, and the digest. With `columns`, each row has so many.
fn sum_batches(
    host: &Reader<'_>,
    columns: Option<usize>,
    threads: usize,
) -> Result<(Vec<usize>, u64)> {
    let mut sums = vec![0usize; host.count.div_ceil(BATCH) + 1];
    // They are taken from the end.
    let jobs = sums[1..].chunks_mut(JOB_BATCHES).enumerate().rev();
    let digests = threads::spread(
        threads,
        jobs.collect(),
        |digest: &mut u64, (job, sums), _| {
            let mut batch = Batch::default();
            for (number, sum) in (job * JOB_BATCHES..).zip(sums) {
                let (first, mut elements, mut marks) = (number * BATCH, 0usize, *digest);
                for (row, &span) in (first..).zip(host.fetch(first..host.count, &mut batch)?) {
                    host.check(row, span)?;
                    let len = span.len();
                    if let Some(columns) = columns.filter(|&columns| columns != len) {
                        return Err(host.refuse(format!(
                        "row {row} has {len} elements, but row 0 has {columns}. Rows of unequal \
                         length can be flat or interleaved"
                    )));
                    }
                    elements = elements.saturating_add(len);
                    marks = marks.wrapping_add(mark(row, len));
                }
                (*sum, *digest) = (elements, marks);
            }
            Ok(())
        },
    )?;
    Ok((sums, digests.into_iter().fold(0, u64::wrapping_add)))
}
