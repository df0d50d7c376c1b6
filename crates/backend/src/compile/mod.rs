//! What a backend compiles, what comes out, and the disk cache between them.

mod cache;
mod headers;
mod includes;

use std::ffi::CString;
use std::path::PathBuf;

pub(crate) use cache::cached;
pub use headers::all as headers;

use crate::error;
use crate::error::Result;

/// A header that exists in memory only.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// The name that `#include` finds it by.
    pub name: &'static str,
    /// Its contents.
    pub text: &'static str,
}

/// One translation unit of CUDA C++.
#[derive(Debug, Default)]
pub struct Unit {
    /// What to call it in messages.
    pub name: String,
    /// The whole text.
    pub text: String,
    /// Headers that need no file.
    pub headers: Vec<Header>,
    /// Where other headers are.
    pub include_dirs: Vec<PathBuf>,
    /// The C++ names of the `__global__` functions to launch.
    pub kernels: Vec<String>,
    /// The C++ names of the variables to write.
    pub symbols: Vec<String>,
}

impl Unit {
    /// Reports what `compiler` said: as an error, or as a warning if it `succeeded`.
    pub(crate) fn verdict(&self, compiler: &str, succeeded: bool, log: &str) -> Result<()> {
        let (name, log) = (&self.name, log.trim_end());
        if !succeeded {
            return Err(error!(Compile, "{compiler} cannot compile {name}:\n{log}"));
        }
        if !log.is_empty() {
            tracing::warn!("{compiler} warns about {name}:\n{log}");
        }
        Ok(())
    }
}

/// Compiled code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binary {
    /// A cubin, or a host ELF file for the emulator.
    pub code: Vec<u8>,
    /// The mangled names of the unit's kernels, then of its symbols, if the backend needs them.
    pub names: Vec<CString>,
}
