//! The backend for NVIDIA GPUs. The driver and NVRTC are loaded at run time, so nothing of CUDA
//! is needed to build it.

mod context;
mod crashes;
mod declare;
mod driver;
mod lane;
mod library;
mod mapping;
mod module;
mod nvrtc;
mod pool;
mod queues;
mod rectangle;
mod spares;
mod stamp;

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
use self::queues::Queues;
use super::{About, Backend, Handle, Lane, Module, Queue, Reservation, SharedWords};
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
    queues: Arc<Queues>,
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
                ordinal: Some(ordinal),
            },
            device,
            architecture: format!("sm_{}{}", read(ATTRIBUTE_MAJOR)?, read(ATTRIBUTE_MINOR)?),
            driver_major: driver_version as u32 / 1000,
            block_shared_bytes: read(ATTRIBUTE_SHARED_OPT_IN)?,
            queues: Arc::new(Queues::new(context)?),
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

    fn free(&self, queue: Option<Handle>, address: u64) {
        let stream = queue.unwrap_or(self.queues.main.handle);
        let is_unused = || queue.is_none() && self.queues.main.is_idle();
        self.pool.free(address, stream, is_unused);
    }

    fn free_bytes(&self) -> Result<usize> {
        self.pool.free_bytes()
    }

    fn trim(&self) -> Result<()> {
        self.pool.trim()
    }

    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>> {
        let range = AddressRange::new(self.queues.main.context, self.device, bytes)?;
        Ok(range.map(|range| Box::new(range) as _))
    }

    fn shared_words(&self, count: usize) -> Result<Box<dyn SharedWords>> {
        Ok(Box::new(PinnedWords::new(self.queues.main.context, count)?))
    }

    fn lane(&self, bytes: usize) -> Result<Box<dyn Lane>> {
        Ok(Box::new(PinnedLane::new(self.copies.clone(), bytes)?))
    }

    fn main_queue(&self) -> &dyn Queue {
        &self.queues.main
    }

    unsafe fn queue(&self, adopted: Option<Handle>) -> Result<Arc<dyn Queue>> {
        let (context, owned) = (self.queues.main.context, false);
        let stream = adopted.map_or_else(
            || Stream::new(context),
            |handle| {
                Ok(Stream {
                    context,
                    handle,
                    owned,
                })
            },
        )?;
        Ok(self.queues.add(stream))
    }

    fn wait(&self) -> Result<()> {
        self.queues.wait()
    }

    fn is_idle(&self) -> bool {
        self.queues.is_idle()
    }

    fn set_stack_limit(&self, bytes: usize) -> Result<()> {
        // SAFETY: takes no pointers.
        (self.queues.main.context)
            .with(|d| unsafe { cuda!(d, cuCtxSetLimit(LIMIT_STACK_SIZE, bytes)) })
    }

    fn compile(&self, unit: &Unit) -> Result<Binary> {
        Nvrtc::get(self.driver_major)?.compile(unit, &self.architecture)
    }

    fn load(&self, unit: &Unit, binary: &Binary) -> Result<Box<dyn Module>> {
        let kernels = unit.kernels.len();
        let module = CudaModule::load(&self.queues, binary, kernels, self.block_shared_bytes)?;
        Ok(Box::new(module))
    }
}
