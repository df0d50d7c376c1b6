//! Kernels that nvcc has built ahead of time.

use std::ffi::CString;

use nestra_backend::compile::{Binary, Unit};
use nestra_backend::error;

use super::Entries;
use super::program::{Loader, Wanted, list};
use crate::{Device, Result, codegen};

/// What nvcc calls the variable that holds a module's link.
const LINK_NAME: &str = "_ZN6nestra6detail11module_linkE";

/// The C++ header for kernels that nvcc builds ahead of time, which [`Device::load`] then takes.
///
/// It needs no other file. It defines the types that `kernels` use, and declares each kernel as
/// `extern "C"` with its exact parameters. A build script can write it, and run `nvcc -cubin`.
///
/// ```
/// let header = nestra::header(&nestra::Kernel::<(&mut Vec<f32>, f32)>::named("scale"))?;
/// assert!(header.contains("void scale(::nestra::Vec<float>*, float);"));
/// # Ok::<(), nestra::Error>(())
/// ```
pub fn header(kernels: &impl Entries) -> Result<String> {
    codegen::header(&list(kernels))
}

impl Device {
    /// Loads `kernels` from a cubin or from PTX that nvcc built with their [`header`]. It needs no
    /// NVRTC unless they use the heap.
    ///
    /// Code that was built for other signatures or types, or with the header of another version of
    /// nestra, is refused. So is all code on the emulator.
    ///
    /// # Safety
    /// `code` is whole, as nvcc wrote it. The driver trusts the sizes in it.
    pub unsafe fn load<E: Entries>(&self, code: &[u8], kernels: E) -> Result<E::Loaded> {
        Ok(kernels.__load(&mut self.loader(code, list(&kernels))?))
    }

    fn loader(&self, code: &[u8], wanted: Vec<Wanted>) -> Result<Loader> {
        for entry in &wanted {
            let fingerprint = codegen::fingerprint(entry)?;
            if !code
                .windows(fingerprint.len())
                .any(|bytes| bytes == fingerprint.as_bytes())
            {
                return Err(error!(
                    Compile,
                    "the code was not built with today's header for `{}`; write `nestra::header` \
                     again, and build with `nvcc -cubin` or `-ptx`",
                    entry.name()
                ));
            }
        }
        if self.cuda_ordinal().is_none() {
            return Err(error!(
                Unavailable,
                "the emulator cannot run what nvcc has built; give it the source"
            ));
        }
        let unit = Unit {
            name: "the loaded code".into(),
            kernels: wanted.iter().map(|entry| entry.name().into()).collect(),
            symbols: vec![LINK_NAME.into()],
            ..Unit::default()
        };
        let names =
            (unit.kernels.iter().chain(&unit.symbols)).flat_map(|name| CString::new(name.as_str()));
        // PTX is text, and must end in a NUL.
        let binary = Binary {
            code: [code, &[0]].concat(),
            names: names.collect(),
        };
        Loader::new(&self.engine, &unit, &binary, wanted)
    }
}
