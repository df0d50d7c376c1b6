//! Copies the runs of a value into a packed image, and makes the plan by which that comes down.
//!
//! The kernels measure the levels from the last to the first. A run that is small and shallow
//! together with its descendants goes in a chunk, in walk order. The host places the other runs,
//! which are few.

use nestra_backend::error::Result;
use nestra_schema::Element;

use super::levels::Levels;
use super::subject::Stop;
use crate::builtins::BLOCK_THREADS;
use crate::builtins::gather::{COPY_IN_CHUNK, COPY_SEPARATE, CUT, MEASURE};
use crate::device::Buffer;
use crate::plan::Plan;
use crate::walk::CHUNK_BYTES;

/// The first list of cuts has room for this many, which is enough for a gibibyte of short rows.
const USUAL_CUTS: u64 = 1 << 13;

/// A value that needs more cuts gains nothing from a plan.
const MAX_CUTS: u64 = 1 << 20;

/// The number of threads that copy one in-chunk run together.
const LANES: u64 = 8;

/// A copy of a value in one allocation, whose pointers lead into that allocation.
pub(crate) struct Image {
    pub memory: Buffer,
    pub plan: Plan,
}

/// `Cut` of the kernels: the start of a chunk of a separately placed run.
struct Cut {
    /// The run's level, and its index there.
    run: (usize, usize),
    first_value: usize,
    /// Where the chunk's out-of-line data starts among that of the level. The fields from
    /// `end_offset` on describe the run, and are set only in its first chunk.
    offset: usize,
    end_offset: usize,
    first_child: usize,
    ty: usize,
    bytes: usize,
    element: Element,
}

const CUT_WORDS: usize = 10;

impl Cut {
    fn new(words: [u64; CUT_WORDS]) -> Self {
        let [
            level,
            run,
            first_value,
            offset,
            end_offset,
            first_child,
            ty,
            bytes,
            size,
            align,
        ] = words.map(|word| word as usize);
        let element = Element::leaf(size, align);
        Self {
            run: (level, run),
            first_value,
            offset,
            end_offset,
            first_child,
            ty,
            bytes,
            element,
        }
    }
}

impl Image {
    pub(super) fn of(mut levels: Levels<'_>) -> Result<Self, Stop> {
        levels.measure()?;
        let cuts = levels.cuts()?;
        let runs = Vec::from_iter(cuts.chunk_by(|a, b| a.run == b.run));
        let plan = levels.plan(&runs).ok_or(Stop::GaveUp)?;
        let memory = levels.subject.scratch(plan.bytes, plan.align)?;
        let image = Self { memory, plan };
        levels.copy(&runs, &image)?;
        Ok(image)
    }
}

