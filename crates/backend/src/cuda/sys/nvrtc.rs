//! NVRTC's functions, loaded at run time.
//!
//! Invariant: each version of NVRTC that is opened stays loaded until the process ends.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::sync::Mutex;

use super::bindings::functions;
use super::library;
use crate::error::Result;
use crate::process::PerProcess;
use crate::{Handle, error, lock};

functions! {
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

impl Nvrtc {
    /// Returns the NVRTC of CUDA `newest`, or of an earlier major version. A failure is not cached,
    /// so the next call searches again.
    pub fn get(newest: u32) -> Result<&'static Self> {
        static OPENED: PerProcess<Mutex<BTreeMap<u32, &Nvrtc>>> = PerProcess::new();
        let mut opened = lock(OPENED.get());
        if let Some(nvrtc) = opened.get(&newest) {
            return Ok(nvrtc);
        }
        let nvrtc = Self::bind(library::nvrtc(newest)?)
            .map_err(|cause| error!(Unavailable, "this is not NVRTC 12 or later: {cause}"))?;
        Ok(opened.entry(newest).or_insert(Box::leak(Box::new(nvrtc))))
    }
}
