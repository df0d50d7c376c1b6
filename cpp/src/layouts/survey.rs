//! The shape of the host's rows, and the pass that finds it.

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::format::interleaved::GROUP_ROWS;
use nestra_engine::format::pitched;
use nestra_engine::{Engine, threads};

use super::rows::{BATCH, Batch, ListLayout, Reader, Span};

/// The batches that a thread takes at once.
const JOB_BATCHES: usize = 32;

/// Sums over some rows, which tell their lengths from any others.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub elements: usize,
    digest: u64,
}

impl Tally {
    /// Of the `rows` from `first` on, which starts a group. `len` gives the length of one.
    #[inline]
    pub fn of<R: Copy>(first: usize, rows: &[R], len: impl Fn(R) -> usize) -> Self {
        const ODD: u64 = 0xd6e8_feb8_6659_fd93;
        let group = |(first, rows): (usize, &[R])| {
            let (mut elements, mut digest) = (0usize, first as u64 + 1);
            for &row in rows {
                elements = elements.saturating_add(len(row));
                digest = digest.wrapping_mul(ODD).wrapping_add(len(row) as u64);
            }
            digest = (digest ^ digest >> 32).wrapping_mul(ODD);
            digest ^= digest >> 32;
            Self { elements, digest }
        };
        let groups = (first..).step_by(GROUP_ROWS).zip(rows.chunks(GROUP_ROWS));
        groups.map(group).fold(Self::default(), Self::and)
    }

    #[inline]
    pub fn and(self, other: Self) -> Self {
        Self {
            elements: self.elements.saturating_add(other.elements),
            digest: self.digest.wrapping_add(other.digest),
        }
    }
}

/// The shape of some rows, in a few words.
#[derive(Clone, Copy)]
pub struct Outline {
    pub layout: ListLayout,
    pub rows: usize,
    /// Of pitched rows: their length, and their distance in bytes.
    pub columns: usize,
    pub pitch: usize,
    /// Of the others.
    pub tally: Tally,
}

impl Outline {
    pub fn matches(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.rows, it.rows * it.columns, it.tally);
        key(self) == key(other)
    }
}

pub struct Survey {
    pub outline: Outline,
    /// The number of elements before each batch, and before one more.
    pub starts: Vec<usize>,
}

impl Survey {
    /// What is known without a pass over the rows. It has no tally and no starts.
    pub fn brief(engine: &Engine, host: &Reader<'_>) -> Result<Self> {
        let pitch = (host.columns).map(|columns| pitched::row(host.cell, columns).size);
        check_size(engine, host, host.count, pitch.unwrap_or(8))?;
        let outline = Outline {
            layout: host.layout,
            rows: host.count,
            columns: host.columns.unwrap_or(0),
            pitch: pitch.unwrap_or(0),
            tally: Tally::default(),
        };
        let starts = Vec::new();
        Ok(Self { outline, starts })
    }

    /// Reads every row's length, and refuses the first bad row.
    pub fn full(engine: &Engine, host: &Reader<'_>) -> Result<Self> {
        let mut outline = Self::brief(engine, host)?.outline;
        // Threads meet bad rows in any order, and a lone one meets the first.
        let tallies = tally_batches(host, engine.threads()).or_else(|_| tally_batches(host, 1))?;
        let mut starts = vec![0];
        starts.extend(tallies.into_iter().map(|tally| {
            outline.tally = outline.tally.and(tally);
            outline.tally.elements
        }));
        check_size(engine, host, outline.tally.elements, host.cell.size)?;
        Ok(Self { outline, starts })
    }
}

fn check_size(engine: &Engine, host: &Reader<'_>, count: usize, each: usize) -> Result<()> {
    let (bytes, memory) = (
        count.saturating_mul(each),
        engine.backend().info().memory_bytes,
    );
    if bytes <= memory {
        return Ok(());
    }
    Err(error!(
        OutOfMemory,
        "{}: they take at least {bytes} bytes, and the device has {memory}",
        host.failure()
    ))
}

fn tally_batches(host: &Reader<'_>, threads: usize) -> Result<Vec<Tally>> {
    let mut tallies = vec![Tally::default(); host.count.div_ceil(BATCH)];
    // They are taken from the end.
    let jobs = Vec::from_iter(tallies.chunks_mut(JOB_BATCHES).enumerate().rev());
    threads::run_jobs(threads, jobs, |(): &mut (), (job, tallies), _| {
        let batch = &mut Batch::default();
        for (number, tally) in (job * JOB_BATCHES..).zip(tallies) {
            let spans = host.fetch_checked(number * BATCH..host.count, batch)?;
            if host.columns.is_none() {
                *tally = Tally::of(number * BATCH, spans, Span::len);
            }
        }
        Result::<()>::Ok(())
    })?;
    Ok(tallies)
}
