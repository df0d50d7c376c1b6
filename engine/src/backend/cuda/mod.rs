//! The backend for NVIDIA GPUs. The driver and NVRTC are loaded at run time, so nothing of CUDA
//! is needed to build it.

mod context;
mod driver;
mod lane;
mod library;
mod mapping;
mod module;
mod nvrtc;
mod pool;

use std::ffi::{CStr, c_int};
use std::sync::Arc;

pub use driver::Driver;
pub use nvrtc::Nvrtc;

use self::context::{Context, Stream};
use self::driver::{ATTRIBUTE_MAJOR, ATTRIBUTE_MINOR, ATTRIBUTE_SHARED_OPT_IN, LIMIT_STACK_SIZE};
use self::lane::{Copies, PinnedLane};
use self::mapping::{AddressRange, PinnedWords};
use self::module::CudaModule;
use self::pool::Pool;
use super::{About, Backend, Lane, Module, Reservation, SharedWords};
use crate::compile::{Binary, Unit};
use crate::error::Result;
use crate::{cuda, error};

/// One GPU.
pub struct Cuda {
    about: About,
    device: c_int,
    architecture: String,
    driver_major: u32,
    block_shared_bytes: c_int,
    /// Orders launches, symbol copies and frees.
    launches: Arc<Stream>,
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
            about: About {
                name: format!("cuda:{ordinal} ({})", name.to_string_lossy()),
                memory_bytes,
            },
            device,
            architecture: format!("sm_{}{}", read(ATTRIBUTE_MAJOR)?, read(ATTRIBUTE_MINOR)?),
            driver_major: driver_version as u32 / 1000,
            block_shared_bytes: read(ATTRIBUTE_SHARED_OPT_IN)?,
            launches: Arc::new(Stream::new(context)?),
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
    fn about(&self) -> &About {
        &self.about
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

    fn free(&self, address: u64) {
        let stream = &self.launches;
        // SAFETY: only device memory is concerned, and the stream is alive.
        (stream.context).release(|d| unsafe { cuda!(d, cuMemFreeAsync(address, stream.handle)) });
    }

    fn free_bytes(&self) -> Result<usize> {
        self.pool.free_bytes()
    }

    fn trim(&self) -> Result<()> {
        self.pool.trim()
    }

    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>> {
        let range = AddressRange::new(self.launches.context, self.device, bytes)?;
        Ok(range.map(|range| Box::new(range) as _))
    }

    fn shared_words(&self, count: usize) -> Result<Box<dyn SharedWords>> {
        Ok(Box::new(PinnedWords::new(self.launches.context, count)?))
    }

    fn lane(&self, bytes: usize) -> Result<Box<dyn Lane>> {
        Ok(Box::new(PinnedLane::new(self.copies.clone(), bytes)?))
    }

    fn wait(&self) -> Result<()> {
        self.launches.wait()
    }

    fn set_stack_limit(&self, bytes: usize) -> Result<()> {
        // SAFETY: takes no pointers.
        (self.launches.context)
            .with(|d| unsafe { cuda!(d, cuCtxSetLimit(LIMIT_STACK_SIZE, bytes)) })
    }

    fn compile(&self, unit: &Unit) -> Result<Binary> {
        Nvrtc::get(self.driver_major)?.compile(unit, &self.architecture)
    }

    fn load(&self, unit: &Unit, binary: &Binary) -> Result<Box<dyn Module>> {
        let kernels = unit.kernels.len();
        let module = CudaModule::load(&self.launches, binary, kernels, self.block_shared_bytes)?;
        Ok(Box::new(module))
    }
}
