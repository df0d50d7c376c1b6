//! A host value with its plan: what both an upload and a `download_into` start from.

use std::ops::Range;
use std::sync::Arc;

use nestra_backend::error;
use nestra_backend::error::{Error, ErrorKind, Result};
use nestra_backend::lock;
use nestra_engine::Engine;
use nestra_engine::identity::{Objects, Region};
use nestra_engine::steps::{self, Plan};

use crate::device::Device;
use crate::memory::{Memory, PLANNED_BASE, Pieces, new_image};
use crate::shape::ShapeKey;
use crate::value::{Context, Path, Run};
use crate::walks::explore;
use crate::walks::measure::Survey;
use crate::walks::pack::{Packing, Task};
use crate::walks::passes::{Check, List, Locate, Pass, Write};

pub struct Layout<'a> {
    engine: &'a Arc<Engine>,
    cx: &'a Context,
    pub plan: Plan,
    /// The root, the pools, and then the far runs. The pools point into `objects`.
    runs: Vec<Run>,
    objects: Option<Objects<ShapeKey>>,
    /// Where the value is, and the bytes of a small root, if planning has sent it already.
    sent: Option<(Vec<u8>, Memory)>,
}

impl<'a> Layout<'a> {
    /// Plans a value as a tree, and only if it turns out to be none, as a graph.
    pub fn of(engine: &'a Arc<Engine>, cx: &'a Context, root: &Run) -> Result<Self> {
        Self::planned(engine, cx, root, false)
    }

    /// Plans a value and writes it to new memory. Gives that, and the bytes of a small root.
    pub fn upload(device: &'a Device, cx: &'a Context, root: &Run) -> Result<(Vec<u8>, Memory)> {
        let mut layout = Self::planned(&device.engine, cx, root, !device.guard)?;
        if let Some(sent) = layout.sent {
            return Ok(sent);
        }
        let (memory, _) = layout.allocate(device, None)?;
        layout.place(&memory)?;
        Ok((layout.send(&memory)?, memory))
    }

    fn planned(engine: &'a Arc<Engine>, cx: &'a Context, root: &Run, bets: bool) -> Result<Self> {
        if let Some(words) = root.values.shape.hidden_pointer() {
            let path = Path::default().then(root.values.shape.ty);
            return Err(cx.fail(ErrorKind::InvalidArgument, path, words).into());
        }
        match Self::with(engine, cx, root, None, bets) {
            Err(_) if cx.shared.get().is_some() => {
                cx.take_fault();
                let objects = explore::discover(cx, root, engine.threads())?;
                Self::with(engine, cx, root, Some(objects), false)
            }
            tree => tree,
        }
    }

    fn with(
        engine: &'a Arc<Engine>,
        cx: &'a Context,
        root: &Run,
        objects: Option<Objects<ShapeKey>>,
        bets: bool,
    ) -> Result<Self> {
        let discovered = objects.is_some();
        let survey = Survey { cx, discovered };
        let pools = objects.iter().flat_map(Objects::pools);
        let pools = pools.map(|(class, addresses)| Run::gather(class.0, addresses));
        let roots = [root.clone()].into_iter().chain(pools);
        let (mut plan, runs) = Plan::draft(engine, roots.map(|run| survey.of(run)).collect())?;
        let mut sent = None;
        if bets && plan.is_estimated() {
            let packing = Packing {
                cx,
                pass: Write::default(),
                objects: None,
                pieces: None,
            };
            let tasks = Vec::from_iter(runs.iter().map(|it| packing.task(it.run.clone())));
            sent = plan.bet(engine, &runs, &tasks)?.map(|buffer| {
                let root = std::mem::take(&mut *lock(&packing.pass.0));
                (root, Memory::Whole(Arc::new(buffer), plan.bytes()))
            });
            // Settling meets a fault again.
            cx.take_fault();
        }
        let (plan, runs) = plan.settle(engine, runs)?;
        Ok(Self {
            engine,
            cx,
            plan,
            runs: runs.into_iter().map(|measured| measured.run).collect(),
            objects,
            sent,
        })
    }

    /// The root and the pools, each with its bytes in the plan.
    pub fn roots(&self) -> impl Iterator<Item = (&Run, Range<usize>)> {
        let pools = self.objects.iter().flat_map(Objects::pools).count();
        (0..=pools).map(|index| (&self.runs[index], self.plan.root(index)))
    }

