//! Keeps other Python threads and Ctrl-C working while a call waits for the device.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::Engine;
use pyo3::prelude::*;

use crate::error::Raise;

/// How long a wait polls before it starts a thread, which costs about as much.
const POLL: Duration = Duration::from_micros(200);

/// How often a wait looks for signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(20);

/// How long an exit waits for kernels, so that the failure of a short one is still printed.
const EXIT_WAIT: Duration = Duration::from_millis(500);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Notes that the interpreter is about to exit.
#[pyfunction]
pub fn note_exit() {
    IS_EXITING.store(true, Relaxed);
}

/// Prints a kernel's failure that no call has raised. The interpreter is about to exit, and may never
/// drop the engine.
pub fn print_unreported_fault(engine: &Arc<Engine>) {
    let ((sender, receiver), owned) = (channel(), engine.clone());
    let _ = std::thread::Builder::new().spawn(move || sender.send(owned.synchronize()));
    if receiver.recv_timeout(EXIT_WAIT).is_ok() {
        engine.print_unreported_fault();
    }
}

/// Returns once the device is idle, or else once `wait` has returned.
///
/// The driver's waits cannot be interrupted. So a long one runs on a thread of its own, which the
/// caller leaves behind if a signal handler raises.
pub fn wait(
    py: Python<'_>,
    engine: &Engine,
    wait: impl FnOnce() -> Result<()> + Send + 'static,
) -> PyResult<()> {
    let backend = engine.backend();
    backend.check_process().or_raise(py)?;
    let becomes_idle = || {
        let start = Instant::now();
        std::iter::repeat_with(|| backend.is_idle())
            .find(|&is_idle| is_idle || start.elapsed() > POLL)
            .unwrap_or_default()
    };
    match backend.is_idle() || py.detach(becomes_idle) {
        true => Ok(()),
        false => interruptibly(py, wait),
    }
}

fn interruptibly(
    py: Python<'_>,
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> PyResult<()> {
    let (sender, receiver) = channel();
    let thread = std::thread::Builder::new().name("nestra-wait".into());
    thread.spawn(move || sender.send(work()))?;
    let receiver = Mutex::new(receiver);
    loop {
        match py.detach(|| lock(&receiver).recv_timeout(SIGNAL_INTERVAL)) {
            Ok(result) => return result.or_raise(py),
            Err(RecvTimeoutError::Timeout) => {
                (py.check_signals()).inspect_err(|_| WAS_INTERRUPTED.store(true, Relaxed))?
            }
            // The thread has panicked. The caller uses the device next, and then meets the cause
            // itself.
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

/// Something on a device whose destructor may wait for launches. It is dropped without the GIL.
///
/// Ctrl-C must get the user out of a kernel that never ends. So while a kernel runs, the value is
/// leaked if the interpreter is exiting, and is left to another thread if some wait has been
/// interrupted.
pub struct DropWithoutGil<T: Send + 'static>(Option<(T, Arc<Engine>)>);

impl<T: Send + 'static> DropWithoutGil<T> {
    pub fn new(value: T, engine: &Arc<Engine>) -> Self {
        Self(Some((value, engine.clone())))
    }

    fn both(&self) -> &(T, Arc<Engine>) {
        self.0.as_ref().expect("only the destructor empties it")
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.both().1
    }
}

impl<T: Send + 'static> Deref for DropWithoutGil<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.both().0
    }
}

impl<T: Send + 'static> Drop for DropWithoutGil<T> {
    fn drop(&mut self) {
        let (is_exiting, was_interrupted) =
            (IS_EXITING.load(Relaxed), WAS_INTERRUPTED.load(Relaxed));
        let must_not_wait = (is_exiting || was_interrupted) && !self.engine().backend().is_idle();
        let contents = self.0.take();
        match (must_not_wait, is_exiting) {
            (true, true) => std::mem::forget(contents),
            (true, false) => _ = std::thread::Builder::new().spawn(|| drop(contents)),
            (false, true) => drop(contents),
            (false, false) => _ = Python::try_attach(|py| py.detach(|| drop(contents))),
        }
    }
}
