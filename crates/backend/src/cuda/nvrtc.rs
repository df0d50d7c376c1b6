//! Compiles a unit to a cubin with NVRTC. It needs no GPU.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Mutex;

use super::declare::bind;
use super::library;
use crate::Handle;
use crate::compile::{self, Binary, Unit};
use crate::error;
use crate::error::Result;
use crate::lock;

/// NVRTC 13 compiles for no older GPU than this, though drivers for CUDA 13.0 still run them.
const OLDEST_FOR_13: c_int = 75;

bind! {
    /// NVRTC's functions.
    pub struct Nvrtc {
        nvrtcVersion(*mut c_int, *mut c_int);
        nvrtcGetNumSupportedArchs(*mut c_int);
        nvrtcGetSupportedArchs(*mut c_int);
        nvrtcCreateProgram(
            *mut Handle, *const c_char, *const c_char, c_int,
            *const *const c_char, *const *const c_char
        );
        nvrtcDestroyProgram(*mut Handle);
        nvrtcAddNameExpression(Handle, *const c_char);
        nvrtcCompileProgram(Handle, c_int, *const *const c_char);
        nvrtcGetProgramLogSize(Handle, *mut usize);
        nvrtcGetProgramLog(Handle, *mut c_char);
        nvrtcGetCUBINSize(Handle, *mut usize);
        nvrtcGetCUBIN(Handle, *mut c_char);
        nvrtcGetLoweredName(Handle, *const c_char, *mut *const c_char);
    }
}

macro_rules! nvrtc {
    ($nvrtc:expr, $function:ident($($argument:expr),*)) => {
        match ($nvrtc.$function)($($argument),*) {
            0 => Ok(()),
            status => Err(error!(Backend, "{} failed with status {status}", stringify!($function))),
        }
    };
}

impl Nvrtc {
    /// NVRTC of CUDA `newest` or an earlier major version. A failure is not remembered.
    pub fn get(newest: u32) -> Result<&'static Self> {
        static OPENED: Mutex<BTreeMap<u32, &Nvrtc>> = Mutex::new(BTreeMap::new());
        let mut opened = lock(&OPENED);
        if let Some(nvrtc) = opened.get(&newest) {
            return Ok(nvrtc);
        }
        let nvrtc = Self::bind(library::nvrtc(newest)?)
            .map_err(|cause| error!(Unavailable, "this is not NVRTC 12 or later: {cause}"))?;
        Ok(opened.entry(newest).or_insert(Box::leak(Box::new(nvrtc))))
    }

    /// Compiles `unit` for `architecture`, such as `sm_90`, or finds it in the disk cache. For an
    /// old GPU it turns to NVRTC 12.
    pub fn compile(&self, unit: &Unit, architecture: &str) -> Result<Binary> {
        let digits = architecture.trim_matches(|letter: char| !letter.is_ascii_digit());
        let number = digits.parse().unwrap_or(c_int::MAX);
        let nvrtc = match number < OLDEST_FOR_13 && !self.architectures()?.contains(&number) {
            true => Self::get(12)?,
            false => self,
        };
        let known = nvrtc.architectures()?;
        if !known.contains(&number) {
            return Err(error!(
                Unavailable,
                "{} cannot compile for {architecture}, only for {known:?}. Install one that can, \
                 and set NESTRA_NVRTC to the library's path",
                nvrtc.name()?
            ));
        }
        nvrtc.compile_known(unit, architecture)
    }

    fn name(&self) -> Result<String> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both are writable.
        unsafe { nvrtc!(self, nvrtcVersion(&mut major, &mut minor)) }?;
        Ok(format!("NVRTC {major}.{minor}"))
    }

    /// The compute capabilities that it compiles for, such as 90.
    pub fn architectures(&self) -> Result<Vec<c_int>> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        unsafe { nvrtc!(self, nvrtcGetNumSupportedArchs(&mut count)) }?;
        let mut all = vec![0; count as usize];
        // SAFETY: there is room for as many as NVRTC has just counted.
        unsafe { nvrtc!(self, nvrtcGetSupportedArchs(all.as_mut_ptr())) }?;
        Ok(all)
    }

    fn compile_known(&self, unit: &Unit, architecture: &str) -> Result<Binary> {
        let options = [
            &format!("--gpu-architecture={architecture}"),
            "--std=c++17",
            "--device-as-default-execution-space",
            "--device-int128",
        ];
        let compiler = format!("{} {options:?}", self.name()?);
        compile::cached(unit, &compiler, || {
            let folders = unit.include_dirs.iter();
            let includes = folders.map(|folder| format!("--include-path={}", folder.display()));
            let options = c_strings(options.map(String::from).into_iter().chain(includes))?;
            Program::new(self, unit)?.compile(unit, &options)
        })
    }
}

