//! The one engine of each device, and the one place that waits for a program's kernels.

use std::ffi::{CStr, c_int};
use std::sync::{Arc, Mutex, Once, OnceLock};

use nestra_backend::cuda;
use nestra_backend::cuda::Driver;
use nestra_backend::error;
use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::lock;
use nestra_backend::{DeviceChoice, Handle};
use nestra_engine::Engine;

use crate::abi::Call;
use nestra_engine::resident::Options;

/// What the driver says of a context that is gone, or when it has itself shut down.
const GONE: [c_int; 3] = [4, 201, 709];

static OPEN: Mutex<Vec<(DeviceChoice, Arc<Device>)>> = Mutex::new(Vec::new());

pub struct Device {
    pub engine: Arc<Engine>,
    /// How uploads are kept.
    pub options: Options,
    /// The number of the GPU, or -1.
    pub ordinal: c_int,

    gpu: Option<Gpu>,
}

/// The primary context, and which of its lives the engine belongs to.
struct Gpu {
    driver: &'static Driver,
    context: Handle,
    id: u64,
}

unsafe extern "C" {
    pub safe fn atexit(function: extern "C" fn()) -> c_int;
}

/// A program may call `exit` as soon as a kernel crashes, or never wait through nestra at all. And
/// leak checkers count pinned lanes that are still there when the process ends.
extern "C" fn close_all() {
    for (_, device) in std::mem::take(&mut *lock(&OPEN)) {
        device.print_unreported_fault();
    }
}

impl Device {
    /// The calling thread's current device.
    pub fn current(call: &Call) -> Result<Arc<Self>> {
        let choice = choose(call)?;
        let mut open = lock(&OPEN);
        open.retain(|(of, device)| *of != choice || !device.was_reset());
        if let Some((_, device)) = open.iter().find(|(of, _)| *of == choice) {
            return Ok(device.clone());
        }
        let device = Arc::new(Self {
            options: Options {
                separate_arrays: guard()?,
                external_launches: true,
            },
            engine: Engine::new(choice.open()?)?,
            ordinal: match choice {
                DeviceChoice::Cuda(ordinal) => ordinal as c_int,
                _ => -1,
            },

            gpu: match choice {
                DeviceChoice::Cuda(ordinal) => Some(Gpu::open(ordinal)?),
                _ => None,
            },
        });
        if device.gpu.is_some() {
            (call.opened)(device.ordinal, &device.engine.link(0)?.words());
        }
        // The driver has registered its own handler by now, and so runs it after this one.
        static CLOSING: Once = Once::new();
        CLOSING.call_once(|| _ = atexit(close_all));
        open.push((choice, device.clone()));
        Ok(device)
    }

    /// Whether `cudaDeviceReset` has destroyed all that the engine holds. None of it may be freed.
    pub fn was_reset(&self) -> bool {
        self.gpu.as_ref().is_some_and(|gpu| {
            let mut id = gpu.id;
            // SAFETY: `id` is writable, and a retained primary context keeps its handle.
            let status = unsafe { (gpu.driver.cuCtxGetId)(gpu.context, &mut id) };
            GONE.contains(&status) || id != gpu.id
        })
    }

    /// Waits for the call's stream, or for all. It leaves any failure for the next `wait`.
    pub fn synchronize(&self, call: &Call) -> Result<()> {
        if self.was_reset() {
            return Err(error!(
                DeviceLost,
                "the device was reset, which destroyed every upload made before"
            ));
        }
        self.gpu.as_ref().map_or(Ok(()), |gpu| gpu.wait(call))?;
        self.engine.synchronize()
    }

    /// Drops something that holds device memory, once kernels can no longer use that.
    pub fn free<T>(&self, call: &Call, holder: T) {
        if self.synchronize(call).is_err() && self.was_reset() {
            std::mem::forget(holder);
        }
    }

    pub fn print_unreported_fault(&self) {
        if let Some(error) = self.engine.take_unreported_fault() {
            eprintln!("nestra: {error}");
        }
    }

