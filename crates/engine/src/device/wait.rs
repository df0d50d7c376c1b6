//! Logs launches, waits for them, and collects their faults.
//!
//! To *synchronize* is to wait and to collect a fault, which then stays for a later call. To *wait*
//! is to synchronize and to report that fault. The loss of the device is reported by both.
//!
//! A forked child may have inherited the log's lock held, so each method checks the process first.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use nestra_backend::error::{self, Error, ErrorKind, Result};
use nestra_backend::lock;

use super::Engine;
use super::stream::Stream;
use crate::fault::{self, Awaited, DeviceValue, FaultState, KernelId, LaunchLog};
use crate::threads::spin;

/// How long a wait for one stream polls an open launch before it waits for the whole device.
const OPEN_POLL: Duration = Duration::from_millis(20);

/// One launch, as far as the engine needs to know it.
#[derive(Clone, Copy)]
pub struct LaunchRequest<'a> {
    /// The kernel.
    pub kernel: &'a KernelId,
    /// Whether the kernel's module moves or swaps anything that owns memory.
    pub moves_containers: bool,
    /// The stream, or `None` for the main one.
    pub stream: Option<&'a Stream>,
    /// The dynamic shared memory that the program asks for.
    pub shared_bytes: usize,
    /// The most dynamic shared memory that the kernel can have.
    pub shared_limit: usize,
}

impl Engine {
    /// Calls `queue`, which makes the launch on `values` with the dynamic shared memory that it is
    /// given. If the kernel records a fault, the values that it may write are poisoned.
    #[inline]
    pub(crate) fn log_launch<V: DeviceValue>(
        &self,
        request: LaunchRequest<'_>,
        values: &[(Arc<V>, bool)],
        queue: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        let kernel = request.kernel;
        let (mut state, shared_bytes) = loop {
            let state = lock(&self.faults.state);
            match (state.log).shared_bytes(kernel, request.shared_bytes, request.shared_limit) {
                Some(bytes) => break (state, bytes),
                None => drop(state),
            }
            self.synchronize()?;
        };
        if kernel.allocates {
            self.heap.wake();
        }
        queue(shared_bytes).map_err(|error| self.explain_with(&state.log, error))?;
        state.reports.note_launch();
        let (launch, stream) = (
            self.faults.launched.load(Relaxed) + 1,
            request.stream.map(Stream::number),
        );
        (state.log).add(launch, kernel, shared_bytes, stream, values);
        self.faults.launched.store(launch, Release);
        Ok(())
    }

