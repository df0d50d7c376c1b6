//! [`Backend`] for one GPU.

use std::ffi::c_int;
use std::sync::Arc;

use super::allocator::{Allocator, Kernels};
use super::mapping;
use super::module::CudaModule;
use super::raii::{Context, CopyStreams, CudaStream, Device, RegisteredWords};
use super::staging::CudaStagingBuffer;
use super::streams::LaunchStreams;
use super::sys::{
    ATTRIBUTE_MAJOR, ATTRIBUTE_MEMORY_POOLS, ATTRIBUTE_MINOR, ATTRIBUTE_SHARED_OPT_IN, Driver,
    Nvrtc,
};
use crate::compile::{Binary, Unit};
use crate::error;
use crate::error::Result;
use crate::{Backend, DeviceInfo, Handle, MappedWords, Module, Reservation, StagingBuffer, Stream};

/// One NVIDIA GPU.
pub struct Cuda {
    info: DeviceInfo,
    device: Device,
    context: Context,
    /// The target of compilation, such as `sm_90`.
    architecture: String,
    driver_major: u32,
    /// The most shared memory that a block can have, static and dynamic together.
    block_shared_bytes: c_int,
    streams: Arc<LaunchStreams>,
    allocator: Allocator,
    copy_streams: Arc<CopyStreams>,
}

impl Cuda {
    /// Opens the GPU with this CUDA device number.
    pub fn open(ordinal: usize) -> Result<Self> {
        let driver = Driver::get()?;
        let count = Device::count(driver)?;
        if ordinal >= count {
            return Err(error!(
                Unavailable,
                "there is no cuda:{ordinal}: the driver finds {count} GPUs"
            ));
        }
        let device = Device::get(driver, ordinal)?;
        let driver_major = device.driver_major()?;
        let info = DeviceInfo {
            name: format!("cuda:{ordinal} ({})", device.name()?),
            memory_bytes: device.memory_bytes()?,
            ordinal: Some(ordinal),
        };
        let context = Context::primary(device)?;
        let major = device.attribute(ATTRIBUTE_MAJOR)?;
        let has_pools = device.attribute(ATTRIBUTE_MEMORY_POOLS)? != 0;
        let minor = device.attribute(ATTRIBUTE_MINOR)?;
        Ok(Self {
            allocator: Allocator::new(context, info.memory_bytes, has_pools)?,
            info,
            device,
            context,
            architecture: format!("sm_{major}{minor}"),
            driver_major,
            block_shared_bytes: device.attribute(ATTRIBUTE_SHARED_OPT_IN)?,
            streams: Arc::new(LaunchStreams::new(context)?),

            copy_streams: Arc::new(CopyStreams::new(context)?),
        })
    }
}

impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn check_process(&self) -> Result<()> {
        Driver::check_process()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        self.check_process()?;
        if let Some(address) = self.allocator.reuse(bytes) {
            return Ok(Some(address));
        }
        if let Some(address) = self.allocator.allocate(bytes, false)? {
            self.allocator.evict(Kernels::MayRun)?;
            return Ok(Some(address));
        }
        // Frees that are enqueued behind launches may make room once those have ended.
        self.wait()?;
        self.allocator.trim(Kernels::HaveEnded)?;
        self.allocator.allocate(bytes, true)
    }

    fn free(&self, stream: Option<Handle>, address: u64) {
        if self.check_process().is_err() {
            return;
        }
        let main = &self.streams.main;
        match stream.map(|handle| self.streams.find(handle)) {
            None => self.allocator.free(address, main),
            Some(Some(other)) => self.allocator.free(address, &other.stream),
            Some(None) => {
                // A failure has lost the device, which the next wait reports.
                let _ = self.wait();
                self.allocator.free(address, main);
            }
        }
    }

    fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        self.streams.main.zero(address, bytes)
    }

    fn free_bytes(&self) -> Result<usize> {
        self.allocator.free_bytes()
    }

    fn trim(&self) -> Result<()> {
        self.check_process()?;
        self.allocator.trim(Kernels::MayRun)
    }

    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>> {
        let range = mapping::reserve(self.context, self.device, bytes)?;
        Ok(range.map(|range| Box::new(range) as _))
    }

    fn mapped_words(&self, count: usize) -> Result<Box<dyn MappedWords>> {
        Ok(Box::new(RegisteredWords::new(self.context, count)?))
    }

    fn staging_buffer(&self, bytes: usize) -> Result<Box<dyn StagingBuffer>> {
        let streams = self.copy_streams.clone();
        Ok(Box::new(CudaStagingBuffer::new(streams, bytes)?))
    }

    fn main_stream(&self) -> &dyn Stream {
        &self.streams.main
    }

    #[allow(unsafe_code)]
    unsafe fn stream(&self, adopted: Option<Handle>) -> Result<Arc<dyn Stream>> {
        let stream = match adopted {
            // SAFETY: the caller promises a stream of this context that outlives the result.
            Some(handle) => unsafe { CudaStream::adopt(self.context, handle) },
            None => CudaStream::new(self.context)?,
        };
        Ok(self.streams.add(stream)?)
    }

    fn wait(&self) -> Result<()> {
        self.streams.synchronize()?;
        self.allocator.evict(Kernels::HaveEnded)
    }

    fn is_idle(&self) -> bool {
        self.streams.is_idle()
    }

    fn set_stack_limit(&self, bytes: usize) -> Result<()> {
        self.context.set_stack_limit(bytes)
    }

    fn compile(&self, unit: &Unit) -> Result<Binary> {
        Nvrtc::get(self.driver_major)?.compile(unit, &self.architecture)
    }

    fn load(&self, unit: &Unit, binary: &Binary) -> Result<Box<dyn Module>> {
        let kernels = unit.kernels.len();
        let module = CudaModule::load(&self.streams, binary, kernels, self.block_shared_bytes)?;
        Ok(Box::new(module))
    }
}
