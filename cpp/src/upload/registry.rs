//! The values, and the tables of layouts, whose pointers kernels can change. They are called *exposed*.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use nestra_backend::lock;
use nestra_backend::process::PerProcess;

/// Every exposed `T` of the process, by its host address.
pub(super) struct Registry<T>(PerProcess<Mutex<BTreeMap<usize, Weak<T>>>>);

/// Keeps one `T` in its registry.
pub(super) struct Entry<T: Send + Sync + 'static>(&'static Registry<T>, usize);

impl<T: Send + Sync> Registry<T> {
    pub const fn new() -> Self {
        Self(PerProcess::new())
    }

    pub fn add(&'static self, item: &Weak<T>) -> Entry<T> {
        let address = item.as_ptr().addr();
        lock(self.0.get()).insert(address, item.clone());
        Entry(self, address)
    }

    pub fn count(&'static self) -> usize {
        lock(self.0.get()).len()
    }

    pub fn addresses(&'static self) -> Vec<usize> {
        lock(self.0.get()).keys().copied().collect()
    }

    /// The item at a host `address`, unless it is gone.
    pub fn get(&'static self, address: usize) -> Option<Arc<T>> {
        lock(self.0.get()).get(&address)?.upgrade()
    }
}

impl<T: Send + Sync> Drop for Entry<T> {
    fn drop(&mut self) {
        lock(self.0.0.get()).remove(&self.1);
    }
}
