//! Rows of plain values in the pitched, interleaved or flat layout: `nestra::upload_pitched` and
//! its kin.
//!
//! [`rows`] reads the host's rows, [`survey`] sums their lengths, and [`runs`] shows
//! them to the engine. Kernels cannot change the shape of a layout, so a download follows no device
//! pointer: it plans the host's rows again, and copies the other way.

mod arrays;
mod cells;
mod exports;
mod rows;
mod runs;
mod survey;
mod table;

use std::sync::Arc;

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::Buffer;
use nestra_engine::format::interleaved::{ROW_HEADER_BYTES, RowHeader};
use nestra_engine::steps::{self, Plan};

use self::cells::Way;
use self::rows::{HostRows, ListLayout};
use self::runs::{Job, Places};
use self::survey::{Outline, Survey, Tally};
use self::table::Table;
use crate::abi::Call;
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
    outline: Outline,
    places: Places,
}

impl Value {
    /// Sends `host` to `old` if that suits it, and else to new memory. `overwriting` hears before
    /// `old` is touched.
    fn send(
        device: &Device,
        call: &Call,
        host: &HostRows,
        old: Option<&Arc<Buffer>>,
        overwriting: impl FnOnce(),
    ) -> Result<Self> {
        let (engine, reader) = (&device.engine, host.reader(call, "upload")?);
        // Flat rows need their starts. Planning reads interleaved rows, but not pitched ones.
        let survey = match (reader.layout, old) {
            (ListLayout::Csr, _) | (ListLayout::Pitched, Some(_)) => Survey::full(engine, &reader)?,
            _ => Survey::brief(engine, &reader)?,
        };
        let job = Job::new(&reader, &survey, Way::Up);
        let send = || {
            let (mut plan, runs) = Plan::draft(engine, vec![job.root()])?;
            if old.is_none() {
                match plan.bet(engine, &runs, &runs)? {
                    Some(buffer) => return Ok((Arc::new(buffer), plan.bytes())),
                    None => _ = job.finish(),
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
        let first_error = |error| Survey::full(engine, &reader).err().unwrap_or(error);
        let (buffer, bytes) = send().map_err(first_error)?;
        let (outline, places) = job.finish();
        Ok(Self {
            buffer,
            bytes,
            outline,
            places,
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

    /// Waits, and fails if the value cannot be used.
    fn ready(&self, call: &Call) -> Result<()> {
        self.device.wait(call)?;
        self.poison.as_ref().map_or(Ok(()), |cause| {
            Err(error!(
                Poisoned,
                "the rows on the device are unusable until the next `update`, because {cause}"
            ))
        })
    }

    /// Overwrites `host`. Unless it is `in_place` already, a table that has changed is an error.
    fn download_into(&self, call: &Call, host: &HostRows, in_place: bool) -> Result<()> {
        self.ready(call)?;
        let (engine, reader) = (&self.device.engine, host.reader(call, "download into")?);
        let survey = Survey::full(engine, &reader)?;
        if !survey.outline.matches(&self.value.outline) {
            return Err(reader.mismatch(&self.lengths()?));
        }
        if let (Some(table), false) = (&self.table, in_place) {
            table.check_unchanged(&self.value, &reader)?;
        }
        let job = Job::new(&reader, &survey, Way::Down);
        let (plan, runs) = Plan::of(engine, vec![job.root()])?;
        if plan.bytes() != self.value.bytes {
            return Err(reader.changed());
        }
        plan.receive(engine, self.value.buffer.address(), &runs)
    }

    /// The length of each row, from the device.
    fn lengths(&self) -> Result<Vec<usize>> {
        let Value {
            outline, places, ..
        } = &self.value;
        let read = |bytes| {
            let mut all = vec![0; bytes];
            steps::read(&self.device.engine, places.index, &mut all).map(|()| all)
        };
        let rows = 0..outline.rows;
        let lengths: Vec<_> = match outline.layout {
            _ if outline.rows == 0 => Vec::new(),
            ListLayout::Pitched => return Ok(vec![outline.columns; outline.rows]),
            ListLayout::Interleaved => {
                let heads = read(outline.rows * ROW_HEADER_BYTES)?;
                rows.map(|row| RowHeader::read(&heads, row).len).collect()
            }
            ListLayout::Csr => {
                let bytes = read((outline.rows + 1) * 8)?;
                let offset = |row| usize::from_le_bytes(bytes.as_chunks().0[row]);
                rows.map(|row: usize| offset(row + 1).wrapping_sub(offset(row)))
                    .collect()
            }
        };
        match Tally::of(0, &lengths, |len| len) == outline.tally {
            true => Ok(lengths),
            false => Err(error!(
                InvalidData,
                "a kernel has overwritten the lengths of the {} rows, probably by a write past \
                 the end of an array",
                outline.layout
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