    /// Waits, and reports what went wrong on the device.
    pub fn wait(&self, call: &Call) -> Result<()> {
        let synchronized = self.synchronize(call);
        if synchronized.is_ok() {
            self.engine.report(Ok(()))?;
        } else if !self.was_reset() {
            // The engine's error says more, such as a fault that came before the crash.
            self.engine.wait()?;
        }
        synchronized?;
        let take = call.launch_error.filter(|_| self.gpu.is_some());
        match take.map(|take| take()).filter(|text| !text.is_null()) {
            Some(text) => Err(error!(
                Launch,
                "the CUDA runtime refused an earlier call: {}. If that was a launch, the kernel \
                 did not run; check its grid, its block and the GPU that it was built for",
                // SAFETY: it is one of the runtime's static strings.
                unsafe { CStr::from_ptr(text) }.to_string_lossy()
            )),
            None => Ok(()),
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.was_reset() {
            std::mem::forget(self.engine.clone());
        }
    }
}

/// `Cuda` with the current device's number, or `Emulator`.
fn choose(call: &Call) -> Result<DeviceChoice> {
    static ASKED: OnceLock<Result<DeviceChoice>> = OnceLock::new();
    let asked = ASKED.get_or_init(DeviceChoice::from_environment).clone()?;
    if asked == DeviceChoice::Emulator {
        return Ok(asked);
    }
    // A program with kernels could not run them on the emulator, so it must hear of a missing GPU.
    let may_emulate = asked == DeviceChoice::Any && call.launch_error.is_none();
    let driver = match Driver::get() {
        Err(absent) if may_emulate && absent.kind() == ErrorKind::Unavailable => {
            return Ok(DeviceChoice::Emulator);
        }
        driver => driver?,
    };
    let (mut context, mut current) = (Handle::NULL, 0);
    // SAFETY: both are writable. A thread that has not used CUDA yet has no context, and asking
    // for its device would be an error that compute-sanitizer reports.
    let known = unsafe {
        (driver.cuCtxGetCurrent)(&mut context) == 0
            && context != Handle::NULL
            && (driver.cuCtxGetDevice)(&mut current) == 0
    };
    Ok(match asked {
        DeviceChoice::Cuda(_) if !known => asked,
        _ => DeviceChoice::Cuda(current as usize),
    })
}

fn guard() -> Result<bool> {
    let text = std::env::var_os("NESTRA_GUARD").unwrap_or_default();
    match text.to_str() {
        Some("" | "0") => Ok(false),
        Some("1") => Ok(true),
        _ => Err(error!(
            InvalidArgument,
            "NESTRA_GUARD is {text:?}; it must be 0 or 1"
        )),
    }
}

impl Gpu {
    fn open(ordinal: usize) -> Result<Self> {
        let (driver, mut device, mut context, mut id) = (Driver::get()?, 0, Handle::NULL, 0);
        // SAFETY: each call gets a writable place for its answer.
        unsafe {
            cuda!(driver, cuDeviceGet(&mut device, ordinal as c_int))?;
            cuda!(driver, cuDevicePrimaryCtxRetain(&mut context, device))?;
            cuda!(driver, cuCtxGetId(context, &mut id))?;
        }
        Ok(Self {
            driver,
            context,
            id,
        })
    }

    fn wait(&self, call: &Call) -> Result<()> {
        let (driver, mut before) = (self.driver, Handle::NULL);
        // SAFETY: `before` is writable, the contexts are alive, and the stream is the caller's.
        unsafe {
            cuda!(driver, cuCtxGetCurrent(&mut before))?;
            if before != self.context {
                cuda!(driver, cuCtxSetCurrent(self.context))?;
            }
            let waited = match call.has_stream {
                true => cuda!(driver, cuStreamSynchronize(Handle(call.stream))),
                false => cuda!(driver, cuCtxSynchronize()),
            };
            if before != self.context && before != Handle::NULL {
                cuda!(driver, cuCtxSetCurrent(before))?;
            }
            waited
        }
    }
}
