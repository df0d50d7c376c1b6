//! Builds a value on a device from frames.
//!
//! The header says how much memory the value can need, so it gets one allocation before its body is read.

use std::ops::Range;
use std::sync::Arc;

use nestra_backend::ALLOCATION_ALIGN;
use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_schema::{Kind, ListLayout, Role, Schema, TypeIx};

use super::device_writer::{DeviceWriter, Filling, Space};
use super::frames::{BodyReader, Frames, damaged, read_beside};
use super::header::{Header, Totals};
use super::pools::Queues;
use super::save::{THREADED_BYTES, not_a_list};
use super::types::Table;
use super::walk::{Extents, Side, Walk};
use super::windows::{Access, Windows};
use crate::capacity::check_size;
use crate::device::{Buffer, Engine};

use crate::resident::{Options, Resident};
use crate::traverse::{Pool, Typed};
use crate::walk::OUT_OF_LINE_ALIGN;

/// Where a value is restored, and as what.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// The device.
    pub engine: &'a Arc<Engine>,
    /// The type that the value must have. Its pools do not matter.
    pub typed: &'a Typed,
    /// How the value is kept. It starts in one allocation in any case.
    pub options: Options,
}

/// What the header of one file asks for.
struct Needs {
    /// The most device memory for its runs and its pools.
    bytes: usize,
    /// The number of objects for each type of shared pointer, in the order of the file.
    pools: Vec<(TypeIx, usize)>,
}

impl Needs {
    fn of(header: &Header, typed: &Typed, table: &Table) -> Result<Self> {
        let mut types = vec![Vec::new(); table.entries.len()];
        table
            .indices
            .iter()
            .for_each(|&(ty, own)| types[own].push(ty));
        let (mut bytes, mut pools) = (vec![0; header.types.len()], Vec::new());
        let mut pairs = table.pair(&header.types, &typed.path.to_string())?;
        pairs.sort_unstable();
        for (theirs, own) in pairs {
            let mut totals = header.totals[theirs];
            for &ty in &types[own] {
                if table.entries[own].kind == "shared" {
                    // A save numbers the objects of a pool with 32 bits.
                    let count = u32::try_from(totals.elements);
                    pools.push((
                        ty,
                        count.map_err(|_| damaged("it has too many shared objects"))? as usize,
                    ));
                    totals = Totals {
                        containers: 1,
                        ..totals
                    };
                }
                bytes[theirs] = Space::needed(&typed.schema, ty, totals).max(bytes[theirs]);
            }
        }
        let bytes = bytes.into_iter().fold(0, usize::saturating_add);
        Ok(Self { bytes, pools })
    }
}

/// Whether a value may have bytes that the walk does not write, and that must be zero.
fn needs_zeros(schema: &Schema) -> bool {
    schema.types().any(|ty| match schema[ty].kind {
        Kind::List { layout, .. } => layout != ListLayout::Rows,
        _ => schema[ty].role == Role::Origin,
    })
}

type Restoring<'a, 'i, 'f> = Walk<'a, DeviceWriter<'a, 'i, 'f>>;

