//! Decides which uploads a kernel's fault poisons, and which threads hear of it.
//!
//! The program launches its kernels itself, so nestra does not know their arguments. nestra knows
//! only which host thread has *taken* a device pointer from which handle, and when.
//!
//! The engine poisons the upload in which a check has failed. The threads that took a pointer to
//! that upload are the *suspects*, since one of them has probably launched the kernel. Each
//! writable upload that they have taken since they last waited for the whole device is poisoned
//! too. If none of them has taken the failed upload that recently, they have kept pointers from
//! earlier, and each writable upload that they ever took is poisoned.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use nestra_backend::error::{Error, Result};
use nestra_backend::lock;
use nestra_engine::Engine;
use nestra_engine::resident::Storage;

/// A thread of the program.
#[derive(Default)]
struct Caller {
    /// How often the thread has waited for a whole device.
    waits: AtomicU64,
    /// Whether the thread has ever taken a device pointer.
    has_taken: AtomicBool,
}

thread_local!(static CALLER: Arc<Caller> = Arc::default());

/// Runs `body` on the calling thread's state, unless the thread is ending.
fn with_caller<R>(body: impl FnOnce(&Arc<Caller>) -> R) -> Option<R> {
    CALLER.try_with(body).ok()
}

/// A thread that has taken a device pointer to an upload, and its number of waits when it last did.
struct Taker(Weak<Caller>, u64);

impl Taker {
    /// Whether the thread has not waited for the whole device since it took the pointer.
    fn is_recent(&self) -> bool {
        (self.0.upgrade()).is_none_or(|caller| caller.waits.load(Relaxed) == self.1)
    }
}

/// What is known of how kernels can reach one upload.
pub struct Usage {
    faults: Arc<Faults>,
    state: Mutex<UsageState>,
}

#[derive(Default)]
struct UsageState {
    storage: Weak<Storage>,
    takers: Vec<Taker>,
    /// Whether a pointer that is not const has been taken.
    is_writable: bool,
    /// Whether a symbol has held the upload, through which any later kernel can reach it.
    is_in_symbol: bool,
    /// Whether an earlier fault has poisoned the upload.
    was_poisoned: bool,
}

impl Usage {
    /// Starts to follow the upload in `storage`.
    pub(super) fn new(faults: &Arc<Faults>, storage: &Arc<Storage>) -> Arc<Self> {
        let usage = Arc::new(Self {
            faults: faults.clone(),
            state: Mutex::default(),
        });
        usage.updated(storage);
        lock(&faults.uploads).insert(usage.key(), Arc::downgrade(&usage));
        usage
    }

    fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Notes that the upload has been written anew, and is now in `storage`.
    pub fn updated(&self, storage: &Arc<Storage>) {
        let mut state = lock(&self.state);
        state.storage = Arc::downgrade(storage);
        state.was_poisoned = storage.poison_state().check().is_err();
    }

    /// Notes that the calling thread has taken a device pointer to the upload.
    pub fn take(&self, is_writable: bool) {
        let mut state = lock(&self.state);
        state.is_writable |= is_writable;
        (state.storage.upgrade()).inspect(|it| it.root_buffer().expose());
        with_caller(|caller| {
            caller.has_taken.store(true, Relaxed);
            let waits = caller.waits.load(Relaxed);
            let is_own = |taker: &&mut Taker| taker.0.as_ptr() == Arc::as_ptr(caller);
            if let Some(taker) = state.takers.iter_mut().find(is_own) {
                taker.1 = waits;
                return;
            }
            state.takers.retain(|taker| taker.0.strong_count() > 0);
            state.takers.push(Taker(Arc::downgrade(caller), waits));
        });
    }

    /// Notes that a symbol holds the upload.
    pub fn put_in_symbol(&self) {
        lock(&self.state).is_in_symbol = true;
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        lock(&self.faults.uploads).remove(&self.key());
    }
}

/// A fault that some caller has yet to hear of.
struct Pending {
    error: Error,
    /// The threads that may have launched the kernel, and have not yet got the error.
    suspects: Vec<Weak<Caller>>,
    /// The uploads that the fault has poisoned.
    poisoned: Vec<Weak<Usage>>,
    /// Whether some call has failed with the error.
    is_reported: bool,
}

/// The uploads and the pending faults of one device.
#[derive(Default)]
pub(super) struct Faults {
    uploads: Mutex<BTreeMap<usize, Weak<Usage>>>,
    /// The lock is held from when a fault is taken from the engine until its uploads are poisoned.
    pending: Mutex<Vec<Pending>>,
}

