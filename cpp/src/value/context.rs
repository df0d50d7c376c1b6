//! What the threads of one call share, its first fault above all.

use std::any::Any;
use std::sync::{Mutex, OnceLock};

use nestra_backend::error;
use nestra_backend::error::{Error, ErrorKind};
use nestra_backend::lock;

use super::Path;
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
    pub path: Path,
    pub words: String,
}

pub struct Context {
    pub call: *const Call,
    /// The memory of the device.
    pub limit: usize,
    fault: Mutex<Option<Fault>>,
    /// Set by a walk that met an object or an alias which it was not prepared for.
    pub shared: OnceLock<()>,
    /// Set by a survey that ran a description of the user's, whose counts may read any byte.
    pub described: OnceLock<()>,
}

// SAFETY: the header's `Call` takes exceptions from any thread.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(call: *const Call, limit: usize) -> Self {
        Self {
            call,
            limit,
            fault: Mutex::new(None),
            shared: OnceLock::new(),
            described: OnceLock::new(),
        }
    }

    /// Keeps the first fault.
    #[cold]
    pub fn fail(&self, kind: ErrorKind, path: Path, words: String) -> Failed {
        lock(&self.fault).get_or_insert(Fault { kind, path, words });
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