impl Levels<'_> {
    fn measure(&mut self) -> Result<()> {
        let mut align = 1;
        for number in (1..self.all.len()).rev() {
            align = self.all[number].align.max(align);
            self.all[number].align = align;
            let level = &self.all[number];
            let [parents, own, below] = [number - 1, number, number + 1].map(|it| self.words(it));
            self.launch(MEASURE, level.count, &[&parents, &own, &below])?;
            self.prefix_sum(level, level.offsets())?;
        }
        Ok(())
    }

    /// Lists the chunks of all separately placed runs, in the order of a plan.
    fn cuts(&self) -> Result<Vec<Cut>, Stop> {
        let mut capacity = USUAL_CUTS;
        for _ in 0..2 {
            let memory = (self.subject).scratch(8 + 8 * CUT_WORDS * capacity as usize, 8)?;
            let (counter, list) = (memory.address(), memory.address() + 8);
            self.subject.engine.backend().zero(counter, 8)?;
            for (number, level) in self.all.iter().enumerate() {
                let (own, below) = (self.words(number), self.words(number + 1));
                let threads = level
                    .count
                    .max(self.all.get(number + 1).map_or(0, |it| it.count));
                let number = number as u64;
                self.launch(
                    CUT,
                    threads,
                    &[&self.value, &own, &below, &[number], &[list], &[capacity]],
                )?;
            }
            let [count] = self.read(counter, 1)?[0];
            if count <= capacity {
                let mut cuts =
                    Vec::from_iter(self.read(list, count as usize)?.into_iter().map(Cut::new));
                cuts.sort_unstable_by_key(|cut| (cut.run, cut.first_value));
                return Ok(cuts);
            } else if count > MAX_CUTS {
                break;
            }
            capacity = count;
        }
        Err(Stop::GaveUp)
    }

    /// Places the separately placed `runs`, each of which is given by its cuts. Returns `None`
    /// unless they form one tree from the root down, and are no larger than the value can be.
    fn plan(&self, runs: &[&[Cut]]) -> Option<Plan> {
        let mut plan = Plan {
            roots: 1,
            ..Plan::default()
        };
        // Padding can make an image larger than the value, but seldom by much.
        let (mut room, mut next_child) = (2 * self.reachable_bytes as usize, 1);
        for (index, cuts) in runs.iter().enumerate() {
            let (run, ty) = (&cuts[0], self.types.all.get(cuts[0].ty)?);
            let (level, mut element) = (run.run.0, run.element);
            if element.size > CHUNK_BYTES {
                // Threads share each wide row of a pitched list.
                element.size = ty.element.size;
            }
            element.has_children = ty.pointers > 0;
            let count = run.bytes.checked_div(element.size)?;
            let is_sound = index < next_child
                && run.first_value == 0
                && (run.run.1 as u64) < self.all.get(level)?.count
                && (count > 0 && count * element.size == run.bytes)
                && (element.align.is_power_of_two() && element.align <= ty.element.align.max(128))
                && (element.size == ty.element.size || ty.columns.is_empty());
            room = room.checked_sub(run.bytes).filter(|_| is_sound)?;
            plan.add_run(element, count, ty.columns.clone(), false);
            if !element.has_children {
                continue;
            }
            let align = self.all.get(level + 1)?.align as usize;
            let ends = cuts[1..].iter().map(|next| (next.first_value, next.offset));
            for (cut, (end, end_offset)) in cuts.iter().zip(ends.chain([(count, run.end_offset)])) {
                let bytes = end_offset.checked_sub(cut.offset)?;
                room =
                    (room.checked_sub(bytes)).filter(|_| cut.first_value < end && end <= count)?;
                let after_children = (level + 1, run.first_child.checked_add(end * ty.pointers)?);
                let first_child = next_child;
                next_child += runs[next_child..].partition_point(|it| it[0].run < after_children);
                plan.add_chunk(cut.first_value..end, bytes, align, first_child..next_child);
            }
        }
        plan.place_all_out_of_line();
        (next_child == runs.len()).then_some(plan)
    }

    /// Fills `image`, and gives up if some bytes have two owners.
    fn copy(&self, runs: &[&[Cut]], image: &Image) -> Result<(), Stop> {
        let (engine, base, plan) = (self.subject.engine, image.memory.address(), &image.plan);
        let pieces = Vec::from_iter(plan.chunks.iter().flat_map(|chunk| {
            let ((level, index), start) = (runs[chunk.run][0].run, plan.extents[chunk.run].offset);
            [
                self.all[level].run(index as u64),
                (chunk.elements.start - start) as u64,
                chunk.elements.len() as u64,
                base + start as u64,
                base + chunk.out_of_line.start as u64,
            ]
        }));
        let (pieces, count) = (
            self.subject.scratch_with(&pieces)?,
            plan.chunks.len() as u64,
        );

        let (mut value, heap) = (self.value, engine.heap.addresses());
        let [.., marks_address, heap_mark] = &mut value;
        let mark_bytes = 8 * (*heap_mark + (heap.end - heap.start) / 16).div_ceil(64) as usize;
        let marks = self.subject.scratch(mark_bytes, 8)?;
        *marks_address = marks.address();
        engine.backend().zero(marks.address(), mark_bytes)?;

        let threads = count * BLOCK_THREADS as u64;
        self.launch(
            COPY_SEPARATE,
            threads,
            &[&value, &[pieces.address()], &[count]],
        )?;
        for (number, level) in self.all.iter().enumerate().skip(1) {
            let [parents, own, below] = [number - 1, number, number + 1].map(|it| self.words(it));
            self.launch(
                COPY_IN_CHUNK,
                LANES * level.count,
                &[&value, &parents, &own, &below],
            )?;
        }
        match self.read(marks.address(), 1)?[0] {
            [0] => Ok(()),
            _ => Err(Stop::GaveUp),
        }
    }
}
