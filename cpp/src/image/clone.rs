//! Copies a value within its device. Its bytes do not pass through the host.
//!
//! A value that lies in one allocation is copied as it is, and a kernel moves its pointers. Any
//! other is gathered into its image.

use nestra_backend::error::Result;
use nestra_engine::{Buffer, Duplicate, Pointers, Stretch};

use super::contents::{Contents, PointerKind};
use super::layout::{Image, Record};
use crate::shape::WORD;

/// The copies that are handed to the device at once.
const BATCH_STRETCHES: usize = 32 << 10;

impl Contents {
    /// Finishes the `duplicate` of the `bytes` at the address `from`, in which the value was found.
    /// Returns the copy and the number of its arrays, or `None` if the value reaches out of those
    /// bytes.
    pub fn relocate(
        &self,
        duplicate: Duplicate,
        from: u64,
        bytes: usize,
    ) -> Result<Option<(Buffer, usize)>> {
        let is_inside = |address: u64| address.wrapping_sub(from) <= bytes as u64;
        let fits = |run: &Pointers| {
            let end = (run.offset).saturating_add((run.count - 1) * run.stride + WORD);
            end <= bytes && (run.offset | run.stride).is_multiple_of(WORD)
        };
        let mut runs = Vec::<Pointers>::new();
        for pointer in &self.pointers {
            let (offset, stride) = (pointer.slot.wrapping_sub(from) as usize, WORD);
            let (count, group) = match pointer.kind {
                PointerKind::Constant | PointerKind::Unused => continue,
                PointerKind::Table => {
                    let table = &self.tables[pointer.number];
                    (table.rows * table.width() / WORD, table.width() / WORD)
                }
                _ if pointer.target == 0 => continue,
                _ if is_inside(pointer.target) => (pointer.bytes() / WORD, 0),
                _ => return Ok(None),
            };
            let run = Pointers {
                offset,
                stride,
                count,
                group,
            };
            if !fits(&run) {
                return Ok(None);
            }
            if !runs.last_mut().is_some_and(|last| extend(last, run)) {
                runs.push(run);
            }
        }
        for field in &self.row_pointers {
            // The first word of a vector stands for its row.
            runs.extend((0..field.bytes).step_by(WORD).map(|within| Pointers {
                offset: (field.slot + within as u64).wrapping_sub(from) as usize,
                stride: field.stride,
                count: field.count,
                group: usize::from(within == 0),
            }));
        }
        let relocated = (!self.has_stray && runs.iter().all(fits))
            .then(|| duplicate.relocate(&runs))
            .transpose()?;
        Ok((relocated.flatten()).map(|(memory, rows)| (memory, rows + self.array_count)))
    }
}

/// Adds the pointers of `next` to `run`, if they continue it.
fn extend(run: &mut Pointers, next: Pointers) -> bool {
    let stride = if run.count == 1 {
        next.offset.saturating_sub(run.offset)
    } else {
        run.stride
    };
    let continues = run.group + next.group == 0
        && stride > 0
        && next.offset == run.offset + run.count * stride
        && (next.count == 1 || next.stride == stride);
    if continues {
        (run.stride, run.count) = (stride, run.count + next.count);
    }
    continues
}

/// The copies that fill some new memory.
struct Gather<'a> {
    memory: &'a Buffer,
    arrays: Vec<Stretch>,
    /// The new pointers, and their copies. Each of those starts at an offset in `words`.
    words: Vec<u64>,
    pointers: Vec<Stretch>,
}

/// Adds a copy to `all`, as part of the last one if it continues that.
fn add(all: &mut Vec<Stretch>, from: u64, to: u64, bytes: u64) {
    match all.last_mut() {
        Some(last) if (last.from + last.bytes, last.to + last.bytes) == (from, to) => {
            last.bytes += bytes
        }
        _ => all.push(Stretch { from, to, bytes }),
    }
}

impl Gather<'_> {
    fn bytes(&mut self, from: u64, offset: usize, bytes: u64) -> Result<()> {
        add(
            &mut self.arrays,
            from,
            self.memory.address() + offset as u64,
            bytes,
        );
        self.flush_if(self.arrays.len() >= BATCH_STRETCHES)
    }

    /// Sets the pointers at `offset` to some `targets` in the new memory.
    fn pointers(&mut self, offset: usize, targets: &[usize]) -> Result<()> {
        let (base, from) = (self.memory.address(), size_of_val(&*self.words) as u64);
        add(
            &mut self.pointers,
            from,
            base + offset as u64,
            size_of_val(targets) as u64,
        );
        (self.words).extend(targets.iter().map(|it| base.wrapping_add(*it as u64)));
        self.flush_if(self.words.len() >= 3 * BATCH_STRETCHES)
    }

    fn flush_if(&mut self, is_full: bool) -> Result<()> {
        if !is_full {
            return Ok(());
        }
        let engine = self.memory.engine();
        let words = Buffer::new(engine, size_of_val(&*self.words), WORD)?;
        (engine.transfers()).write(words.address(), bytemuck::cast_slice(&self.words))?;
        let pointers = self.pointers.drain(..).map(|it| Stretch {
            from: words.address() + it.from,
            ..it
        });
        self.arrays.extend(pointers);
        engine.copy_stretches(&self.arrays)?;
        self.arrays.clear();
        self.words.clear();
        Ok(())
    }
}

impl Image {
    /// Builds the image in new memory on the value's own device.
    pub fn gather(&self) -> Result<Buffer> {
        let memory = Buffer::new(&self.engine, self.head.bytes, self.head.align)?;
        memory.zero(0..self.head.bytes)?;
        let mut gather = Gather {
            memory: &memory,
            arrays: Vec::new(),
            words: Vec::new(),
            pointers: Vec::new(),
        };
        self.records(|mut offset, record| match record {
            Record::Bytes(addresses, _) => {
                gather.bytes(addresses.start, offset, addresses.end - addresses.start)
            }
            Record::Null(_) | Record::Unused(_) => Ok(()),
            Record::Pointer { target, shift } => {
                gather.pointers(offset, &[target.wrapping_add(shift)])
            }
            Record::Vector(it) => gather.pointers(offset, &[it.start, it.end, it.end]),
            Record::Table(table) => {
                let copied = self.rows(table, offset, |row, start| {
                    let (bytes, entry) = (row.end - row.start, offset);
                    let end = start + bytes as usize;
                    offset += table.width();
                    if bytes > 0 {
                        gather.pointers(entry, &[start, end, end][..table.width() / WORD])?;
                        gather.bytes(row.start, start, bytes)?;
                    }
                    Ok(())
                });
                copied.map(drop)
            }
        })?;
        gather.flush_if(true)?;
        Ok(memory)
    }
}
