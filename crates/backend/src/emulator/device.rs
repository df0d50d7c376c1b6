//! [`Backend`] for the emulator.

use std::sync::Arc;

use super::compiler;
use super::mapping::{EmulatedReservation, EmulatedWords};
use super::module::EmulatedModule;
use super::runner::Command;
use super::staging::EmulatedStagingBuffer;
use super::state::{DeviceState, SharedState};
use super::streams::EmulatedStream;
use crate::compile::{Binary, Unit};
use crate::error;
use crate::error::Result;
use crate::process::ProcessBound;
use crate::{Backend, DeviceInfo, Handle, MappedWords, Module, Reservation, StagingBuffer, Stream};

/// An emulated device. Each one has its own memory and its own runner.
pub struct Emulator {
    info: DeviceInfo,
    state: SharedState,
    stream: EmulatedStream,
}

impl Emulator {
    /// Creates a new device.
    pub fn open() -> Result<Self> {
        let state = Arc::new(ProcessBound::new(DeviceState::new()?));
        Ok(Self {
            info: DeviceInfo {
                name: "the emulator".into(),
                memory_bytes: state.get()?.memory.capacity(),
                ordinal: None,
            },
            stream: EmulatedStream(state.clone()),
            state,
        })
    }
}

impl Backend for Emulator {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn check_process(&self) -> Result<()> {
        self.state.get().map(drop)
    }

    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        self.state.get()?.allocate(bytes)
    }

    fn free(&self, _: Option<Handle>, address: u64) {
        if let Ok(state) = self.state.get() {
            state.free(address);
        }
    }

    fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        let state = self.state.get()?;
        state.synchronize()?;
        state.memory.zero(address, bytes)
    }

    fn host_pointer(&self, address: u64) -> Option<*mut u8> {
        self.state.get().ok()?.memory.host_pointer(address)
    }

    fn free_bytes(&self) -> Result<usize> {
        Ok(self.state.get()?.memory.free_bytes())
    }

    fn trim(&self) -> Result<()> {
        self.check_process()
    }

    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>> {
        let offsets = self.state.get()?.memory.reservable();
        let (state, start) = (self.state.clone(), offsets.start);
        Ok((bytes <= offsets.len()).then(|| Box::new(EmulatedReservation { state, start }) as _))
    }

    fn mapped_words(&self, count: usize) -> Result<Box<dyn MappedWords>> {
        Ok(Box::new(EmulatedWords::new(self.state.clone(), count)?))
    }

    fn staging_buffer(&self, bytes: usize) -> Result<Box<dyn StagingBuffer>> {
        Ok(Box::new(EmulatedStagingBuffer::new(
            self.state.clone(),
            bytes,
        )))
    }

    fn main_stream(&self) -> &dyn Stream {
        &self.stream
    }

    #[allow(unsafe_code)]
    unsafe fn stream(&self, adopted: Option<Handle>) -> Result<Arc<dyn Stream>> {
        self.check_process()?;
        match adopted {
            Some(_) => Err(error!(Unavailable, "the emulator cannot use a CUDA stream")),
            None => Ok(Arc::new(self.stream.clone())),
        }
    }

    fn wait(&self) -> Result<()> {
        self.state.get()?.synchronize()
    }

    fn is_idle(&self) -> bool {
        self.state.get().is_ok_and(DeviceState::is_idle)
    }

    fn set_stack_limit(&self, bytes: usize) -> Result<()> {
        self.state
            .get()?
            .with_runner(|runner| runner.enqueue(Command::StackLimit(bytes)))
    }

    fn compile(&self, unit: &Unit) -> Result<Binary> {
        self.check_process()?;
        compiler::module(unit)
    }

    fn load(&self, unit: &Unit, binary: &Binary) -> Result<Box<dyn Module>> {
        Ok(Box::new(EmulatedModule::load(&self.state, unit, binary)?))
    }
}
