//! What the `nestra::OnDevice` of a layout holds, and the calls on it.

use std::alloc::Layout;
use std::sync::{Arc, Mutex, OnceLock};

use nestra_backend::error::Result;
use nestra_backend::{error, lock};
use nestra_engine::packed::{Saver, write_beside};
use nestra_engine::resident::{HostValue, Options, Resident, Storage};

use super::buffers::Buffers;
use super::lengths::{RowScan, RowsShape};
use super::table::Table;
use super::transfer::{Placement, Transfer};
use crate::abi::{Call, Given, HostRows, ListLayout};
use crate::device::{Device, Stream, Usage};
use crate::given::{GivenPointers, OtherUse, Pointee, explain_crash};

/// What the `nestra::OnDevice` of a layout holds.
pub struct RowsUpload {
    pub resident: Resident,
    pub placement: Placement,
    pub table: Option<Table>,
    pub usage: Arc<Usage>,
    /// The shape of the rows when they were last uploaded from a `T**`, or restored.
    pub(super) pointer_shape: Option<RowsShape>,
    /// Whether the rows lie where an upload would put them. Restored rows do not, until they are
    /// updated.
    pub(super) is_planned: bool,
    /// The length of each row, once a download into a `T**` has needed them.
    kept_lengths: OnceLock<Vec<usize>>,
    buffers: Mutex<Buffers>,
    pub(super) given: Mutex<GivenPointers>,
    /// The same for the table of row pointers, which has memory of its own.
    given_table: Mutex<GivenPointers>,
    pub device: Arc<Device>,
}

