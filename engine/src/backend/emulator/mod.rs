//! The backend for machines without a GPU.
//!
//! Kernels are compiled by the host's C++ compiler and run in a child process, the *runner*, that
//! shares nothing with the program but the device's memory. So a host pointer faults there as it
//! does on a card, and a crash cannot take the program down. The C++ half is in `emulator/`.

mod compiler;
mod mapping;
mod marks;
mod memory;
mod queues;
mod runner;

use std::sync::{Arc, Mutex, OnceLock};

use self::mapping::{AllocatedWords, UpperRange};
use self::memory::Memory;
use self::queues::InOrder;
use self::runner::{Command, Runner};
use super::{
    About, Argument, Backend, Geometry, Handle, KernelLimits, Lane, Module, Queue, Reservation,
    SharedWords, Span,
};
use crate::compile::{Binary, Unit};
use crate::error::{Error, Result};
use crate::threads::lock;

/// Those of an H100.
const LIMITS: KernelLimits = KernelLimits {
    threads: 1024,
    shared_bytes: 227 << 10,
};

/// An emulated device. Each has its own memory and its own runner.
pub struct Emulator {
    about: About,
    shared: Arc<Shared>,
    queue: InOrder,
}

struct Shared {
    memory: Memory,
    /// Started by the first kernel, so that transfers need no compiler.
    runner: Mutex<Option<Runner>>,
    /// Freed allocations that a queued launch may still use.
    retired: Mutex<Vec<u64>>,
    lost: OnceLock<Error>,
}

impl Emulator {
    /// Makes a new device.
    pub fn open() -> Result<Self> {
        let shared = Arc::new(Shared {
            memory: Memory::new()?,
            runner: Mutex::default(),
            retired: Mutex::default(),
            lost: OnceLock::new(),
        });
        Ok(Self {
            about: About {
                name: "the emulator".into(),
                memory_bytes: shared.memory.capacity(),
                ordinal: None,
            },
            queue: InOrder(shared.clone()),
            shared,
        })
    }
}

impl Shared {
    fn check(&self) -> Result<()> {
        self.lost.get().cloned().map_or(Ok(()), Err)
    }

    /// Talks to the runner, starting it if need be. A failure of the talk loses the device.
    fn talk<T>(&self, talk: impl FnOnce(&mut Runner) -> Result<T>) -> Result<T> {
        let mut slot = lock(&self.runner);
        self.check()?;
        let runner = match slot.take() {
            Some(runner) => runner,
            None => Runner::start(&self.memory)?,
        };
        talk(slot.insert(runner)).map_err(|error| self.lost.get_or_init(|| error).clone())
    }

    fn wait(&self) -> Result<()> {
        let retired = std::mem::take(&mut *lock(&self.retired));
        let started = lock(&self.runner).is_some();
        let waited = if started {
            self.talk(Runner::wait)
        } else {
            Ok(())
        };
        retired.into_iter().for_each(|at| self.memory.free(at));
        waited
    }
}

impl Backend for Emulator {
    fn about(&self) -> &About {
        &self.about
    }

    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        self.shared.check()?;
        if !lock(&self.shared.retired).is_empty() {
            self.wait()?;
        }
        Ok(self.shared.memory.allocate(bytes, false))
    }

    fn free(&self, _: Option<Handle>, address: u64) {
        match self.shared.runner.try_lock().as_deref() {
            Ok(runner) if runner.as_ref().is_none_or(Runner::idle) => {
                self.shared.memory.free(address);
            }
            _ => lock(&self.shared.retired).push(address),
        }
    }

    fn free_bytes(&self) -> Result<usize> {
        Ok(self.shared.memory.free_bytes())
    }

    fn trim(&self) -> Result<()> {
        Ok(())
    }

    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>> {
        let fits = bytes <= self.shared.memory.upper().len();
        Ok(fits.then(|| Box::new(UpperRange(self.shared.clone())) as _))
    }

    fn shared_words(&self, count: usize) -> Result<Box<dyn SharedWords>> {
        let (shared, zeros) = (self.shared.clone(), vec![0; 8 * count]);
        let full = || crate::error!(OutOfMemory, "the emulator's memory is full");
        let address = shared.memory.allocate(zeros.len(), true).ok_or_else(full)?;
        shared.memory.write(address, &zeros)?;
        Ok(Box::new(AllocatedWords {
            shared,
            address,
            count,
        }))
    }

    fn lane(&self, bytes: usize) -> Result<Box<dyn Lane>> {
        Ok(Box::new(PlainLane {
            shared: self.shared.clone(),
            buffer: vec![0; bytes],
        }))
    }

    fn main_queue(&self) -> &dyn Queue {
        &self.queue
    }

    unsafe fn queue(&self, adopted: Option<Handle>) -> Result<Arc<dyn Queue>> {
        match adopted {
            Some(_) => Err(crate::error!(
                Unavailable,
                "the emulator cannot use a CUDA stream"
            )),
            None => Ok(Arc::new(self.queue.clone())),
        }
    }

    fn wait(&self) -> Result<()> {
        self.shared.wait()
    }

    fn is_idle(&self) -> bool {
        self.queue.is_idle()
    }

    fn set_stack_limit(&self, bytes: usize) -> Result<()> {
        (self.shared).talk(|runner| runner.queue(Command::StackLimit(bytes)))
    }

    fn compile(&self, unit: &Unit) -> Result<Binary> {
        compiler::module(unit)
    }

    fn load(&self, unit: &Unit, binary: &Binary) -> Result<Box<dyn Module>> {
        let file = runner::in_memory(&binary.code)?;
        let number = self.shared.talk(|runner| runner.load(&file))?;
        Ok(Box::new(Loaded {
            shared: self.shared.clone(),
            number: number.map_err(|cause| crate::error!(Compile, "{}: {cause}", unit.name))?,
        }))
    }
}

struct PlainLane {
    shared: Arc<Shared>,
    buffer: Vec<u8>,
}

impl Lane for PlainLane {
    fn buffer(&mut self) -> Result<&mut [u8]> {
        self.shared.check().map(|()| &mut self.buffer[..])
    }

    fn send(&mut self, spans: &[Span]) -> Result<()> {
        let memory = &self.shared.memory;
        (spans.iter()).try_for_each(|s| memory.write(s.address, &self.buffer[s.lane.clone()]))
    }

    fn fetch(&mut self, spans: &[Span]) -> Result<()> {
        let memory = &self.shared.memory;
        (spans.iter()).try_for_each(|s| memory.read(s.address, &mut self.buffer[s.lane.clone()]))
    }
}

struct Loaded {
    shared: Arc<Shared>,
    number: u64,
}

impl Module for Loaded {
    fn limits(&self, _kernel: usize) -> KernelLimits {
        LIMITS
    }

    unsafe fn launch(
        &self,
        _: Option<Handle>,
        kernel: usize,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        let command = Command::Launch {
            module: self.number,
            kernel,
            geometry,
            arguments,
        };
        self.shared.talk(|runner| runner.queue(command))
    }

    fn set_symbol(&self, symbol: usize, address: u64, bytes: usize) -> Result<()> {
        let command = Command::SetSymbol {
            module: self.number,
            symbol,
            address,
            bytes,
        };
        self.shared.talk(|runner| {
            // A runner that stays idle lets memory be freed at once, and so tells more uses of it.
            let was_idle = runner.idle();
            runner.queue(command)?;
            if was_idle { runner.wait() } else { Ok(()) }
        })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // A failure has lost the device, which the next wait reports.
        let _ = (self.shared).talk(|runner| runner.queue(Command::Unload(self.number)));
    }
}
