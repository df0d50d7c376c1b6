//! Opening a device, and everything that starts from one.
//!
//! The unsafe blocks here only pass the promises of an unsafe method's caller on.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fmt;
use std::io::Read;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use nestra_backend::{DeviceChoice, Handle};
use nestra_engine::Engine;
use nestra_kernel::span;
use nestra_kernel::spans::timed;

use crate::kernel::{self, Entries, Function, Kernel, Parameters, Source};
use crate::{HeapStats, Nested, OnDevice, Result, Stream, Uploadable};

/// A GPU, or the emulator.
///
/// Clones are the same device, and every handle keeps its device alive. Opening a device twice
/// gives two devices whose handles do not mix.
#[derive(Clone)]
pub struct Device {
    pub(crate) engine: Arc<Engine>,
}

impl Device {
    /// Opens the device that `NESTRA_DEVICE` names: `cuda`, `cuda:N` or `emulator`.
    ///
    /// If the variable is unset, the device is the first GPU. Where there is no CUDA driver or no
    /// GPU, it is the emulator, and a warning says so. A driver that is installed but does not work
    /// is an error.
    pub fn auto() -> Result<Self> {
        Self::open(DeviceChoice::from_environment()?)
    }

    /// Opens the GPU with this number, or fails.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Self::open(DeviceChoice::Cuda(ordinal))
    }

    /// Makes a device that runs kernels on the CPU. Kernels need a C++ compiler.
    pub fn emulator() -> Result<Self> {
        Self::open(DeviceChoice::Emulator)
    }

    fn open(choice: DeviceChoice) -> Result<Self> {
        let engine = Engine::new(choice.open()?)?;
        Ok(Self { engine })
    }

    /// Copies `value`, and all that it owns, into one allocation on the device.
    ///
    /// The call returns when the copy is complete. A slice gives an `OnDevice<Vec<_>>`, and a `str`
    /// an `OnDevice<String>`, with no copy on the host.
    pub fn upload<T: Uploadable + ?Sized>(&self, value: &T) -> Result<OnDevice<T::Owned>> {
        OnDevice::upload(&self.engine, value)
    }

    /// Reads one value that [`OnDevice::save`] has written, and puts it on this device.
    ///
    /// The file is not trusted. If it is cut short, damaged, of another type or of a later version,
    /// the error has the kind [`InvalidData`](crate::ErrorKind::InvalidData) and says which.
    /// `reader` needs no buffer, and nothing behind the value is read from it.
    ///
    /// ```
    /// # let device = nestra::Device::auto()?;
    /// let mut file = Vec::new();
    /// device.upload(&vec![String::from("kept")])?.save(&mut file)?;
    /// assert_eq!(device.restore::<Vec<String>>(&file[..])?.download()?, ["kept"]);
    /// # Ok::<(), nestra::Error>(())
    /// ```
    pub fn restore<T: Nested>(&self, reader: impl Read) -> Result<OnDevice<T>> {
        OnDevice::restore(&self.engine, reader)
    }

    /// Compiles the `__global__` function `name`, and checks that it takes the parameters `P`.
    ///
    /// `P` is a tuple of [`Parameter`](crate::Parameter)s. The C++ definitions of the types in it
    /// go in front of the source. `name` may be qualified, or name an instance of a template, as
    /// in `"physics::step<float, 3>"`.
    #[track_caller]
    pub fn kernel<P: Parameters>(
        &self,
        source: impl Into<Source>,
        name: &str,
    ) -> Result<Kernel<P>> {
        self.compile(source, Kernel::named(name))
    }

    /// Compiles `__device__ R name(size_t i, P...)`, to be called for many `i` at once.
    ///
    /// `R` may hold containers, which the function builds on the heap.
    ///
    /// ```
    /// # let device = nestra::Device::auto()?;
    /// let source = "__device__ double scaled(size_t i, double k) { return i * k; }";
    /// let scaled = device.function::<(f64,), f64>(source, "scaled")?;
    /// // SAFETY: the function touches no memory.
    /// assert_eq!(unsafe { scaled.call(3, (0.5,)) }?, [0.0, 0.5, 1.0]);
    /// # Ok::<(), nestra::Error>(())
    /// ```
    #[track_caller]
    pub fn function<P: Parameters, R: Nested>(
        &self,
        source: impl Into<Source>,
        name: &str,
    ) -> Result<Function<P, R>> {
        self.compile(source, Function::named(name))
    }

    /// Compiles `source` once for several kernels, functions and symbols, which share its
    /// variables. They come back in the shape in which they were asked for.
    ///
    /// ```
    /// use nestra::{Device, Function, Symbol};
    ///
    /// const SOURCE: &str = r#"
    /// __constant__ nestra::Vec<float> WEIGHTS;
    /// template <int K> __device__ float times(size_t i) { return K * WEIGHTS[i]; }"#;
    ///
    /// let device = Device::auto()?;
    /// let (weights, [twice, thrice]) = device.compile(SOURCE, (
    ///     Symbol::<Vec<f32>>::named("WEIGHTS"),
    ///     ["times<2>", "times<3>"].map(Function::<(), f32>::named),
    /// ))?;
    /// weights.set(&device.upload(&vec![1.0, 5.0])?)?;
    /// // SAFETY: there are two weights.
    /// assert_eq!(unsafe { [twice.call(2, ())?, thrice.call(2, ())?] }, [[2.0, 10.0], [3.0, 15.0]]);
    /// # Ok::<(), nestra::Error>(())
    /// ```
    #[track_caller]
    pub fn compile<E: Entries>(&self, source: impl Into<Source>, entries: E) -> Result<E::Loaded> {
        kernel::compile(&self.engine, &source.into(), &entries, Location::caller())
    }

    /// Loads `kernels` from a cubin or from PTX that nvcc built with their
    /// [`header`](crate::header). It needs no NVRTC.
    ///
    /// Code that was built for other signatures or types, or with the header of another version of
    /// nestra, is refused. So is all code on the emulator.
    ///
    /// # Safety
    /// `code` is whole, as nvcc wrote it. The driver trusts the sizes in it.
    pub unsafe fn load<E: Entries>(&self, code: &[u8], kernels: E) -> Result<E::Loaded> {
        // SAFETY: the caller promises that the code is whole.
        unsafe { kernel::load(&self.engine, code, &kernels) }
    }

    /// Makes a stream, whose launches may run beside those of other streams.
    pub fn stream(&self) -> Result<Stream> {
        nestra_engine::Stream::new(&self.engine).map(Stream)
    }

    /// Lets launches go on a `CUstream` or `cudaStream_t` of other code, which stays its owner.
    ///
    /// # Safety
    /// `raw` is a stream of this GPU's primary context, or null for its legacy default stream. It
    /// is not destroyed before the result is dropped.
    pub unsafe fn stream_from_raw(&self, raw: *mut c_void) -> Result<Stream> {
        // SAFETY: passed on to the caller.
        unsafe { nestra_engine::Stream::adopting(&self.engine, Some(Handle(raw))) }.map(Stream)
    }

    /// Waits for every launch so far, and reports what went wrong in them.
    pub fn synchronize(&self) -> Result<()> {
        timed(span!(DEBUG, "synchronize"), |_| self.engine.wait())
    }

    /// Calls `work`, waits for the launches that it has queued without a stream, and returns how
    /// long the device took from the start of `work` to their end. Earlier launches do not count.
    ///
    /// ```
    /// # let device = nestra::Device::auto()?;
    /// let idle = device.kernel::<()>("__global__ void idle() { __nanosleep(1000); }", "idle")?;
    /// // SAFETY: the kernel touches no memory.
    /// let time = device.time(|| unsafe { idle.launch(nestra::Launch::threads(1), ()) })?;
    /// println!("{time:?}");
    /// # Ok::<(), nestra::Error>(())
    /// ```
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let time = self
            .engine
            .time(None, work)
            .map_err(|error| self.engine.explain(error))?;
        self.synchronize().map(|()| time)
    }

    /// Gives each thread of later launches `bytes` of stack, for kernels that recurse.
    ///
    /// The limit starts at 1 KiB and must be under 512 KiB. A GPU reserves that much for every
    /// thread that it can hold at once, and applies the limit to all CUDA code in the process.
    pub fn set_stack_limit(&self, bytes: usize) -> Result<()> {
        self.engine.set_stack_limit(bytes)
    }

    /// The number of the GPU, whose primary context nestra uses; `None` on the emulator.
    pub fn cuda_ordinal(&self) -> Option<usize> {
        self.engine.backend().info().ordinal
    }

    /// The device memory that this device's uploads hold now.
    pub fn uploaded_bytes(&self) -> usize {
        self.engine.uploaded_bytes()
    }

    /// Lets later transfers use up to `threads` threads, the calling one included.
    ///
    /// A transfer never uses more than 16. The limit starts as `NESTRA_THREADS`, or else the number
    /// of cores.
    pub fn set_thread_limit(&self, threads: usize) -> Result<()> {
        self.engine.transfers().set_thread_limit(threads)
    }

    /// Keeps the pinned host memory of transfers within `bytes`, which must be at least 1 MiB.
    ///
    /// The limit starts as `NESTRA_PINNED_MIB`, or else 128 MiB. One transfer uses up to 32 MiB.
    /// A transfer that finds the whole limit in use does not wait, but pins one more buffer until
    /// it ends.
    pub fn set_pinned_limit(&self, bytes: usize) -> Result<()> {
        self.engine.transfers().set_pinned_limit(bytes)
    }

    /// The pinned host memory that this device holds for its transfers now.
    pub fn pinned_bytes(&self) -> usize {
        self.engine.transfers().pinned_bytes()
    }

    /// Waits for queued launches, and keeps the heap of later ones within `bytes`.
    ///
    /// Without a limit, the heap grows until the device is full. A limit counts whole slabs of
    /// 64 KiB. It can be raised at any time, and lowered down to
    /// [`heap_live_bytes`](Self::heap_live_bytes).
    pub fn set_heap_limit(&self, bytes: usize) -> Result<()> {
        self.engine.set_heap_limit(bytes)
    }

    /// Waits for queued launches, and adds up the heap blocks that have not been freed.
    pub fn heap_live_bytes(&self) -> Result<usize> {
        Ok(self.heap_stats()?.live_bytes)
    }

    /// Waits for queued launches, and tells what the heap holds. All sizes are zero until code that
    /// uses the heap has been compiled.
    pub fn heap_stats(&self) -> Result<HeapStats> {
        self.engine.heap_stats()
    }

    /// Waits for queued launches, and gives the heap's memory beyond its last live block back to
    /// the driver. An upload that finds the device full does this by itself.
    pub fn trim_heap(&self) -> Result<()> {
        self.engine.trim_heap()
    }
}

impl<T: Nested> OnDevice<T> {
    /// Like [`try_clone`](Self::try_clone), to any `device`. The value passes through the host a
    /// few mebibytes at a time.
    pub fn copy_to(&self, device: &Device) -> Result<Self> {
        self.copy_to_engine(&device.engine)
    }
}

/// Writes `cuda:0 (NVIDIA H100 80GB HBM3)` or `the emulator`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.engine.backend().info().name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
