//! Finds out which way of filling lanes is faster on this machine.
//!
//! Writing through the cache wins where the lanes stay in a last-level cache that the bus reads
//! from. Writing past it wins where they do not: with a busy cache, or threads on two sockets.
//! Either can be half again as fast as the other, and a program cannot ask which holds. So now
//! and then an upload takes the other way, and the faster one is kept.

use std::time::Duration;

/// Trials soon become as rare as one upload in this many.
const RAREST: u32 = 32;

/// After a lost [bet](super::bet), this many uploads of about that size make none.
const ABSTAINED: u32 = 15;

/// How blocks get into a lane.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum StoreMode {
    /// Packed in place.
    #[default]
    Cached,
    /// Packed elsewhere, then copied past the cache.
    NonTemporal,
}

/// What the latest uploads of about one size have shown.
#[derive(Clone, Copy, Default)]
struct Series {
    bytes: usize,
    threads: usize,
    uploads: u32,
    kept: StoreMode,
    /// The seconds per byte of the last upload that took the kept way.
    cost: f64,
    /// How many more uploads make no bet.
    abstaining: u32,
}

/// One series for each power of two.
pub(super) struct Autotuner([Series; usize::BITS as usize]);

impl Default for Autotuner {
    fn default() -> Self {
        Self([Series::default(); usize::BITS as usize])
    }
}

impl Autotuner {
    fn series(&mut self, bytes: usize) -> &mut Series {
        &mut self.0[bytes.max(1).ilog2() as usize]
    }

    /// The way for an upload of `bytes` on `threads`.
    pub fn choose(&mut self, bytes: usize, threads: usize) -> StoreMode {
        let series = self.series(bytes);
        // Another size is likely another value, whose times say nothing about this one.
        if series.bytes.abs_diff(bytes) > bytes / 32 || series.threads != threads {
            series.uploads = 0;
        }
        (series.bytes, series.threads) = (bytes, threads);
        series.uploads = series.uploads.wrapping_add(1);
        let number = series.uploads;
        let trial = number > 1 && (number.is_power_of_two() || number.is_multiple_of(RAREST));
        match (series.kept, trial) {
            (kept, false) => kept,
            (StoreMode::Cached, true) => StoreMode::NonTemporal,
            (StoreMode::NonTemporal, true) => StoreMode::Cached,
        }
    }

    /// Whether an upload of about `bytes` may be a bet.
    pub fn may_bet(&mut self, bytes: usize) -> bool {
        let left = &mut self.series(bytes).abstaining;
        std::mem::replace(left, left.saturating_sub(1)) == 0
    }

    pub fn lost_bet(&mut self, bytes: usize) {
        self.series(bytes).abstaining = ABSTAINED;
    }

    /// Notes how long that upload took.
    pub fn record(&mut self, bytes: usize, mode: StoreMode, took: Duration) {
        let (series, cost) = (self.series(bytes), took.as_secs_f64() / bytes as f64);
        if mode == series.kept || cost < series.cost {
            (series.kept, series.cost) = (mode, cost);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `uploads` take the slow way, on a machine where `fast` is the fast one.
    fn slow_ones(autotuner: &mut Autotuner, uploads: usize, fast: StoreMode) -> usize {
        let slow = |_: &usize| {
            let mode = autotuner.choose(1 << 24, 16);
            let took = Duration::from_millis(if mode == fast { 2 } else { 3 });
            autotuner.record(1 << 24, mode, took);
            mode != fast
        };
        (0..uploads).filter(slow).count()
    }

    #[test]
    fn the_faster_way_is_found_at_once_and_again_when_the_machine_changes() {
        let mut autotuner = Autotuner::default();
        assert_eq!(slow_ones(&mut autotuner, 3, StoreMode::NonTemporal), 1);
        assert_eq!(slow_ones(&mut autotuner, 317, StoreMode::NonTemporal), 13);
        assert_eq!(slow_ones(&mut autotuner, 32, StoreMode::Cached), 31);
        assert_eq!(slow_ones(&mut autotuner, 320, StoreMode::Cached), 10);
    }
}
