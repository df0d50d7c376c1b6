//! What the threads of one call share, above all the first thing that went wrong.

use std::any::Any;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use nestra_backend::error::{Error, ErrorKind};
use nestra_backend::{error, lock};
use nestra_engine::Engine;
use rustc_hash::FxHashMap;

use super::location::Location;
use crate::abi::{Call, Walk};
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

/// A `bool` that any thread of a walk may set, and that is never cleared.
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

/// What a walk must know of its device.
#[derive(Clone, Copy)]
pub struct DeviceFacts {
    /// The address of the engine, which identifies the device. After a reset, no other engine gets
    /// the same address.
    device: usize,
    ordinal: i32,
    /// The size of the device's memory.
    limit: usize,
}

impl DeviceFacts {
    pub fn of(engine: &Engine) -> Self {
        let info = engine.backend().info();
        Self {
            device: std::ptr::from_ref(engine).expose_provenance(),
            ordinal: info.ordinal.map_or(-1, |ordinal| ordinal as i32),
            limit: info.memory_bytes,
        }
    }
}

/// The state that all walks of one call into the library share.
pub struct Context {
    /// The address of the header's [`Call`], which takes exceptions from any thread.
    call: usize,
    /// What the header is told of the running walk. The second entry is for a walk that is
    /// recorded.
    walks: [Walk; 2],
    is_recording: AtomicBool,
    /// The size of the device's memory, which bounds every array.
    pub limit: usize,
    /// The most threads that a walk may use.
    pub threads: usize,
    pub address_space: AddressSpace,
    failure: Mutex<Option<Failure>>,
    /// The host addresses of what `get()` will point to, in a walk for an upload.
    pub pointee: Range<usize>,
    /// Whether a pointer or an array inside the value also leads to the `pointee`.
    pub is_pointee_shared: Flag,
    /// Whether a walk has met a pointer to a shared object.
    pub has_objects: Flag,
    /// Whether a walk has met an alias.
    pub has_aliases: Flag,
    /// Whether a walk has met arrays that touch or overlap.
    pub has_overlap: Flag,
    /// Whether a walk has run a description of the user's, whose counts may read any byte.
    pub has_described: Flag,
    /// In a download, the device pointer that an `f.resident` must have, by its host pointer. It is `None`
    /// if that is unknown, as when several residents were uploaded from there.
    pub residents: FxHashMap<usize, Option<u64>>,
    /// How many values have not followed the pattern of their array.
    pub(super) deviations: AtomicUsize,
}

impl Context {
    pub fn new(call: &Call, engine: &Engine) -> Self {
        let (plain, threads) = (
            Self::without_call(DeviceFacts::of(engine)),
            engine.transfers().threads(),
        );
        Self {
            call: std::ptr::from_ref(call).expose_provenance(),
            walks: plain.walks.map(|walk| Walk { threads, ..walk }),
            threads,
            ..plain
        }
    }

    /// The context of a walk that the engine makes by itself. An exception only ends such a walk.
    pub fn without_call(device_facts: DeviceFacts) -> Self {
        let walk = |is_recorded| Walk {
            device: device_facts.device,
            ordinal: device_facts.ordinal,
            threads: 1,
            is_recorded,
            ..Walk::default()
        };
        Self {
            call: 0,
            walks: [false, true].map(walk),
            is_recording: AtomicBool::new(false),
            limit: device_facts.limit,
            threads: 1,
            address_space: AddressSpace::new(),
            failure: Mutex::new(None),
            pointee: 0..0,
            is_pointee_shared: Flag::default(),
            has_objects: Flag::default(),
            has_aliases: Flag::default(),
            has_overlap: Flag::default(),
            has_described: Flag::default(),
            residents: FxHashMap::default(),
            deviations: AtomicUsize::new(0),
        }
    }

    #[cold]
    pub(super) fn resident_pointer(&self, host: usize) -> Option<u64> {
        *self.residents.get(&host)?
    }

    /// Notes an alias or a pointer to an object that is not the root itself, and leads to `address`.
    #[inline(always)]
    pub fn note_pointer(&self, address: usize) {
        if address.wrapping_sub(self.pointee.start) < self.pointee.len() {
            self.is_pointee_shared.raise();
        }
    }

    pub fn device_facts(&self) -> DeviceFacts {
        let (
            Walk {
                device, ordinal, ..
            },
            limit,
        ) = (self.walks[0], self.limit);
        DeviceFacts {
            device,
            ordinal,
            limit,
        }
    }

    /// Prepares the context for walks that also describe the verified copy in `buffer`.
    pub fn with_copy(mut self, buffer: &[u8]) -> Self {
        (self.walks[0].copy_start, self.walks[0].copy_bytes) =
            (buffer.as_ptr().addr(), buffer.len());
        self
    }

    /// Prepares the context for walks that describe nothing but one host mirror.
    pub fn on_mirror(mut self) -> Self {
        static MIRRORS: AtomicU64 = AtomicU64::new(1);
        let walk = &mut self.walks[0];
        (walk.copy_bytes, walk.is_mirror) = (usize::MAX, true);
        walk.number = MIRRORS.fetch_add(1, Relaxed);
        self
    }

    /// Prepares the context for a walk over a host value beside a host mirror.
    pub fn following_device(mut self) -> Self {
        self.walks[0].follows_device = true;
        self
    }

    /// Runs the walk that records a description. No other walk uses the context meanwhile.
    pub fn while_recording<R>(&self, walk: impl FnOnce() -> R) -> R {
        self.is_recording.store(true, Relaxed);
        let result = walk();
        self.is_recording.store(false, Relaxed);
        result
    }

    #[inline(always)]
    pub(super) fn walk(&self) -> &Walk {
        &self.walks[usize::from(self.is_recording.load(Relaxed))]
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
