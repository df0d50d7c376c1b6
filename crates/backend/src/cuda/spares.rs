//! Small allocations that are kept for the next upload of their size. Asking the pool takes 1.5 µs,
//! which is a fifth of such an upload.

use std::collections::HashMap;

const SMALL_BYTES: usize = 256 << 10;
const KEPT: usize = 16;

#[derive(Default)]
pub(super) struct Spares {
    /// The size of each small allocation, by its address.
    sizes: HashMap<u64, usize>,
    /// Sizes and addresses that nothing uses, the oldest first.
    kept: Vec<(usize, u64)>,
}

impl Spares {
    /// Notes a new allocation.
    pub fn note(&mut self, address: u64, bytes: usize) {
        if bytes <= SMALL_BYTES {
            self.sizes.insert(address, bytes);
        }
    }

    /// An allocation of `bytes`, or up to a quarter more.
    pub fn take(&mut self, bytes: usize) -> Option<u64> {
        let suits =
            |&(size, _): &(usize, u64)| (bytes..=bytes.saturating_add(bytes / 4)).contains(&size);
        let at = self.kept.iter().rposition(suits)?;
        Some(self.kept.remove(at).1)
    }

    /// Keeps a freed allocation if it is small and `is_unused`. Gives one that must really be freed.
    pub fn keep(&mut self, address: u64, is_unused: impl FnOnce() -> bool) -> Option<u64> {
        let freed = match self.sizes.get(&address) {
            Some(&bytes) if is_unused() => {
                self.kept.push((bytes, address));
                (self.kept.len() > KEPT).then(|| self.kept.remove(0).1)
            }
            _ => Some(address),
        };
        freed.inspect(|address| _ = self.sizes.remove(address))
    }

    /// Gives up all that is kept, to be freed.
    pub fn release(&mut self) -> impl Iterator<Item = u64> {
        let addresses = self.kept.drain(..).map(|(_, address)| address);
        addresses.inspect(|address| _ = self.sizes.remove(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_allocation_is_kept_or_freed_once() {
        let mut spares = Spares::default();
        (0..20).for_each(|address| spares.note(address, 1000));
        spares.note(20, SMALL_BYTES + 1);
        assert_eq!(spares.keep(20, || true), Some(20));
        assert_eq!(spares.keep(19, || false), Some(19));
        let freed = (0..19).filter_map(|address| spares.keep(address, || true));
        assert_eq!(Vec::from_iter(freed), [0, 1, 2]);
        let taken = [1001, 799, 800, 1000].map(|bytes| spares.take(bytes));
        assert_eq!(taken, [None, None, Some(18), Some(17)]);
        assert!(spares.release().eq(3..17));
        assert_eq!((spares.take(1000), spares.sizes.len()), (None, 2));
    }
}
