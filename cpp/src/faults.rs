//! Finds the path to the vector of a failed check. nestra does not see the program's launches, so
//! it looks in every upload of the device.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use nestra_backend::lock;

use crate::abi::Call;
use crate::device::Device;
use crate::download::follow_image;
use crate::memory::{Memory, new_image};
use crate::value::Run;
use crate::walks::explore::search;

/// The uploads of one device, each with the description of its root.
#[derive(Default)]
pub struct Uploads {
    all: Mutex<BTreeMap<u64, (Memory, Run)>>,
    listed: AtomicU64,
}

/// Keeps an upload in that list.
pub struct Listing(Arc<Device>, u64);

impl Listing {
    pub fn new(device: &Arc<Device>, memory: &Memory, root: &Run) -> Self {
        let number = device.uploads.listed.fetch_add(1, Relaxed);
        lock(&device.uploads.all).insert(number, (memory.clone(), root.clone()));
        Self(device.clone(), number)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        // It may be the last to hold the memory, which is then freed after the lock.
        let _entry = lock(&self.0.uploads.all).remove(&self.1);
    }
}

impl Device {
    /// The path to the vector whose elements are at the device address `data`.
    pub fn path_to(&self, call: &Call, data: u64) -> Option<String> {
        let holds = |(memory, root): &(Memory, Run)| {
            let rest = memory.rest(data).filter(|rest| !rest.is_empty())?;
            Some((memory.clone(), root.clone(), rest.start))
        };
        let (memory, root, offset) = lock(&self.uploads.all).values().find_map(holds)?;
        let mut image = new_image(memory.bytes()).ok()?;
        memory.read(&self.engine, &mut image).ok()?;
        follow_image(self, call, &memory, &root, &mut image, None).ok()?;
        let start = image.as_mut_ptr();
        let path = search(&self.context(call), &root.at(start), |child| {
            let is_it = !child.values.single && child.values.start == start.wrapping_add(offset);
            is_it.then(|| child.path())
        });
        Some(path?.text().into())
    }
}
