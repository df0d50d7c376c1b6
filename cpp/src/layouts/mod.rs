//! Rows of POD in the pitched, interleaved or CSR layout: `nestra::upload_pitched`,
//! `nestra::upload_interleaved` and `nestra::upload_flat`.
//!
//! [`rows`] fetches the host's rows, [`lengths`] sums their lengths, and [`transfer`] hands them to the
//! drivers in [`nestra_engine::layouts`]. Kernels cannot change the shape of a layout, so a download
//! follows no device pointer: it plans the host's rows again, and copies the other way.

mod exports;
mod lengths;
mod rows;
mod table;
mod transfer;

use std::sync::Arc;

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::format::interleaved::{ROW_HEADER_BYTES, RowHeader};
use nestra_engine::resident::{HostValue, Options, Resident};

use self::lengths::{LengthDigest, RowScan};
use self::table::Table;
use self::transfer::{Placement, Transfer};
use crate::abi::{Call, HostRows, ListLayout};
use crate::device::Device;

/// What the `nestra::OnDevice` of a layout holds.
pub struct RowsUpload {
    resident: Resident,
    placement: Placement,
    table: Option<Table>,
    device: Arc<Device>,
}

/// Has `send` upload the rows of `host`, which are about to replace others if `is_update`.
fn with_transfer<R>(
    device: &Device,
    call: &Call,
    host: &HostRows,
    is_update: bool,
    send: impl FnOnce(&Transfer<'_>) -> Result<R>,
) -> Result<(R, Placement)> {
    let (engine, reader) = (&device.engine, host.reader(call, "upload")?);
    // CSR rows need their starts. An update must refuse bad rows before it overwrites anything,
    // and the size pass reads interleaved rows, but not pitched ones.
    let scan = match (reader.layout, is_update) {
        (ListLayout::Csr, _) | (ListLayout::Pitched, true) => RowScan::full(engine, &reader)?,
        _ => RowScan::without_lengths(engine, &reader)?,
    };
    let transfer = Transfer::upload(&reader, &scan);
    let first_error = |error| RowScan::full(engine, &reader).err().unwrap_or(error);
    let sent = send(&transfer).map_err(first_error)?;
    Ok((sent, transfer.finish()))
}

impl RowsUpload {
    fn new(call: &Call, host: &HostRows) -> Result<Self> {
        let device = Device::current(call)?;
        if call.has_stream {
            device.wait(call)?;
        }
        // A layout is one array by definition, so `NESTRA_GUARD` does not split it.
        let options = Options {
            separate_arrays: false,
            ..device.options
        };
        let (resident, placement) = with_transfer(&device, call, host, false, |rows| {
            Resident::upload(&device.engine, &rows, options)
        })?;
        Ok(Self {
            resident,
            placement,
            table: None,
            device,
        })
    }

    /// An error before the first byte is overwritten leaves the old value; a later one poisons it.
    fn update(&mut self, call: &Call, host: &HostRows) -> Result<()> {
        self.device.wait(call)?;
        let update = |rows: &Transfer<'_>| self.resident.update(&rows);
        self.placement = with_transfer(&self.device, call, host, true, update)?.1;
        if let Some(old) = self.table.take() {
            let poison = self.resident.storage().poison_state();
            let table = Table::new(&self.device.engine, &self.placement, Some(old));
            self.table = Some(table.inspect_err(|it| poison.poison("an update failed: ", it))?);
        }
        Ok(())
    }

    /// Waits for the call's stream, and fails if the value is poisoned.
    fn wait(&self, call: &Call) -> Result<()> {
        self.device.wait(call)?;
        self.resident.storage().poison_state().check()
    }

    /// Overwrites `host`. If a kernel has changed the table of row pointers, that is an error, unless
    /// `in_place` says that `host` is in the order in which the device stores the rows.
    fn download_into(&self, call: &Call, host: &HostRows, in_place: bool) -> Result<()> {
        self.wait(call)?;
        let reader = host.reader(call, "download into")?;
        let scan = RowScan::full(&self.device.engine, &reader)?;
        if !scan.shape.matches(&self.placement.shape) {
            return Err(reader.mismatch(&self.lengths()?));
        }
        if let (Some(table), false) = (&self.table, in_place) {
            table.check_unchanged(&self.placement, &reader)?;
        }
        let transfer = Transfer::download(&reader, &scan);
        let (plan, runs) = self.resident.plan_again((&transfer).roots())?;
        let placed = self.resident.place(&plan);
        placed.ok_or_else(|| reader.changed())?.receive(&runs)
    }

    /// The length of each row, from the device.
    fn lengths(&self) -> Result<Vec<usize>> {
        let Placement { shape, index, .. } = self.placement;
        let transfers = self.device.engine.transfers();
        let read = |bytes| {
            let mut all = vec![0; bytes];
            transfers.read(index, &mut all).map(|()| all)
        };
        let rows = 0..shape.rows;
        let lengths: Vec<_> = match shape.layout {
            _ if shape.rows == 0 => Vec::new(),
            ListLayout::Pitched => return Ok(vec![shape.columns; shape.rows]),
            ListLayout::Interleaved => {
                let headers = read(shape.rows * ROW_HEADER_BYTES)?;
                rows.map(|row| RowHeader::read(&headers, row).len).collect()
            }
            ListLayout::Csr => {
                let bytes = read((shape.rows + 1) * 8)?;
                let offset = |row| usize::from_le_bytes(bytes.as_chunks().0[row]);
                rows.map(|row: usize| offset(row + 1).wrapping_sub(offset(row)))
                    .collect()
            }
        };
        match LengthDigest::of(0, &lengths, |len| len) == shape.lengths {
            true => Ok(lengths),
            false => Err(error!(
                InvalidData,
                "a kernel has overwritten the lengths of the {} rows, probably by a write past \
                 the end of an array",
                shape.layout
            )),
        }
    }

    /// The address of a table of pointers to the rows, which the first call makes.
    fn table(&mut self) -> Result<u64> {
        let table = match self.table.take() {
            Some(table) => table,
            None => Table::new(&self.device.engine, &self.placement, None)?,
        };
        Ok(self.table.insert(table).address())
    }

    /// Frees the memory, once kernels can no longer use it.
    fn free(self, call: &Call) {
        self.device.free(call, (self.resident, self.table));
    }
}
