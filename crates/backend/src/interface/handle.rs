//! The opaque pointers by which the CUDA driver and NVRTC identify their objects.
//!
//! Invariant: Rust never dereferences a handle, but only passes it back to the library that made
//! it.

use std::ffi::c_void;

/// An opaque handle of a C library, such as a `CUstream`. It does not keep its object alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub *mut c_void);

// SAFETY: Rust never dereferences the pointer, and the CUDA driver accepts its handles from any
// thread.
unsafe impl Send for Handle {}
// SAFETY: a shared handle can only be copied, which is sound because handles are `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    /// The handle of no object.
    pub const NULL: Self = Self(std::ptr::null_mut());
}

impl Default for Handle {
    fn default() -> Self {
        Self::NULL
    }
}
