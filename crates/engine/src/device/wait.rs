//! Logs launches, waits for them, and collects their faults.
//!
//! To *synchronize* is to wait and to collect a fault, which then stays for a later call. To *wait* is
//! to synchronize and to report that fault. The loss of the device is reported by both.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use nestra_backend::error::{self, Error, ErrorKind, Result};
use nestra_backend::lock;

use super::Engine;
use crate::fault::{self, DeviceValue, KernelId, LaunchLog};

impl Engine {
    /// Calls `queue`, which launches `kernel` on `values` with these dynamic `shared_bytes`. If the
    /// kernel records a fault, the values that it may write are poisoned.
    #[inline]
    pub(crate) fn log_launch<V: DeviceValue>(
        &self,
        kernel: &KernelId,
        shared_bytes: usize,
        values: &[(Arc<V>, bool)],
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let log = &mut lock(&self.faults.state).log;
        if kernel.allocates {
            self.heap.wake();
        }
        queue().map_err(|error| self.explain_with(log, error))?;
        let launch = self.faults.launched.load(Relaxed) + 1;
        log.add(launch, kernel, kernel.number(shared_bytes), values);
        self.faults.launched.store(launch, Release);
        Ok(())
    }

    /// Adds the kernels that may be to blame, if `error` is the loss of the device.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        self.explain_with(&lock(&self.faults.state).log, error)
    }

    fn explain_with(&self, log: &LaunchLog, error: Error) -> Error {
        match self.backend().info().ordinal {
            Some(_) => fault::explain_loss(log, error),
            // The emulator has named the kernel already.
            None => error,
        }
    }

    /// Waits for every queued launch, and reports the first failure since the last such report.
    pub fn wait(&self) -> Result<()> {
        self.report(self.synchronize())
    }

    /// Fails if synchronizing has failed, or if a fault has been collected and not yet reported.
    pub fn report(&self, synchronized: Result<()>) -> Result<()> {
        if self.faults.record.get().is_none() {
            return synchronized;
        }
        let mut state = lock(&self.faults.state);
        state.reported_loss |= synchronized.is_err();
        synchronized?;
        state.unreported.take().map_or(Ok(()), Err)
    }

    /// Takes the fault that no wait has reported, if there is one. It does not call the device.
    pub fn take_unreported_fault(&self) -> Option<Error> {
        let (record, mut state) = (self.faults.record.get()?, lock(&self.faults.state));
        let shortage = || self.heap.shortage();
        let recorded = fault::attribute(record, &LaunchLog::default(), shortage, &mut Vec::new());
        record.clear();
        let recorded = recorded.filter(|_| !state.reported_loss);
        state.unreported.take().or(recorded)
    }

    /// Waits for every queued launch, and collects a fault for the next [`wait`](Self::wait).
    pub fn synchronize(&self) -> Result<()> {
        let last = self.faults.launched.load(Acquire);
        let waited = self.backend().wait();
        let Some(record) = self.faults.record.get() else {
            return waited;
        };
        if waited.is_err() || record.has_fault() {
            return self.while_idle(|| Ok(())).and(waited);
        }
        let mut state = lock(&self.faults.state);
        state.log.forget(last);
        if self.faults.launched.load(Relaxed) == last && !record.has_fault() {
            self.heap.rest();
        }
        Ok(())
    }

    /// Synchronizes as far as need be, once a wait for only some launches has ended in `waited`. Those
    /// launches were all that could write `value`.
    pub(crate) fn synchronize_after(
        &self,
        waited: Result<()>,
        value: Option<&dyn DeviceValue>,
    ) -> Result<()> {
        let Some(record) = self.faults.record.get() else {
            return waited;
        };
        if waited.is_err() || record.has_fault() || self.backend().is_idle() {
            return self.synchronize().and(waited);
        }
        if let Some(value) = value {
            lock(&self.faults.state).log.forget_writers(value);
        }
        Ok(())
    }

    /// Synchronizes, and runs `work` before any further logged launch begins.
    pub(crate) fn while_idle<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // These are dropped after the lock, since dropping a value may wait for the device.
        let mut values = Vec::new();
        let mut state = lock(&self.faults.state);
        let waited = self.backend().wait();
        let record = self.faults.record.get().filter(|it| it.has_fault());
        let failure = record.and_then(|record| {
            values = self.faults.external_values();
            fault::attribute(record, &state.log, || self.heap.shortage(), &mut values)
        });
        if let Err(crash) = waited {
            // The record and the log stay as they are, so that every later wait says the same.
            let crash = self.explain_with(&state.log, crash);
            return Err(match failure {
                Some(fault) if crash.kind() == ErrorKind::DeviceLost => {
                    let message = format!("{crash}\nBefore that, {fault}");
                    error::caused_by(crash.kind(), message, &fault)
                }
                _ => crash,
            });
        }
        state.log.forget(u64::MAX);
        self.heap.rest();
        if let (Some(record), Some(failure)) = (record, failure) {
            record.clear();
            state.unreported.get_or_insert(failure);
            self.heap.reset_if_unowned()?;
        }
        work()
    }
}
