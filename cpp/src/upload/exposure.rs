//! The values whose pointers kernels can change, and the memory that some of them may point into.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use nestra_backend::lock;
use nestra_backend::process::PerProcess;

use super::memory::MemorySet;
use super::value::Value;
use crate::device::Device;

/// The *exposed* values, whose pointers kernels can change, by their host address.
static EXPOSED: PerProcess<Mutex<BTreeMap<usize, Weak<Value>>>> = PerProcess::new();

/// The [`Unclaimed`] memory of each device that has any.
static UNCLAIMED: PerProcess<Mutex<Vec<OfDevice>>> = PerProcess::new();

type OfDevice = (Arc<Device>, Unclaimed);

/// A value's entry among the exposed ones.
pub(super) struct Exposure(usize);

impl Exposure {
    pub fn of(value: &Weak<Value>) -> Self {
        let key = value.as_ptr().addr();
        lock(EXPOSED.get()).insert(key, value.clone());
        Self(key)
    }

    /// The number of exposed values.
    pub fn count() -> usize {
        lock(EXPOSED.get()).len()
    }

    /// The host address of each.
    pub fn all() -> Vec<usize> {
        lock(EXPOSED.get()).keys().copied().collect()
    }

    /// The value at a host `address`, if it is exposed. Its share must go to `Value::release`.
    pub fn value(address: usize) -> Option<Arc<Value>> {
        lock(EXPOSED.get()).get(&address)?.upgrade()
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        lock(EXPOSED.get()).remove(&self.0);
    }
}

/// Memory that its value needs no more. It stays until all exposed values have been searched for
/// pointers into it.
#[derive(Default)]
pub(super) struct Unclaimed {
    pub memory: MemorySet,
    /// How long a search the memory pays for, in the unit of `Value::weight`.
    pub weight: usize,
}

impl Unclaimed {
    /// Takes all that `device` has.
    pub fn take(device: &Arc<Device>) -> Self {
        let mut all = lock(UNCLAIMED.get());
        let own = all.iter().position(|it| Arc::ptr_eq(&it.0, device));
        own.map(|it| all.swap_remove(it).1).unwrap_or_default()
    }

    /// Leaves the memory to a later search on `device`.
    pub fn keep(mut self, device: &Arc<Device>) {
        if self.memory.is_empty() {
            return;
        }
        let mut all = lock(UNCLAIMED.get());
        match all.iter_mut().find(|it| Arc::ptr_eq(&it.0, device)) {
            Some((_, others)) => {
                others.memory.append(&mut self.memory);
                others.weight += self.weight;
            }
            None => all.push((device.clone(), self)),
        }
    }
}
