//! The CUDA driver's functions, loaded at run time, and the errors that their statuses become.
//! Nothing here is newer than CUDA 12.0.
//!
//! Invariant: a `Driver` is handed out only after `cuInit` has succeeded, and its library stays
//! loaded until the process ends.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use super::bindings::functions;
use super::types::*;
use super::{library, sticky_errors};
use crate::Handle;
use crate::error;
use crate::error::{Error, Result};
use crate::process::{PerProcess, Process};

functions! {
    /// The driver's functions, under the names that the library exports.
    pub struct Driver {
        cuInit(c_uint);
        cuDriverGetVersion(*mut c_int);
        cuGetErrorName(Status, *mut *const c_char);
        cuGetErrorString(Status, *mut *const c_char);
        cuDeviceGetCount(*mut c_int);
        cuDeviceGet(*mut c_int, c_int);
        cuDeviceGetName(*mut c_char, c_int, c_int);
        cuDeviceGetAttribute(*mut c_int, c_int, c_int);
        cuDeviceTotalMem_v2(*mut usize, c_int);
        cuDevicePrimaryCtxRetain(*mut Handle, c_int);
        cuCtxGetCurrent(*mut Handle);
        cuCtxSetCurrent(Handle);
        cuCtxGetDevice(*mut c_int);
        cuCtxGetId(Handle, *mut u64);
        cuCtxSynchronize();
        cuCtxGetLimit(*mut usize, c_int);
        cuCtxSetLimit(c_int, usize);
        cuStreamCreate(*mut Handle, c_uint);
        cuStreamDestroy_v2(Handle);
        cuStreamSynchronize(Handle);
        cuStreamQuery(Handle);
        cuStreamWaitEvent(Handle, Handle, c_uint);
        cuStreamIsCapturing(Handle, *mut c_int);
        cuThreadExchangeStreamCaptureMode(*mut c_int);
        cuEventCreate(*mut Handle, c_uint);
        cuEventDestroy_v2(Handle);
        cuEventRecord(Handle, Handle);
        cuEventSynchronize(Handle);
        cuEventQuery(Handle);
        cuEventElapsedTime(*mut f32, Handle, Handle);
        cuMemGetInfo_v2(*mut usize, *mut usize);
        cuMemFreeAsync(u64, Handle);
        cuMemAlloc_v2(*mut u64, usize);
        cuMemFree_v2(u64);
        cuPointerGetAttributes(c_uint, *mut c_int, *mut *mut c_void, u64);
        cuMemGetAllocationGranularity(*mut usize, *const AllocationProperties, c_int);
        cuMemAddressReserve(*mut u64, usize, usize, u64, u64);
        cuMemAddressFree(u64, usize);
        cuMemCreate(*mut u64, usize, *const AllocationProperties, u64);
        cuMemRelease(u64);
        cuMemMap(u64, usize, usize, u64, u64);
        cuMemUnmap(u64, usize);
        cuMemSetAccess(u64, usize, *const AccessDescription, usize);
        cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
        cuMemHostRegister_v2(*mut c_void, usize, c_uint);
        cuMemHostUnregister(*mut c_void);
        cuMemHostGetDevicePointer_v2(*mut u64, *mut c_void, c_uint);
        cuMemFreeHost(*mut c_void);
        cuMemcpyHtoDAsync_v2(u64, *const c_void, usize, Handle);
        cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle);
        cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
        cuMemcpy2DAsync_v2(*const Memcpy2d, Handle);
        cuMemsetD8Async(u64, u8, usize, Handle);
        cuModuleLoadData(*mut Handle, *const c_void);
        cuModuleUnload(Handle);
        cuModuleGetFunction(*mut Handle, Handle, *const c_char);
        cuModuleGetGlobal_v2(*mut u64, *mut usize, Handle, *const c_char);
        cuFuncGetAttribute(*mut c_int, c_int, Handle);
        cuFuncSetAttribute(Handle, c_int, c_int);
        cuLaunchKernel(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
            *mut *mut c_void, *mut *mut c_void
        );
    }
}

/// The process in which nestra has initialised CUDA.
static INITIALISED_IN: OnceLock<Process> = OnceLock::new();

const FORK_ADVICE: &str = "CUDA cannot be used in a forked child of a process that has used it. Fork \
    before the first use of the GPU, or start the child with `exec`, or use the emulator in the child";