/// `log`, with the cure for an error that nestra's containers cause.
fn explain(log: &str) -> String {
    let cure = match log.contains("dynamic initialization is not supported") {
        true => {
            "If the variable holds containers, name it as a `Symbol` in this `compile`, or write \
             NESTRA_SYMBOL before its declaration"
        }
        false => "",
    };
    [log, cure].concat()
}

fn c_strings<T: Into<Vec<u8>>>(texts: impl IntoIterator<Item = T>) -> Result<Vec<CString>> {
    let converted: Result<_, _> = texts.into_iter().map(CString::new).collect();
    converted.map_err(|cause| error!(InvalidArgument, "cannot pass text to NVRTC: {cause}"))
}

fn pointers(texts: &[CString]) -> Vec<*const c_char> {
    texts.iter().map(|text| text.as_ptr()).collect()
}

struct Program<'a> {
    nvrtc: &'a Nvrtc,
    handle: Handle,
}

type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Handle, *mut c_char) -> c_int;

impl<'a> Program<'a> {
    fn new(nvrtc: &'a Nvrtc, unit: &Unit) -> Result<Self> {
        let source = c_strings([unit.text.as_str()])?;
        let names = c_strings(unit.headers.iter().map(|header| header.name))?;
        let texts = c_strings(unit.headers.iter().map(|header| header.text))?;
        let mut handle = Handle::NULL;
        // SAFETY: all strings end in NUL and outlive the call, and both lists have the length given.
        unsafe {
            nvrtc!(
                nvrtc,
                nvrtcCreateProgram(
                    &mut handle,
                    source[0].as_ptr(),
                    c"nestra.cu".as_ptr(),
                    names.len() as c_int,
                    pointers(&texts).as_ptr(),
                    pointers(&names).as_ptr()
                )
            )
        }?;
        Ok(Self { nvrtc, handle })
    }

    fn compile(&self, unit: &Unit, options: &[CString]) -> Result<Binary> {
        let (nvrtc, handle) = (self.nvrtc, self.handle);
        let wanted = unit.kernels.iter().chain(&unit.symbols);
        let expressions = c_strings(wanted.map(|name| format!("&{name}")))?;
        for expression in &expressions {
            // SAFETY: the program is alive, and the string ends in NUL.
            unsafe { nvrtc!(nvrtc, nvrtcAddNameExpression(handle, expression.as_ptr())) }?;
        }
        let options = pointers(options);
        // SAFETY: the program is alive, and the list has that many C strings.
        let status = unsafe {
            (nvrtc.nvrtcCompileProgram)(handle, options.len() as c_int, options.as_ptr())
        };
        let log = self.output(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)?;
        let log = String::from_utf8_lossy(&log);
        unit.verdict("NVRTC", status == 0, &explain(log.trim_end_matches('\0')))?;

        let names = expressions.iter().map(|expression| {
            let mut name = std::ptr::null();
            // SAFETY: the expression was added before the compile, and `name` is writable.
            unsafe {
                nvrtc!(
                    nvrtc,
                    nvrtcGetLoweredName(handle, expression.as_ptr(), &mut name)
                )
            }?;
            // SAFETY: the name is a C string that lives as long as the program.
            Ok(unsafe { CStr::from_ptr(name) }.to_owned())
        });
        Ok(Binary {
            names: names.collect::<Result<_>>()?,
            code: self.output(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)?,
        })
    }

    /// Reads one of the program's outputs through its pair of functions.
    fn output(&self, size: GetSize, read: GetBytes) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive, and `len` is writable.
        let sized = unsafe { size(self.handle, &mut len) };
        let mut bytes = vec![0u8; len];
        // SAFETY: the buffer has the size that NVRTC has just asked for.
        if sized != 0 || unsafe { read(self.handle, bytes.as_mut_ptr().cast()) } != 0 {
            return Err(error!(Backend, "NVRTC did not hand over its output"));
        }
        Ok(bytes)
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is alive, and is not used again.
        unsafe { (self.nvrtc.nvrtcDestroyProgram)(&mut self.handle) };
    }
}
