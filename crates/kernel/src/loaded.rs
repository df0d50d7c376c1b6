//! A module on a device, which all its kernels, functions and symbols share.

use std::sync::{Arc, Mutex};

use nestra_backend::compile::{Binary, Unit};
use nestra_backend::error::Result;
use nestra_backend::{Module, lock};
use nestra_engine::Engine;
use nestra_engine::fault::Link;
use nestra_engine::heap::HeapUse;
use nestra_engine::resident::Storage;

pub(crate) struct LoadedModule {
    pub module: Box<dyn Module>,
    pub link: Link,
    /// For each symbol, the value that its pointers lead into.
    pub bound: Vec<Mutex<Option<Arc<Storage>>>>,
    pub engine: Arc<Engine>,
}

impl LoadedModule {
    /// Loads `binary`, and connects it to the fault record and, if it allocates, to the heap. The last
    /// symbol of `unit` is its link.
    pub fn new(engine: &Arc<Engine>, unit: &Unit, binary: &Binary) -> Result<Self> {
        let module = engine.backend().load(unit, binary)?;
        let mut link = engine.link(unit.kernels.len())?;
        if let Some(usage) = HeapUse::of(binary)? {
            link = engine.link_heap(link, usage)?;
        }
        let symbols = unit.symbols.len() - 1;
        link.write(engine.transfers(), &*module, symbols)?;
        Ok(Self {
            module,
            link,
            bound: (0..symbols).map(|_| Mutex::default()).collect(),
            engine: engine.clone(),
        })
    }

    /// The values behind the module's symbols.
    pub fn bound(&self) -> impl Iterator<Item = Arc<Storage>> {
        self.bound.iter().filter_map(|bound| lock(bound).clone())
    }
}
