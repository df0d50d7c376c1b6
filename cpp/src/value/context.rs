//! What the threads of one call share, its first fault above all.

use std::any::Any;
use std::sync::{Mutex, OnceLock};

use nestra_backend::error;
use nestra_backend::error::{Error, ErrorKind};
use nestra_backend::lock;

use nestra_engine::Engine;

use super::Location;
use crate::abi::Call;

/// The cause is in the [`Context`], or is an exception that the header has kept.
pub struct Failed;

pub type Outcome<T = ()> = Result<T, Failed>;

/// Stops the engine. [`Context::take_fault`] has the error to show.
impl From<Failed> for Error {
    fn from(_: Failed) -> Self {
        error!(InvalidArgument, "a `describe` failed")
    }
}

pub struct Fault {
    pub kind: ErrorKind,
    pub location: Location,
    pub words: String,
    /// The size that was too large, if that is the fault.
    pub bytes: Option<usize>,
}

pub struct Context {
    pub call: *const Call,
    /// The memory of the device.
    pub limit: usize,
    /// The most threads that a walk may use.
    pub threads: usize,
    fault: Mutex<Option<Fault>>,
    /// Set by a walk that met an object or an alias which it was not prepared for.
    pub shared: OnceLock<()>,
    /// Set by a survey that ran a description of the user's, whose counts may read any byte.
    pub described: OnceLock<()>,
}

// SAFETY: the header's `Call` takes exceptions from any thread.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(call: *const Call, engine: &Engine) -> Self {
        Self {
            call,
            threads: engine.transfers().threads(),
            ..Self::without_call(engine.backend().info().memory_bytes)
        }
    }

    /// The context of a walk that the engine makes by itself. An exception only ends such a walk.
    pub fn without_call(limit: usize) -> Self {
        Self {
            call: std::ptr::null(),
            limit,
            threads: 1,
            fault: Mutex::new(None),
            shared: OnceLock::new(),
            described: OnceLock::new(),
        }
    }

    /// Keeps the first fault.
    #[cold]
    pub fn fail(&self, kind: ErrorKind, location: Location, words: String) -> Failed {
        let bytes = None;
        self.keep(Fault {
            kind,
            location,
            words,
            bytes,
        })
    }

    #[cold]
    pub fn keep(&self, fault: Fault) -> Failed {
        lock(&self.fault).get_or_insert(fault);
        Failed
    }

    pub fn take_fault(&self) -> Option<Fault> {
        lock(&self.fault).take()
    }
}

pub fn panic_text(panic: &(dyn Any + Send)) -> String {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let text = owned.or(panic.downcast_ref().copied()).unwrap_or("a panic");
    format!("this is a bug in nestra: {text}")
}
