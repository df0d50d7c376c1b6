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

/// A trial takes milliseconds, or seconds if it has to compile.
const HANG: Duration = Duration::from_secs(120);

/// One run of a scenario, on a new device. Its methods fail only once that is lost.
pub struct Trial {
    pub device: Device,
    ledger: Ledger,
    failure: Failure,
    turn: usize,
    judged: Cell<bool>,
}

impl Trial {
    /// Ends the scenario's set-up: calls may fail from here on.
    pub fn arm(&self) {
        lock(&self.ledger.0).armed = Some((self.failure, self.turn));
    }

    /// Ends the time in which calls may fail, for checks of what is left.
    pub fn disarm(&self) -> bool {
        let mut books = lock(&self.ledger.0);
        books.armed = None;
        self.failure != Failure::Lost || books.failed_call.is_none()
    }

    fn fresh_strike(&self) -> Option<FailedCall> {
        let strike = lock(&self.ledger.0).failed_call;
        strike.filter(|_| !self.judged.replace(true))
    }

    /// Checks that `result` is the staged error if a call has just failed, and a success if not.
    /// After `None` the device works again.
    #[track_caller]
    pub fn judge<T>(&self, result: Result<T>) -> Result<Option<T>> {
        if let (Ok(_), Some(strike)) = (&result, self.fresh_strike()) {
            let excused = strike.in_background || self.failure == Failure::Full;
            assert!(excused, "the failure of {} was swallowed", strike.call);
        }
        self.judge_freeing(result)
    }

    /// Like [`Trial::judge`], for a step that also drops something, which cannot report a failure.
    #[track_caller]
    pub fn judge_freeing<T>(&self, result: Result<T>) -> Result<Option<T>> {
        self.fresh_strike();
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        let strike = lock(&self.ledger.0).failed_call;
        let strike = strike.unwrap_or_else(|| panic!("no call has failed, yet: {error:?}"));
        let kind = match self.failure {
            Failure::Lost => ErrorKind::DeviceLost,
            Failure::Once if !strike.in_background => ErrorKind::Backend,
            _ => ErrorKind::OutOfMemory,
        };
        let named = self.failure == Failure::Full || error.to_string().contains(INJECTED);
        assert!(error.kind() == kind && named, "{strike:?} gave {error:?}");
        if self.failure == Failure::Lost {
            return Err(error);
        }
        self.disarm();
        Ok(None)
    }

    /// Judges `step`. If it has failed, it must succeed the second time.
    #[track_caller]
    pub fn step<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        match self.judge(step())? {
            Some(value) => Ok(value),
            None => Ok(step().expect("it failed again")),
        }
    }

    /// Drops `handles` while calls may fail.
    pub fn discard(&self, handles: impl Sized) {
        drop(handles);
        self.fresh_strike();
    }
}

/// Gives the call that failed, or `None` if the scenario has fewer than `turn`.
fn run(
    emulator: &Arc<dyn Backend>,
    failure: Failure,
    turn: usize,
    scenario: &impl Fn(&Trial) -> Result<()>,
) -> Option<&'static str> {
    let (device, ledger) = watch(emulator, 4);
    let trial = Trial {
        device,
        ledger: ledger.clone(),
        failure,
        turn,
        judged: Cell::new(false),
    };
    if let Err(error) = scenario(&trial) {
        assert!(failure == Failure::Lost, "{error:?}");
        assert_eq!(error.kind(), ErrorKind::DeviceLost, "{error}");
    }
    assert_eq!(trial.device.uploaded_bytes(), 0);
    drop(trial);
    ledger.assert_all_released();
    emulator.wait().expect("a kernel crashed");
    lock(&ledger.0).failed_call.map(|strike| strike.call)
}

/// Makes each call of `scenario` fail in each way, and checks that `calls` were among them.
pub fn sweep(calls: &[&str], scenario: impl Fn(&Trial) -> Result<()>) {
    in_child(&[], || {
        let (alive, signs) = channel::<()>();
        std::thread::spawn(move || {
            let silence = std::iter::repeat_with(|| signs.recv_timeout(HANG)).find_map(Result::err);
            if silence == Some(RecvTimeoutError::Timeout) {
                println!("that trial hangs");
                std::process::exit(1);
            }
        });
        let (emulator, mut failed) = (DeviceChoice::Emulator.open().unwrap(), BTreeSet::new());
        for failure in [Failure::Once, Failure::Lost, Failure::Full] {
            for turn in 0.. {
                print!("\r{failure:?} {turn} ");
                alive.send(()).unwrap();
                // Caches fill up now and then, but a leak comes back every time.
                let tight = (0..8).find_map(|_| {
                    let before = allocated_bytes();
                    let call = run(&emulator, failure, turn, &scenario);
                    (allocated_bytes() <= before).then_some(call)
                });
                let Some(call) = tight.expect("it leaks host memory") else {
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
