//! A cache of small freed allocations, which the next upload of a similar size reuses. Allocating
//! from the driver's pool takes 1.5 µs, which is a fifth of such an upload.

use std::collections::HashMap;

/// Larger allocations are never cached.
const SMALL_BYTES: usize = 256 << 10;
/// The most allocations that the cache holds. One more evicts the oldest.
const MAX_CACHED: usize = 16;

#[derive(Default)]
pub(super) struct AllocationCache {
    /// The size of each small allocation, whether in use or cached, by its address.
    sizes: HashMap<u64, usize>,
    /// The sizes and addresses of the cached allocations, oldest first.
    cached: Vec<(usize, u64)>,
}

impl AllocationCache {
    /// Records the size of a new allocation, so that it can be cached when it is freed.
    pub fn register(&mut self, address: u64, bytes: usize) {
        if bytes <= SMALL_BYTES {
            self.sizes.insert(address, bytes);
        }
    }

    /// Takes the newest cached allocation that has `bytes`, or up to a quarter more.
    pub fn take(&mut self, bytes: usize) -> Option<u64> {
        let fits =
            |&(size, _): &(usize, u64)| (bytes..=bytes.saturating_add(bytes / 4)).contains(&size);
        let index = self.cached.iter().rposition(fits)?;
        Some(self.cached.remove(index).1)
    }

    /// Caches a freed allocation if it is small and `is_unused`. Returns the allocation that the
    /// caller must really free, if any: either this one, or the one that it evicts.
    pub fn put(&mut self, address: u64, is_unused: impl FnOnce() -> bool) -> Option<u64> {
        let freed = match self.sizes.get(&address) {
            Some(&bytes) if is_unused() => {
                self.cached.push((bytes, address));
                (self.cached.len() > MAX_CACHED).then(|| self.cached.remove(0).1)
            }
            _ => Some(address),
        };
        freed.inspect(|address| _ = self.sizes.remove(address))
    }

    /// Empties the cache, and returns the allocations for the caller to free.
    pub fn drain(&mut self) -> impl Iterator<Item = u64> {
        let addresses = self.cached.drain(..).map(|(_, address)| address);
        addresses.inspect(|address| _ = self.sizes.remove(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_allocation_is_cached_or_freed_once() {
        let mut cache = AllocationCache::default();
        (0..20).for_each(|address| cache.register(address, 1000));
        cache.register(20, SMALL_BYTES + 1);
        assert_eq!(cache.put(20, || true), Some(20));
        assert_eq!(cache.put(19, || false), Some(19));
        let freed = (0..19).filter_map(|address| cache.put(address, || true));
        assert_eq!(Vec::from_iter(freed), [0, 1, 2]);
        let taken = [1001, 799, 800, 1000].map(|bytes| cache.take(bytes));
        assert_eq!(taken, [None, None, Some(18), Some(17)]);
        assert!(cache.drain().eq(3..17));
        assert_eq!((cache.take(1000), cache.sizes.len()), (None, 2));
    }
}
