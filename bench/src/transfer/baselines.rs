//! What people write by hand, and the floor that nothing can get under by packing faster.

use anyhow::Result;

use super::workloads::{Piece, Workload};
use crate::bus::{Bus, Place, Region};
use crate::timing;

/// How much there is of a value.
#[derive(Clone, Copy, Default)]
pub struct Size {
    /// Containers below the root, at any level.
    pub rows: usize,
    pub payload: usize,
}

impl Size {
    pub fn of(value: &impl Workload) -> Self {
        let mut size = Self::default();
        value.pieces(&mut |piece| {
            size.rows += usize::from(!matches!(piece, Piece::Field(_)));
            if let Piece::Row(bytes) | Piece::Field(bytes) = piece {
                size.payload += bytes.len();
            }
        });
        size.rows -= 1;
        size
    }

    /// The payload plus 16 bytes a row.
    pub fn floor_bytes(self) -> usize {
        self.payload + 16 * self.rows
    }

    fn offset_bytes(self) -> usize {
        8 * (self.rows + 1)
    }
}

/// The buffers that the floor and the baselines reuse.
pub struct Baselines {
    size: Size,
    device: Region,
    pinned: Region,
}

impl Baselines {
    pub fn new(bus: Bus, size: Size) -> Result<Self> {
        Ok(Self {
            size,
            device: bus.allocate(Place::Device, size.floor_bytes())?,
            pinned: bus.allocate(Place::Pinned, size.floor_bytes())?,
        })
    }

    pub fn floor_up(&mut self) -> Result<()> {
        self.device.write(self.pinned.bytes())
    }

    pub fn floor_down(&mut self) -> Result<()> {
        self.device.read(self.pinned.bytes())
    }

    /// Flattens into a new `Vec`, and copies that.
    pub fn pageable(&mut self, value: &impl Workload) -> Result<Vec<u8>> {
        let mut flat = vec![0; self.size.offset_bytes() + self.size.payload];
        flatten(value, self.size, &mut flat);
        self.device.write(&flat).map(|()| flat)
    }

    /// Flattens into pinned memory that is already there, and copies that.
    pub fn pinned(&mut self, value: &impl Workload) -> Result<()> {
        let flat = &mut self.pinned.bytes()[..self.size.offset_bytes() + self.size.payload];
        flatten(value, self.size, flat);
        self.device.write(flat)
    }
}

/// Writes an offset for each container, and behind them the payload, in one pass.
fn flatten(value: &impl Workload, size: Size, out: &mut [u8]) {
    let (offsets, payload) = out.split_at_mut(size.offset_bytes());
    let (mut offsets, mut end) = (offsets.chunks_exact_mut(8), 0usize);
    value.pieces(&mut |piece| {
        if !matches!(piece, Piece::Field(_)) {
            let offset = offsets.next().expect("`Size` counted it");
            offset.copy_from_slice(&end.to_le_bytes());
        }
        if let Piece::Row(bytes) | Piece::Field(bytes) = piece {
            payload[end..end + bytes.len()].copy_from_slice(bytes);
            end += bytes.len();
        }
    });
}

/// The time of one allocation and one copy for each row.
pub fn per_row(bus: Bus, value: &impl Workload) -> Result<f64> {
    timing::once(|| {
        let mut rows = Vec::new();
        value.pieces(&mut |piece| {
            if let Piece::Row(bytes @ [_, ..]) = piece {
                let row = bus.allocate(Place::Device, bytes.len());
                rows.push(row.and_then(|mut row| row.write(bytes).map(|()| row)));
            }
        });
        rows.into_iter().collect::<Result<Vec<_>>>()
    })
}
