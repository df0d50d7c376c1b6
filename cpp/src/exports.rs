//! The functions that the C++ headers call for uploads. Their declarations in
//! `include/nestra/host/abi.hpp` are generated from this file.
//!
//! Each function trusts the headers to pass live handles, and pointers to values of the upload's
//! type.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use nestra_backend::error;
use nestra_backend::error::{Error, ErrorKind, Result};
use nestra_engine::Engine;

use crate::abi::{self, Call, Coordinates, DeviceAddress, ErrorReport, Given, HostRoot, Int128};
use crate::abi::{NamedResident, ReservedArray, Shape, SnapshotLink, Symbol, Text, Walk};
use crate::address_space::may_be_on_host;
use crate::device::{Device, Stream};
use crate::upload::{DeviceMemory, HostCopy, HostValue, Reserved, Upload, Value, symbols};
use crate::value::{Describer, ValuePointer, panic_text};

fn abi_kind(kind: ErrorKind) -> abi::ErrorKind {
    match kind {
        ErrorKind::Unavailable => abi::ErrorKind::Unavailable,
        ErrorKind::InvalidArgument | ErrorKind::WrongDevice => abi::ErrorKind::InvalidArgument,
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
fn report(call: &Call, error: &Error) {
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
    // SAFETY: the callback gets the call that it belongs to, and copies what the report points to.
    unsafe { (call.report)(call, &report) };
}

/// Runs `body`, and gives its error or panic to the header.
pub fn guarded<T>(call: &Call, body: impl FnOnce(&Call) -> Result<T>) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(|| body(call)));
    let outcome = outcome.unwrap_or_else(|panic| Err(error!(Backend, "{}", panic_text(&*panic))));
    outcome.map_err(|error| report(call, &error)).ok()
}

/// # Safety
/// `host` is null, or a value of the upload's type that nothing else uses during the call.
unsafe fn host_value(host: HostRoot) -> Result<HostValue> {
    check_on_host(host.at.addr())?;
    Ok(HostValue {
        // SAFETY: the caller vouches for the value, and the library trusts its description.
        root: unsafe { ValuePointer::new(host.at.expose_provenance()) },
        identity: host.identity.addr(),
    })
}

/// A buffer of the header's, which may be null if it is empty.
fn buffer(start: *mut c_void, len: usize) -> Result<NonNull<u8>> {
    let start = NonNull::new(start.cast()).or((len == 0).then_some(NonNull::dangling()));
    let start =
        start.ok_or_else(|| error!(InvalidArgument, "the host array of {len} bytes is null"))?;
    match len {
        0 => Ok(start),
        _ => check_on_host(start.addr().get()).map(|()| start),
    }
}

/// Fails if the program has passed something at a device `address` for a host value.
fn check_on_host(address: usize) -> Result<()> {
    match address == 0 || may_be_on_host(address) {
        true => Ok(()),
        false => Err(error!(
            InvalidArgument,
            "this call takes a value on the host, but {address:#x} does not lead to host memory. It may \
             be a device pointer, such as one from `get()` or `value()`"
        )),
    }
}

/// Uploads `host`, which `shape` and `state` describe, to the current device.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi2_upload(
    call: &Call,
    shape: &'static Shape,
    state: *const c_void,
    host: HostRoot,
) -> Option<Box<Upload>> {
    // SAFETY: the header passes a describer of the shape, and a value of its type.
    let (describer, host) = unsafe { (Describer::new(shape, state), host_value(host)) };
    guarded(call, |call| Value::upload(call, describer, host?)).map(|it| Box::new(Upload(it)))
}

/// Replaces the value on the device with `host`. Without a `shape`, the description is that of the
/// last upload.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi2_update(
    call: &Call,
    of: &Upload,
    shape: Option<&'static Shape>,
    state: *const c_void,
    host: HostRoot,
) -> bool {
    // SAFETY: the header passes a value of the upload's type, and a describer of any shape that it
    // passes.
    let (describer, host) =
        unsafe { (shape.map(|it| Describer::new(it, state)), host_value(host)) };
    guarded(call, |call| of.0.update(call, describer, host?)).is_some()
}

