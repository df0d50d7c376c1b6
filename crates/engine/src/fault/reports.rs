//! The failures that have been collected from the device, and the callers that they go to.
//!
//! A failure goes to the thread that made the launch, at that thread's next wait. Another thread
//! hears of it only if it waits for that very work, so threads that share a device do not get each
//! other's errors.

use std::sync::Weak;

use nestra_backend::error::{self, Error, ErrorKind};

use super::DeviceValue;
use super::launch_log::{LaunchLog, Launched};
use super::launcher::HostThread;
use super::record::Record;

/// What a caller has waited for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited<'a> {
    Device,
    /// The stream with this number.
    Stream(u64),
    Value(&'a dyn DeviceValue),
}

#[derive(Default)]
pub(crate) struct Reports {
    /// There is at most one for each thread.
    failures: Vec<Failure>,
    /// The failure of a kernel that the engine did not launch. It goes to the next caller.
    external: Option<Error>,
    /// The threads that have launched a kernel since they last waited.
    launchers: Vec<HostThread>,
}

/// The first failure among the launches of one thread, and what all its failed launches have used.
struct Failure {
    error: Error,
    thread: HostThread,
    streams: Vec<u64>,
    written: Vec<Weak<dyn DeviceValue>>,
    /// Whether another thread has been given the error.
    is_passed_on: bool,
}

impl Reports {
    #[inline]
    pub fn note_launch(&mut self) {
        if !self.launchers.iter().any(HostThread::is_current) {
            self.launchers.retain(|other| !other.has_ended());
            self.launchers.push(HostThread::current());
        }
    }

    /// Keeps `errors`, which describe the faults in `record`, for the threads whose launches
    /// failed.
    pub fn add(&mut self, errors: &[(u32, Error)], record: &Record, log: &LaunchLog) {
        let mut others = log.all();
        for (kernel, error) in errors {
            let own = Vec::from_iter(others.extract_if(.., |it| it.number == *kernel));
            (own.iter()).for_each(|launched| self.add_launch(launched, || error.clone()));
            if own.is_empty() {
                self.external.get_or_insert_with(|| error.clone());
            }
        }
        for launched in others.iter().filter(|it| record.is_flagged(it.number)) {
            self.add_launch(launched, || {
                let message = format!(
                    "kernel `{}` failed a check or an allocation. Its place for the details \
                     was taken by another kernel that had failed since the last wait",
                    launched.kernel.name
                );
                error::new(ErrorKind::Kernel, message)
            });
        }
    }

    fn add_launch(&mut self, launched: &Launched, error: impl FnOnce() -> Error) {
        let thread = &launched.launcher.thread;
        (self.failures).retain(|it| !(it.is_passed_on && it.thread == *thread));
        let known = self.failures.iter().position(|it| it.thread == *thread);
        let index = known.unwrap_or_else(|| {
            self.failures.push(Failure {
                error: error(),
                thread: thread.clone(),
                streams: Vec::new(),
                written: Vec::new(),
                is_passed_on: false,
            });
            self.failures.len() - 1
        });
        let Failure {
            streams, written, ..
        } = &mut self.failures[index];
        streams.extend(launched.launcher.stream.filter(|it| !streams.contains(it)));
        let values = launched.values.iter().filter(|(_, writes)| *writes);
        written.retain(|value| value.strong_count() > 0);
        written.extend(values.map(|(value, _)| value.clone()));
    }

    /// The error for the calling thread, which has waited for `awaited`.
    pub fn take(&mut self, awaited: Awaited<'_>) -> Option<Error> {
        let caller = HostThread::current();
        let has_launched = self.launchers.contains(&caller);
        self.launchers.retain(|thread| *thread != caller);
        (self.failures).retain(|it| !(it.is_passed_on && it.thread.has_ended()));

        // Once another thread has dealt with an error, it no longer stops the owner's downloads.
        let is_download = matches!(awaited, Awaited::Value(_));
        let is_own = |it: &Failure| it.thread == caller && !(it.is_passed_on && is_download);
        if let Some(index) = self.failures.iter().position(is_own) {
            return Some(self.failures.remove(index).error);
        }
        let is_awaited = |it: &&mut Failure| match awaited {
            _ if it.is_passed_on => false,
            // A thread with no launch of its own can only be waiting for those of other threads.
            Awaited::Device => !has_launched || it.thread.has_ended(),
            Awaited::Stream(number) => it.streams.contains(&number),
            Awaited::Value(value) => {
                (it.written.iter()).any(|own| std::ptr::addr_eq(own.as_ptr(), value))
            }
        };
        let Some(failure) = self.failures.iter_mut().find(is_awaited) else {
            return self.external.take();
        };
        failure.is_passed_on = true;
        Some(failure.error.clone())
    }

    /// Takes a failure that no caller has been given, whoever caused it.
    pub fn take_any(&mut self) -> Option<Error> {
        let unheard = self.failures.iter().position(|it| !it.is_passed_on);
        (unheard.map(|index| self.failures.remove(index).error)).or_else(|| self.external.take())
    }
}
