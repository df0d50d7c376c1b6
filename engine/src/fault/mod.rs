//! Failures that kernels record themselves, and that leave the device usable.
//!
//! A module that can fail in this way has a [`Link`] to its device's one record, and its launches
//! are noted here. A wait that finds a fault poisons what those launches could write. A kernel
//! cannot tell which launch it is in, so all that a module has had since the last wait count.

mod health;
mod link;
mod record;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock};

pub use health::Health;
pub use link::{LINK_SYMBOL, Link};

use self::record::Record;
use crate::Engine;
use crate::error::{self, Error, ErrorKind, Result};
use crate::threads::lock;

#[derive(Default)]
pub(crate) struct Faults {
    /// Made for the first module that needs it.
    record: OnceLock<Record>,
    modules: AtomicU64,
    /// The number of the last noted launch. It changes under the lock.
    launched: AtomicU64,
    /// Held while a noted launch is queued, so whoever holds it can keep all such launches out.
    books: Mutex<Books>,
}

/// Things by module and address, each with the number of the last launch that had it.
type Noted<T> = BTreeMap<(u64, usize), (u64, Arc<T>)>;

#[derive(Default)]
struct Books {
    names: Noted<str>,
    written: Noted<Health>,
    /// A fault that was collected, and waits for a call that reports faults.
    unreported: Option<Error>,
    /// Whether a wait has reported the loss of the device, and with it the recorded fault.
    told_of_loss: bool,
}

fn note<T: ?Sized>(noted: &mut Noted<T>, module: u64, launch: u64, thing: &Arc<T>) {
    let key = (module, Arc::as_ptr(thing).addr());
    noted.entry(key).or_insert_with(|| (0, thing.clone())).0 = launch;
}

impl Books {
    /// Forgets the launches up to this one, which have ended.
    fn forget(&mut self, last: u64) {
        self.names.retain(|_, (launch, _)| *launch > last);
        self.written.retain(|_, (launch, _)| *launch > last);
    }

    /// What to call the kernels of `module` that may have failed.
    fn suspects(&self, module: u64) -> String {
        let names = self.names.range((module, 0)..=(module, usize::MAX));
        let mut names: Vec<_> = names.map(|(_, (_, name))| format!("`{name}`")).collect();
        names.sort();
        match names.len() {
            0 => "a kernel".into(),
            _ => format!("kernel {}", names.join(" or ")),
        }
    }
}

impl Engine {
    /// A link for one more module. It has no heap; [`Heap::link`](crate::heap::Heap::link) has.
    pub fn link(&self) -> Result<Link> {
        let Faults {
            record, modules, ..
        } = &self.faults;
        let record = match record.get() {
            Some(record) => record,
            None => Record::new(self.backend()).map(|new| record.get_or_init(|| new))?,
        };
        Ok(Link {
            faults: record.address(),
            module: modules.fetch_add(1, Relaxed),
            heap: [0; 7],
        })
    }

    /// Calls `queue`, which launches the kernel `name` of the module that has `link`. If the
    /// kernel records a fault, the values with the health `written` are poisoned.
    pub fn launch_noted(
        &self,
        link: &Link,
        name: &Arc<str>,
        written: &[Arc<Health>],
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut books = lock(&self.faults.books);
        self.heap().wake();
        queue()?;
        let launch = self.faults.launched.load(Relaxed) + 1;
        note(&mut books.names, link.module, launch, name);
        for health in written {
            note(&mut books.written, link.module, launch, health);
        }
        // A program that never waits must not pile up the values that it has dropped.
        if launch.is_multiple_of(4096) {
            (books.written).retain(|_, (_, health)| Arc::strong_count(health) > 1);
        }
        self.faults.launched.store(launch, Release);
        Ok(())
    }

    /// Waits for every queued launch, and reports the first failure since the last such call.
    pub fn wait(&self) -> Result<()> {
        self.report(self.settle())
    }

    /// Fails if settling has, or if a fault has been collected since the last such call.
    pub(crate) fn report(&self, settled: Result<()>) -> Result<()> {
        if self.faults.record.get().is_none() {
            return settled;
        }
        let mut books = lock(&self.faults.books);
        books.told_of_loss |= settled.is_err();
        settled?;
        books.unreported.take().map_or(Ok(()), Err)
    }

    /// Takes the fault that no wait has reported, if there is one. It does not call the device.
    pub fn untold_fault(&self) -> Option<Error> {
        let (record, mut books) = (self.faults.record.get()?, lock(&self.faults.books));
        let recorded = self.collect(record, &books).filter(|_| !books.told_of_loss);
        record.clear();
        books.unreported.take().or(recorded)
    }

    /// Like [`Engine::wait`], but leaves the report to that unless the device is lost.
    pub fn settle(&self) -> Result<()> {
        let last = self.faults.launched.load(Acquire);
        let waited = self.backend().wait();
        let Some(record) = self.faults.record.get() else {
            return waited;
        };
        if waited.is_err() || record.fault().is_some() {
            return self.while_idle(|| Ok(()));
        }
        let mut books = lock(&self.faults.books);
        books.forget(last);
        if self.faults.launched.load(Relaxed) == last && record.fault().is_none() {
            self.heap().rest();
        }
        Ok(())
    }

    /// Settles as far as need be, once a wait for only some launches has ended in `waited`. Those
    /// were all that could write the value with `health`.
    pub(crate) fn settle_after(
        &self,
        waited: Result<()>,
        health: Option<&Arc<Health>>,
    ) -> Result<()> {
        let Some(record) = self.faults.record.get() else {
            return waited;
        };
        if waited.is_err() || record.fault().is_some() || self.backend().is_idle() {
            return self.settle().and(waited);
        }
        let theirs = |other: &Arc<Health>| health.is_some_and(|health| Arc::ptr_eq(health, other));
        (lock(&self.faults.books).written).retain(|_, (_, other)| !theirs(other));
        Ok(())
    }

    /// Settles, and runs `work` before any more noted launches begin.
    pub(crate) fn while_idle<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut books = lock(&self.faults.books);
        let waited = self.backend().wait();
        let record = self.faults.record.get();
        let failure = record.and_then(|record| self.collect(record, &books));
        if let Err(crash) = waited {
            // The record stays, so that every later wait says the same.
            return Err(match failure {
                Some(fault) if crash.kind() == ErrorKind::DeviceLost => {
                    error::new(crash.kind(), format!("{crash}\nBefore that, {fault}"))
                }
                _ => crash,
            });
        }
        books.forget(u64::MAX);
        self.heap().rest();
        if let (Some(record), Some(failure)) = (record, failure) {
            record.clear();
            books.unreported.get_or_insert(failure);
            self.heap().sweep()?;
        }
        work()
    }

    /// The recorded fault, if there is one. It poisons what the failed launches could write.
    fn collect(&self, record: &Record, books: &Books) -> Option<Error> {
        let fault = record.fault()?;
        let (kind, deed) = fault.describe(self.heap());
        let message = format!("{} {deed}", books.suspects(fault.module));
        for (&(module, _), (_, health)) in &books.written {
            if module == fault.module {
                health.poison(message.clone());
            } else if record.has_failed(module) {
                health.poison(format!("{} failed after {message}", books.suspects(module)));
            }
        }
        Some(error::new(kind, message))
    }
}
