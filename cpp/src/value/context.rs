//! What the threads of one call share, above all the first thing that went wrong.

use std::any::Any;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use nestra_backend::error::{Error, ErrorKind};
use nestra_backend::{error, lock};
use nestra_engine::Engine;

use super::location::Location;
use crate::abi::Call;
use crate::address_space::AddressSpace;

/// Says that a walk has ended early. The cause is in the [`Context`], or is an exception that the
/// header has kept.
pub struct Failed;

pub type Outcome<T = ()> = Result<T, Failed>;

/// The error that stops the engine. [`Context::take_failure`] has the one to show.
impl From<Failed> for Error {
    fn from(_: Failed) -> Self {
        error!(InvalidArgument, "a `describe` failed")
    }
}

/// What is wrong with a value, and where.
pub struct Failure {
    pub kind: ErrorKind,
    pub location: Location,
    pub reason: String,
    /// The size that was too large, if that is the reason.
    pub bytes: Option<usize>,
}

/// Something that any thread of a walk may find out.
#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    #[inline]
    pub fn raise(&self) {
        // Threads that only read the flag do not fight over its cache line.
        if !self.is_raised() {
            self.0.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(Relaxed)
    }
}

pub struct Context {
    /// The address of the header's [`Call`], which takes exceptions from any thread.
    call: usize,
    /// The size of the device's memory, which bounds every array.
    pub limit: usize,
    /// The most threads that a walk may use.
    pub threads: usize,
    pub address_space: AddressSpace,
    failure: Mutex<Option<Failure>>,
    /// Whether a walk has met a pointer to a shared object.
    pub has_objects: Flag,
    /// Whether a walk has met an alias.
    pub has_aliases: Flag,
    /// Whether a walk has met arrays that touch or overlap.
    pub has_overlap: Flag,
    /// Whether a walk has run a description of the user's, whose counts may read any byte.
    pub has_described: Flag,
    /// How many values have not followed the pattern of their array.
    pub(super) deviations: AtomicUsize,
}

impl Context {
    pub fn new(call: &Call, engine: &Engine) -> Self {
        Self {
            call: std::ptr::from_ref(call).expose_provenance(),
            threads: engine.transfers().threads(),
            ..Self::without_call(engine.backend().info().memory_bytes)
        }
    }

    /// The context of a walk that the engine makes by itself. An exception only ends such a walk.
    pub fn without_call(limit: usize) -> Self {
        Self {
            call: 0,
            limit,
            threads: 1,
            address_space: AddressSpace::new(),
            failure: Mutex::new(None),
            has_objects: Flag::default(),
            has_aliases: Flag::default(),
            has_overlap: Flag::default(),
            has_described: Flag::default(),
            deviations: AtomicUsize::new(0),
        }
    }

    /// The call in which callbacks leave their exceptions, or null.
    #[inline(always)]
    pub(super) fn call(&self) -> *const Call {
        std::ptr::with_exposed_provenance(self.call)
    }

    /// Keeps a failure, unless there has been one before.
    #[cold]
    pub fn fail(&self, kind: ErrorKind, location: Location, reason: String) -> Failed {
        self.keep(Failure {
            kind,
            location,
            reason,
            bytes: None,
        })
    }

    #[cold]
    pub(super) fn keep(&self, failure: Failure) -> Failed {
        lock(&self.failure).get_or_insert(failure);
        Failed
    }

    pub fn take_failure(&self) -> Option<Failure> {
        lock(&self.failure).take()
    }
}

/// The message for a panic that was caught before it could reach C++.
pub fn panic_text(panic: &(dyn Any + Send)) -> String {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let text = owned.or(panic.downcast_ref().copied()).unwrap_or("a panic");
    format!("this is a bug in nestra: {text}")
}
