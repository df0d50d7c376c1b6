//! The calls into the driver, the CUDA runtime and the C library that the engine does not make.
//!
//! Invariant: a [`Gpu`]'s context has been retained, so its handle stays valid even after a reset.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

use nestra_backend::cuda::Driver;
use nestra_backend::error::Result;
use nestra_backend::{Handle, cuda};

use crate::abi::Call;

/// The driver's statuses for a context that is gone: `CUDA_ERROR_DEINITIALIZED`,
/// `CUDA_ERROR_INVALID_CONTEXT` and `CUDA_ERROR_CONTEXT_IS_DESTROYED`.
const GONE: [c_int; 3] = [4, 201, 709];

/// What a call waits for: one `cudaStream_t` of the program's, or the whole device.
#[derive(Clone, Copy)]
pub struct Stream(Option<Handle>);

impl Stream {
    pub const ALL: Self = Self(None);

    pub fn is_all(self) -> bool {
        self.0.is_none()
    }

    pub fn of(call: &Call) -> Self {
        Self(call.has_stream.then_some(Handle(call.stream)))
    }
}

/// A GPU's primary context. `cudaDeviceReset` gives the context a new `id`.
pub(super) struct Gpu {
    driver: &'static Driver,
    context: Handle,
    id: u64,
    /// True for the first GPU. After a wait, a thread that had no context keeps this GPU's, which
    /// the CUDA runtime would choose too.
    is_default: bool,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self> {
        let (driver, mut device, mut context, mut id) = (Driver::get()?, 0, Handle::NULL, 0);
        // SAFETY: each call gets a writable place for its answer.
        unsafe {
            cuda!(driver, cuDeviceGet(&mut device, ordinal as c_int))?;
            cuda!(driver, cuDevicePrimaryCtxRetain(&mut context, device))?;
            cuda!(driver, cuCtxGetId(context, &mut id))?;
        }
        Ok(Self {
            driver,
            context,
            id,
            is_default: ordinal == 0,
        })
    }

    pub fn was_reset(&self) -> bool {
        let mut id = self.id;
        // SAFETY: `id` is writable, and by the invariant the handle is valid.
        let status = unsafe { (self.driver.cuCtxGetId)(self.context, &mut id) };
        GONE.contains(&status) || id != self.id
    }

    pub fn wait(&self, stream: Stream) -> Result<()> {
        let (driver, mut before) = (self.driver, Handle::NULL);
        // SAFETY: `before` is writable, the contexts are alive, and the stream is the caller's.
        unsafe {
            cuda!(driver, cuCtxGetCurrent(&mut before))?;
            if before != self.context {
                cuda!(driver, cuCtxSetCurrent(self.context))?;
            }
            let waited = driver.with_relaxed_capture(|| match stream.0 {
                Some(stream) => cuda!(driver, cuStreamSynchronize(stream)),
                None => cuda!(driver, cuCtxSynchronize()),
            });
            if before != self.context && !(self.is_default && before == Handle::NULL) {
                cuda!(driver, cuCtxSetCurrent(before))?;
            }
            waited
        }
    }
}

/// The number of the calling thread's current device, if it has one.
pub(super) fn current_ordinal(driver: &Driver) -> Option<usize> {
    let (mut context, mut ordinal) = (Handle::NULL, 0);
    // SAFETY: both are writable. A thread that has not used CUDA yet has no context, and asking
    // for its device would be an error that compute-sanitizer reports.
    let is_known = unsafe {
        (driver.cuCtxGetCurrent)(&mut context) == 0
            && context != Handle::NULL
            && (driver.cuCtxGetDevice)(&mut ordinal) == 0
    };
    is_known.then_some(ordinal as usize)
}

/// Takes the error of a call that the CUDA runtime has refused on this thread, if there is one.
pub(super) fn take_launch_error(call: &Call, is_emulated: bool) -> Option<String> {
    let text = call
        .launch_error
        .map(|take| take(is_emulated))
        .filter(|it| !it.is_null())?;
    // SAFETY: the text is a static string, of the runtime or of the header.
    Some(unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}

/// Has `function` run when the program ends, before those that were registered earlier.
pub fn at_exit(function: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the function stays.
    unsafe { libc::atexit(function) };
}