/// Allocates `bytes` on the device of `walk`, which is running, and writes their address to
/// `address`.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi2_reserve(
    call: &Call,
    walk: &Walk,
    bytes: usize,
    address: &mut DeviceAddress,
) -> Option<Box<Reserved>> {
    let engine = ptr::with_exposed_provenance::<Engine>(walk.device);
    // SAFETY: a walk's device is the address of an engine in an `Arc`, which the walk's caller
    // holds.
    let engine = unsafe {
        Arc::increment_strong_count(engine);
        Arc::from_raw(engine)
    };
    let memory = guarded(call, |_| DeviceMemory::reserve(&engine, bytes))?;
    *address = memory.address();
    Some(Box::new(Reserved(memory)))
}

/// Gives up the header's share in what `nestra_abi2_reserve` has allocated.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_free_reserved(reserved: Box<Reserved>) {
    reserved.release();
}

/// Has the upload keep some `residents` and reserved `arrays` alive, and writes the arrays. It lets go
/// of the earlier residents of the `part` at that address, or of all if that is 0.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi2_attach(
    call: &Call,
    of: &Upload,
    residents: *const NamedResident,
    resident_count: usize,
    arrays: *const ReservedArray,
    array_count: usize,
    part: DeviceAddress,
) -> bool {
    // SAFETY: the header passes that many live handles.
    let residents = (0..resident_count).map(|at| unsafe {
        let resident = &*residents.add(at);
        (&(*resident.upload.cast::<Upload>()).0, resident.host.addr())
    });
    // SAFETY: the header passes that many arrays, each of which has its elements at a pointer that
    // is not null.
    let arrays = (0..array_count).map(|at| unsafe {
        let array = &*arrays.add(at);
        (
            array.address,
            array.field.addr(),
            slice::from_raw_parts(array.elements.cast(), array.bytes),
        )
    });
    guarded(call, |_| of.0.attach(residents, arrays, part)).is_some()
}

/// Replaces the root with `root`, which has device pointers inside.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi2_set_value(call: &Call, of: &Upload, root: *const c_void) -> bool {
    // SAFETY: `root` has the size of the root.
    let root = unsafe { slice::from_raw_parts(root.cast(), of.0.shape().ty.size) };
    guarded(call, |call| of.0.set_value(call, root)).is_some()
}

/// Copies the part at an address inside the upload, and all that it leads to, to `host`. If it
/// `is_update`, the copy goes the other way. Without a `shape`, the part is a pointer that the root
/// describes.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi2_transfer_part(
    call: &Call,
    of: &Upload,
    device: DeviceAddress,
    shape: Option<&'static Shape>,
    host: *mut c_void,
    is_update: bool,
) -> bool {
    // SAFETY: the header passes a value of the part's type, and the library trusts its description.
    let host = unsafe { ValuePointer::new(host.expose_provenance()) };
    let describer = shape.and_then(Describer::stateless);
    guarded(call, |call| {
        check_on_host(host.address())?;
        of.0.transfer_part(call, device, describer, host, is_update)
    })
    .is_some()
}

/// Overwrites `host`, which must have the same counts as the value on the device.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi2_download_into(call: &Call, of: &Upload, host: HostRoot) -> bool {
    // SAFETY: the header passes a value of the upload's type.
    let host = unsafe { host_value(host) };
    guarded(call, |call| of.0.download_into(call, host?)).is_some()
}

/// Makes a new host copy. The result owns the copy, and `root` receives the address of its root.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_download(
    call: &Call,
    of: &Upload,
    root: &mut *mut c_void,
) -> Option<Box<HostCopy>> {
    let copy = guarded(call, |call| of.0.download(call))?;
    *root = copy.root().cast();
    Some(Box::new(copy))
}

/// Writes the root as it is now, with device pointers inside, to `out`. Kernels may write through
/// those pointers if `is_writable`.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi2_value(
    call: &Call,
    of: &Upload,
    is_writable: bool,
    out: *mut c_void,
) -> bool {
    // SAFETY: `out` has the size of the root.
    let out = unsafe { slice::from_raw_parts_mut(out.cast(), of.0.shape().ty.size) };
    guarded(call, |call| of.0.value(call, is_writable, out)).is_some()
}

