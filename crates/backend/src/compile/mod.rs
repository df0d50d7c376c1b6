//! The input and output of a backend's compiler, the device headers that every source can include,
//! and the disk cache of compiled code.
//!
//! This folder runs no compiler itself. It may use `error`, `settings` and `warning`, and nothing
//! else of the crate.

mod cache;
mod headers;
mod includes;
mod missing_includes;
mod warnings;

use std::ffi::CString;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol, SymbolKind};

pub(crate) use cache::cached;
pub use headers::all as headers;
pub use includes::IncludedFiles;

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
#[derive(Clone, Debug, Default)]
pub struct Unit {
    /// The unit's name in messages.
    pub name: String,
    /// The source text.
    pub text: String,
    /// The in-memory headers that the source may include.
    pub headers: Vec<Header>,
    /// The folders to search for other headers.
    pub include_dirs: Vec<PathBuf>,
    /// The user's options for NVRTC.
    pub options: Vec<String>,
    /// The C++ names of the `__global__` functions to launch.
    pub kernels: Vec<String>,
    /// The C++ names of the global variables that the host may write.
    pub symbols: Vec<String>,
    /// Whether only errors are wanted. No warnings are printed, and the result may have no code.
    pub is_check_only: bool,
}

impl Unit {
    /// Returns the value of the user's last option with one of `names`, such as `c++20` for
    /// `--std`.
    pub(crate) fn option(&self, names: &[&str]) -> Option<&str> {
        self.options.iter().rev().find_map(|option| {
            let (name, value) = option.split_once(['=', ' '])?;
            names.contains(&name).then_some(value)
        })
    }
    /// Returns the `log` of `compiler` as an error if the compilation failed. If it `succeeded`,
    /// returns the log's warnings about the user's own code, which is not in the `toolkit`'s
    /// folders.
    pub(crate) fn diagnose(
        &self,
        compiler: &str,
        succeeded: bool,
        log: &str,
        toolkit: &[PathBuf],
    ) -> Result<String> {
        let (name, log) = (&self.name, log.trim_end());
        if !succeeded {
            let log = missing_includes::explain(&self.text, log);
            return Err(error!(Compile, "{compiler} cannot compile {name}:\n{log}"));
        }
        Ok(warnings::about_user_code(log, |file| {
            // These are the names of the generated source under NVRTC and on the emulator, and that
            // of its definitions of types.
            ["nestra.cu", "nestra.cpp", "nestra's generated types"].contains(&file)
                || self.headers.iter().any(|header| header.name == file)
                || toolkit
                    .iter()
                    .any(|folder| Path::new(file).starts_with(folder))
        }))
    }
}

/// Compiled code.
///
/// Invariant: the code is whole, as a compiler wrote it. The CUDA driver is given no length with
/// the code, and trusts the sizes inside it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binary {
    /// A cubin, PTX that ends in a NUL, or a host ELF file for the emulator.
    pub(crate) code: Vec<u8>,
    /// The mangled names of the unit's kernels, then those of its symbols. The emulator needs none,
    /// and leaves this empty.
    pub(crate) names: Vec<CString>,
    /// The compiler's warnings about the user's code, which are repeated at each use of the cache.
    pub(crate) warnings: String,
}

impl Binary {
    /// Wraps a cubin or PTX that was built ahead of time. `names` are the mangled names of its
    /// kernels, and then those of its symbols.
    ///
    /// # Safety
    /// `code` must be whole, as the compiler wrote it.
    #[allow(unsafe_code)]
    pub unsafe fn prebuilt(code: &[u8], names: Vec<CString>) -> Self {
        Self {
            // PTX is text, whose end the driver finds by a NUL.
            code: [code, &[0]].concat(),
            names,
            warnings: String::new(),
        }
    }

    /// Returns the mangled names of the unit's kernels, and then those of its symbols.
    pub fn names(&self) -> &[CString] {
        &self.names
    }

    /// Returns the compiler's warnings about the user's code.
    pub fn warnings(&self) -> &str {
        &self.warnings
    }

    /// Returns the mangled names in the code's symbol table, other than those of thread-local
    /// variables. PTX has no such table, so for PTX this returns all words.
    pub fn symbols(&self) -> Vec<&str> {
        match object::File::parse(&*self.code) {
            Ok(file) => (file.symbols().filter(|it| it.kind() != SymbolKind::Tls))
                .filter_map(|it| it.name().ok())
                .collect(),
            Err(_) => Vec::from_iter(str::from_utf8(&self.code).unwrap_or("").split_whitespace()),
        }
    }

    /// Returns the bytes of the code.
    pub fn code(&self) -> &[u8] {
        &self.code
    }
}
