//! Clones, files and messages of rows in a layout.
//!
//! A layout has a schema, in which an element is some bytes. So the engine writes and reads its
//! files. This module adds what the schema lacks: the name of the C++ type, the outline and the padding of an
//! element, and the order of the row pointers.

use std::ffi::c_int;
use std::sync::Arc;

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::format;
use nestra_engine::format::interleaved::ROW_HEADER_BYTES;
use nestra_engine::packed::{Frames, Header, Piece, Saver, Target, write_beside};
use nestra_engine::resident::Resident;
use nestra_engine::{Duplicate, Pointers, Stretch};

use super::handle::{RowsUpload, options};
use super::lengths::{LengthDigest, RowsShape};
use super::transfer::Placement;
use crate::abi::{Call, HostRows, ListLayout, Type};
use crate::device::Device;
use crate::image::{StoredType, check_name, clear_padding, mask_of, other_type};
use crate::shape::WORD;

/// What the kind of a file's first type starts with, so that no other front end takes it for one of
/// its own.
const KIND_PREFIX: &str = "c++ ";

/// How many reordered rows are handed to the device at once.
const BATCH_ROWS: usize = 32 << 10;

/// Rows that are ready to be written.
pub struct RowsSaver {
    saver: Saver,
    shape: RowsShape,
}

/// Lets `change` alter the header in `frame`.
fn change_header(
    frame: &mut Vec<u8>,
    change: impl FnOnce(&mut Header) -> Result<()>,
) -> Result<()> {
    let mut header = Header::read(&mut |into| {
        std::mem::swap(into, frame);
        Ok(())
    })?;
    change(&mut header).map(|()| *frame = header.to_bytes())
}

impl RowsSaver {
    /// Gives `output` the frames of the rows, or of one `piece` of them. The type of the handle has
    /// this `name`.
    pub fn write(
        &self,
        (name, element): (&str, &Type),
        piece: Option<Piece>,
        output: &mut Frames<'_>,
    ) -> Result<()> {
        let rows = piece.map_or(self.shape.rows, |it| it.of(self.shape.rows).len());
        let (mask, first_element) = (mask_of(element), self.shape.numbers_in_file(rows) * WORD);
        // The position in the body, once the header has passed.
        let mut position = None::<usize>;
        let output = &mut |frame: &mut Vec<u8>| {
            if let Some(at) = position {
                let numbers = first_element.saturating_sub(at).min(frame.len());
                clear_padding(
                    &mut frame[numbers..],
                    mask,
                    at.saturating_sub(first_element),
                );
            } else {
                change_header(frame, |Header { types, .. }| {
                    types[0].kind.insert_str(0, KIND_PREFIX);
                    types[0].name = name.into();
                    types[1].name = element.outline();
                    Ok(())
                })?;
            }
            position = Some(position.map_or(0, |at| at + frame.len()));
            output(frame)
        };
        match piece {
            Some(piece) => self.saver.write_piece(piece, output),
            None => self.saver.write(output),
        }
    }
}

impl RowsUpload {
    /// Waits for the call's stream, and prepares to write the rows.
    pub fn saver(&self, call: &Call) -> Result<RowsSaver> {
        self.wait(call)?;
        let ordered = self
            .new_order()?
            .map(|it| self.duplicate(Some(&it)))
            .transpose()?;
        let saver = Saver::new(&ordered.as_ref().unwrap_or(self).resident.root())?;
        Ok(RowsSaver {
            saver,
            shape: self.placement.shape,
        })
    }

    /// The stored row that each row pointer leads to, if a kernel has reordered those.
    fn new_order(&self) -> Result<Option<Vec<usize>>> {
        let Some(table) = self
            .table
            .as_ref()
            .filter(|_| self.placement.shape.pitch > 0)
        else {
            return Ok(None);
        };
        let mut order = vec![0; self.placement.shape.rows];
        table.follow(&self.placement, &mut order)?;
        Ok((!order.is_sorted()).then_some(order))
    }

    /// Copies the rows to the GPU with the number `ordinal`, or without one to their own device.
    /// The copy takes the same row pointers from the host as this upload.
    pub fn copy(&self, call: &Call, ordinal: Option<&c_int>) -> Result<Self> {
        let device = self.device.or_numbered(call, ordinal)?;
        let mut copy = if Arc::ptr_eq(&device, &self.device) {
            self.wait(call)?;
            self.duplicate(self.new_order()?.as_deref())?
        } else {
            let (saver, options) = (self.saver(call)?.saver, options(&device));
            let target = Target {
                engine: &device.engine,
                typed: self.resident.ty(),
                options,
            };
            let resident =
                write_beside(|output| saver.write(output), |input| target.restore(input))?;
            Self::of_restored(device, resident, self.placement.shape.layout)?
        };
        copy.pointer_shape = self.pointer_shape;
        Ok(copy)
    }

