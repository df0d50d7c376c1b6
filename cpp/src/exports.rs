//! The functions that the header calls. `include/nestra/host/abi.hpp` declares them.
//!
//! Each trusts the header to pass live handles, and pointers to values of the upload's type.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::slice;

use nestra_backend::error;
use nestra_backend::error::{ErrorKind, Result};

use crate::abi::{Call, Shape};
use crate::device::Device;
use crate::download::Owned;
use crate::upload::Upload;
use crate::value::panic_text;

/// The number of a kind in `nestra::ErrorKind`.
fn number(kind: ErrorKind) -> c_int {
    match kind {
        ErrorKind::Unavailable => 1,
        ErrorKind::InvalidArgument => 2,
        ErrorKind::Launch => 3,
        ErrorKind::OutOfMemory => 4,
        ErrorKind::InvalidData => 5,
        ErrorKind::Poisoned => 6,
        ErrorKind::DeviceLost => 7,
        ErrorKind::Kernel => 8,
        _ => 0,
    }
}

/// Runs `body`, and gives its error or panic to the header.
pub fn guarded<T>(call: *const Call, body: impl FnOnce(&Call) -> Result<T>) -> Option<T> {
    // SAFETY: the header's call outlives the function that it was passed to.
    let fields = unsafe { &*call };
    let outcome = catch_unwind(AssertUnwindSafe(|| body(fields)));
    let outcome = outcome.unwrap_or_else(|panic| Err(error!(Backend, "{}", panic_text(&*panic))));
    let report = |error: error::Error| {
        let text = error.to_string();
        // SAFETY: it takes the call that it is in, and copies the text.
        unsafe { (fields.report)(call, number(error.kind()), text.as_ptr(), text.len()) };
    };
    outcome.map_err(report).ok()
}

/// A buffer of the header's, which may be null if it is empty.
fn buffer(start: *mut u8, len: usize) -> Result<NonNull<u8>> {
    let start = NonNull::new(start).or((len == 0).then_some(NonNull::dangling()));
    start.ok_or_else(|| error!(InvalidArgument, "the host array of {len} bytes is null"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_upload(
    call: *const Call,
    shape: &'static Shape,
    state: *const c_void,
    host: *mut u8,
) -> Option<Box<Upload>> {
    // SAFETY: see the module's header.
    guarded(call, |call| unsafe {
        Upload::new(call, shape, state, host)
    })
    .map(Box::new)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_update(call: *const Call, of: &mut Upload, host: *mut u8) -> bool {
    // SAFETY: see the module's header.
    guarded(call, |call| unsafe { of.update(call, host) }).is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_download_into(
    call: *const Call,
    of: &Upload,
    host: *mut u8,
) -> bool {
    // SAFETY: see the module's header.
    guarded(call, |call| unsafe { of.download_into(call, host) }).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_download(
    call: *const Call,
    of: &Upload,
    root: &mut *mut u8,
) -> Option<Box<Owned>> {
    let mut owned = guarded(call, |call| of.download(call))?;
    *root = owned.image.as_mut_ptr();
    Some(Box::new(owned))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_value(call: *const Call, of: &Upload, out: *mut u8) -> bool {
    // SAFETY: `out` has the size of the root.
    let out = unsafe { slice::from_raw_parts_mut(out, of.root.values.bytes()) };
    guarded(call, |call| of.value(call, out)).is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_read(
    call: *const Call,
    of: &Upload,
    device: u64,
    host: *mut u8,
    len: usize,
) -> bool {
    // SAFETY: the user's array has that many bytes.
    let out = |start: NonNull<u8>| unsafe { slice::from_raw_parts_mut(start.as_ptr(), len) };
    guarded(call, |call| of.read(call, device, out(buffer(host, len)?))).is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_write(
    call: *const Call,
    of: &Upload,
    device: u64,
    host: *mut u8,
    len: usize,
) -> bool {
    // SAFETY: the user's array has that many bytes.
    let bytes = |start: NonNull<u8>| unsafe { slice::from_raw_parts(start.as_ptr(), len) };
    guarded(call, |call| {
        of.write(call, device, bytes(buffer(host, len)?))
    })
    .is_some()
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_root(of: &Upload) -> u64 {
    of.memory.address(0)
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_bytes(of: &Upload) -> usize {
    of.memory.bytes()
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_free(call: *const Call, upload: Box<Upload>) {
    guarded(call, |call| {
        upload.free(call);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_free_snapshot(_: Box<Owned>) {}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_synchronize(call: *const Call) -> bool {
    guarded(call, |call| Device::current(call)?.wait(call)).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_uploaded_bytes(call: *const Call, out: &mut usize) -> bool {
    let bytes = guarded(call, |call| Ok(Device::current(call)?.engine.live_bytes()));
    bytes.map(|bytes| *out = bytes).is_some()
}