/// Has `send` upload the rows of `host`, which are about to replace others if `is_update`.
fn with_transfer<R>(
    device: &Device,
    call: &Call,
    host: &HostRows,
    lengths: Option<&[usize]>,
    is_update: bool,
    send: impl FnOnce(&Transfer<'_>) -> Result<R>,
) -> Result<(R, Placement, Buffers)> {
    let (engine, reader) = (
        &device.engine,
        host.reader(call, &device.engine, lengths, "upload")?,
    );
    // CSR rows need their starts. An update must refuse bad rows before it overwrites anything,
    // and the size pass reads interleaved rows, but not pitched ones.
    let scan = match (reader.layout, is_update) {
        (ListLayout::Csr, _) | (ListLayout::Pitched, true) => RowScan::full(engine, &reader)?,
        _ => RowScan::without_lengths(engine, &reader)?,
    };
    let transfer = Transfer::upload(&reader, &scan);
    let first_error = |error| RowScan::full(engine, &reader).err().unwrap_or(error);
    let sent = send(&transfer).map_err(first_error)?;
    let (placement, mut addresses) = transfer.finish();
    // Packing has met a wide row once for each of its pieces.
    if addresses.rows != reader.count {
        addresses = RowScan::full(engine, &reader).map_or(addresses, |it| it.addresses);
    }
    // A count function that fails now has just passed, and a later call reports it.
    Ok((
        sent,
        placement,
        Buffers::of(&reader, addresses).unwrap_or_default(),
    ))
}

/// A layout is one array by definition, so `NESTRA_GUARD` does not split it.
pub(super) fn options(device: &Device) -> Options {
    Options {
        separate_arrays: false,
        ..device.options
    }
}

impl RowsUpload {
    pub fn new(call: &Call, device: Arc<Device>, host: &HostRows) -> Result<Self> {
        if call.has_stream {
            device.wait(call, None)?;
        }
        let (resident, placement, buffers) =
            with_transfer(&device, call, host, None, false, |rows| {
                Resident::upload(&device.engine, &rows, options(&device))
            })?;
        let mut made = Self::of(device, resident, placement, true);
        made.pointer_shape = host.is_pointers.then_some(placement.shape);
        made.buffers = Mutex::new(buffers);
        Ok(made)
    }

    /// Takes over rows that are on `device`.
    pub(super) fn of(
        device: Arc<Device>,
        resident: Resident,
        placement: Placement,
        is_planned: bool,
    ) -> Self {
        Self {
            usage: device.usage(resident.storage()),
            resident,
            placement,
            table: None,
            pointer_shape: None,
            is_planned,
            kept_lengths: OnceLock::new(),
            buffers: Mutex::default(),
            given: Mutex::default(),
            given_table: Mutex::default(),
            device,
        }
    }

    /// An error before the first byte is overwritten leaves the old value; a later one poisons it.
    pub fn update(&mut self, call: &Call, host: &HostRows) -> Result<()> {
        self.wait_for_device(call)?;
        // A failure poisons only the value that is about to be replaced.
        drop(self.check_old_memory());

        let (old, old_storage) = (self.pointee(), self.resident.storage().clone());
        let lengths = (host.has_old_lengths)
            .then(|| self.old_lengths().map(<[usize]>::to_vec))
            .transpose()?;
        let (reuse, options) = (lock(&self.given).reuse(), options(&self.device));
        let table = self.table.as_ref().inspect(|it| it.pointers.hand_over());
        // Rows that a kernel has moved elsewhere must stay as they are.
        let other_use = match table.is_some_and(|it| it.pointers.has_lent_rows()) {
            true => OtherUse::Borrowed,
            false => OtherUse::None,
        };
        let update = |rows: &Transfer<'_>| match other_use {
            OtherUse::None => self.resident.update_with(&rows, reuse),
            _ => Resident::upload(&self.device.engine, &rows, options).map(|it| self.resident = it),
        };
        let updated = with_transfer(&self.device, call, host, lengths.as_deref(), true, update);
        self.usage.updated(self.resident.storage());
        ((), self.placement, *lock(&self.buffers)) = updated?;
        self.kept_lengths = OnceLock::new();
        self.is_planned = true;
        if host.is_pointers {
            self.pointer_shape = Some(self.placement.shape);
        }
        let moved = self.follow_update(old, old_storage, other_use);
        let poison = self.resident.storage().poison_state();
        moved.inspect_err(|it| poison.poison_by_update(it))
    }

    fn pointee(&self) -> Pointee {
        let ty = self.resident.ty();
        let root = ty.schema[ty.ty].element;
        Pointee {
            address: self.resident.storage().address(),
            layout: Layout::from_size_align(root.size, root.align).ok(),
            is_shared: false,
        }
    }

    /// Brings the table and the program's pointers up to date with an update, before which the
    /// `old` root was in `old_storage`.
    fn follow_update(
        &mut self,
        old: Pointee,
        old_storage: Arc<Storage>,
        other_use: OtherUse,
    ) -> Result<()> {
        if !Arc::ptr_eq(&old_storage, self.resident.storage()) {
            lock(&self.given).moved(old_storage, old, other_use)?;
        }
        lock(&self.given).updated(self.pointee())?;
        let Some(old) = self.table.take() else {
            return Ok(());
        };
        let table = Table::new(
            &self.device,
            (self.resident.storage(), &self.placement),
            Some(&old),
        )?;
        let (table, mut given) = (self.table.insert(table), lock(&self.given_table));
        if !Arc::ptr_eq(&table.pointers.buffer, &old.pointers.buffer) {
            given.moved(old.pointers.buffer.clone(), old.pointee(), OtherUse::None)?;
        }
        given.updated(table.pointee())
    }

    fn wait_for_device(&self, call: &Call) -> Result<()> {
        let waited = self.device.wait(call, Some(&self.usage));
        let has_canaries =
            || lock(&self.given).has_canaries() || lock(&self.given_table).has_canaries();
        waited.map_err(|error| explain_crash(error, has_canaries))
    }

    /// Kernels only read the root, so nothing is copied back from its proxy.
    fn check_old_memory(&self) -> Result<()> {
        let checked = (lock(&self.given).check()).and(lock(&self.given_table).check());
        let poison = self.resident.storage().poison_state();
        checked.inspect_err(|cause| poison.poison("", cause))
    }

    /// Waits for the call's stream, and fails if the value is freed or poisoned.
    pub fn wait(&self, call: &Call) -> Result<()> {
        self.wait_for_device(call)?;
        self.resident.storage().root_buffer().check_not_freed()?;
        self.resident.storage().poison_state().check()?;
        self.check_old_memory()
    }

    /// The device memory that the rows take, with their table and the other memory that they keep.
    pub fn bytes(&self) -> usize {
        let old = lock(&self.given).bytes() + lock(&self.given_table).bytes();
        let table = self
            .table
            .as_ref()
            .map(|it| it.bytes() + it.pointers.borrowed_bytes());
        self.resident.bytes() + table.unwrap_or(0) + old
    }

    /// Overwrites `host`. If a kernel has changed the table of row pointers, that is an error,
    /// unless `is_in_stored_order` says that `host` is in the order in which the device stores the rows.
    pub fn download_into(
        &self,
        call: &Call,
        host: &HostRows,
        is_in_stored_order: bool,
    ) -> Result<()> {
        self.wait(call)?;
        let lengths = host
            .has_old_lengths
            .then(|| self.old_lengths())
            .transpose()?;
        let reader = host.reader(call, &self.device.engine, lengths, "download into")?;
        let scan = RowScan::for_download(&self.device.engine, &reader, host.is_pointers)?;
        if !scan.shape.matches(&self.placement.shape) {
            return Err(reader.mismatch(&self.lengths()?));
        }
        if let (Some(table), false) = (&self.table, is_in_stored_order) {
            table.check_unchanged(&self.placement, &reader)?;
        }
        let is_uploaded =
            !is_in_stored_order && lock(&self.buffers).check(&reader, scan.addresses)?;
        let transfer = Transfer::download(&reader, &scan);
        if !self.is_planned {
            let saver = Saver::new(&self.resident.root())?;
            return write_beside(
                |output| saver.write(output),
                |input| transfer.read_file(input),
            );
        }
        let (plan, runs) = self.resident.plan_again((&transfer).roots())?;
        let placed = self.resident.place(&plan);
        placed.ok_or_else(|| reader.changed())?.receive(&runs)?;
        if is_uploaded {
            *lock(&self.buffers) = Buffers::of(&reader, scan.addresses)?;
        }
        Ok(())
    }

    /// The lengths that the rows had when they were last uploaded from a `T**`, or restored.
    fn old_lengths(&self) -> Result<&[usize]> {
        if !(self.pointer_shape).is_some_and(|shape| shape.matches(&self.placement.shape)) {
            return Err(error!(
                InvalidArgument,
                "cannot use these row pointers: an update from vectors has given the rows other \
                 lengths. `download()` needs no host rows"
            ));
        }
        match self.kept_lengths.get() {
            Some(lengths) => Ok(lengths),
            None => self
                .lengths()
                .map(|lengths| &self.kept_lengths.get_or_init(|| lengths)[..]),
        }
    }

    /// The length of each row, from the device.
    pub fn lengths(&self) -> Result<Vec<usize>> {
        let shape = self.placement.shape;
        if shape.layout == ListLayout::Pitched {
            return Ok(vec![shape.columns; shape.rows]);
        }
        let mut lengths = Vec::with_capacity(shape.rows);
        match self
            .placement
            .read_lengths(&self.device.engine, |it| lengths.extend(it))?
            == shape.lengths
        {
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
    pub fn table(&mut self) -> Result<u64> {
        let table = match self.table.take() {
            Some(table) => table,
            None => Table::new(
                &self.device,
                (self.resident.storage(), &self.placement),
                None,
            )?,
        };
        let address = self.table.insert(table).address()?;
        Ok(lock(&self.given_table).give(Given::Pointee, address))
    }

    /// Frees the memory, once kernels can no longer use it.
    pub fn free(self, call: &Call) {
        let unclaimed = (self.table.as_ref()).map(|it| it.pointers.end(Stream::of(call)));
        let old = (self.given, self.given_table);
        let held = (self.resident, self.table, self.usage, old, unclaimed);
        self.device.free(Stream::of(call), held);
    }
}
