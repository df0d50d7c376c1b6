//! The backend for machines without a GPU.
//!
//! Kernels are compiled by the host's C++ compiler and run in a child process, the *runner*, that
//! shares nothing with the program but the device's memory. So a host pointer faults there as it
//! does on a card, and a crash cannot take the program down. The C++ half is in `emulator/`.

mod compiler;
mod mapping;
mod marks;
mod memory;
mod runner;
mod streams;

use std::sync::{Arc, Mutex, OnceLock};

use self::mapping::{AllocatedWords, UpperRange};
use self::memory::Memory;
use self::runner::{Command, Runner};
use self::streams::InOrder;
use super::{
    Argument, Backend, DeviceInfo, Handle, KernelLimits, LaunchConfig, MappedWords, Module,
    Reservation, Span, StagingBuffer, Stream,
};
use crate::compile::{Binary, Unit};
use crate::error::{Error, Result};
use crate::lock;

/// Those of an H100.
const LIMITS: KernelLimits = KernelLimits {
    threads: 1024,
    shared_bytes: 227 << 10,
};

/// An emulated device. Each has its own memory and its own runner.
pub struct Emulator {
    info: DeviceInfo,
    shared: Arc<Shared>,
    stream: InOrder,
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
            info: DeviceInfo {
                name: "the emulator".into(),
                memory_bytes: shared.memory.capacity(),
                ordinal: None,
            },
            stream: InOrder(shared.clone()),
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
    fn info(&self) -> &DeviceInfo {
        &self.info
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

    fn mapped_words(&self, count: usize) -> Result<Box<dyn MappedWords>> {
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

    fn staging_buffer(&self, bytes: usize) -> Result<Box<dyn StagingBuffer>> {
        Ok(Box::new(PlainLane {
            shared: self.shared.clone(),
            buffer: vec![0; bytes],
        }))
    }

    fn main_stream(&self) -> &dyn Stream {
        &self.stream
    }

    unsafe fn stream(&self, adopted: Option<Handle>) -> Result<Arc<dyn Stream>> {
        match adopted {
            Some(_) => Err(crate::error!(
                Unavailable,
                "the emulator cannot use a CUDA stream"
            )),
            None => Ok(Arc::new(self.stream.clone())),
        }
    }

    fn wait(&self) -> Result<()> {
        self.shared.wait()
    }

    fn is_idle(&self) -> bool {
        self.stream.is_idle()
    }

    fn set_stack_limit(&self, bytes: usize) -> Result<()> {
        (self.shared).talk(|runner| runner.stream(Command::StackLimit(bytes)))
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

impl StagingBuffer for PlainLane {
    fn buffer(&mut self) -> Result<&mut [u8]> {
        self.shared.check().map(|()| &mut self.buffer[..])
    }

    fn send(&mut self, spans: &[Span]) -> Result<()> {
        let memory = &self.shared.memory;
        (spans.iter()).try_for_each(|s| memory.write(s.address, &self.buffer[s.staging.clone()]))
    }

    fn fetch(&mut self, spans: &[Span]) -> Result<()> {
        let memory = &self.shared.memory;
        (spans.iter()).try_for_each(|s| memory.read(s.address, &mut self.buffer[s.staging.clone()]))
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
        geometry: &LaunchConfig,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        let command = Command::Launch {
            module: self.number,
            kernel,
            geometry,
            arguments,
        };
        self.shared.talk(|runner| runner.stream(command))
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
            runner.stream(command)?;
            if was_idle { runner.wait() } else { Ok(()) }
        })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // A failure has lost the device, which the next wait reports.
        let _ = (self.shared).talk(|runner| runner.stream(Command::Unload(self.number)));
    }
}
