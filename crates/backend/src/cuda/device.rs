//! [`Backend`] for one GPU.

use std::ffi::c_int;
use std::sync::Arc;

use super::allocator::{Allocator, Kernels};
use super::compiler::Compiler;
use super::mapping;
use super::module::CudaModule;
use super::raii::{Context, CopyStreams, CudaStream, Device, RegisteredWords, Synchronize};
use super::staging::CudaStagingBuffer;
use super::streams::LaunchStreams;
use super::sys::{
    ATTRIBUTE_HOST_REGISTER, ATTRIBUTE_INTEGRATED, ATTRIBUTE_MEMORY_POOLS, ATTRIBUTE_SHARED_OPT_IN,
    Driver,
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
    /// Whether the GPU uses the system's memory, as on Jetson.
    is_integrated: bool,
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
        let (driver_major, _) = Device::driver_version(driver)?;
        let info = DeviceInfo {
            name: format!("cuda:{ordinal} ({})", device.name()?),
            memory_bytes: device.memory_bytes()?,
            ordinal: Some(ordinal),
        };
        if device.attribute(ATTRIBUTE_HOST_REGISTER)? == 0 {
            return Err(error!(
                Backend,
                "{} cannot register host memory (`cudaHostRegister`), which every transfer needs. Use \
                 another GPU, or set NESTRA_DEVICE=emulator",
                info.name
            ));
        }
        let context = Context::primary(device)?;
        let has_pools = device.attribute(ATTRIBUTE_MEMORY_POOLS)? != 0;
        let (major, minor) = device.compute_capability()?;
        Ok(Self {
            allocator: Allocator::new(context, info.memory_bytes, has_pools)?,
            info,
            device,
            context,
            architecture: format!("sm_{major}{minor}"),
            is_integrated: device.attribute(ATTRIBUTE_INTEGRATED)? != 0,
            driver_major,
            block_shared_bytes: device.attribute(ATTRIBUTE_SHARED_OPT_IN)?,
            streams: Arc::new(LaunchStreams::new(context)?),
            copy_streams: Arc::new(CopyStreams::new(context)?),
        })
    }
}

/// Returns the memory that the system can free by dropping its page cache and by swapping. An
/// integrated GPU can have all of that, though its driver counts only the pages that are unused
/// now.
fn available_system_bytes() -> Option<usize> {
    let table = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |name| {
        let value = table.lines().find_map(|line| line.strip_prefix(name))?;
        value.split_whitespace().next()?.parse::<usize>().ok()
    };
    Some((kibibytes("MemAvailable:")? + kibibytes("SwapFree:")?) << 10)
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

    fn allocation_id(&self, address: u64) -> Result<u64> {
        self.context.with(|driver| driver.allocation_id(address))
    }

    fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        self.streams.main.zero(address, bytes)
    }

    fn free_bytes(&self) -> Result<usize> {
        let reclaimable = self.is_integrated.then(available_system_bytes).flatten();
        Ok(self.allocator.free_bytes()?.max(reclaimable.unwrap_or(0)))
    }

    fn trim(&self) -> Result<()> {
        self.check_process()?;
        self.allocator.trim(Kernels::MayRun)
    }

    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>> {
        let range = mapping::reserve(self.context, self.device, bytes)?;
        if range.is_some() {
            self.streams.watch()?;
        }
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
        Compiler::find(self.driver_major, &self.architecture)?.compile(unit)
    }

    fn load(&self, unit: &Unit, binary: &Binary) -> Result<Box<dyn Module>> {
        let kernels = unit.kernels.len();
        let module = CudaModule::load(&self.streams, binary, kernels, self.block_shared_bytes)?;
        Ok(Box::new(module))
    }
}
