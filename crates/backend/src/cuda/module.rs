//! A loaded cubin.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use super::Driver;
use super::driver::{FUNCTION_MAX_DYNAMIC_SHARED, FUNCTION_MAX_THREADS, FUNCTION_STATIC_SHARED};
use super::streams::Streams;
use crate::compile::Binary;
use crate::cuda;
use crate::error::Result;
use crate::{Argument, Handle, KernelLimits, LaunchConfig, MAX_PARAMETERS, Module};

pub(super) struct CudaModule {
    streams: Arc<Streams>,
    handle: Handle,
    kernels: Vec<(Handle, KernelLimits)>,
    symbols: Vec<u64>,
}

impl CudaModule {
    /// Loads `binary`, whose first `kernels` names are kernels and whose others are symbols.
    pub fn load(
        streams: &Arc<Streams>,
        binary: &Binary,
        kernels: usize,
        block_shared_bytes: c_int,
    ) -> Result<Self> {
        let (kernels, symbols) = binary.names.split_at(kernels);
        streams.main.context.with(|d| {
            let mut handle = Handle::NULL;
            // SAFETY: the code is a whole cubin, fresh from NVRTC or past the cache's checksum.
            unsafe {
                cuda!(
                    d,
                    cuModuleLoadData(&mut handle, binary.code.as_ptr().cast())
                )
            }?;
            let mut module = Self {
                streams: streams.clone(),
                handle,
                kernels: Vec::new(),
                symbols: Vec::new(),
            };
            for name in kernels {
                module.add_kernel(d, name, block_shared_bytes)?;
            }
            for name in symbols {
                let (mut address, name) = (0, name.as_ptr());
                // SAFETY: `address` is writable, the size may be null, and the name ends in NUL.
                unsafe {
                    cuda!(
                        d,
                        cuModuleGetGlobal_v2(&mut address, null_mut(), handle, name)
                    )
                }?;
                module.symbols.push(address);
            }
            Ok(module)
        })
    }

    /// Looks a kernel up, and lets it have all the shared memory of a block, not just 48 KiB.
    fn add_kernel(&mut self, d: &Driver, name: &CStr, block_shared_bytes: c_int) -> Result<()> {
        let mut kernel = Handle::NULL;
        // SAFETY: `kernel` is writable, the module is alive, and the name ends in NUL.
        unsafe {
            cuda!(
                d,
                cuModuleGetFunction(&mut kernel, self.handle, name.as_ptr())
            )
        }
        .map_err(|cause| {
            let advice = "if nvcc built it, its parameters must be exactly those in the header";
            crate::error!(
                Compile,
                "the code has no kernel {name:?}; {advice} ({cause})"
            )
        })?;
        let read = |attribute| {
            let mut value = 0;
            // SAFETY: `value` is writable, and the kernel is alive.
            unsafe { cuda!(d, cuFuncGetAttribute(&mut value, attribute, kernel)) }.map(|()| value)
        };
        let dynamic = block_shared_bytes - read(FUNCTION_STATIC_SHARED)?;
        // SAFETY: the kernel is alive.
        unsafe {
            cuda!(
                d,
                cuFuncSetAttribute(kernel, FUNCTION_MAX_DYNAMIC_SHARED, dynamic)
            )
        }?;
        let limits = KernelLimits {
            threads: read(FUNCTION_MAX_THREADS)? as u32,
            shared_bytes: dynamic as usize,
        };
        self.kernels.push((kernel, limits));
        Ok(())
    }
}

impl Module for CudaModule {
    fn limits(&self, kernel: usize) -> KernelLimits {
        self.kernels[kernel].1
    }

    unsafe fn launch(
        &self,
        stream: Option<Handle>,
        kernel: usize,
        geometry: &LaunchConfig,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        let mut pointers = [null_mut::<c_void>(); MAX_PARAMETERS];
        for (index, argument) in arguments.iter().enumerate() {
            pointers[index] = argument.as_ptr().cast_mut().cast();
        }
        let (kernel, pointers) = (self.kernels[kernel].0, pointers.as_mut_ptr());
        let ([gx, gy, gz], [bx, by, bz]) = (geometry.grid, geometry.block);
        let (shared, stream) = (
            geometry.shared_bytes as u32,
            stream.unwrap_or(self.streams.main.handle),
        );
        // SAFETY: the caller gives one argument of the right size for each parameter, and the
        // driver copies them before it returns.
        self.streams.main.context.with(|d| unsafe {
            cuda!(
                d,
                cuLaunchKernel(
                    kernel,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared,
                    stream,
                    pointers,
                    null_mut()
                )
            )
        })
    }

    fn set_symbol(&self, symbol: usize, address: u64, bytes: usize) -> Result<()> {
        let (symbol, stream) = (self.symbols[symbol], &self.streams.main);
        // SAFETY: both are device addresses, so no host memory is touched.
        stream.context.with(|d| unsafe {
            cuda!(
                d,
                cuMemcpyDtoDAsync_v2(symbol, address, bytes, stream.handle)
            )
        })
    }
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        self.streams.main.context.release(|d| {
            self.streams.wait()?;
            // SAFETY: none of the module's kernels is running, and it is not used again.
            unsafe { cuda!(d, cuModuleUnload(self.handle)) }
        });
    }
}
