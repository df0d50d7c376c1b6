//! Numbers the objects of one class by their host addresses.
//!
//! Objects of one class do not overlap, so an address divided by their size is a key of its own.
//! Keys index small pages directly, and only the pages are hashed: neighbours on the host are
//! neighbours here, nothing is ever rehashed but the pages, and a range can be searched.

use std::ops::Range;

use rustc_hash::FxHashMap;

const PAGE: usize = 256;

/// The most objects that a class may have.
pub(super) const MAX_OBJECTS: usize = u32::MAX as usize;

pub(super) struct Table {
    shift: u32,
    /// Indices into `pages`.
    directory: FxHashMap<usize, usize>,
    /// Each slot holds a number plus one, or zero.
    pages: Vec<[u32; PAGE]>,
    /// By number.
    pub addresses: Vec<usize>,
}

impl Table {
    /// A table for objects that are at least `size` bytes apart.
    pub fn new(size: usize) -> Self {
        Self {
            shift: size.ilog2(),
            directory: FxHashMap::default(),
            pages: Vec::new(),
            addresses: Vec::new(),
        }
    }

    /// The number of the object at `address`, or of one that overlaps it.
    #[inline]
    pub fn get(&self, address: usize) -> Option<usize> {
        (*self.slot(address)? as usize).checked_sub(1)
    }

    #[inline]
    pub fn slot(&self, address: usize) -> Option<&u32> {
        let key = address >> self.shift;
        Some(&self.pages[*self.directory.get(&(key / PAGE))?][key % PAGE])
    }

    /// Gives the object the next number, unless it has one. False means that numbers ran out.
    #[inline]
    pub fn add(&mut self, address: usize) -> bool {
        let key = address >> self.shift;
        let page = *self.directory.entry(key / PAGE).or_insert_with(|| {
            self.pages.push([0; PAGE]);
            self.pages.len() - 1
        });
        let slot = &mut self.pages[page][key % PAGE];
        if *slot == 0 {
            if self.addresses.len() == MAX_OBJECTS {
                return false;
            }
            self.addresses.push(address);
            *slot = self.addresses.len() as u32;
        }
        true
    }

    /// Shows the number of each object of `size` that lies wholly in `bytes`.
    pub fn within(&self, bytes: &Range<usize>, size: usize, mut see: impl FnMut(usize)) {
        if bytes.len() < size {
            return;
        }
        let starts = bytes.start..=bytes.end - size;
        let (first, last) = (starts.start() >> self.shift, starts.end() >> self.shift);
        for index in first / PAGE..=last / PAGE {
            let Some(page) = self.directory.get(&index).map(|&at| &self.pages[at]) else {
                continue;
            };
            let base = index * PAGE;
            let slots = &page[first.saturating_sub(base)..=(last - base).min(PAGE - 1)];
            let numbers = slots.iter().filter_map(|&n| (n as usize).checked_sub(1));
            numbers
                .filter(|&number| starts.contains(&self.addresses[number]))
                .for_each(&mut see);
        }
    }
}
