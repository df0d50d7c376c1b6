//! One open device: its memory, its streams, and waiting for its launches.
//!
//! This is where the heap, the fault record and the transfers meet, so this folder may use `builtins`,
//! `heap`, `fault`, `transfer`, `plan` and `mirror`. It knows values only as `DeviceValue`s.

mod buffer;
mod copies;
mod header_kernel;
mod heap;
mod last_uses;
mod ownership;
mod row_headers;
mod stream;
mod wait;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use nestra_backend::Backend;
use nestra_backend::error::Result;
use nestra_backend::settings::setting;

pub use self::buffer::Buffer;
pub use self::copies::{Duplicate, Pointers, Stretch};
pub(crate) use self::heap::Idle;

use self::header_kernel::HeaderKernel;
pub use self::ownership::OwnershipLock;
pub(crate) use self::row_headers::RowHeaders;
pub use self::stream::Stream;
pub use self::wait::LaunchRequest;
use crate::builtins::{self, Builtin, gather, scatter};
use crate::fault::{Faults, Link};
use crate::heap::Heap;
use crate::transfer::Transfers;

/// The most stack that a CUDA thread can have.
const MAX_STACK_BYTES: usize = 512 << 10;

/// Everything that the handles of one device share.
pub struct Engine {
    pub(crate) heap: Heap,
    pub(crate) faults: Faults,
    pub(crate) scatter: Builtin,
    copies: Builtin,
    /// The kernels that walk a value, for a value that has no heap blocks.
    pub(crate) gather_without_heap: Builtin,
    /// Frees wait on this stream for the streams that still use their memory, so that no launch has
    /// to. It is made together with the device's first stream.
    free_stream: OnceLock<Arc<dyn nestra_backend::Stream>>,
    streams_made: AtomicU64,
    header_kernel: HeaderKernel,
    ownership: Mutex<()>,
    transfers: Arc<Transfers>,
    uploaded_bytes: AtomicUsize,
}

impl Engine {
    /// Starts an engine on `backend`, with the limits that the environment sets.
    pub fn new(backend: Arc<dyn Backend>) -> Result<Arc<Self>> {
        let engine = Self::without_row_kernel(backend)?;
        engine.header_kernel.preload(&engine.transfers);
        Ok(engine)
    }

    /// Like [`new`](Self::new), for a front end whose runs are never rows with headers. It saves loading
    /// the kernel that builds those.
    pub fn without_row_kernel(backend: Arc<dyn Backend>) -> Result<Arc<Self>> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = setting("NESTRA_THREADS", 1 << 16)?.unwrap_or(cores);
        let engine = Self::with_threads(backend, threads);
        if let Some(mebibytes) = setting("NESTRA_PINNED_MIB", 1 << 30)? {
            engine.transfers.set_pinned_limit(mebibytes << 20)?;
        }
        Ok(engine)
    }

    /// Starts an engine whose transfers use at most `threads` threads.
    pub fn with_threads(backend: Arc<dyn Backend>, threads: usize) -> Arc<Self> {
        let transfers = Arc::new(Transfers::new(backend, threads));
        Arc::new(Self {
            heap: Heap::new(transfers.clone()),
            faults: Faults::default(),
            scatter: Builtin::new(&scatter::PROGRAM, None),
            copies: Builtin::new(&builtins::copies::PROGRAM, None),
            gather_without_heap: Builtin::new(&gather::PROGRAM, None),
            free_stream: OnceLock::new(),
            streams_made: AtomicU64::new(0),
            header_kernel: HeaderKernel::new(),
            ownership: Mutex::default(),
            transfers,
            uploaded_bytes: AtomicUsize::new(0),
        })
    }

    /// The GPU or the emulator.
    #[inline]
    pub fn backend(&self) -> &dyn Backend {
        &*self.transfers.backend
    }

    /// The limits of transfers, and copies of plain bytes.
    #[inline]
    pub fn transfers(&self) -> &Transfers {
        &self.transfers
    }

    /// The device memory that [`Buffer`]s hold now.
    pub fn uploaded_bytes(&self) -> usize {
        self.uploaded_bytes.load(Relaxed)
    }

    /// Gives each thread of later launches `bytes` of stack.
    pub fn set_stack_limit(&self, bytes: usize) -> Result<()> {
        if !(1..MAX_STACK_BYTES).contains(&bytes) {
            return Err(nestra_backend::error!(
                InvalidArgument,
                "a stack limit of {bytes} bytes is not above 0 and below {MAX_STACK_BYTES}"
            ));
        }
        self.backend().set_stack_limit(bytes)
    }

    /// A link for one more module, which has this many kernels. It has no heap until
    /// [`link_heap`](Self::link_heap) adds that.
    pub fn link(&self, kernels: usize) -> Result<Link> {
        self.faults.link(self.backend(), kernels)
    }

    /// Whether the engine may launch kernels of its own to save time. The emulator needs a C++ compiler for
    /// those, which a program that has no kernels must not be asked for.
    pub(crate) fn has_kernels(&self) -> bool {
        self.backend().info().ordinal.is_some() || self.faults.record.get().is_some()
    }

    /// Whether the device has ever had a stream besides the main one.
    #[inline]
    pub fn has_streams(&self) -> bool {
        self.free_stream.get().is_some()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Kernels that are still queued may need the heap, its thread and the fault record.
        if self.faults.record.get().is_some() {
            let _ = self.backend().wait();
        }
        self.print_unreported_fault();
    }
}
