//! An open device, and its streams.

use std::sync::Arc;

use nestra_backend::{DeviceChoice, Handle};
use pyo3::prelude::*;

use crate::error::Raise;
use crate::gil::{self, DropWithoutGil};

/// A GPU, or the emulator.
#[pyclass(frozen, module = "nestra._native")]
pub struct Engine(DropWithoutGil<()>);

impl Engine {
    pub fn get(&self) -> &Arc<nestra_engine::Engine> {
        self.0.engine()
    }
}

#[pymethods]
impl Engine {
    /// Opens the emulator, the GPU with the number `ordinal`, or else the device that the
    /// environment names.
    #[new]
    fn new(py: Python<'_>, is_emulator: bool, ordinal: Option<usize>) -> PyResult<Self> {
        let choice = match (is_emulator, ordinal) {
            (true, _) => DeviceChoice::Emulator,
            (_, Some(ordinal)) => DeviceChoice::Cuda(ordinal),
            _ => DeviceChoice::from_environment().or_raise(py)?,
        };
        let engine = py.detach(|| nestra_engine::Engine::new(choice.open()?));
        Ok(Self(DropWithoutGil::new((), &engine.or_raise(py)?)))
    }

    /// The device's name, its number unless it is the emulator, and its memory in bytes.
    fn info(&self) -> (&str, Option<usize>, usize) {
        let info = self.get().backend().info();
        (&info.name, info.ordinal, info.memory_bytes)
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        let (engine, owned) = (self.get(), self.get().clone());
        gil::wait(py, engine, move || owned.synchronize())?;
        py.detach(|| engine.wait()).or_raise(py)
    }

    fn print_unreported_fault(&self, py: Python<'_>) {
        py.detach(|| gil::print_unreported_fault(self.get()));
    }

    /// Waits for the work that any library has queued on this GPU.
    #[allow(unsafe_code)]
    fn synchronize_context(&self, py: Python<'_>) -> PyResult<()> {
        use nestra_backend::cuda;

        let backend = self.get().backend();
        let Some(ordinal) = backend.info().ordinal else {
            return Ok(());
        };
        let waited = py.detach(|| {
            backend.check_process()?;
            let driver = cuda::Driver::get()?;
            let (mut device, mut context, mut before) = (0, Handle::NULL, Handle::NULL);
            // SAFETY: each output is writable, and each context comes from the driver. The backend
            // never releases the primary context, so retaining it once more changes nothing.
            unsafe {
                cuda!(driver, cuDeviceGet(&mut device, ordinal as _))?;
                cuda!(driver, cuCtxGetCurrent(&mut before))?;
                cuda!(driver, cuDevicePrimaryCtxRetain(&mut context, device))?;
                cuda!(driver, cuCtxSetCurrent(context))?;
                let waited = cuda!(driver, cuCtxSynchronize());
                cuda!(driver, cuCtxSetCurrent(before)).and(waited)
            }
        });
        waited.or_raise(py)
    }

    /// The handle of the stream that takes the launches which name no other.
    fn main_stream(&self) -> usize {
        (self.get().backend().main_stream().handle().0).expose_provenance()
    }

    /// Where the host can reach a device address, if it can.
    fn host_address(&self, address: u64) -> Option<usize> {
        (self.get().backend().host_pointer(address)).map(<*mut u8>::expose_provenance)
    }

    fn uploaded_bytes(&self) -> usize {
        self.get().uploaded_bytes()
    }

    fn heap_stats(&self, py: Python<'_>) -> PyResult<(usize, usize, usize)> {
        let stats = py.detach(|| self.get().heap_stats()).or_raise(py)?;
        Ok((stats.live_bytes, stats.peak_bytes, stats.reserved_bytes))
    }

    fn trim_heap(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.get().trim_heap()).or_raise(py)
    }

    fn set_heap_limit(&self, py: Python<'_>, bytes: usize) -> PyResult<()> {
        py.detach(|| self.get().set_heap_limit(bytes)).or_raise(py)
    }

    fn set_stack_limit(&self, py: Python<'_>, bytes: usize) -> PyResult<()> {
        (py.detach(|| self.get().set_stack_limit(bytes))).or_raise(py)
    }

    fn set_thread_limit(&self, py: Python<'_>, threads: usize) -> PyResult<()> {
        (self.get().transfers().set_thread_limit(threads)).or_raise(py)
    }
}

/// A queue of launches, and the object of another library that owns it, if any.
#[pyclass(frozen, module = "nestra._native")]
pub struct Stream(DropWithoutGil<(Arc<nestra_engine::Stream>, Option<Py<PyAny>>)>);

impl Stream {
    pub fn get(&self) -> &Arc<nestra_engine::Stream> {
        &(*self.0).0
    }
}

#[pymethods]
impl Stream {
    /// Makes a stream, or adopts the one with this handle and owner.
    #[new]
    #[allow(unsafe_code)]
    fn new(py: Python<'_>, engine: &Engine, adopted: Option<(usize, Py<PyAny>)>) -> PyResult<Self> {
        let (engine, (handle, owner)) = (engine.get(), adopted.unzip());
        let handle = handle.map(|it| Handle(std::ptr::with_exposed_provenance_mut(it)));
        // SAFETY: the owner has named the handle as its CUDA stream, and outlives the wrapper.
        let stream = unsafe { nestra_engine::Stream::adopting(engine, handle) }.or_raise(py)?;
        Ok(Self(DropWithoutGil::new((Arc::new(stream), owner), engine)))
    }

    fn handle(&self) -> usize {
        self.get().handle().0.expose_provenance()
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        let (engine, owned) = (self.0.engine(), self.get().clone());
        gil::wait(py, engine, move || owned.wait())?;
        py.detach(|| engine.wait_for(self.get())).or_raise(py)
    }
}