/// Copies `len` bytes from an address inside the upload to `host`.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi2_read(
    call: &Call,
    of: &Upload,
    device: DeviceAddress,
    host: *mut c_void,
    len: usize,
) -> bool {
    // SAFETY: the user's array has that many bytes.
    let out = |start: NonNull<u8>| unsafe { slice::from_raw_parts_mut(start.as_ptr(), len) };
    guarded(call, |call| {
        of.0.read(call, device, out(buffer(host, len)?))
    })
    .is_some()
}

/// Copies `len` bytes from `host` to an address inside the upload.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi2_write(
    call: &Call,
    of: &Upload,
    device: DeviceAddress,
    host: *const c_void,
    len: usize,
) -> bool {
    // SAFETY: the user's array has that many bytes.
    let bytes = |start: NonNull<u8>| unsafe { slice::from_raw_parts(start.as_ptr(), len) };
    guarded(call, |call| {
        of.0.write(call, device, bytes(buffer(host.cast_mut(), len)?))
    })
    .is_some()
}

/// Returns the address of the root, which may be `given` to the program.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_root(of: &Upload, given: Given) -> DeviceAddress {
    of.0.root_address(given)
}

/// Returns what the program gets for this `address` of a part.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_give_part(of: &Upload, address: DeviceAddress) -> DeviceAddress {
    of.0.give_part(address)
}

/// Makes the root agree with the symbols that hold copies of it. It waits only if there is one.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_reconcile(call: &Call, of: &Upload) -> bool {
    guarded(call, |call| of.0.reconcile_symbols(call)).is_some()
}

/// Returns a number that changes whenever an update may have moved arrays of the value.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_updates(of: &Upload) -> u64 {
    of.0.updates()
}

/// Returns the id of the process. The header avoids `<unistd.h>`, whose names programs use for their own.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_process_id() -> u32 {
    std::process::id()
}

/// Returns how much device memory the upload takes.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_bytes(of: &Upload) -> usize {
    of.0.bytes()
}

/// Frees the upload, once no kernel can still use it and no symbol holds it.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_free(call: &Call, upload: Box<Upload>) {
    guarded(call, |call| {
        upload.0.release(Stream::of(call));
        Ok(())
    });
}

/// Returns the `count` pointers in a host copy that may lead into the entries of a map.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_snapshot_links(
    copy: &HostCopy,
    count: &mut usize,
) -> *const SnapshotLink {
    *count = copy.links.len();
    copy.links.as_ptr()
}

/// Frees the host copy that `nestra_abi2_download` made.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_free_snapshot(_: Box<HostCopy>) {}

/// Makes `symbol` hold the upload, and keep it alive. Kernels may write through it if
/// `is_writable`.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_set_symbol(
    call: &Call,
    of: &Upload,
    symbol: Symbol,
    is_writable: bool,
) -> bool {
    guarded(call, |call| symbols::set(call, symbol, &of.0, is_writable)).is_some()
}

/// Zeroes the `bytes` of the symbol at `address`, and lets go of the upload that it holds.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_clear_symbol(call: &Call, address: DeviceAddress, bytes: usize) -> bool {
    guarded(call, |call| symbols::clear(call, address, bytes)).is_some()
}

/// Synchronizes the current device, and reports what went wrong on it.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_synchronize(call: &Call) -> bool {
    let synchronize = |call: &Call| {
        let device = Device::current(call)?;
        device.wait(call, None)?;
        match call.has_stream {
            true => Ok(()),
            false => symbols::reconcile(&device),
        }
    };
    guarded(call, synchronize).is_some()
}

/// Writes to `out` how much memory all uploads hold on the current device.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_uploaded_bytes(call: &Call, out: &mut usize) -> bool {
    let bytes = guarded(call, |call| {
        Ok(Device::current(call)?.engine.uploaded_bytes())
    });
    bytes.map(|bytes| *out = bytes).is_some()
}
