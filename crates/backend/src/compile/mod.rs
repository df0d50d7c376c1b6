//! The input and output of a backend's compiler, the device headers that every source can include,
//! and the disk cache of compiled code.
//!
//! This folder runs no compiler itself. It may use `error`, and nothing else of the crate.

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
    /// The name by which `#include` finds the header.
    pub name: &'static str,
    /// The header's contents.
    pub text: &'static str,
}

/// One translation unit of CUDA C++.
#[derive(Debug, Default)]
pub struct Unit {
    /// The unit's name in messages.
    pub name: String,
    /// The source text.
    pub text: String,
    /// The in-memory headers that the source may include.
    pub headers: Vec<Header>,
    /// The folders to search for other headers.
    pub include_dirs: Vec<PathBuf>,
    /// The C++ names of the `__global__` functions to launch.
    pub kernels: Vec<String>,
    /// The C++ names of the global variables that the host may write.
    pub symbols: Vec<String>,
}

impl Unit {
    /// Returns the `log` of `compiler` as an error if the compilation failed. If it `succeeded`,
    /// logs any text as a warning.
    pub(crate) fn report_diagnostics(
        &self,
        compiler: &str,
        succeeded: bool,
        log: &str,
    ) -> Result<()> {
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
    /// The mangled names of the unit's kernels, then those of its symbols. The emulator needs none,
    /// and leaves this empty.
    pub names: Vec<CString>,
}
