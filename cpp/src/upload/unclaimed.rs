//! Memory that waits for a search of all values, since kernels may have moved arrays out of it.

use std::sync::{Arc, Mutex};

use nestra_backend::lock;
use nestra_backend::process::PerProcess;

use super::memory::MemorySet;
use crate::device::Device;

/// The [`Unclaimed`] memory of each device that has any.
static UNCLAIMED: PerProcess<Mutex<Vec<OfDevice>>> = PerProcess::new();

type OfDevice = (Arc<Device>, Unclaimed);

/// Memory that its value needs no more. It stays until all exposed values have been searched for
/// pointers into it.
#[derive(Default)]
pub struct Unclaimed {
    pub(super) memory: MemorySet,
    /// How long a search the memory pays for, in the unit of `Value::weight`.
    pub(super) weight: usize,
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
