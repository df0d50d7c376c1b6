//! The CUDA driver's functions, loaded at run time. Nothing here is newer than CUDA 12.0.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use super::declare::{bind, constants, mirror};
use super::library;
use super::rectangle::Rectangle;
use crate::Handle;
use crate::error;
use crate::error::{Error, Result};

/// A `CUresult`.
pub type Status = c_int;

constants! {
    OUT_OF_MEMORY: Status = 2, CUDA_ERROR_OUT_OF_MEMORY;
    STUB_LIBRARY: Status = 34, CUDA_ERROR_STUB_LIBRARY;
    NO_DEVICE: Status = 100, CUDA_ERROR_NO_DEVICE;
    LAUNCH_OUT_OF_RESOURCES: Status = 701, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    NOT_SUPPORTED: Status = 801, CUDA_ERROR_NOT_SUPPORTED;
    ATTRIBUTE_MAJOR: c_int = 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    ATTRIBUTE_MINOR: c_int = 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
    ATTRIBUTE_SHARED_OPT_IN: c_int = 97, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
    ATTRIBUTE_VIRTUAL_MEMORY: c_int = 102, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    FUNCTION_MAX_THREADS: c_int = 0, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    FUNCTION_STATIC_SHARED: c_int = 1, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
    FUNCTION_MAX_DYNAMIC_SHARED: c_int = 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    POOL_INTERNAL_DEPENDENCIES: c_int = 3, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
    POOL_RELEASE_THRESHOLD: c_int = 4, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    POOL_RESERVED: c_int = 5, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
    POOL_USED: c_int = 7, CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
    LIMIT_STACK_SIZE: c_int = 0, CU_LIMIT_STACK_SIZE;
    STREAM_NON_BLOCKING: c_uint = 1, CU_STREAM_NON_BLOCKING;
    EVENT_DISABLE_TIMING: c_uint = 2, CU_EVENT_DISABLE_TIMING;
    HOST_DEVICE_MAP: c_uint = 2, CU_MEMHOSTREGISTER_DEVICEMAP;
    ALLOCATION_PINNED: c_int = 1, CU_MEM_ALLOCATION_TYPE_PINNED;
    HANDLE_NONE: c_int = 0, CU_MEM_HANDLE_TYPE_NONE;
    LOCATION_DEVICE: c_int = 1, CU_MEM_LOCATION_TYPE_DEVICE;
    MEMORY_HOST: c_int = 1, CU_MEMORYTYPE_HOST;
    MEMORY_DEVICE: c_int = 2, CU_MEMORYTYPE_DEVICE;
    ACCESS_READ_WRITE: c_int = 3, CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

/// A `CUmemAllocationProp`.
pub type AllocationProperties = Properties<2>;
/// A `CUmemPoolProps`.
pub type PoolProperties = Properties<9>;

/// What kind of memory to make. The words that follow the location stay zero.
#[repr(C)]
pub struct Properties<const WORDS: usize> {
    allocation_type: c_int,
    handle_types: c_int,
    location_type: c_int,
    location_id: c_int,
    reserved: [u64; WORDS],
}

impl<const WORDS: usize> Properties<WORDS> {
    /// Ordinary memory on `device`.
    pub(super) fn on(device: c_int) -> Self {
        Self {
            allocation_type: ALLOCATION_PINNED,
            handle_types: HANDLE_NONE,
            location_type: LOCATION_DEVICE,
            location_id: device,
            reserved: [0; WORDS],
        }
    }
}

mirror!(AllocationProperties, "CUmemAllocationProp" {
    allocation_type: "type", handle_types: "requestedHandleTypes",
    location_type: "location.type", location_id: "location.id"
});
mirror!(PoolProperties, "CUmemPoolProps" {
    allocation_type: "allocType", handle_types: "handleTypes",
    location_type: "location.type", location_id: "location.id"
});

/// A `CUmemAccessDesc`.
#[repr(C)]
pub struct AccessDescription {
    location_type: c_int,
    location_id: c_int,
    flags: c_int,
}

impl AccessDescription {
    pub(super) fn read_write(device: c_int) -> Self {
        Self {
            location_type: LOCATION_DEVICE,
            location_id: device,
            flags: ACCESS_READ_WRITE,
        }
    }
}

mirror!(AccessDescription, "CUmemAccessDesc" {
    location_type: "location.type", location_id: "location.id", flags: "flags"
});

bind! {
    /// The driver's functions, under the names that it exports.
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
        cuCtxSetLimit(c_int, usize);
        cuStreamCreate(*mut Handle, c_uint);
        cuStreamDestroy_v2(Handle);
        cuStreamSynchronize(Handle);
        cuStreamQuery(Handle);
        cuStreamWaitEvent(Handle, Handle, c_uint);
        cuEventCreate(*mut Handle, c_uint);
        cuEventDestroy_v2(Handle);
        cuEventRecord(Handle, Handle);
        cuEventSynchronize(Handle);
        cuMemGetInfo_v2(*mut usize, *mut usize);
        cuMemPoolCreate(*mut Handle, *const PoolProperties);
        cuMemPoolDestroy(Handle);
        cuMemPoolSetAttribute(Handle, c_int, *mut c_void);
        cuMemPoolGetAttribute(Handle, c_int, *mut c_void);
        cuMemPoolTrimTo(Handle, usize);
        cuMemAllocFromPoolAsync(*mut u64, usize, Handle, Handle);
        cuMemFreeAsync(u64, Handle);
        cuMemAlloc_v2(*mut u64, usize);
        cuMemFree_v2(u64);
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
        cuMemcpy2DAsync_v2(*const Rectangle, Handle);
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

/// Calls a driver function, and turns a failure into an error that names it.
#[macro_export]
macro_rules! cuda {
    ($driver:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $driver.check(stringify!($function), ($driver.$function)($($argument),*))
    };
}

impl Driver {
    /// The initialised driver. The error is `Unavailable` only if there is no driver or no GPU.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        DRIVER
            .get_or_init(Self::start)
            .as_ref()
            .map_err(Error::clone)
    }

    fn start() -> Result<Self> {
        let driver = Self::bind(library::driver()?).map_err(|cause| {
            error!(
                Backend,
                "the CUDA driver is too old ({cause}); nestra needs one for CUDA 12.0 or later"
            )
        })?;
        // SAFETY: takes no pointers.
        match unsafe { (driver.cuInit)(0) } {
            NO_DEVICE => Err(error!(Unavailable, "the CUDA driver finds no GPU")),
            STUB_LIBRARY => Err(error!(
                Unavailable,
                "libcuda.so.1 is the toolkit's stub, not a driver; install NVIDIA's driver"
            )),
            status => driver.check("cuInit", status).map(|()| driver),
        }
    }

    /// The one place where a status becomes an error.
    #[inline]
    pub fn check(&self, call: &str, status: Status) -> Result<()> {
        match status {
            0 => Ok(()),
            NOT_SUPPORTED if call == "cuMemPoolCreate" => Err(error!(
                Backend,
                "the GPU has no stream-ordered memory pools, which nestra needs. Some virtual GPUs \
                 lack them ({})",
                self.explain(call, status)
            )),
            _ => Err(self.explain(call, status)),
        }
    }

    #[cold]
    fn explain(&self, call: &str, status: Status) -> Error {
        let [name, words] = [self.cuGetErrorName, self.cuGetErrorString].map(|lookup| {
            let mut text = std::ptr::null();
            // SAFETY: `text` is writable. On success it points to a static C string.
            unsafe { (lookup(status, &mut text) == 0).then(|| CStr::from_ptr(text)) }
                .map_or("unknown".into(), CStr::to_string_lossy)
        });
        let cause = format!("{words} ({name}, {status}, from {call})");
        match (status, super::crashes::advice(status)) {
            (OUT_OF_MEMORY, _) => error!(OutOfMemory, "{cause}"),
            (LAUNCH_OUT_OF_RESOURCES, _) => error!(Launch, "{cause}"),
            (_, Some(advice)) => error!(DeviceLost, "device lost: {cause}.\n{advice}"),
            _ => error!(Backend, "{cause}"),
        }
    }
}
