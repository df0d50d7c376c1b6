//! The thread that watches the mailbox.
//!
//! A kernel cannot wake a host thread, so this one polls: quickly after a request, ever more slowly
//! after that, and not at all once it is known that no kernel runs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::supply::Supply;
use nestra_backend::error;
use nestra_backend::error::Result;

const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// The longest pause where launches are not announced, and so the thread never sleeps.
const LONGEST_EXTERNAL_PAUSE: Duration = Duration::from_millis(100);

/// It polls this long after the last kernel, so that a loop of launches need not wake it.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Signals {
    /// Whether a kernel that uses the heap may be running.
    busy: AtomicBool,
    /// Whether there has been one since the thread last looked.
    stirred: AtomicBool,
    /// Whether kernels are launched without the engine's knowledge.
    external: AtomicBool,
    asleep: AtomicBool,
    stopped: AtomicBool,
}

pub(super) struct Grower {
    signals: Arc<Signals>,
    thread: Option<JoinHandle<()>>,
}

impl Grower {
    pub fn start(supply: Arc<Supply>) -> Result<Self> {
        let signals = Arc::new(Signals::default());
        let theirs = signals.clone();
        let builder = thread::Builder::new().name("nestra-heap".into());
        let thread = (!supply.is_fixed()).then(|| builder.spawn(move || watch(&supply, &theirs)));
        let thread = (thread.transpose())
            .map_err(|cause| error!(Backend, "cannot start the heap's thread: {cause}"))?;
        Ok(Self { signals, thread })
    }

    /// A kernel is about to be launched.
    #[inline]
    pub fn wake(&self) {
        self.signals.busy.store(true, SeqCst);
        self.signals.stirred.store(true, SeqCst);
        if let (true, Some(thread)) = (self.signals.asleep.load(SeqCst), &self.thread) {
            self.signals.asleep.store(false, SeqCst);
            thread.thread().unpark();
        }
    }

    /// All kernels that were announced have ended.
    pub fn rest(&self) {
        self.signals.busy.store(self.is_external(), SeqCst);
    }

    pub fn is_external(&self) -> bool {
        self.signals.external.load(SeqCst)
    }

    pub fn set_external(&self, external: bool) {
        self.signals.external.store(external, SeqCst);
        self.wake();
    }
}

fn watch(supply: &Supply, signals: &Signals) {
    let [mut asked, mut active] = [Instant::now(); 2];
    while !signals.stopped.load(SeqCst) {
        if supply.serve() {
            asked = Instant::now();
        }
        if signals.stirred.swap(false, SeqCst) || signals.busy.load(SeqCst) {
            active = Instant::now();
        }
        if active.elapsed() < LINGER {
            let longest = match signals.external.load(SeqCst) {
                true => LONGEST_EXTERNAL_PAUSE,
                false => LONGEST_PAUSE,
            };
            thread::park_timeout((asked.elapsed() / 16).clamp(SHORTEST_PAUSE, longest));
            continue;
        }
        signals.asleep.store(true, SeqCst);
        if !signals.busy.load(SeqCst) {
            thread::park();
        }
        signals.asleep.store(false, SeqCst);
        asked = Instant::now();
    }
}

impl Drop for Grower {
    fn drop(&mut self) {
        self.signals.stopped.store(true, SeqCst);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            // Its panic has been printed, and there is nothing to undo.
            let _ = thread.join();
        }
    }
}
