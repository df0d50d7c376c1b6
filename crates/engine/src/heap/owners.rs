//! Which code uses the heap, and which uploads own its blocks.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use object::{Object, ObjectSymbol, SymbolKind};

use super::Heap;
use super::uploads::Uploads;
use crate::{Engine, HostMirror, steps};
use nestra_backend::compile::Binary;
use nestra_backend::error;
use nestra_backend::error::Result;

/// What a module does with the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uses {
    /// Its containers own all its blocks. Between launches they are all inside uploads.
    Containers,
    /// It calls `malloc`, so its blocks may be anywhere.
    Malloc,
    /// The same, and its launches do not go through [`Engine::launch_noted`].
    Unannounced,
}

impl Uses {
    /// What compiled code does, by the allocator's functions that are left in it.
    pub fn of(binary: &Binary) -> Result<Option<Self>> {
        // NVRTC keeps every constant, used or not.
        let file = object::File::parse(&*binary.code);
        let names: Vec<_> = match (&file, str::from_utf8(&binary.code)) {
            (Ok(file), _) => file
                .symbols()
                .filter(|it| it.kind() == SymbolKind::Text)
                .filter_map(|it| it.name().ok())
                .collect(),
            (_, Ok(ptx)) => ptx.lines().filter(|line| line.contains(".func")).collect(),
            (Err(cause), _) => {
                return Err(error!(
                    Compile,
                    "the code is neither a cubin nor PTX: {cause}"
                ));
            }
        };
        let has = |part: &str| names.iter().any(|name| name.contains(part));
        Ok(if has("N6nestra6detail4heap9raw_block") {
            Some(Self::Malloc)
        } else {
            has("N6nestra6detail4heap").then_some(Self::Containers)
        })
    }
}

/// Lists the pointers that lead out of a value's allocation, at any depth. It may list one twice.
pub type Tracer = Box<dyn Fn(&HostMirror) -> Vec<u64> + Send + Sync>;

impl Heap<'_> {
    /// Frees the live blocks that these pointers lead into, once queued launches have ended. Other
    /// pointers are ignored. `image` is the one in which they were found.
    pub fn free(engine: &Arc<Engine>, image: &HostMirror, pointers: Vec<u64>) -> Result<()> {
        let blocks = pointers.into_iter().filter_map(|at| image.block_at(at));
        let mut blocks: Vec<u64> = blocks.map(|block| block.start).collect();
        image.check()?;
        blocks.sort_unstable();
        blocks.dedup();
        let Some(started) = engine.heap.started.get() else {
            return Ok(());
        };
        // In batches, so that freeing takes next to no memory.
        for batch in blocks.chunks(1 << 20) {
            let list = engine.allocate(size_of_val(batch), 8)?;
            steps::write(engine, list.address(), bytemuck::cast_slice(batch))?;
            engine.while_idle(|| (started.janitor)(list.address(), batch.len()))?;
        }
        Ok(())
    }

    /// Counts one more upload whose value may own blocks.
    pub(crate) fn add_owner(self) {
        self.state.owners.fetch_add(1, SeqCst);
    }

    /// Frees the blocks of an owner, which is then none. `trace` is called to free them one by one
    /// unless all blocks are known to be its own.
    pub(crate) fn remove_owner(self, trace: impl FnOnce() -> Result<()>) -> Result<()> {
        let left = Cell::new(false);
        let leave = || {
            if !left.replace(true) {
                self.state.owners.fetch_sub(1, SeqCst);
            }
        };
        let leave_and_sweep = || {
            leave();
            self.sweep()
        };
        let is_last = || self.state.owners.load(SeqCst) == 1 && !self.state.raw.load(Relaxed);
        let last = (self.engine).while_idle(|| is_last().then(leave_and_sweep).transpose());
        let freed = last.and_then(|swept| match swept {
            Some(()) => Ok(()),
            None => trace().and(self.engine.while_idle(leave_and_sweep)),
        });
        // After a failure it must not stay counted, or no later sweep would free its blocks.
        leave();
        freed
    }

    /// Frees every block if none can have an owner, such as those in the local variables of threads
    /// that ended in a fault. No kernel is running.
    pub(crate) fn sweep(self) -> Result<()> {
        let ownerless = self.state.owners.load(SeqCst) == 0 && !self.state.raw.load(Relaxed);
        if ownerless { self.wipe() } else { Ok(()) }
    }

    pub(super) fn uploads(&self) -> Result<Option<&Uploads>> {
        let uploads = self.state.uploads.get_or_init(|| {
            let set = std::env::var_os("NESTRA_HEAP_CHECK");
            let checked = set.is_some_and(|value| !value.is_empty() && value != "0");
            (checked.then(|| Uploads::new(self.engine.backend()))).transpose()
        });
        uploads.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    /// Lets kernels in the checked mode free pointers into an upload. It gives what
    /// [`Heap::remove_upload`] takes.
    pub(crate) fn add_upload(self, start: u64, bytes: usize) -> Result<Option<usize>> {
        Ok(self.uploads()?.and_then(|list| list.add(start, bytes)))
    }

    pub(crate) fn remove_upload(self, entry: usize) {
        if let Ok(Some(uploads)) = self.uploads() {
            uploads.retire(entry);
            if !self.is_started() {
                uploads.rest();
            }
        }
    }
}
