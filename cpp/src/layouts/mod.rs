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
use nestra_engine::Buffer;
use nestra_engine::format::interleaved::{ROW_HEADER_BYTES, RowHeader};
use nestra_engine::steps::{self, Plan};

use self::lengths::{LengthDigest, RowScan, RowsShape};
use self::table::Table;
use self::transfer::{Addresses, Transfer};
use crate::abi::{Call, HostRows, ListLayout};
use crate::device::Device;

/// What the `nestra::OnDevice` of a layout holds.
pub struct RowsUpload {
    value: Value,
    table: Option<Table>,
    device: Arc<Device>,
    /// Why the bytes cannot be trusted to be any value at all.
    poison: Option<String>,
}

struct Value {
    buffer: Arc<Buffer>,
    bytes: usize,
    shape: RowsShape,
    addresses: Addresses,
}

impl Value {
    /// Sends `host` to the buffer `old` if the rows fit it, and otherwise to new memory. `overwriting`
    /// is called just before the first write to `old`.
    fn send(
        device: &Device,
        call: &Call,
        host: &HostRows,
        old: Option<&Arc<Buffer>>,
        overwriting: impl FnOnce(),
    ) -> Result<Self> {
        let (engine, reader) = (&device.engine, host.reader(call, "upload")?);
        // CSR rows need their starts. An update must refuse bad rows before it overwrites anything,
        // and the size pass reads interleaved rows, but not pitched ones.
        let scan = match (reader.layout, old) {
            (ListLayout::Csr, _) | (ListLayout::Pitched, Some(_)) => {
                RowScan::full(engine, &reader)?
            }
            _ => RowScan::without_lengths(engine, &reader)?,
        };
        let transfer = Transfer::upload(&reader, &scan);
        let send = || {
            let (mut plan, runs) = Plan::draft(engine, vec![transfer.root()])?;
            if old.is_none() {
                match plan.bet(engine, &runs, &runs)? {
                    Some(buffer) => return Ok((Arc::new(buffer), plan.bytes())),
                    None => _ = transfer.finish(),
                }
            }
            let (plan, runs) = plan.settle(engine, runs)?;
            let buffer = match old.filter(|old| plan.suits(old)) {
                Some(old) => {
                    overwriting();
                    old.clone()
                }
                None => Arc::new(steps::allocate(engine, plan.bytes(), plan.align())?),
            };
            plan.send(engine, buffer.address(), &runs)?;
            Ok((buffer, plan.bytes()))
        };
        let first_error = |error| RowScan::full(engine, &reader).err().unwrap_or(error);
        let (buffer, bytes) = send().map_err(first_error)?;
        let (shape, addresses) = transfer.finish();
        Ok(Self {
            buffer,
            bytes,
            shape,
            addresses,
        })
    }
}

impl RowsUpload {
    fn new(call: &Call, host: &HostRows) -> Result<Self> {
        let device = Device::current(call)?;
        if call.has_stream {
            device.wait(call)?;
        }
        Ok(Self {
            value: Value::send(&device, call, host, None, || ())?,
            table: None,
            device,
            poison: None,
        })
    }

    /// An error before the first byte is overwritten leaves the old value; a later one poisons it.
    fn update(&mut self, call: &Call, host: &HostRows) -> Result<()> {
        self.device.wait(call)?;
        let (old, mut touched) = (Some(&self.value.buffer), false);
        let sent = Value::send(&self.device, call, host, old, || touched = true);
        let done = sent.and_then(|value| {
            (self.value, touched) = (value, true);
            let refilled = (self.table.take()).map(|old| Table::new(&self.value, Some(old)));
            refilled.transpose().map(|table| self.table = table)
        });
        if touched {
            self.poison = (done.as_ref().err()).map(|error| format!("an update failed: {error}"));
        }
        done
    }

    /// Waits for the call's stream, and fails if the value is poisoned.
    fn ready(&self, call: &Call) -> Result<()> {
        self.device.wait(call)?;
        self.poison.as_ref().map_or(Ok(()), |cause| {
            Err(error!(
                Poisoned,
                "the rows on the device are unusable until the next `update`, because {cause}"
            ))
        })
    }

    /// Overwrites `host`. If a kernel has changed the table of row pointers, that is an error, unless
    /// `in_place` says that `host` is in the order in which the device stores the rows.
    fn download_into(&self, call: &Call, host: &HostRows, in_place: bool) -> Result<()> {
        self.ready(call)?;
        let (engine, reader) = (&self.device.engine, host.reader(call, "download into")?);
        let scan = RowScan::full(engine, &reader)?;
        if !scan.shape.matches(&self.value.shape) {
            return Err(reader.mismatch(&self.lengths()?));
        }
        if let (Some(table), false) = (&self.table, in_place) {
            table.check_unchanged(&self.value, &reader)?;
        }
        let transfer = Transfer::download(&reader, &scan);
        let (plan, runs) = Plan::of(engine, vec![transfer.root()])?;
        if plan.bytes() != self.value.bytes {
            return Err(reader.changed());
        }
        plan.receive(engine, self.value.buffer.address(), &runs)
    }

    /// The length of each row, from the device.
    fn lengths(&self) -> Result<Vec<usize>> {
        let Value {
            shape, addresses, ..
        } = &self.value;
        let read = |bytes| {
            let mut all = vec![0; bytes];
            steps::read(&self.device.engine, addresses.index, &mut all).map(|()| all)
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
            None => Table::new(&self.value, None)?,
        };
        Ok(self.table.insert(table).address())
    }

    /// Frees the memory, once kernels can no longer use it.
    fn free(self, call: &Call) {
        if self.device.settle(call).is_err() && self.device.was_reset() {
            std::mem::forget((self.value, self.table));
        }
    }
}
