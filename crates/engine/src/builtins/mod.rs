//! The engine's own kernels.
//!
//! Each ships as PTX, which the driver compiles for the GPU at hand, so that a program that nvcc
//! has built needs no NVRTC. `scripts/build-builtins` makes the PTX from the source beside it. The
//! emulator compiles that source instead. This folder may use `fault` and `transfer`.
//!
//! Invariant: the PTX is what that script wrote, and each launch passes the parameters that the
//! source declares.

#![allow(unsafe_code)]

mod scatter;

use std::ffi::CString;
use std::sync::OnceLock;

use nestra_backend::compile::{self, Binary, Unit};
use nestra_backend::error::Result;
use nestra_backend::{LaunchConfig, Module};

pub(crate) use self::scatter::Scatter;
use crate::fault::{LINK_MANGLED, LINK_SYMBOL, Link};
use crate::transfer::Transfers;

/// The kernel that frees a list of heap blocks. It is loaded when it is first needed.
pub(crate) struct BulkFree {
    link: Link,
    module: OnceLock<Box<dyn Module>>,
}

impl BulkFree {
    /// `link` leads to the heap that the kernel is for.
    pub fn new(link: Link) -> Self {
        let module = OnceLock::new();
        Self { link, module }
    }

    pub fn is_loaded(&self) -> bool {
        self.module.get().is_some()
    }

    pub fn load(&self, transfers: &Transfers) -> Result<&dyn Module> {
        const NAME: &str = "nestra_bulk_free";
        if let Some(module) = self.module.get() {
            return Ok(&**module);
        }
        let unit = Unit {
            name: "the heap's own kernel".into(),
            text: include_str!("bulk_free.cu").into(),
            headers: compile::headers(),
            kernels: vec![NAME.into()],
            symbols: vec![LINK_SYMBOL.into()],
            ..Unit::default()
        };
        let backend = &transfers.backend;
        let binary = match backend.info().ordinal {
            None => backend.compile(&unit)?,
            Some(_) => {
                let names = [NAME, LINK_MANGLED].into_iter().flat_map(CString::new);
                // SAFETY: the PTX is whole, by the module's invariant.
                unsafe { Binary::prebuilt(include_bytes!("bulk_free.ptx"), names.collect()) }
            }
        };
        let module = backend.load(&unit, &binary)?;
        self.link.write(transfers, &*module, 0)?;
        Ok(&**self.module.get_or_init(|| module))
    }

    /// Queues the kernel on the main stream, for the `count` addresses at the device address `list`.
    pub fn launch(&self, transfers: &Transfers, list: u64, count: usize) -> Result<()> {
        let config = LaunchConfig {
            grid: [count.div_ceil(256).clamp(40, 4096) as u32, 1, 1],
            block: [256, 1, 1],
            shared_bytes: 0,
        };
        let arguments = [&list.to_le_bytes()[..], &count.to_le_bytes()];
        let module = self.load(transfers)?;
        // SAFETY: these are the kernel's two parameters, and it writes only to the heap.
        unsafe { module.launch(None, 0, &config, &arguments) }
    }
}
