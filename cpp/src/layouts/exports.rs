//! The functions that `include/nestra/host/laid_out.hpp` calls. Each trusts it to pass live handles,
//! and rows of the upload's type and layout.

use std::slice;

use super::rows::HostRows;
use super::{LaidOut, Table};
use crate::abi::Call;
use crate::exports::guarded;

#[repr(C)]
struct Facts {
    root: u64,
    data: u64,
    offsets: u64,
    rows: usize,
    columns: usize,
    pitch: usize,
    elements: usize,
    bytes: usize,
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_rows_upload(call: *const Call, host: &HostRows) -> Option<Box<LaidOut>> {
    guarded(call, |call| LaidOut::new(call, host)).map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_rows_update(
    call: *const Call,
    of: &mut LaidOut,
    host: &HostRows,
) -> bool {
    guarded(call, |call| of.update(call, host)).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_rows_download_into(
    call: *const Call,
    of: &LaidOut,
    host: &HostRows,
    in_place: bool,
) -> bool {
    guarded(call, |call| of.download_into(call, host, in_place)).is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nestra_abi1_rows_shape(
    call: *const Call,
    of: &LaidOut,
    lengths: *mut usize,
    order: *mut usize,
) -> bool {
    let [lengths, order] = [lengths, order].map(|start| match of.value.outline.rows {
        0 => &mut [],
        // SAFETY: each is an array of its own, with a number for each row.
        rows => unsafe { slice::from_raw_parts_mut(start, rows) },
    });
    let fill = |call: &Call| {
        of.ready(call)?;
        lengths.copy_from_slice(&of.lengths()?);
        (order.iter_mut().zip(0..)).for_each(|(place, row)| *place = row);
        (of.table.as_ref()).map_or(Ok(()), |table| table.follow(&of.value, order))
    };
    guarded(call, fill).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_rows_table(call: *const Call, of: &mut LaidOut) -> u64 {
    guarded(call, |_| of.table()).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_rows_facts(of: &LaidOut) -> Facts {
    let (value, outline) = (&of.value, &of.value.outline);
    Facts {
        root: value.buffer.address(),
        data: value.places.data,
        offsets: value.places.index,
        rows: outline.rows,
        columns: outline.columns,
        pitch: outline.pitch,
        elements: outline.tally.elements,
        bytes: value.bytes + of.table.as_ref().map_or(0, Table::bytes),
    }
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_rows_free(call: *const Call, rows: Box<LaidOut>) {
    guarded(call, |call| {
        rows.free(call);
        Ok(())
    });
}
