//! The allocations that hold an upload: one for all of it, or one for each array.

use std::ops::Range;
use std::sync::Arc;

use nestra_backend::ALLOCATION_ALIGN;
use nestra_backend::error::Result;

use crate::device::{Buffer, Engine, RowHeaders};
use crate::mirror::Region;
use crate::plan::Plan;
use crate::transfer::{Addresses, PlacedPlan};
use crate::walk::Source;

pub(super) struct Memory {
    /// The allocation that starts with the root.
    pub root: Arc<Buffer>,
    separate: Option<Separate>,
}

struct Separate {
    /// The allocations of all arrays but the root.
    _others: Vec<Buffer>,
    by_offset: Vec<Region>,
    by_address: Vec<Region>,
}

/// The offsets of each run of `plan`.
fn arrays(plan: &Plan) -> impl Iterator<Item = Range<usize>> {
    (plan.extents.iter()).map(|run| run.offset..run.offset + run.bytes())
}

impl From<Buffer> for Memory {
    fn from(root: Buffer) -> Self {
        let (root, separate) = (root.into(), None);
        Self { root, separate }
    }
}

impl Memory {
    /// Allocates memory for `plan`. If the arrays are `separate`, the plan must place each run
    /// separately.
    pub fn new(engine: &Arc<Engine>, plan: &Plan, separate: bool) -> Result<Self> {
        if !separate {
            return Ok(Buffer::new(engine, plan.bytes, plan.align)?.into());
        }
        let (mut buffers, mut by_offset, mut spacers) = (Vec::new(), Vec::new(), Vec::new());
        for array in arrays(plan) {
            let buffer = Buffer::new(engine, array.len(), plan.align)?;
            // An overrun must land in no allocation. The spacers are freed when all arrays have
            // theirs.
            if array.len().is_multiple_of(ALLOCATION_ALIGN) {
                spacers.push(Buffer::new(engine, ALLOCATION_ALIGN, 1)?);
            }
            by_offset.push(Region::new(buffer.address(), array));
            buffers.push(buffer);
        }
        let mut by_address = by_offset.clone();
        by_address.sort_unstable_by_key(|region| region.addresses.start);
        Ok(Self {
            root: buffers.swap_remove(0).into(),
            separate: Some(Separate {
                _others: buffers,
                by_offset,
                by_address,
            }),
        })
    }

    /// Whether the memory can be used again for `plan`. It cannot while another value points into
    /// it.
    pub fn fits(&self, plan: &Plan) -> bool {
        match &self.separate {
            _ if self.root.was_freed() => false,
            None => Arc::strong_count(&self.root) == 1 && self.root.fits(plan.bytes, plan.align),
            Some(all) => all.by_offset.iter().map(Region::offsets).eq(arrays(plan)),
        }
    }

    /// The device memory of a value of `bytes`, sorted by its offsets in the plan.
    pub fn regions(&self, bytes: usize) -> Vec<Region> {
        match &self.separate {
            None => vec![Region::new(self.root.address(), 0..bytes)],
            Some(all) => all.by_offset.clone(),
        }
    }

    /// Writes `runs` by their exact `plan`, and waits until they are there.
    pub fn send<S: Source>(&self, plan: &Plan, runs: &[S]) -> Result<()> {
        let headers = self.row_headers(plan, runs)?;
        (self.place(plan)).send(runs, headers.as_ref().map(|it| &it.ends))?;
        self.complete(plan, runs, headers)
    }

    /// Tries to write `runs` by their estimated `plan`, which is exact if that succeeds.
    pub fn send_speculatively<S: Source>(&self, plan: &mut Plan, runs: &[S]) -> Result<bool> {
        let (headers, transfers) = (
            self.row_headers(plan, runs)?,
            self.root.engine().transfers(),
        );
        let ends = headers.as_ref().map(|it| &it.ends);
        if !transfers.send_speculatively(self.root.address(), plan, runs, ends)? {
            return Ok(false);
        }
        self.complete(plan, runs, headers).map(|()| true)
    }

    fn row_headers<S: Source>(&self, plan: &Plan, runs: &[S]) -> Result<Option<RowHeaders>> {
        match self.separate {
            None => RowHeaders::prepare(self.root.engine(), plan, runs),
            Some(_) => Ok(None),
        }
    }

    /// Has the device build the `headers` that were left out, or else sends the value again with
    /// them.
    fn complete<S: Source>(
        &self,
        plan: &Plan,
        runs: &[S],
        headers: Option<RowHeaders>,
    ) -> Result<()> {
        match headers {
            Some(headers) if !headers.build(plan, self.root.address())? => {
                self.place(plan).send(runs, None)
            }
            _ => Ok(()),
        }
    }

    /// `plan`, in this memory.
    pub fn place<'a>(&'a self, plan: &'a Plan) -> PlacedPlan<'a> {
        PlacedPlan {
            transfers: self.root.engine().transfers(),
            plan,
            addresses: match &self.separate {
                None => Addresses::Contiguous(self.root.address()),
                Some(all) => Addresses::Separate(&all.by_offset, &all.by_address),
            },
        }
    }
}
