//! Learns from earlier uploads which store mode is faster on this machine, and whether speculation
//! pays.
//!
//! Cached stores win where the staging buffers stay in a last-level cache from which the GPU reads.
//! Non-temporal stores win where they do not: with a busy cache, or with threads on two sockets.
//! Either can be 1.5 times as fast as the other, and a program cannot ask which case holds. So now
//! and then two uploads in a row try the other mode, and the faster mode is kept. One would not do,
//! because it finds the staging buffers as the other mode has left them, unless it is so large that
//! it fills them many times.

use std::time::Duration;

/// The other mode is tried ever less often, down to two uploads in this many.
const MAX_PROBE_INTERVAL: u32 = 64;

/// An upload of this size tries the other mode by itself.
const LONE_PROBE_BYTES: usize = 128 << 20;

/// After a speculative upload has failed, this many uploads of about the same size do not
/// speculate.
const SPECULATION_BACKOFF: u32 = 15;

/// How chunks are written to a staging buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum StoreMode {
    /// A chunk is packed in place.
    #[default]
    Cached,
    /// A chunk is packed in a scratch buffer, and copied from there with non-temporal stores.
    NonTemporal,
}

/// What the latest uploads of about one size have shown.
#[derive(Clone, Copy, Default)]
struct History {
    bytes: usize,
    threads: usize,
    uploads: u32,
    best: StoreMode,
    /// The seconds per byte of the last two uploads in the `best` mode. Noise only ever adds time,
    /// so the smaller one counts.
    costs: [f64; 2],
    /// How many more uploads must not speculate.
    backoff: u32,
}

/// One history for each power of two of the upload's size.
pub(super) struct Autotuner([History; usize::BITS as usize]);

impl Default for Autotuner {
    fn default() -> Self {
        Self([History::default(); usize::BITS as usize])
    }
}

impl Autotuner {
    fn history(&mut self, bytes: usize) -> &mut History {
        &mut self.0[bytes.max(1).ilog2() as usize]
    }

    /// Returns the store mode for an upload of `bytes` on `threads`.
    pub fn choose(&mut self, bytes: usize, threads: usize) -> StoreMode {
        let history = self.history(bytes);
        // Another size is likely another value, whose times say nothing about this one.
        if history.bytes.abs_diff(bytes) > bytes / 32 || history.threads != threads {
            (history.uploads, history.costs) = (0, [f64::INFINITY; 2]);
        }
        (history.bytes, history.threads) = (bytes, threads);
        history.uploads = history.uploads.wrapping_add(1);
        let pair = history.uploads.wrapping_sub(1) & !1;
        let is_probe =
            matches!(pair, 2 | 8 | 32) || pair > 0 && pair.is_multiple_of(MAX_PROBE_INTERVAL);
        let tries_other =
            is_probe && (bytes < LONE_PROBE_BYTES || history.uploads.is_multiple_of(2));
        match (history.best, tries_other) {
            (best, false) => best,
            (StoreMode::Cached, true) => StoreMode::NonTemporal,
            (StoreMode::NonTemporal, true) => StoreMode::Cached,
        }
    }

    /// Returns true if an upload of about `bytes` may be speculative.
    pub fn may_speculate(&mut self, bytes: usize) -> bool {
        let left = &mut self.history(bytes).backoff;
        std::mem::replace(left, left.saturating_sub(1)) == 0
    }

    /// Notes that a speculative upload of about `bytes` had to start again.
    pub fn speculation_failed(&mut self, bytes: usize) {
        self.history(bytes).backoff = SPECULATION_BACKOFF;
    }

    /// Notes how long an upload of `bytes` took in `mode`.
    pub fn record(&mut self, bytes: usize, mode: StoreMode, took: Duration) {
        let (history, cost) = (self.history(bytes), took.as_secs_f64() / bytes as f64);
        let [_, last] = history.costs;
        if mode == history.best {
            history.costs = [last, cost];
        } else if cost < last.min(history.costs[0]) && history.uploads.is_multiple_of(2) {
            (history.best, history.costs) = (mode, [cost; 2]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many of `uploads` of `bytes` use the slow mode, on a machine where `fast` is the
    /// fast one.
    fn slow_ones(
        autotuner: &mut Autotuner,
        bytes: usize,
        uploads: usize,
        fast: StoreMode,
    ) -> usize {
        let slow = |_: &usize| {
            let mode = autotuner.choose(bytes, 16);
            let took = Duration::from_millis(if mode == fast { 2 } else { 3 });
            autotuner.record(bytes, mode, took);
            mode != fast
        };
        (0..uploads).filter(slow).count()
    }

    #[test]
    fn the_faster_mode_is_found_at_once_and_again_when_the_machine_changes() {
        let mut autotuner = Autotuner::default();
        let mut slow = |uploads, fast| slow_ones(&mut autotuner, 1 << 24, uploads, fast);
        assert_eq!(slow(8, StoreMode::NonTemporal), 2);
        assert_eq!(slow(322, StoreMode::NonTemporal), 14);
        assert_eq!(slow(64, StoreMode::Cached), 54);
        assert_eq!(slow(320, StoreMode::Cached), 10);
    }

    #[test]
    fn one_large_upload_is_enough_to_try_the_other_mode() {
        for (fast, expected) in [(StoreMode::Cached, 1), (StoreMode::NonTemporal, 3)] {
            assert_eq!(
                slow_ones(&mut Autotuner::default(), 1 << 30, 8, fast),
                expected
            );
        }
    }
}