    /// Adds the kernels that may be to blame, if `error` is the loss of the device.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        if self.backend().check_process().is_err() {
            return error;
        }
        self.explain_with(&lock(&self.faults.state).log, error)
    }

    fn explain_with(&self, log: &LaunchLog, error: Error) -> Error {
        match self.backend().info().is_emulator() {
            false => fault::explain_loss(log, error),
            // The emulator has named the kernel already.
            true => error,
        }
    }

    /// Waits for every queued launch, and reports the first failure that concerns the calling
    /// thread.
    pub fn wait(&self) -> Result<()> {
        self.report(self.synchronize())
    }

    /// Waits for the launches of `stream`, and reports the first failure that concerns the caller.
    pub fn wait_for(&self, stream: &Stream) -> Result<()> {
        let synchronized = self.synchronize_after(stream.wait(), None);
        self.report_on(Awaited::Stream(stream.number()), synchronized)
    }

    /// Fails if synchronizing has failed, or if a fault has been collected for the calling thread.
    pub fn report(&self, synchronized: Result<()>) -> Result<()> {
        self.report_on(Awaited::Device, synchronized)
    }

    /// Like [`report`](Self::report), for a caller that has waited for `awaited`.
    pub(crate) fn report_on(&self, awaited: Awaited<'_>, synchronized: Result<()>) -> Result<()> {
        self.backend().check_process()?;
        if self.faults.record.get().is_none() {
            return synchronized;
        }
        let mut state = lock(&self.faults.state);
        state.reported_loss |= synchronized.is_err();
        synchronized?;
        state.reports.take(awaited).map_or(Ok(()), Err)
    }

    /// Takes the fault that no wait has reported, if there is one. It does not wait.
    pub fn take_unreported_fault(&self) -> Option<Error> {
        self.backend().check_process().ok()?;
        let (shortage, mut values) = (|| self.heap.shortage(), Vec::new());
        let (record, mut state) = (self.faults.record.get()?, lock(&self.faults.state));
        let recorded = fault::attribute(record, &state.log, shortage, &mut values);
        record.clear();
        let first = recorded.into_iter().next().map(|(_, error)| error);
        let recorded = first.filter(|_| !state.reported_loss);
        state.reports.take_any().or(recorded)
    }

    /// Prints a fault that no wait has reported on the standard error.
    pub fn print_unreported_fault(&self) {
        if let Some(error) = self.take_unreported_fault() {
            eprintln!("nestra: {error}");
        }
    }

    /// Waits for every queued launch, and collects a fault for the next [`wait`](Self::wait).
    pub fn synchronize(&self) -> Result<()> {
        let last = self.faults.launched.load(Acquire);
        let waited = self.backend().wait();
        let Some(record) = self.faults.record.get() else {
            return waited;
        };
        if waited.is_err() || record.has_fault() || record.has_open_launch() {
            return self.while_idle(|| Ok(())).and(waited);
        }
        let mut state = lock(&self.faults.state);
        state.log.forget(last);
        if self.faults.launched.load(Relaxed) == last && !record.has_fault() {
            self.heap.note_idle();
        }
        Ok(())
    }

    /// Synchronizes as far as need be, once a wait for only some launches has ended in `waited`.
    /// Those launches were all that could write `value`.
    pub(crate) fn synchronize_after(
        &self,
        waited: Result<()>,
        value: Option<&dyn DeviceValue>,
    ) -> Result<()> {
        let Some(record) = self.faults.record.get() else {
            return waited;
        };
        // An open launch has either skipped blocks, or runs on another stream. The latter closes
        // once its last block has started, unless it crashes.
        let mut open_since = None;
        let must_synchronize = spin(|| {
            let is_open = record.has_open_launch();
            if waited.is_err() || record.has_fault() || self.backend().is_idle() {
                return Some(true);
            } else if !is_open {
                return Some(false);
            }
            (open_since.get_or_insert_with(Instant::now).elapsed() > OPEN_POLL).then_some(true)
        });
        if must_synchronize {
            return self.synchronize().and(waited);
        }
        if let Some(value) = value {
            lock(&self.faults.state).log.forget_writers(value);
        }
        Ok(())
    }

    /// Synchronizes, and runs `work` before any further logged launch begins.
    pub(crate) fn while_idle<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.backend().check_process()?;
        // These are dropped after the lock, since dropping a value may wait for the device.
        let mut values = Vec::new();
        let mut state = lock(&self.faults.state);
        let wait = || self.backend().wait();
        let waited = wait().and_then(|()| match self.faults.record.get() {
            Some(record) => record.note_skipped_blocks(wait, || state.log.kernel_numbers()),
            None => Ok(()),
        });
        let record = self.faults.record.get().filter(|it| it.has_fault());
        let errors = record.map_or_else(Vec::new, |record| {
            values = self.faults.external_values();
            fault::attribute(record, &state.log, || self.heap.shortage(), &mut values)
        });
        if let Err(crash) = waited {
            // The record and the log stay as they are, so that every later wait says the same.
            let crash = self.explain_with(&state.log, crash);
            return Err(match errors.first() {
                Some((_, fault)) if crash.kind() == ErrorKind::DeviceLost => {
                    let message = format!("{crash}\nBefore that, {fault}");
                    error::caused_by(crash.kind(), message, fault)
                }
                _ => crash,
            });
        }
        let FaultState { log, reports, .. } = &mut *state;
        if let Some(record) = record {
            reports.add(&errors, record, log);
            record.clear();
        }
        log.forget(u64::MAX);
        self.heap.note_idle();
        if record.is_some() {
            self.heap.reset_if_unowned()?;
        }
        work()
    }
}