    /// Finds memory for the plan. The flag tells whether that is the memory of `old`.
    pub fn allocate(&self, device: &Device, old: Option<&Memory>) -> Result<(Memory, bool)> {
        let (bytes, align) = (self.plan.bytes(), self.plan.align());
        if !device.guard {
            if let Some(Memory::Whole(buffer, _)) = old
                && self.plan.suits(buffer)
            {
                return Ok((Memory::Whole(buffer.clone(), bytes), true));
            }
            let buffer = steps::allocate(self.engine, bytes, align)?;
            return Ok((Memory::Whole(Arc::new(buffer), bytes), false));
        }
        let list = self.rehearse(List::default(), PLANNED_BASE, None)?;
        let mut arrays: Vec<_> = self.roots().map(|(_, bytes)| bytes).collect();
        arrays.extend(lock(&list.0).iter().map(|&(address, bytes)| {
            let offset = (address - PLANNED_BASE) as usize;
            offset..offset + bytes
        }));
        arrays.sort_unstable_by_key(|array| array.start);
        Ok(match old {
            Some(Memory::Guarded(pieces, _)) if pieces.suit(&arrays) => {
                (Memory::Guarded(pieces.clone(), bytes), true)
            }
            _ => {
                let pieces = Pieces::new(self.engine, arrays, align)?;
                (Memory::Guarded(Arc::new(pieces), bytes), false)
            }
        })
    }

    /// Gives each object and alias its address in `memory`.
    pub fn place(&mut self, memory: &Memory) -> Result<()> {
        let roots = self
            .roots()
            .map(|(run, at)| (run.values, memory.address(at.start)));
        let roots: Vec<_> = roots.collect();
        let Some(objects) = &mut self.objects else {
            return Ok(());
        };
        objects.place_pools(
            roots[1..]
                .iter()
                .map(|(pool, at)| (*at, pool.shape.ty.size)),
        );
        let Some(objects) = self.objects.as_ref().filter(|all| all.needs_locating()) else {
            return Ok(());
        };
        for (values, address) in roots {
            let (class, size) = (ShapeKey(values.shape), values.shape.ty.size);
            for index in 0..values.count {
                let host = values.at(index).addr();
                let bytes = host..host + size;
                objects.locate(&Region { bytes, class }, address + (index * size) as u64);
            }
        }
        (self.rehearse(Locate(objects), memory.base(), memory.pieces())).map(drop)
    }

    /// Finds the faults that would otherwise stop [`send`](Self::send) half way.
    pub fn check(&self, memory: &Memory) -> Result<()> {
        if self.objects.as_ref().is_some_and(Objects::needs_locating) {
            self.rehearse(Check, memory.base(), memory.pieces())?;
        }
        Ok(())
    }

    /// Writes the value to the device, and returns the bytes of a small root.
    pub fn send(&self, memory: &Memory) -> Result<Vec<u8>> {
        let write = if let Some(pieces) = memory.pieces() {
            let mut image = new_image(memory.bytes())?;
            let write = self.pack(Write::default(), memory, &mut image)?;
            pieces.write(self.engine, &image).map(|()| write)?
        } else {
            self.walk(Write::default(), None, |tasks| {
                self.plan.send(self.engine, memory.base(), tasks)
            })?
        };
        Ok(std::mem::take(&mut lock(&write.0)))
    }

    /// Runs a pass beside an image of `memory`.
    pub fn pack<P: Pass>(&self, pass: P, memory: &Memory, image: &mut [u8]) -> Result<P> {
        self.walk(pass, memory.pieces(), |tasks| {
            self.plan.pack(self.engine, memory.base(), tasks, image)
        })
    }

    /// Where the pointers are, if they are all that a kernel could have changed of the shape.
    pub fn pointers_alone(&self) -> Option<Vec<Range<usize>>> {
        let shallow = |run: usize| self.runs[run].values.shape.row_element.is_some();
        let simple = self.objects.is_none() && self.cx.described.get().is_none();
        simple.then(|| self.plan.branches(shallow))
    }

    /// Runs a pass beside the bytes of one allocation, as they arrive from the device.
    pub fn receive<P: Pass>(&self, pass: P, memory: &Memory) -> Result<P> {
        self.walk(pass, None, |tasks| {
            self.plan.receive(self.engine, memory.base(), tasks)
        })
    }

    fn rehearse<P: Pass>(&self, pass: P, base: u64, pieces: Option<&Pieces>) -> Result<P> {
        self.walk(pass, pieces, |tasks| {
            self.plan.rehearse(self.engine, base, tasks)
        })
    }

    fn walk<P: Pass>(
        &self,
        pass: P,
        pieces: Option<&Pieces>,
        step: impl FnOnce(&[Task<'_, P>]) -> Result<()>,
    ) -> Result<P> {
        let packing = Packing {
            cx: self.cx,
            pass,
            objects: self.objects.as_ref(),
            pieces,
        };
        let tasks = self.runs.iter().map(|run| packing.task(run.clone()));
        step(&tasks.collect::<Vec<_>>())?;
        Ok(packing.pass)
    }
}

/// The error to show for a walk from `root` that ended in `error` while it tried to `verb`.
pub fn explain(cx: &Context, root: &Run, verb: &str, error: Error) -> Error {
    let Some(fault) = cx.take_fault() else {
        return error;
    };
    let start = fault.path.object.map_or(String::new(), |object| {
        let traced = explore::trace(cx, root, object);
        traced.map_or_else(|| object.0.0.ty.to_string(), |path| path.text().into())
    });
    let (rest, words) = (fault.path.text(), fault.words);
    error::new(
        fault.kind,
        format!("cannot {verb} `{start}{rest}`: {words}"),
    )
}
