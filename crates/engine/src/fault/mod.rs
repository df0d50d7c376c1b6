//! Failures that kernels record themselves, and that leave the device usable.
//!
//! Every module has a [`Link`] to its device's one record, and its launches are noted here. A wait
//! that finds a fault says what happened, and poisons what the failed launches could write.

mod books;
mod deed;
mod health;
mod inquest;
mod link;
mod record;
mod site;

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

pub use health::Health;
pub use link::{Identity, LINK_SYMBOL, Link};
pub use site::{Container, Locator, Site};

use self::books::Books;
use self::record::Record;
use crate::{Access, Buffer, Engine};
use nestra_backend::error::{self, Error, ErrorKind, Result};
use nestra_backend::lock;

#[derive(Default)]
pub(crate) struct Faults {
    /// Made for the first module.
    record: OnceLock<Record>,
    /// How many modules and kernels have been numbered.
    numbered: AtomicU32,
    /// The number of the last noted launch. It changes under the lock.
    launched: AtomicU64,
    /// Held while a noted launch is queued, so whoever holds it can keep all such launches out.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    books: Books,
    /// The path to the container of the recorded fault, if the front has found it.
    path: Option<String>,
    /// A fault that was collected, and waits for a call that reports faults.
    unreported: Option<Error>,
    /// Whether a wait has reported the loss of the device, and with it the recorded fault.
    told_of_loss: bool,
}

impl Faults {
    /// Whether any module has been loaded.
    pub fn is_linked(&self) -> bool {
        self.record.get().is_some()
    }
}

thread_local! {
    /// The engine whose fault this thread is looking into. It is idle, and this thread has its lock.
    static INQUIRING: Cell<*const Engine> = const { Cell::new(std::ptr::null()) };
}

impl Engine {
    /// A link for one more module, which has this many kernels. It has no heap;
    /// [`Heap::link`](crate::heap::Heap::link) adds that.
    pub fn link(&self, kernels: usize) -> Result<Link> {
        let Faults {
            record, numbered, ..
        } = &self.faults;
        let record = match record.get() {
            Some(record) => record,
            None => Record::new(self.backend()).map(|new| record.get_or_init(|| new))?,
        };
        Ok(Link {
            faults: record.address(),
            module: numbered.fetch_add(1 + kernels as u32, Relaxed),
            heap: [0; 7],
        })
    }

    /// Calls `queue`, which launches `kernel` on `values`. If it records a fault, those that it may
    /// write are poisoned.
    pub fn launch_noted(
        &self,
        kernel: &Identity,
        values: &[Access],
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let books = &mut lock(&self.faults.state).books;
        if kernel.allocates {
            self.heap().wake();
        }
        queue().map_err(|error| inquest::explain_loss(self, books, error))?;
        let launch = self.faults.launched.load(Relaxed) + 1;
        books.note(launch, kernel, values);
        self.faults.launched.store(launch, Release);
        Ok(())
    }

    /// Adds the kernels that may be to blame, if `error` is the loss of the device.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        inquest::explain_loss(self, &lock(&self.faults.state).books, error)
    }

    /// Waits for every queued launch, and reports the first failure since the last such call.
    pub fn wait(&self) -> Result<()> {
        self.report(self.settle())
    }

    /// Fails if settling has, or if a fault has been collected since the last such call.
    pub(crate) fn report(&self, settled: Result<()>) -> Result<()> {
        if !self.faults.is_linked() {
            return settled;
        }
        let mut state = lock(&self.faults.state);
        state.told_of_loss |= settled.is_err();
        settled?;
        state.unreported.take().map_or(Ok(()), Err)
    }

    /// Has `find` give the path to the container of a failed check, for a front whose launches are
    /// not noted. It does nothing if there is no such fault, or if it has a path.
    pub fn name_fault(&self, find: impl FnOnce(&Site) -> Option<String>) {
        let site = || Some(*self.faults.record.get()?.fault()?.deed.site()?);
        if let Some(failed) = site().filter(|_| lock(&self.faults.state).path.is_none()) {
            let path = find(&failed);
            let mut state = lock(&self.faults.state);
            // Another thread's wait may have collected it meanwhile.
            if site() == Some(failed) {
                state.path = path;
            }
        }
    }

    /// Takes the fault that no wait has reported, if there is one. It does not call the device.
    pub fn untold_fault(&self) -> Option<Error> {
        let (record, mut state) = (self.faults.record.get()?, lock(&self.faults.state));
        let (books, path) = (Books::default(), state.path.take());
        let recorded = inquest::hold(self, record, &books, path.as_deref(), &mut Vec::new());
        record.clear();
        let recorded = recorded.filter(|_| !state.told_of_loss);
        state.unreported.take().or(recorded)
    }

    /// Like [`Engine::wait`], but leaves the report to that unless the device is lost.
    pub fn settle(&self) -> Result<()> {
        let last = self.faults.launched.load(Acquire);
        let waited = self.backend().wait();
        let Some(record) = self.faults.record.get() else {
            return waited;
        };
        if waited.is_err() || record.has_fault() {
            return self.while_idle(|| Ok(())).and(waited);
        }
        let mut state = lock(&self.faults.state);
        state.books.forget(last);
        if self.faults.launched.load(Relaxed) == last && !record.has_fault() {
            self.heap().rest();
        }
        Ok(())
    }

    /// Settles as far as need be, once a wait for only some launches has ended in `waited`. Those
    /// were all that could write `buffer`.
    pub(crate) fn settle_after(&self, waited: Result<()>, buffer: Option<&Buffer>) -> Result<()> {
        let Some(record) = self.faults.record.get() else {
            return waited;
        };
        if waited.is_err() || record.has_fault() || self.backend().is_idle() {
            return self.settle().and(waited);
        }
        if let Some(buffer) = buffer {
            lock(&self.faults.state).books.forget_writers(buffer);
        }
        Ok(())
    }

    /// Settles, and runs `work` before any more noted launches begin.
    pub(crate) fn while_idle<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // The path to a container may lead through the heap, whose census comes here.
        if std::ptr::eq(INQUIRING.get(), self) {
            return work();
        }
        // Dropped after the lock.
        let mut held = Vec::new();
        let mut state = lock(&self.faults.state);
        let waited = self.backend().wait();
        let failure = self.inquire(&state, &mut held);
        if let Err(crash) = waited {
            // The record and the books stay, so that every later wait says the same.
            let crash = inquest::explain_loss(self, &state.books, crash);
            return Err(match failure {
                Some(fault) if crash.kind() == ErrorKind::DeviceLost => {
                    error::new(crash.kind(), format!("{crash}\nBefore that, {fault}"))
                }
                _ => crash,
            });
        }
        state.books.forget(u64::MAX);
        self.heap().rest();
        if let (Some(record), Some(failure)) = (self.faults.record.get(), failure) {
            record.clear();
            state.path = None;
            state.unreported.get_or_insert(failure);
            self.heap().sweep()?;
        }
        work()
    }

    fn inquire(&self, state: &State, held: &mut Vec<Arc<Buffer>>) -> Option<Error> {
        struct Inquiring(*const Engine);
        impl Drop for Inquiring {
            fn drop(&mut self) {
                INQUIRING.set(self.0);
            }
        }

        let _until_return = Inquiring(INQUIRING.replace(self));
        let record = self.faults.record.get()?;
        inquest::hold(self, record, &state.books, state.path.as_deref(), held)
    }
}
