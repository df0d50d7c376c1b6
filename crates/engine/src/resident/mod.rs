//! A value that lives on a device, with its type erased: what the fronts' handles wrap.

mod download;
mod part;

use std::sync::Arc;

pub use download::Invalid;
pub use part::Part;

use crate::plan::{Layout, draft, plan, settle};
use crate::transfer;
use crate::walk::{Element, Source};
use crate::{Buffer, Engine};
use nestra_backend::error::Result;

/// One allocation and the layout that it was filled by.
pub struct Resident {
    buffer: Arc<Buffer>,
    layout: Layout,
}

impl Resident {
    /// Copies `root` and all that it owns to the device, and waits until it is there.
    pub fn upload<S: Source>(engine: &Arc<Engine>, root: S) -> Result<Self> {
        let (mut layout, runs) = draft(engine, vec![root])?;
        if let Some(buffer) = transfer::bet(engine, &mut layout, &runs, &runs)? {
            let buffer = Arc::new(buffer);
            return Ok(Self { buffer, layout });
        }
        let (layout, runs) = settle(engine, layout, runs)?;
        Self::allocate(engine, layout)?.filled(&runs)
    }

    /// Makes room for `count` values that a kernel will write.
    pub fn reserve(engine: &Arc<Engine>, element: Element, count: usize) -> Result<Self> {
        engine.check_size(element.place(0, count).end)?;
        Self::allocate(engine, Layout::bare(element, count))
    }

    /// Uploads `root` again, into the same memory if that suits it. An error before anything
    /// is freed or overwritten leaves the old value whole; a later one poisons it.
    pub fn update<S: Source>(&mut self, root: S) -> Result<()> {
        let engine = self.buffer.engine();
        let (layout, runs) = plan(engine, vec![root])?;
        if !self.buffer.suits(layout.bytes, layout.align) {
            *self = Self::allocate(engine, layout)?.filled(&runs)?;
            return Ok(());
        }
        self.buffer.settle()?;
        let sent = self.buffer.free_blocks().and_then(|()| {
            self.buffer.free_annexes();
            self.layout = layout;
            transfer::send(engine, self.buffer.address(), &self.layout, &runs)
        });
        match &sent {
            Ok(()) => self.buffer.health().cure(),
            Err(cause) => (self.buffer.health()).poison(format!("an update failed: {cause}")),
        }
        sent
    }

    /// The memory. The root is at its start.
    pub fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }

    /// The size of the value, padding included.
    pub fn bytes(&self) -> usize {
        self.layout.bytes
    }

    fn allocate(engine: &Arc<Engine>, layout: Layout) -> Result<Self> {
        Ok(Self {
            buffer: Arc::new(engine.allocate(layout.bytes, layout.align)?),
            layout,
        })
    }

    fn filled<S: Source>(self, runs: &[S]) -> Result<Self> {
        let (engine, base) = (self.buffer.engine(), self.buffer.address());
        transfer::send(engine, base, &self.layout, runs)?;
        Ok(self)
    }
}
