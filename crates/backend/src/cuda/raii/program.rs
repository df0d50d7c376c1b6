//! An NVRTC program, and the queries about NVRTC itself.
//!
//! Invariant: every result is copied out of NVRTC's memory before a method returns, so nothing
//! refers into a program after it is destroyed.

use std::ffi::{CStr, CString, c_char, c_int};

use crate::cuda::sys::Nvrtc;
use crate::error::Result;
use crate::{Handle, error};

/// Calls an NVRTC function, and turns a failure into an error that names the function.
macro_rules! nvrtc {
    ($nvrtc:expr, $function:ident($($argument:expr),*)) => {
        match ($nvrtc.$function)($($argument),*) {
            0 => Ok(()),
            status => Err(error!(Backend, "{} failed with status {status}", stringify!($function))),
        }
    };
}

impl Nvrtc {
    /// Returns the library's name and version, such as `NVRTC 13.0`.
    pub(crate) fn name(&self) -> Result<String> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both outputs are writable.
        unsafe { nvrtc!(self, nvrtcVersion(&mut major, &mut minor)) }?;
        Ok(format!("NVRTC {major}.{minor}"))
    }

    /// Returns the compute capabilities that this NVRTC compiles for, such as 90.
    pub fn architectures(&self) -> Result<Vec<c_int>> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        unsafe { nvrtc!(self, nvrtcGetNumSupportedArchs(&mut count)) }?;
        let mut all = vec![0; count as usize];
        // SAFETY: the vector holds as many numbers as NVRTC has just counted.
        unsafe { nvrtc!(self, nvrtcGetSupportedArchs(all.as_mut_ptr())) }?;
        Ok(all)
    }
}

/// An `nvrtcProgram`.
pub struct Program<'a> {
    nvrtc: &'a Nvrtc,
    handle: Handle,
}

impl<'a> Program<'a> {
    /// Creates a program from its source, and the names and texts of its in-memory headers.
    pub fn new(
        nvrtc: &'a Nvrtc,
        source: &CStr,
        names: &[CString],
        texts: &[CString],
    ) -> Result<Self> {
        assert_eq!(names.len(), texts.len(), "each header has one name");
        let (mut handle, names, texts) = (Handle::NULL, pointers(names), pointers(texts));
        // SAFETY: `handle` is writable, all strings end in NUL and outlive the call, and both lists
        // have the length given.
        unsafe {
            nvrtc!(
                nvrtc,
                nvrtcCreateProgram(
                    &mut handle,
                    source.as_ptr(),
                    c"nestra.cu".as_ptr(),
                    names.len() as c_int,
                    texts.as_ptr(),
                    names.as_ptr()
                )
            )
        }?;
        Ok(Self { nvrtc, handle })
    }

    /// Asks, before compiling, for the mangled name of an expression such as `&kernel`.
    pub fn add_name_expression(&self, expression: &CStr) -> Result<()> {
        let expression = expression.as_ptr();
        // SAFETY: the program is alive, and the string ends in NUL.
        unsafe { nvrtc!(self.nvrtc, nvrtcAddNameExpression(self.handle, expression)) }
    }

    /// Compiles the program. Returns false if that failed, in which case the log says why.
    pub fn compile(&self, options: &[CString]) -> bool {
        let (count, options) = (options.len() as c_int, pointers(options));
        // SAFETY: the program is alive, and the list holds `count` C strings.
        unsafe { (self.nvrtc.nvrtcCompileProgram)(self.handle, count, options.as_ptr()) == 0 }
    }

    /// Returns the mangled name of an expression that was added before compiling.
    pub fn lowered_name(&self, expression: &CStr) -> Result<CString> {
        let (nvrtc, expression, mut name) = (self.nvrtc, expression.as_ptr(), std::ptr::null());
        // SAFETY: the program is alive, the string ends in NUL, and `name` is writable.
        unsafe {
            nvrtc!(
                nvrtc,
                nvrtcGetLoweredName(self.handle, expression, &mut name)
            )
        }?;
        // SAFETY: on success, `name` is a C string that lives as long as the program.
        Ok(unsafe { CStr::from_ptr(name) }.to_owned())
    }

    /// Returns the compiler's errors and warnings, followed by a NUL.
    pub fn log(&self) -> Result<Vec<u8>> {
        // SAFETY: the first function gives the size of what the second writes.
        unsafe {
            self.output(
                self.nvrtc.nvrtcGetProgramLogSize,
                self.nvrtc.nvrtcGetProgramLog,
            )
        }
    }

    pub fn cubin(&self) -> Result<Vec<u8>> {
        // SAFETY: the first function gives the size of what the second writes.
        unsafe { self.output(self.nvrtc.nvrtcGetCUBINSize, self.nvrtc.nvrtcGetCUBIN) }
    }

    /// Reads one of the program's outputs through its pair of NVRTC functions.
    ///
    /// # Safety
    /// `read` must write no more bytes than `size` reports.
    unsafe fn output(
        &self,
        size: unsafe extern "C" fn(Handle, *mut usize) -> c_int,
        read: unsafe extern "C" fn(Handle, *mut c_char) -> c_int,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive, and `len` is writable.
        let status = unsafe { size(self.handle, &mut len) };
        let mut bytes = vec![0u8; len];
        // SAFETY: the buffer has the size that NVRTC has just reported.
        if status != 0 || unsafe { read(self.handle, bytes.as_mut_ptr().cast()) } != 0 {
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

fn pointers(texts: &[CString]) -> Vec<*const c_char> {
    texts.iter().map(|text| text.as_ptr()).collect()
}
