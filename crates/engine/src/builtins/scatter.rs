//! The kernel that writes scattered words.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::OnceLock;

use nestra_backend::compile::{Binary, Unit};
use nestra_backend::error::Result;
use nestra_backend::{Backend, LaunchConfig, Module};

const NAME: &str = "nestra_scatter";

/// The kernel of `scatter.cu`. It is loaded when it is first needed.
#[derive(Default)]
pub(crate) struct Scatter(OnceLock<Box<dyn Module>>);

impl Scatter {
    fn load(&self, backend: &dyn Backend) -> Result<&dyn Module> {
        if let Some(module) = self.0.get() {
            return Ok(&**module);
        }
        let unit = Unit {
            name: "nestra's scatter kernel".into(),
            text: include_str!("scatter.cu").into(),
            kernels: vec![NAME.into()],
            ..Unit::default()
        };
        let names = Vec::from_iter(CString::new(NAME));
        let binary = match backend.info().ordinal {
            None => backend.compile(&unit)?,
            // SAFETY: the PTX is whole, by the invariant of this folder.
            Some(_) => unsafe { Binary::prebuilt(include_bytes!("scatter.ptx"), names) },
        };
        let module = backend.load(&unit, &binary)?;
        Ok(&**self.0.get_or_init(|| module))
    }

    /// Queues the kernel on the main stream, for the `count` pairs at the device address `pairs`.
    ///
    /// # Safety
    /// The first word of each pair is the address of an aligned word of device memory.
    pub unsafe fn launch(&self, backend: &dyn Backend, pairs: u64, count: usize) -> Result<()> {
        let config = LaunchConfig {
            grid: [count.div_ceil(256) as u32, 1, 1],
            block: [256, 1, 1],
            shared_bytes: 0,
        };
        let arguments = [&pairs.to_le_bytes()[..], &count.to_le_bytes()];
        // SAFETY: these are the kernel's two parameters, and the caller vouches for what it writes.
        unsafe { self.load(backend)?.launch(None, 0, &config, &arguments) }
    }
}