impl Faults {
    /// Fails with a fault that concerns the calling thread, or the upload that the call is `about`.
    /// The caller has waited for the whole device if `is_whole`, and else for one stream.
    ///
    /// Each suspect gets the error once. Another thread gets it only if no call has so far.
    pub fn report(&self, engine: &Engine, about: Option<&Usage>, is_whole: bool) -> Result<()> {
        let mut pending = lock(&self.pending);
        if let Err(error) = engine.report(Ok(())) {
            pending.push(self.attribute(error));
        }
        let Some(caller) = with_caller(Arc::clone) else {
            return Ok(());
        };
        for (index, fault) in pending.iter_mut().enumerate() {
            fault.suspects.retain(|suspect| suspect.strong_count() > 0);
            let own = (fault.suspects.iter()).position(|it| it.as_ptr() == Arc::as_ptr(&caller));
            let is_about =
                |usage: &Weak<Usage>| about.is_some_and(|it| it.key() == usage.as_ptr().addr());
            // A thread that has taken no pointer can only have launched with those of another.
            let may_be_launcher = about.is_none() && !caller.has_taken.load(Relaxed) && !is_whole;
            let is_concerned =
                fault.suspects.is_empty() || fault.poisoned.iter().any(is_about) || may_be_launcher;
            if let Some(own) = own {
                fault.suspects.swap_remove(own);
            } else if fault.is_reported {
                continue;
            } else if is_concerned {
                fault.suspects.clear();
            } else if about.is_some() || !is_whole {
                continue;
            }
            fault.is_reported = true;
            return Err(match fault.suspects.is_empty() {
                true => pending.remove(index).error,
                false => fault.error.clone(),
            });
        }
        pending.retain(|fault| !fault.suspects.is_empty() || !fault.is_reported);
        Ok(())
    }

    /// Notes that the calling thread has waited for the whole device, so that the kernels which it
    /// launched with the pointers that it has taken so far have ended.
    pub fn note_whole_wait() {
        with_caller(|caller| caller.waits.fetch_add(1, Relaxed));
    }

    /// Takes a fault that no call has failed with.
    pub fn take_unreported(&self) -> Option<Error> {
        let pending = std::mem::take(&mut *lock(&self.pending));
        (pending.into_iter().find(|fault| !fault.is_reported)).map(|fault| fault.error)
    }

    /// Poisons what the failed kernel may have written, and finds the suspects.
    #[cold]
    fn attribute(&self, error: Error) -> Pending {
        let uploads = Vec::from_iter(lock(&self.uploads).values().filter_map(Weak::upgrade));
        let mut states = Vec::from_iter(uploads.iter().map(|usage| lock(&usage.state)));
        let is_poisoned = |state: &UsageState| {
            (state.storage.upgrade()).is_some_and(|it| it.poison_state().check().is_err())
        };
        let site = (states.iter()).position(|it| !it.was_poisoned && is_poisoned(it));

        // If no upload is known to hold the failed container, every thread that has taken a pointer
        // is a candidate.
        let at_site = site.map(|site| &states[site]).filter(|it| !it.is_in_symbol);
        let candidates = match at_site.filter(|state| !state.takers.is_empty()) {
            Some(state) => Vec::from_iter(&state.takers),
            None => Vec::from_iter(states.iter().flat_map(|state| &state.takers)),
        };
        let is_recent = candidates.iter().any(|taker| taker.is_recent());
        let candidates = (candidates.into_iter()).filter(|taker| !is_recent || taker.is_recent());
        let mut suspects = Vec::from_iter(candidates.map(|taker| taker.0.clone()));
        suspects.sort_unstable_by_key(Weak::as_ptr);
        suspects.dedup_by_key(|suspect| suspect.as_ptr());

        let is_suspect = |taker: &Taker| {
            suspects.iter().any(|it| it.ptr_eq(&taker.0)) && (!is_recent || taker.is_recent())
        };
        let mut poisoned = Vec::new();
        for (index, (usage, state)) in uploads.iter().zip(&mut states).enumerate() {
            let is_reachable = state.is_in_symbol || state.takers.iter().any(is_suspect);
            let is_written = is_reachable && state.is_writable;
            if let Some(storage) = state
                .storage
                .upgrade()
                .filter(|_| is_written && !is_poisoned(state))
            {
                storage.poison_state().poison("", &error);
            }
            if is_written || site == Some(index) {
                state.was_poisoned = true;
                poisoned.push(Arc::downgrade(usage));
            }
        }
        Pending {
            error,
            suspects,
            poisoned,
            is_reported: false,
        }
    }
}
