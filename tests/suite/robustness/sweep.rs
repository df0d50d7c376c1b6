//! Runs a scenario again and again, each time with the next backend call failing.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use nestra::{Device, ErrorKind, Result};
use nestra_backend::lock;
use nestra_backend::{Backend, DeviceChoice};

use super::host_memory::allocated_bytes;
use super::ledger::{FailedCall, Failure, INJECTED, Ledger};
use super::watched::watch;
use crate::support::in_child;

/// One run of a scenario takes milliseconds, or seconds if it has to compile.
const HANG: Duration = Duration::from_secs(120);

/// One run of a scenario on a new device, with one injected failure. Its methods return an error
/// only once that device is lost.
pub struct Scenario {
    pub device: Device,
    ledger: Ledger,
    failure: Failure,
    turn: usize,
    is_failure_checked: Cell<bool>,
}

impl Scenario {
    /// Ends the scenario's set-up: calls may fail from here on.
    pub fn arm(&self) {
        lock(&self.ledger.0).armed = Some((self.failure, self.turn));
    }

    /// Stops injecting failures, so that what is left can be checked. Returns false if the device
    /// is lost.
    pub fn disarm(&self) -> bool {
        let mut state = lock(&self.ledger.0);
        state.armed = None;
        self.failure != Failure::Lost || state.failed_call.is_none()
    }

    /// Returns the call that has failed, unless an earlier step has accounted for it.
    fn unchecked_failure(&self) -> Option<FailedCall> {
        let failed = lock(&self.ledger.0).failed_call;
        failed.filter(|_| !self.is_failure_checked.replace(true))
    }

    /// Checks that `result` is the injected error if a call has just failed, and a success
    /// otherwise. Returns `None` for an error after which the device works again.
    #[track_caller]
    pub fn check<T>(&self, result: Result<T>) -> Result<Option<T>> {
        if let (Ok(_), Some(failed)) = (&result, self.unchecked_failure()) {
            let excused = failed.in_background || self.failure == Failure::Full;
            assert!(excused, "the failure of {} was swallowed", failed.call);
        }
        self.check_with_drops(result)
    }

    /// Like [`Scenario::check`], for a step that also drops something. A destructor cannot report a
    /// failure, so such a step may succeed in spite of one.
    #[track_caller]
    pub fn check_with_drops<T>(&self, result: Result<T>) -> Result<Option<T>> {
        self.unchecked_failure();
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        let failed = lock(&self.ledger.0).failed_call;
        let failed = failed.unwrap_or_else(|| panic!("no call has failed, yet: {error:?}"));
        let kind = match self.failure {
            Failure::Lost => ErrorKind::DeviceLost,
            Failure::Once if !failed.in_background => ErrorKind::Backend,
            _ => ErrorKind::OutOfMemory,
        };
        let named = self.failure == Failure::Full || error.to_string().contains(INJECTED);
        assert!(error.kind() == kind && named, "{failed:?} gave {error:?}");
        if self.failure == Failure::Lost {
            return Err(error);
        }
        self.disarm();
        Ok(None)
    }

    /// Runs `step` and checks its result. If the step has failed, it must succeed the second time.
    #[track_caller]
    pub fn step<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        match self.check(step())? {
            Some(value) => Ok(value),
            None => Ok(step().expect("it failed again")),
        }
    }

    /// Drops `handles` while calls may fail.
    pub fn discard(&self, handles: impl Sized) {
        drop(handles);
        self.unchecked_failure();
    }
}

/// Runs `scenario` with `failure` injected after `turn` calls. Returns the call that failed, or
/// `None` if the scenario makes fewer calls.
fn run(
    emulator: &Arc<dyn Backend>,
    failure: Failure,
    turn: usize,
    scenario: &impl Fn(&Scenario) -> Result<()>,
) -> Option<&'static str> {
    let (device, ledger) = watch(emulator, 4);
    let state = Scenario {
        device,
        ledger: ledger.clone(),
        failure,
        turn,
        is_failure_checked: Cell::new(false),
    };
    if let Err(error) = scenario(&state) {
        assert!(failure == Failure::Lost, "{error:?}");
        assert_eq!(error.kind(), ErrorKind::DeviceLost, "{error}");
    }
    assert_eq!(state.device.uploaded_bytes(), 0);
    drop(state);
    ledger.assert_all_released();
    emulator.wait().expect("a kernel crashed");
    lock(&ledger.0).failed_call.map(|failed| failed.call)
}

/// Makes each call of `scenario` fail in each way, and checks that `calls` were among them.
pub fn sweep(calls: &[&str], scenario: impl Fn(&Scenario) -> Result<()>) {
    in_child(&[], || {
        let (alive, heartbeats) = channel::<()>();
        std::thread::spawn(move || {
            let silence =
                std::iter::repeat_with(|| heartbeats.recv_timeout(HANG)).find_map(Result::err);
            if silence == Some(RecvTimeoutError::Timeout) {
                println!("that run hangs");
                std::process::exit(1);
            }
        });
        let (emulator, mut failed) = (DeviceChoice::Emulator.open().unwrap(), BTreeSet::new());
        for failure in [Failure::Once, Failure::Lost, Failure::Full] {
            for turn in 0.. {
                print!("\r{failure:?} {turn} ");
                alive.send(()).unwrap();
                // Caches fill up now and then, but a leak comes back every time.
                let without_leak = (0..8).find_map(|_| {
                    let before = allocated_bytes();
                    let call = run(&emulator, failure, turn, &scenario);
                    (allocated_bytes() <= before).then_some(call)
                });
                let Some(call) = without_leak.expect("it leaks host memory") else {
                    println!();
                    break;
                };
                failed.insert(call);
            }
        }
        let missed: Vec<_> = calls.iter().filter(|it| !failed.contains(*it)).collect();
        assert!(missed.is_empty(), "{missed:?} never failed");
    });
}
