//! The functions that `include/nestra/host/rows_upload.hpp` calls. Each trusts it to pass live
//! handles, and rows of the upload's type and layout.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::slice;

use nestra_backend::lock;

use super::handle::RowsUpload;
use crate::abi::{Call, DeviceAddress, Given, HostRows, RowsInfo};
use crate::device::Device;
use crate::exports::guarded;

/// Uploads `host` to the current device, in the layout that `host` names.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_rows_upload(call: &Call, host: &HostRows) -> Option<Box<RowsUpload>> {
    guarded(call, |call| {
        RowsUpload::new(call, Device::current(call)?, host)
    })
    .map(Box::new)
}

/// Copies the rows to the GPU with the number `ordinal`, or without one to their own device.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_rows_copy(
    call: &Call,
    of: &RowsUpload,
    ordinal: Option<&c_int>,
) -> Option<Box<RowsUpload>> {
    guarded(call, |call| of.copy(call, ordinal)).map(Box::new)
}

/// Replaces the rows on the device with `host`.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_rows_update(call: &Call, of: &mut RowsUpload, host: &HostRows) -> bool {
    guarded(call, |call| of.update(call, host)).is_some()
}

/// Overwrites the elements of `host`. `is_in_stored_order` says that the host rows are in the order in which
/// the device stores the rows, even if a kernel has reordered the table of row pointers.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_rows_download_into(
    call: &Call,
    of: &RowsUpload,
    host: &HostRows,
    is_in_stored_order: bool,
) -> bool {
    guarded(call, |call| {
        of.download_into(call, host, is_in_stored_order)
    })
    .is_some()
}

/// Writes the length of each stored row to `lengths`, and to `order` the stored row that each entry
/// of the table of row pointers points to. Both arrays have one entry for each row.
#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi2_rows_shape(
    call: &Call,
    of: &RowsUpload,
    lengths: *mut usize,
    order: *mut usize,
) -> bool {
    let [lengths, order] = [lengths, order].map(|start| match of.placement.shape.rows {
        0 => &mut [],
        // SAFETY: each is an array of its own, with a number for each row.
        rows => unsafe { slice::from_raw_parts_mut(start, rows) },
    });
    let fill = |call: &Call| {
        of.wait(call)?;
        lengths.copy_from_slice(&of.lengths()?);
        (order.iter_mut().zip(0..)).for_each(|(place, row)| *place = row);
        (of.table.as_ref()).map_or(Ok(()), |table| table.follow(&of.placement, order))
    };
    guarded(call, fill).is_some()
}

/// Returns the table of row pointers, which the first call builds, or 0 on failure.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_rows_table(call: &Call, of: &mut RowsUpload) -> DeviceAddress {
    of.usage.take(true);
    guarded(call, |_| of.table()).unwrap_or(0)
}

/// Returns the device addresses and the sizes of the rows. One of the addresses may be `given` to
/// the program.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_rows_info(of: &RowsUpload, given: Given) -> RowsInfo {
    if given != Given::Nothing {
        of.usage.take(true);
    }
    let root = lock(&of.given).give(given, of.resident.storage().address());
    let (placement, shape) = (&of.placement, &of.placement.shape);
    RowsInfo {
        root,
        data: placement.data,
        offsets: placement.index,
        rows: shape.rows,
        columns: shape.columns,
        pitch: shape.pitch,
        elements: shape.lengths.elements,
        bytes: of.bytes(),
    }
}

/// Frees the rows, once no kernel can still use them.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_rows_free(call: &Call, rows: Box<RowsUpload>) {
    guarded(call, |call| {
        rows.free(call);
        Ok(())
    });
}
