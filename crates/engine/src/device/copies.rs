//! Copies within the device, for a front end that finds the arrays and the pointers of a value by
//! itself.
//!
//! Kernels do the work, so the number of driver calls does not grow with the number of arrays. On
//! the emulator the host takes their place, unless they are at hand and the work is small.

use std::sync::Arc;

use nestra_backend::error::Result;

use super::{Buffer, Engine};
use crate::builtins::BLOCK_THREADS;
use crate::builtins::copies::{COPY_STRETCHES, RELOCATE};
use crate::builtins::gather::COPY;

/// The most bytes that one warp copies, and the most pointers that one block relocates. The latter
/// is a multiple of every group.
const WARP_BYTES: u64 = 16 << 10;
const BLOCK_POINTERS: usize = 3 << 10;

/// The emulator's kernels are slower than the host for more threads than this.
const MAX_EMULATED_THREADS: usize = 16 << 10;

/// The most bytes that the host moves at once.
const HOST_BYTES: usize = 1 << 20;

/// Up to this many stretches are read with a copy each.
const FEW_STRETCHES: usize = 32;

/// Some bytes to copy.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    /// The device address of the bytes.
    pub from: u64,
    /// Where they go.
    pub to: u64,
    /// Their number.
    pub bytes: u64,
}

impl Stretch {
    fn parts(self, most: u64) -> impl Iterator<Item = Self> {
        (0..self.bytes).step_by(most as usize).map(move |at| Self {
            from: self.from + at,
            to: self.to + at,
            bytes: most.min(self.bytes - at),
        })
    }

    fn words(self) -> [u64; 3] {
        [self.from, self.to, self.bytes]
    }
}

/// Aligned pointers that lie at a fixed distance in an allocation.
#[derive(Clone, Copy, Debug)]
pub struct Pointers {
    /// The offset of the first.
    pub offset: usize,
    /// The distance between two, in bytes.
    pub stride: usize,
    /// Their number.
    pub count: usize,
    /// How many of them in a row stand for one array, which is 1 or 3. It is 0 for pointers that
    /// the caller has checked and counted.
    pub group: usize,
}

impl Pointers {
    fn parts(self) -> impl Iterator<Item = Self> {
        let firsts = (0..self.count).step_by(BLOCK_POINTERS);
        firsts.map(move |first| Self {
            offset: self.offset + first * self.stride,
            count: BLOCK_POINTERS.min(self.count - first),
            ..self
        })
    }
}

impl Engine {
    fn uses_kernel(&self, threads: usize) -> bool {
        self.backend().info().ordinal.is_some()
            || self.has_kernels() && threads <= MAX_EMULATED_THREADS
    }

    /// Copies `stretches` between device addresses, and waits. None may write what another reads or
    /// writes.
    pub fn copy_stretches(self: &Arc<Self>, stretches: &[Stretch]) -> Result<()> {
        let parts = || stretches.iter().flat_map(|it| it.parts(WARP_BYTES));
        let (count, transfers) = (parts().count(), self.transfers());
        // One part is moved more quickly by the host than by a launch.
        if count <= 1 || !self.uses_kernel(32 * count) {
            return self.copy_through_host(stretches);
        }
        let list = Vec::from_iter(parts().map(Stretch::words));
        let Some(on_device) = Buffer::if_room(self, size_of_val(&*list), 8)? else {
            return self.copy_through_host(stretches);
        };
        transfers.write(on_device.address(), bytemuck::cast_slice(&list))?;
        let arguments: [&[u64]; 2] = [&[on_device.address()], &[count as u64]];
        (self.copies).launch(transfers, None, COPY_STRETCHES, 32 * count, &arguments)?;
        self.backend().main_stream().wait()
    }

    fn copy_through_host(&self, stretches: &[Stretch]) -> Result<()> {
        let mut bytes = Vec::new();
        for part in stretches.iter().flat_map(|it| it.parts(HOST_BYTES as u64)) {
            bytes.resize(part.bytes as usize, 0);
            self.transfers().read(part.from, &mut bytes)?;
            self.transfers().write(part.to, &bytes)?;
        }
        Ok(())
    }

    /// Reads `stretches` into `out`, where each has the offset `to`. The other bytes of `out` are
    /// unspecified.
    ///
    /// # Panics
    /// If a stretch does not fit in `out`.
    pub fn read_stretches(self: &Arc<Self>, stretches: &[Stretch], out: &mut [u8]) -> Result<()> {
        assert!((stretches.iter()).all(|it| it.to + it.bytes <= out.len() as u64));
        if stretches.len() > FEW_STRETCHES
            && self.uses_kernel(32 * stretches.len())
            && let Some(gathered) = Buffer::if_room(self, out.len(), 16)?
        {
            let moved = stretches.iter().map(|&it| Stretch {
                to: gathered.address() + it.to,
                ..it
            });
            self.copy_stretches(&Vec::from_iter(moved))?;
            return self.transfers().read(gathered.address(), out);
        }
        stretches.iter().try_for_each(|it| {
            (self.transfers()).read(it.from, &mut out[it.to as usize..][..it.bytes as usize])
        })
    }
}

