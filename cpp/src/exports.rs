//! The functions that the C++ headers call for uploads. Their declarations in
//! `include/nestra/host/abi.hpp` are generated from this file.
//!
//! Each function trusts the headers to pass live handles, and pointers to values of the upload's
//! type.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::slice;

use nestra_backend::error;
use nestra_backend::error::{Error, ErrorKind, Result};

use crate::abi::{self, Call, Coordinates, DeviceAddress, ErrorReport, Int128, Shape, Text};
use crate::device::Device;
use crate::download::HostCopy;
use crate::upload::Upload;
use crate::value::panic_text;

fn abi_kind(kind: ErrorKind) -> abi::ErrorKind {
    match kind {
        ErrorKind::Unavailable => abi::ErrorKind::Unavailable,
        ErrorKind::InvalidArgument => abi::ErrorKind::InvalidArgument,
        ErrorKind::Launch => abi::ErrorKind::Launch,
        ErrorKind::OutOfMemory => abi::ErrorKind::OutOfMemory,
        ErrorKind::InvalidData => abi::ErrorKind::InvalidData,
        ErrorKind::Poisoned => abi::ErrorKind::Poisoned,
        ErrorKind::DeviceLost => abi::ErrorKind::DeviceLost,
        ErrorKind::Kernel => abi::ErrorKind::Kernel,
        _ => abi::ErrorKind::Backend,
    }
}

/// Gives `error` to the header, which throws it after the library has returned.
fn report(call: *const Call, error: &Error) {
    let text = |text: Option<&str>| Text {
        start: text.map_or(ptr::null(), |text| text.as_ptr().cast()),
        length: text.map_or(0, str::len),
    };
    let coordinates = |[x, y, z]: [u32; 3]| Coordinates { x, y, z };
    let (message, bytes) = (error.to_string(), error.bytes());
    let (block, thread) = (
        error.block().map(coordinates),
        error.thread().map(coordinates),
    );
    let index = error.index().map(|index| Int128 {
        low: index as u64,
        high: (index >> 64) as i64,
    });
    let report = ErrorReport {
        kind: abi_kind(error.kind()),
        message: text(Some(&message)),
        path: text(error.path()),
        index: index.as_ref(),
        block: block.as_ref(),
        thread: thread.as_ref(),
        bytes: bytes.as_ref(),
    };
    // SAFETY: the header's call outlives the function that it was passed to. The callback gets the
    // call that it belongs to, and copies what the report points to.
    unsafe { ((*call).report)(call, &report) };
}

/// Runs `body`, and gives its error or panic to the header.
pub fn guarded<T>(call: *const Call, body: impl FnOnce(&Call) -> Result<T>) -> Option<T> {
    // SAFETY: the header's call outlives the function that it was passed to.
    let fields = unsafe { &*call };
    let outcome = catch_unwind(AssertUnwindSafe(|| body(fields)));
    let outcome = outcome.unwrap_or_else(|panic| Err(error!(Backend, "{}", panic_text(&*panic))));
    outcome.map_err(|error| report(call, &error)).ok()
}

/// A buffer of the header's, which may be null if it is empty.
fn buffer(start: *mut c_void, len: usize) -> Result<NonNull<u8>> {
    let start = NonNull::new(start.cast()).or((len == 0).then_some(NonNull::dangling()));
    start.ok_or_else(|| error!(InvalidArgument, "the host array of {len} bytes is null"))
}

/// Uploads the value at `host`, which `shape` and `state` describe, to the current device. A null
/// `host` stands for a value of zeros.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_upload(
    call: *const Call,
    shape: &'static Shape,
    state: *const c_void,
    host: *const c_void,
) -> Option<Box<Upload>> {
    // SAFETY: see the module's header.
    guarded(call, |call| unsafe {
        Upload::new(call, shape, state, host.cast_mut().cast())
    })
    .map(Box::new)
}

/// Replaces the value on the device with the one at `host`.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_update(
    call: *const Call,
    of: &mut Upload,
    host: *const c_void,
) -> bool {
    // SAFETY: see the module's header.
    guarded(call, |call| unsafe {
        of.update(call, host.cast_mut().cast())
    })
    .is_some()
}

/// Overwrites the value at `host`, which must have the same counts as the one on the device.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_download_into(
    call: *const Call,
    of: &Upload,
    host: *mut c_void,
) -> bool {
    // SAFETY: see the module's header.
    guarded(call, |call| unsafe { of.download_into(call, host.cast()) }).is_some()
}

/// Makes a new host copy. The result owns the copy, and `root` receives the address of its root.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_download(
    call: *const Call,
    of: &Upload,
    root: &mut *mut c_void,
) -> Option<Box<HostCopy>> {
    let owned = guarded(call, |call| of.download(call))?;
    *root = owned.0.as_mut_ptr().cast();
    Some(Box::new(owned))
}

/// Writes the root as it was uploaded, with device pointers inside, to `out`.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_value(call: *const Call, of: &Upload, out: *mut c_void) -> bool {
    // SAFETY: `out` has the size of the root.
    let out = unsafe { slice::from_raw_parts_mut(out.cast(), of.shape().ty.size) };
    guarded(call, |call| of.value(call, out)).is_some()
}

/// Copies `len` bytes from an address inside the upload to `host`.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_read(
    call: *const Call,
    of: &Upload,
    device: DeviceAddress,
    host: *mut c_void,
    len: usize,
) -> bool {
    // SAFETY: the user's array has that many bytes.
    let out = |start: NonNull<u8>| unsafe { slice::from_raw_parts_mut(start.as_ptr(), len) };
    guarded(call, |call| of.read(call, device, out(buffer(host, len)?))).is_some()
}

/// Copies `len` bytes from `host` to an address inside the upload.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_write(
    call: *const Call,
    of: &Upload,
    device: DeviceAddress,
    host: *const c_void,
    len: usize,
) -> bool {
    // SAFETY: the user's array has that many bytes.
    let bytes = |start: NonNull<u8>| unsafe { slice::from_raw_parts(start.as_ptr(), len) };
    guarded(call, |call| {
        of.write(call, device, bytes(buffer(host.cast_mut(), len)?))
    })
    .is_some()
}

/// Returns the address of the root.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_root(of: &Upload) -> DeviceAddress {
    of.resident.storage().address()
}

/// Returns how much device memory the upload takes.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_bytes(of: &Upload) -> usize {
    of.resident.bytes()
}

/// Frees the upload, once no kernel can still use it.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_free(call: *const Call, upload: Box<Upload>) {
    guarded(call, |call| {
        upload.free(call);
        Ok(())
    });
}

/// Frees the host copy that `nestra_abi1_download` made.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_free_snapshot(_: Box<HostCopy>) {}

/// Synchronizes the current device, and reports what went wrong on it.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_synchronize(call: *const Call) -> bool {
    guarded(call, |call| Device::current(call)?.wait(call)).is_some()
}

/// Writes to `out` how much memory all uploads hold on the current device.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_uploaded_bytes(call: *const Call, out: &mut usize) -> bool {
    let bytes = guarded(call, |call| Ok(Device::current(call)?.engine.live_bytes()));
    bytes.map(|bytes| *out = bytes).is_some()
}
