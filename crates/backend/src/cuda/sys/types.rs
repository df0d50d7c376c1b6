//! The constants and structs of `cuda.h` that nestra uses.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use super::bindings::{c_struct, constants};

/// A `CUresult`.
pub type Status = c_int;

constants! {
    OUT_OF_MEMORY: Status = 2, CUDA_ERROR_OUT_OF_MEMORY;
    NOT_INITIALIZED: Status = 3, CUDA_ERROR_NOT_INITIALIZED;
    DEINITIALIZED: Status = 4, CUDA_ERROR_DEINITIALIZED;
    STUB_LIBRARY: Status = 34, CUDA_ERROR_STUB_LIBRARY;
    NO_DEVICE: Status = 100, CUDA_ERROR_NO_DEVICE;
    INVALID_CONTEXT: Status = 201, CUDA_ERROR_INVALID_CONTEXT;
    NOT_FOUND: Status = 500, CUDA_ERROR_NOT_FOUND;
    LAUNCH_OUT_OF_RESOURCES: Status = 701, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    CONTEXT_IS_DESTROYED: Status = 709, CUDA_ERROR_CONTEXT_IS_DESTROYED;
    CAPTURE_UNSUPPORTED: Status = 900, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    CAPTURE_IMPLICIT: Status = 906, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    CAPTURED_EVENT: Status = 907, CUDA_ERROR_CAPTURED_EVENT;
    CAPTURE_MODE_RELAXED: c_int = 2, CU_STREAM_CAPTURE_MODE_RELAXED;
    CAPTURE_STATUS_NONE: c_int = 0, CU_STREAM_CAPTURE_STATUS_NONE;
    ATTRIBUTE_INTEGRATED: c_int = 18, CU_DEVICE_ATTRIBUTE_INTEGRATED;
    ATTRIBUTE_MAJOR: c_int = 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    ATTRIBUTE_MINOR: c_int = 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
    ATTRIBUTE_SHARED_OPT_IN: c_int = 97, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
    ATTRIBUTE_HOST_REGISTER: c_int = 99, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED;
    ATTRIBUTE_VIRTUAL_MEMORY: c_int = 102, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    ATTRIBUTE_MEMORY_POOLS: c_int = 115, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
    POINTER_BUFFER_ID: c_int = 7, CU_POINTER_ATTRIBUTE_BUFFER_ID;
    FUNCTION_MAX_THREADS: c_int = 0, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    FUNCTION_STATIC_SHARED: c_int = 1, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
    FUNCTION_LOCAL_BYTES: c_int = 3, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
    FUNCTION_MAX_DYNAMIC_SHARED: c_int = 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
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

/// A `CUmemAllocationProp`: the kind and location of memory to allocate.
#[repr(C)]
pub struct AllocationProperties {
    allocation_type: c_int,
    handle_types: c_int,
    location_type: c_int,
    location_id: c_int,
    reserved: [u64; 2],
}

impl AllocationProperties {
    /// Describes ordinary device memory on `device`.
    pub(crate) fn on(device: c_int) -> Self {
        Self {
            allocation_type: ALLOCATION_PINNED,
            handle_types: HANDLE_NONE,
            location_type: LOCATION_DEVICE,
            location_id: device,
            reserved: [0; 2],
        }
    }
}

c_struct!(AllocationProperties, "CUmemAllocationProp" {
    allocation_type: "type", handle_types: "requestedHandleTypes",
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
    /// Lets `device` read and write a mapping.
    pub(crate) fn read_write(device: c_int) -> Self {
        Self {
            location_type: LOCATION_DEVICE,
            location_id: device,
            flags: ACCESS_READ_WRITE,
        }
    }
}

c_struct!(AccessDescription, "CUmemAccessDesc" {
    location_type: "location.type", location_id: "location.id", flags: "flags"
});

/// The source or the destination of a [`Memcpy2d`].
#[repr(C)]
pub struct Endpoint {
    origin: [usize; 2],
    memory_type: c_int,
    host: *mut c_void,
    device: u64,
    array: *mut c_void,
    pitch: usize,
}

impl Endpoint {
    /// Describes rows in host memory that start `pitch` bytes apart, the first at `start`.
    pub(crate) fn host(start: *mut c_void, pitch: usize) -> Self {
        Self::new(MEMORY_HOST, start, 0, pitch)
    }

    /// Describes rows in device memory that start `pitch` bytes apart, the first at `address`.
    pub(crate) fn device(address: u64, pitch: usize) -> Self {
        Self::new(MEMORY_DEVICE, null_mut(), address, pitch)
    }

    fn new(memory_type: c_int, host: *mut c_void, device: u64, pitch: usize) -> Self {
        Self {
            origin: [0; 2],
            memory_type,
            host,
            device,
            array: null_mut(),
            pitch,
        }
    }
}

/// A `CUDA_MEMCPY2D`, which copies `height` rows of `width` bytes each.
#[repr(C)]
pub struct Memcpy2d {
    pub(crate) from: Endpoint,
    pub(crate) to: Endpoint,
    pub(crate) width: usize,
    pub(crate) height: usize,
}

c_struct!(Memcpy2d, "CUDA_MEMCPY2D" {
    from.origin: "srcXInBytes", from.memory_type: "srcMemoryType", from.host: "srcHost",
    from.device: "srcDevice", from.array: "srcArray", from.pitch: "srcPitch",
    to.origin: "dstXInBytes", to.memory_type: "dstMemoryType", to.host: "dstHost",
    to.device: "dstDevice", to.array: "dstArray", to.pitch: "dstPitch",
    width: "WidthInBytes", height: "Height"
});
