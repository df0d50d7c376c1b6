//! `__constant__` and `__device__` variables that hold a resident value.

use std::sync::{Arc, Mutex, Weak};

use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::Engine;
use nestra_engine::resident::Storage;

use crate::loaded::LoadedModule;

/// A variable of a loaded module.
pub struct Symbol {
    pub(crate) loaded: Arc<LoadedModule>,
    pub(crate) index: usize,
    pub(crate) bytes: usize,
    pub(crate) name: String,
}

impl Symbol {
    /// The variable's name in the source.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The device that the variable is on.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.loaded.engine
    }

    /// Copies the root of `value`, which has the variable's type and device, into the variable, and
    /// keeps the value alive. The symbol is added to the value's `bindings`.
    pub fn set(&self, value: &Arc<Storage>, bindings: &Bindings) -> Result<()> {
        let binding = Binding {
            loaded: Arc::downgrade(&self.loaded),
            index: self.index,
            bytes: self.bytes,
        };
        let mut held = lock(&self.loaded.bound[self.index]);
        binding.fill(&self.loaded, value)?;
        *held = Some(value.clone());
        drop(held);
        let mut bindings = lock(&bindings.0);
        bindings.retain(|other| other.loaded.strong_count() > 0 && !other.is(&binding));
        bindings.push(binding);
        Ok(())
    }
}

/// The symbols that one resident value has been put in, so that they can follow its updates.
#[derive(Default)]
pub struct Bindings(Mutex<Vec<Binding>>);

struct Binding {
    loaded: Weak<LoadedModule>,
    index: usize,
    bytes: usize,
}

impl Binding {
    fn is(&self, other: &Self) -> bool {
        self.loaded.ptr_eq(&other.loaded) && self.index == other.index
    }

    fn fill(&self, loaded: &LoadedModule, value: &Storage) -> Result<()> {
        // The copy goes on the main stream, which launches on other streams do not hold up.
        if loaded.engine.has_streams() {
            loaded.engine.synchronize()?;
        }
        (loaded.module).set_symbol(self.index, value.address(), self.bytes)
    }
}

impl Bindings {
    /// Fills from `after` each symbol that still holds `before`. A failure poisons `after`, which stops
    /// launches until the next update has filled the symbols.
    pub fn renew(&self, before: &Arc<Storage>, after: &Arc<Storage>) -> Result<()> {
        let mut filled = Ok(());
        for binding in lock(&self.0).iter() {
            if let Some(loaded) = binding.loaded.upgrade() {
                let mut held = lock(&loaded.bound[binding.index]);
                if held.as_ref().is_some_and(|held| Arc::ptr_eq(held, before)) {
                    filled = filled.and_then(|()| binding.fill(&loaded, after));
                    *held = Some(after.clone());
                }
            }
        }
        let context = "an update did not reach its symbol: ";
        filled.inspect_err(|cause| after.poison_state().poison(context, cause))
    }
}