/// Calls a driver function, and turns a failure into an error that names the function. In a forked
/// child, the result is an error and the function is not called.
#[macro_export]
macro_rules! cuda {
    ($driver:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $crate::cuda::Driver::check_process() {
            Ok(()) => $driver.check(stringify!($function), ($driver.$function)($($argument),*)),
            Err(forked) => Err(forked),
        }
    };
}

impl Driver {
    /// Returns the driver, which the first call loads and initialises. The error is `Unavailable`
    /// only if there is no driver or no GPU.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: PerProcess<OnceLock<Result<Driver>>> = PerProcess::new();
        Self::check_process()?;
        let driver = DRIVER.get().get_or_init(Self::load);
        driver.as_ref().map_err(Error::clone)
    }

    /// Fails if the caller is a forked child of the process in which nestra initialised CUDA.
    #[inline]
    pub fn check_process() -> Result<()> {
        match INITIALISED_IN.get() {
            Some(process) if !process.is_current() => Err(error!(WrongDevice, "{FORK_ADVICE}")),
            _ => Ok(()),
        }
    }

    /// Runs `calls` with this thread in CUDA's relaxed capture mode.
    ///
    /// While any thread captures a graph in the default mode, CUDA forbids all threads to allocate
    /// or to synchronize, and such a call ruins the capture. The relaxed mode lifts that ban for
    /// calls that do not touch the captured streams.
    #[inline]
    pub fn with_relaxed_capture<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: `mode` is writable.
        unsafe { cuda!(self, cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        let result = calls();
        if mode != CAPTURE_MODE_RELAXED {
            // SAFETY: `mode` is writable.
            unsafe { cuda!(self, cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        }
        result
    }

    fn load() -> Result<Self> {
        let driver = Self::bind(library::driver()?).map_err(|cause| {
            error!(
                Backend,
                "the CUDA driver is too old ({cause}); nestra needs one for CUDA 12.0 or later"
            )
        })?;
        // SAFETY: the call takes no pointers.
        match unsafe { (driver.cuInit)(0) } {
            NO_DEVICE => Err(error!(
                Unavailable,
                "the CUDA driver finds no GPU. Check that `nvidia-smi` lists one, and that \
                 CUDA_VISIBLE_DEVICES does not hide it"
            )),
            STUB_LIBRARY => Err(error!(
                Unavailable,
                "libcuda.so.1 is the toolkit's stub, not a driver; install NVIDIA's driver"
            )),
            // Other code has initialised CUDA, and then forked.
            NOT_INITIALIZED => Err(error!(
                WrongDevice,
                "{}. {FORK_ADVICE}",
                driver.to_error("cuInit", NOT_INITIALIZED)
            )),
            0 => {
                INITIALISED_IN.get_or_init(Process::current);
                Ok(driver)
            }
            status => Err(error!(
                Backend,
                "the CUDA driver does not start: {}. Check that `nvidia-smi` works. After an update of the \
                 driver, restart the machine",
                driver.to_error("cuInit", status)
            )),
        }
    }

    /// Turns the `status` of the function `call` into a result. Every driver error is made here.
    #[inline]
    pub fn check(&self, call: &str, status: Status) -> Result<()> {
        match status {
            0 => Ok(()),
            _ => Err(self.to_error(call, status)),
        }
    }

    #[cold]
    fn to_error(&self, call: &str, status: Status) -> Error {
        let [name, description] = [self.cuGetErrorName, self.cuGetErrorString].map(|lookup| {
            let mut text = std::ptr::null();
            // SAFETY: `text` is writable. On success it points to a static C string.
            unsafe { (lookup(status, &mut text) == 0).then(|| CStr::from_ptr(text)) }
                .map_or("unknown".into(), CStr::to_string_lossy)
        });
        let cause = format!("{description} ({name}, {status}, from {call})");
        match (status, sticky_errors::advice(status)) {
            (OUT_OF_MEMORY, _) => error!(OutOfMemory, "{cause}"),
            (NOT_FOUND, _) => error!(Compile, "{cause}"),
            (LAUNCH_OUT_OF_RESOURCES, _) => error!(Launch, "{cause}"),
            (CAPTURE_UNSUPPORTED..=CAPTURED_EVENT, _) => error!(
                Backend,
                "{cause}. A stream is being captured into a CUDA graph, and this call cannot avoid \
                 that stream. Make the call before or after the capture, or give it another stream"
            ),
            (_, Some(advice)) => error!(DeviceLost, "device lost: {cause}.\n{advice}"),
            _ => error!(Backend, "{cause}"),
        }
    }
}
