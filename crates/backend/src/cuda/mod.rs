//! The backend for NVIDIA GPUs. The driver and NVRTC are loaded at run time, so nothing of CUDA
//! is needed to build it.

mod context;
mod crashes;
mod declare;
mod driver;
mod library;
mod mapping;
mod module;
mod nvrtc;
mod pool;
mod rectangle;
mod spares;
mod staging;
mod streams;

use std::ffi::{CStr, c_int};
use std::sync::Arc;

pub use driver::Driver;
pub use nvrtc::Nvrtc;

use self::context::{Context, CudaStream};
use self::driver::{ATTRIBUTE_MAJOR, ATTRIBUTE_MINOR, ATTRIBUTE_SHARED_OPT_IN, LIMIT_STACK_SIZE};
use self::mapping::{AddressRange, PinnedWords};
use self::module::CudaModule;
use self::pool::Pool;
use self::staging::{Copies, PinnedLane};
use self::streams::Streams;
use super::{Backend, DeviceInfo, Handle, MappedWords, Module, Reservation, StagingBuffer, Stream};
use crate::compile::{Binary, Unit};
use crate::error::Result;
use crate::{cuda, error};

/// One GPU.
pub struct Cuda {
    info: DeviceInfo,
    device: c_int,
    architecture: String,
    driver_major: u32,
    block_shared_bytes: c_int,
    streams: Arc<Streams>,
    pool: Pool,
    copies: Arc<Copies>,
}

impl Cuda {
    /// Opens the GPU with this number.
    pub fn open(ordinal: usize) -> Result<Self> {
        let d = Driver::get()?;
        let count = number(|out| {
            // SAFETY: `out` is writable, here and below.
            unsafe { cuda!(d, cuDeviceGetCount(out)) }
        })?;
        if ordinal >= count as usize {
            return Err(error!(
                Unavailable,
                "there is no cuda:{ordinal}: the driver finds {count} GPUs"
            ));
        }
        // SAFETY: as above.
        let device = number(|out| unsafe { cuda!(d, cuDeviceGet(out, ordinal as c_int)) })?;
        // SAFETY: as above.
        let read =
            |name| number(|out| unsafe { cuda!(d, cuDeviceGetAttribute(out, name, device)) });
        // SAFETY: as above.
        let driver_version = number(|out| unsafe { cuda!(d, cuDriverGetVersion(out)) })?;
        let (mut name, mut memory_bytes) = ([0u8; 256], 0);
        // SAFETY: the buffer is longer than the length given.
        unsafe { cuda!(d, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)) }?;
        // SAFETY: `memory_bytes` is writable.
        unsafe { cuda!(d, cuDeviceTotalMem_v2(&mut memory_bytes, device)) }?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();

        let context = Context::primary(d, device)?;
        Ok(Self {
            info: DeviceInfo {
                name: format!("cuda:{ordinal} ({})", name.to_string_lossy()),
                memory_bytes,
                ordinal: Some(ordinal),
            },
            device,
            architecture: format!("sm_{}{}", read(ATTRIBUTE_MAJOR)?, read(ATTRIBUTE_MINOR)?),
            driver_major: driver_version as u32 / 1000,
            block_shared_bytes: read(ATTRIBUTE_SHARED_OPT_IN)?,
            streams: Arc::new(Streams::new(context)?),
            pool: Pool::new(context, device)?,
            copies: Arc::new(Copies::new(context)?),
        })
    }
}

/// The number that `call` writes.
fn number(call: impl FnOnce(&mut c_int) -> Result<()>) -> Result<c_int> {
    let mut value = 0;
    call(&mut value).map(|()| value)
}

impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        if let Some(address) = self.pool.allocate(bytes)? {
            return Ok(Some(address));
        }
        self.wait()?;
        self.pool.trim()?;
        let second_try = self.pool.allocate(bytes)?;
        if second_try.is_none() {
            // A failed allocation leaves what it got in the pool.
            self.pool.trim()?;
        }
        Ok(second_try)
    }

    fn free(&self, stream: Option<Handle>, address: u64) {
        let handle = stream.unwrap_or(self.streams.main.handle);
        let is_unused = || stream.is_none() && self.streams.main.is_idle();
        self.pool.free(address, handle, is_unused);
    }

    fn free_bytes(&self) -> Result<usize> {
        self.pool.free_bytes()
    }

    fn trim(&self) -> Result<()> {
        self.pool.trim()
    }

    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>> {
        let range = AddressRange::new(self.streams.main.context, self.device, bytes)?;
        Ok(range.map(|range| Box::new(range) as _))
    }

    fn mapped_words(&self, count: usize) -> Result<Box<dyn MappedWords>> {
        Ok(Box::new(PinnedWords::new(
            self.streams.main.context,
            count,
        )?))
    }

    fn staging_buffer(&self, bytes: usize) -> Result<Box<dyn StagingBuffer>> {
        Ok(Box::new(PinnedLane::new(self.copies.clone(), bytes)?))
    }

    fn main_stream(&self) -> &dyn Stream {
        &self.streams.main
    }

    unsafe fn stream(&self, adopted: Option<Handle>) -> Result<Arc<dyn Stream>> {
        let (context, owned) = (self.streams.main.context, false);
        let stream = adopted.map_or_else(
            || CudaStream::new(context),
            |handle| {
                Ok(CudaStream {
                    context,
                    handle,
                    owned,
                })
            },
        )?;
        Ok(self.streams.add(stream))
    }

    fn wait(&self) -> Result<()> {
        self.streams.wait()
    }

    fn is_idle(&self) -> bool {
        self.streams.is_idle()
    }

    fn set_stack_limit(&self, bytes: usize) -> Result<()> {
        // SAFETY: takes no pointers.
        (self.streams.main.context)
            .with(|d| unsafe { cuda!(d, cuCtxSetLimit(LIMIT_STACK_SIZE, bytes)) })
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