    /// Copies the allocation as it is, except that pitched rows are put in this `order`.
    fn duplicate(&self, order: Option<&[usize]>) -> Result<Self> {
        let (Placement { shape, data, index }, engine) = (self.placement, &self.device.engine);
        let (from, bytes, align) = (
            self.resident.storage().address(),
            self.resident.bytes(),
            self.resident.align(),
        );
        let run = |offset, stride, count| Pointers {
            offset,
            stride,
            count,
            group: 1,
        };
        let mut pointers = vec![run(
            0,
            WORD,
            if shape.layout == ListLayout::Csr {
                2
            } else {
                1
            },
        )];
        if shape.layout == ListLayout::Interleaved && shape.rows > 0 {
            pointers.push(run((index - from) as usize, ROW_HEADER_BYTES, shape.rows));
        }
        let Some((memory, _)) =
            Duplicate::start(engine, from, bytes, align)?.relocate(&pointers)?
        else {
            return Err(error!(
                InvalidData,
                "a kernel has overwritten a pointer to the {} rows, probably by a write past the \
                 end of an array",
                shape.layout
            ));
        };
        let [new_data, index] = [data, index].map(|it| {
            if it == 0 {
                0
            } else {
                it - from + memory.address()
            }
        });
        let pitch = shape.pitch as u64;
        for (first, rows) in (0..)
            .step_by(BATCH_ROWS)
            .zip(order.unwrap_or_default().chunks(BATCH_ROWS))
        {
            let moves = (first..).zip(rows).map(|(to, &from): (u64, _)| Stretch {
                from: data + from as u64 * pitch,
                to: new_data + to * pitch,
                bytes: pitch,
            });
            engine.copy_stretches(&Vec::from_iter(moves))?;
        }
        let ty = self.resident.ty();
        let extent = (ty.schema[ty.ty].element, bytes, align);
        let resident = Resident::unplanned(memory, (**ty).clone(), extent, options(&self.device));
        let placement = Placement {
            shape,
            data: new_data,
            index,
        };
        Ok(Self::of(
            self.device.clone(),
            resident,
            placement,
            self.is_planned,
        ))
    }

    /// Reads rows of the type of `host` from `inputs`, and joins them if there are several. The
    /// type of the handle has this `name`.
    pub fn restore(
        call: &Call,
        (name, host): (&str, &HostRows),
        inputs: &mut [&mut Frames<'_>],
    ) -> Result<Self> {
        let device = Device::current(call)?;
        let typed = &host
            .reader(call, &device.engine, None, "restore")?
            .device_type()?;
        let target = Target {
            engine: &device.engine,
            typed,
            options: options(&device),
        };
        let mut inputs = Vec::from_iter(inputs.iter_mut().map(|input| {
            let mut is_header = true;
            move |frame: &mut Vec<u8>| {
                input(frame)?;
                if !std::mem::take(&mut is_header) {
                    return Ok(());
                }
                change_header(frame, |header| {
                    check_name(header, name)?;
                    let found = header.types.get(1).map_or("", |it| &it.name);
                    (StoredType::of(host.element.ty).check_outline(found)).map_err(other_type)?;
                    header.types[0].kind = header.types[0].kind.replacen(KIND_PREFIX, "", 1);
                    Ok(())
                })
            }
        }));
        let resident = match &mut inputs[..] {
            [only] => target.restore(only)?,
            all => target.join(&mut Vec::from_iter(
                all.iter_mut().map(|it| it as &mut Frames<'_>),
            ))?,
        };
        Self::of_restored(device, resident, host.layout)
    }

    /// Takes over rows that the engine has just restored.
    fn of_restored(device: Arc<Device>, resident: Resident, layout: ListLayout) -> Result<Self> {
        let header = resident.root().read()?;
        let word = |number: usize| format::word(&header, number);
        let (data, index, [rows, columns, pitch]) = match layout {
            ListLayout::Pitched => (word(0), 0, [word(2), word(3), word(1)]),
            ListLayout::Interleaved => (0, word(0), [word(1), 0, 0]),
            ListLayout::Csr => (word(0), word(1), [word(2), 0, 0]),
        };
        let [rows, columns, pitch] = [rows, columns, pitch].map(|it| it as usize);
        let shape = RowsShape {
            layout,
            rows,
            columns,
            pitch,
            lengths: LengthDigest::default(),
        };
        let mut placement = Placement { shape, data, index };
        if layout != ListLayout::Pitched {
            placement.shape.lengths = placement.read_lengths(&device.engine, |_| {})?;
        }
        let mut made = Self::of(device, resident, placement, false);
        made.pointer_shape = Some(placement.shape);
        Ok(made)
    }
}
