//! Where the shared objects of a pool have been on the host.

use std::sync::{Arc, Mutex};

use nestra_backend::lock;

/// How many downloads a pool remembers, beside its upload.
const MAX_DOWNLOADS: usize = 4;

/// The host addresses that a pool's objects had at the upload and after the latest downloads. A front
/// end compares them with those of a host value, to find the objects that it can overwrite in place.
/// They may dangle, and are never followed. Clones share their contents.
#[derive(Clone, Debug, Default)]
pub struct HostAddresses(Arc<Mutex<Vec<Arc<[usize]>>>>);

impl HostAddresses {
    /// Remembers an address for each object. It is zero for an object that the host does not have.
    pub fn record(&self, addresses: &[usize]) {
        let mut known = lock(&self.0);
        let same = known.iter().skip(1).position(|it| **it == *addresses);
        let newest = same.map_or_else(|| addresses.into(), |index| known.remove(1 + index));
        known.push(newest);
        if known.len() > 1 + MAX_DOWNLOADS {
            known.remove(1);
        }
    }

    /// The lists of addresses that are remembered.
    pub fn newest_first(&self) -> Vec<Arc<[usize]>> {
        lock(&self.0).iter().rev().cloned().collect()
    }
}