impl Target<'_> {
    /// Reads a value from `input`, and waits until it is on the device. Only the calling thread uses
    /// `input`.
    pub fn restore(self, input: &mut Frames<'_>) -> Result<Resident> {
        self.restore_body(&Header::read(input)?, input)
    }

    /// Like [`restore`](Self::restore), once the `header` has been taken from `input`.
    pub fn restore_body(self, header: &Header, input: &mut Frames<'_>) -> Result<Resident> {
        let needs = [Needs::of(header, self.typed, &self.table(false)?)?];
        match needs[0].bytes < THREADED_BYTES || self.engine.transfers().threads() == 1 {
            true => self.read_whole(&needs, input, false),
            false => read_beside(input, |piped| self.read_whole(&needs, piped, false)),
        }
    }

    /// Like [`restore`](Self::restore), for frames that this process makes meanwhile.
    pub(super) fn restore_own(self, input: &mut Frames<'_>) -> Result<Resident> {
        let needs = [Needs::of(
            &Header::read(input)?,
            self.typed,
            &self.table(true)?,
        )?];
        self.read_whole(&needs, input, true)
    }

    fn table(self, is_own: bool) -> Result<Table> {
        let table = Table::of(&self.typed.schema, self.typed.ty);
        if let Some(way) = table.foreign.as_ref().filter(|_| !is_own) {
            let path = &self.typed.path;
            return Err(error!(
                InvalidArgument,
                "no file holds `{path}{way}`, which points to device memory that nestra does not own"
            ));
        }
        Ok(table)
    }

    fn read_whole(self, needs: &[Needs], input: &mut Frames<'_>, is_own: bool) -> Result<Resident> {
        self.build(needs, BodyReader::new(input), is_own, |walk, root| {
            walk.side.begin_file(&needs[0]);
            walk.value(self.typed.ty, root)?;
            walk.finish().and_then(|()| walk.side.end_file())
        })
    }

    /// Makes one list of the lists in `inputs`, of which there is at least one.
    pub fn join<'i, 'f>(self, inputs: &'i mut [&mut Frames<'f>]) -> Result<Resident> {
        // Each header is checked before the next is read, so that the caller knows which one is refused.
        let table = self.table(false)?;
        let of_input =
            |input: &mut &mut Frames<'f>| Needs::of(&Header::read(input)?, self.typed, &table);
        let needs = inputs
            .iter_mut()
            .map(of_input)
            .collect::<Result<Vec<_>>>()?;
        let mut bodies =
            Vec::from_iter(inputs.iter_mut().map(|input| BodyReader::new(&mut **input)));
        let (extents, ranges) = self.joined_extents(&mut bodies)?;
        let mut others = bodies.split_off(1);
        self.build(&needs, bodies.remove(0), false, |walk, root| {
            for (offset, length) in extents.words() {
                walk.side.store(root + offset, 8, length as u128)?;
            }
            let list = walk.open(self.typed.ty, root, extents)?;
            // The writer holds the first body, and trades that for each of the others in turn.
            let mut trade = |walk: &mut Restoring<'_, 'i, 'f>, index: usize| {
                if let Some(other) = index.checked_sub(1) {
                    std::mem::swap(&mut walk.side.body, &mut others[other]);
                }
            };
            for (index, range) in ranges.iter().enumerate() {
                trade(walk, index);
                walk.row_lengths(&list, range.clone())?;
                trade(walk, index);
            }
            walk.place_rows(&list, 0..extents.outer())?;
            for (index, range) in ranges.into_iter().enumerate() {
                trade(walk, index);
                walk.side.begin_file(&needs[index]);
                walk.contents(&list, range)?;
                walk.finish().and_then(|()| walk.side.end_file())?;
            }
            Ok(())
        })
    }

    /// Reads the extents of the list in each of `bodies`. Returns those of the joined list, and the range of
    /// each list in it.
    fn joined_extents(
        self,
        bodies: &mut [BodyReader<'_, '_>],
    ) -> Result<(Extents, Vec<Range<usize>>)> {
        let (mut joined, mut ranges) = (None::<Extents>, Vec::new());
        for body in bodies {
            let own = Extents::of(&self.typed.schema, self.typed.ty, |_| {
                let mut length = [0; 8];
                body.read(&mut length)
                    .map(|()| usize::from_le_bytes(length))
            })?;
            let own = own.ok_or_else(|| not_a_list(self.typed))?;
            // A list without rows says nothing about the length of its rows.
            let shape = joined.filter(|it| it.outer() > 0).unwrap_or(own);
            if own.outer() > 0 && own != shape.with_outer(own.outer()) {
                let (path, index) = (&self.typed.path, ranges.len());
                return Err(error!(
                    InvalidArgument,
                    "cannot gather `{path}`: the rows of rank {index} have another length than those before"
                ));
            }
            let start = joined.map_or(0, |it| it.outer());
            ranges.push(start..start.saturating_add(own.outer()));
            joined = Some(shape.with_outer(start.saturating_add(own.outer())));
        }
        Ok((joined.expect("there is a body"), ranges))
    }

    /// Allocates what all files need, and has `fill` walk the value at the root's address.
    fn build<'i, 'f>(
        self,
        needs: &[Needs],
        body: BodyReader<'i, 'f>,
        keeps_origins: bool,
        fill: impl FnOnce(&mut Restoring<'_, 'i, 'f>, u64) -> Result<()>,
    ) -> Result<Resident> {
        let (schema, root) = (
            &*self.typed.schema,
            self.typed.schema[self.typed.ty].element,
        );
        let align =
            (schema.types().map(|ty| schema[ty].element.align)).fold(ALLOCATION_ALIGN, usize::max);
        let root_bytes = root.size.next_multiple_of(OUT_OF_LINE_ALIGN);
        // A joined list or pool may be aligned more than its pieces would be.
        let margin = (needs.len() - 1) * (2 + needs[0].pools.len()) * ALLOCATION_ALIGN;
        let bytes =
            (needs.iter()).fold(root_bytes + margin, |sum, it| sum.saturating_add(it.bytes));
        check_size(self.engine.backend(), bytes)?;
        let memory = Buffer::new(self.engine, bytes, align)?;
        let (base, end) = (memory.address(), memory.address() + bytes as u64);
        let mut space = Space(base + root_bytes as u64..end);

        let mut pools = Vec::new();
        for &(pointer, _) in &needs[0].pools {
            let counts = needs
                .iter()
                .flat_map(|it| &it.pools)
                .filter(|it| it.0 == pointer);
            let count = counts.map(|it| it.1).sum();
            let target = schema[pointer].kind.target_type();
            let element = schema[target.expect("a pointer has a target")].element;
            let address = if count > 0 {
                space.take(count, element)?
            } else {
                base
            };
            let start = (address - base) as usize;
            let pool = Pool {
                pointer,
                address,
                offsets: start..start + count * element.size,
                stride: element.size,
                host_addresses: Default::default(),
            };
            pools.push((
                pointer,
                Filling {
                    pool,
                    of_file: 0..0,
                },
            ));
        }

        let access = if needs_zeros(schema) {
            Access::WriteOverZeros
        } else {
            Access::Write
        };
        let region = base..end;
        let windows = Windows::new(self.engine.transfers(), vec![region], access);
        let queues = Queues::new(schema, pools);
        let mut walk = Walk::new(
            schema,
            DeviceWriter {
                windows,
                space,
                queues,
                body,
            },
            keeps_origins,
        );
        fill(&mut walk, base)?;
        let DeviceWriter {
            windows,
            space,
            queues,
            ..
        } = walk.side;
        windows.flush(space.0.start)?;

        let pools = queues.all.into_iter().map(|it| it.objects.pool);
        let pools = pools.filter(|it| it.count() > 0).collect();
        let extent = (root, (space.0.start - base) as usize, align);
        Ok(Resident::unplanned(
            memory,
            Typed {
                pools,
                ..self.typed.clone()
            },
            extent,
            self.options,
        ))
    }
}

impl DeviceWriter<'_, '_, '_> {
    /// Gives the shared objects of the file that `needs` them the next places in their pools.
    fn begin_file(&mut self, needs: &Needs) {
        for &(pointer, count) in &needs.pools {
            let queue = self.queues.of(pointer);
            queue.objects.of_file = queue.reached..queue.reached + count;
        }
    }

    fn end_file(&mut self) -> Result<()> {
        match (self.queues.all.iter()).all(|it| it.reached == it.objects.of_file.end) {
            true => self.body.finish(),
            false => Err(damaged("it has fewer shared objects than its header says")),
        }
    }
}