/// A copy of an allocation whose pointers still lead into the original. The bytes may be on their
/// way.
pub struct Duplicate {
    memory: Buffer,
    copy: Stretch,
}

impl Duplicate {
    /// Starts to copy the first `bytes` of the allocation at `from` to new memory with this
    /// alignment.
    pub fn start(engine: &Arc<Engine>, from: u64, bytes: usize, align: usize) -> Result<Self> {
        let memory = Buffer::new(engine, bytes, align)?;
        let copy = Stretch {
            from,
            to: memory.address(),
            bytes: bytes as u64,
        };
        if engine.backend().info().ordinal.is_some() {
            let (kernels, arguments) = (&engine.gather_without_heap, copy.words());
            kernels.launch(engine.transfers(), None, COPY, bytes / 16, &[&arguments])?;
        } else {
            engine.copy_stretches(&[copy])?;
        }
        Ok(Self { memory, copy })
    }

    /// Makes the `pointers` that are not null lead into the copy, and waits. Returns the copy and
    /// the number of arrays that the pointers with a group lead to, or `None` if one of those leads
    /// out of the original.
    ///
    /// # Panics
    /// If some of the pointers lie outside the copy, or are not aligned.
    pub fn relocate(self, pointers: &[Pointers]) -> Result<Option<(Buffer, usize)>> {
        let (engine, runs) = (
            self.memory.engine(),
            Vec::from_iter(pointers.iter().flat_map(|it| it.parts())),
        );
        assert!(runs.iter().all(|it| {
            let end = it.offset + (it.count - 1) * it.stride + 8;
            end as u64 <= self.copy.bytes && (it.offset | it.stride).is_multiple_of(8)
        }));
        let [counted, has_stray] = match engine.uses_kernel(runs.len() * BLOCK_THREADS) {
            true => self.relocate_on_device(&runs)?,
            false => self.relocate_on_host(&runs)?,
        };
        Ok((has_stray == 0).then_some((self.memory, counted as usize)))
    }

    fn relocate_on_device(&self, runs: &[Pointers]) -> Result<[u64; 2]> {
        let (engine, mut words) = (self.memory.engine(), vec![0; 2]);
        let each = |it: &Pointers| [it.offset, it.stride, it.count, it.group];
        words.extend(runs.iter().flat_map(each));
        let (summary, transfers) = (Buffer::new(engine, 8 * words.len(), 8)?, engine.transfers());
        transfers.write(summary.address(), bytemuck::cast_slice(&words))?;
        let arguments: [&[u64]; 4] = [
            &self.copy.words(),
            &[summary.address() + 16],
            &[runs.len() as u64],
            &[summary.address()],
        ];
        let threads = runs.len() * BLOCK_THREADS;
        (engine.copies).launch(transfers, None, RELOCATE, threads, &arguments)?;
        engine.backend().main_stream().wait()?;
        Ok(transfers.read_vec(summary.address(), 1)?[0])
    }

    fn relocate_on_host(&self, runs: &[Pointers]) -> Result<[u64; 2]> {
        let (Stretch { from, to, bytes }, mut summary) = (self.copy, [0; 2]);
        let transfers = self.memory.engine().transfers();
        for run in runs {
            let (step, gap) = (HOST_BYTES.div_ceil(run.stride), run.stride / 8);
            for first in (0..run.count).step_by(step) {
                let offset = (run.offset + first * run.stride) as u64;
                let len = (step.min(run.count - first) - 1) * gap + 1;
                // The words between two pointers may be pointers that another run has moved.
                let mut words = transfers.read_vec::<u64>(to + offset, len)?;
                let original = transfers.read_vec::<u64>(from + offset, len)?;
                let pairs = (first..).zip(words.iter_mut().zip(original).step_by(gap));
                for (index, (word, pointer)) in pairs.filter(|it| it.1.1 != 0) {
                    summary[0] += u64::from(run.group != 0 && index % run.group == 0);
                    summary[1] |= u64::from(run.group != 0 && pointer.wrapping_sub(from) > bytes);
                    *word = pointer.wrapping_sub(from).wrapping_add(to);
                }
                transfers.write(to + offset, bytemuck::cast_slice(&words))?;
            }
        }
        Ok(summary)
    }
}
