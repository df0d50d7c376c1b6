//! A parallel work list, whose jobs may add further jobs.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::{OnPanic, lock_briefly, run_parallel, spin};

/// The caller works alone until this many jobs are waiting.
const WORTH_SHARING: usize = 4;

/// The most jobs that a thread takes at once. It takes several only if so many are waiting that
/// they are probably small.
const MAX_BATCH: usize = 64;

/// Calls `work(state, job, more)` for each of `jobs`, and for each job that `work` pushes to
/// `more`. Each thread that takes part has a `state` of its own, and all of those are returned. The
/// first error stops the work.
pub fn run_jobs<J: Send, N: Default + Send, E: Send>(
    threads: usize,
    mut jobs: Vec<J>,
    work: impl Fn(&mut N, J, &mut Vec<J>) -> Result<(), E> + Sync,
) -> Result<Vec<N>, E> {
    let mut own = N::default();
    while threads <= 1 || jobs.len() < WORTH_SHARING {
        match jobs.pop() {
            Some(job) => work(&mut own, job, &mut jobs)?,
            None => return Ok(vec![own]),
        }
    }

    let unfinished = AtomicUsize::new(jobs.len());
    let waiting = AtomicUsize::new(jobs.len());
    let stop = AtomicBool::new(false);
    let jobs = Mutex::new(jobs);
    let outcome = Mutex::new(Ok(vec![own]));
    let next = || {
        if stop.load(Relaxed) || unfinished.load(Acquire) == 0 {
            return Some(None);
        }
        let batch = |count: usize| (count / (8 * threads)).clamp(1, MAX_BATCH);
        let reserved =
            waiting.fetch_update(AcqRel, Acquire, |count| count.checked_sub(batch(count)));
        reserved.ok().map(|count| Some(batch(count)))
    };
    run_parallel(threads, &|| {
        let _guard = OnPanic(|| stop.store(true, Relaxed));
        let (mut state, mut taken, mut more) = (N::default(), Vec::new(), Vec::new());
        while let Some(count) = spin(next) {
            let mut queue = lock_briefly(&jobs);
            taken.extend((0..count).filter_map(|_| queue.pop()));
            drop(queue);
            if let Err(error) = taken
                .drain(..)
                .try_for_each(|job| work(&mut state, job, &mut more))
            {
                if !stop.swap(true, Relaxed) {
                    *lock_briefly(&outcome) = Err(error);
                }
                return;
            }
            let added = more.len();
            if added > 0 {
                unfinished.fetch_add(added, AcqRel);
                lock_briefly(&jobs).append(&mut more);
                waiting.fetch_add(added, AcqRel);
            }
            unfinished.fetch_sub(count, AcqRel);
        }
        if let Ok(all) = &mut *lock_briefly(&outcome) {
            all.push(state);
        }
    });
    std::mem::replace(&mut *lock_briefly(&outcome), Ok(Vec::new()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Splits `0..n` down to single numbers and sums them, failing at `bad`.
    fn sum(threads: usize, n: u64, bad: u64) -> Result<u64, u64> {
        let sums = run_jobs(threads, vec![(0, n)], |sum: &mut u64, (from, to), more| {
            match to - from {
                1 if from == bad => return Err(bad),
                1 => *sum += from,
                len => more.extend([(from, from + len / 2), (from + len / 2, to)]),
            }
            Ok(())
        })?;
        Ok(sums.iter().sum())
    }

    #[test]
    fn every_job_runs_once_and_an_error_comes_back() {
        for threads in [1, 2, 16] {
            assert_eq!(sum(threads, 10_000, u64::MAX), Ok(49_995_000));
            assert_eq!(sum(threads, 10_000, 77), Err(77));
        }
    }
}
