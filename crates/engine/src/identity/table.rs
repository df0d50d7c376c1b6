//! Numbers the objects of one type by their host addresses.
//!
//! Objects of one type do not overlap, so an address divided by their size is a unique key. Keys
//! index small pages directly, and only the pages are hashed. So neighbours on the host are
//! neighbours in the table, growing rehashes only the pages, and a range of addresses can be
//! searched.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Region, TypeKey};

const PAGE: usize = 256;

/// The most objects of one type.
pub(super) const MAX_OBJECTS: usize = u32::MAX as usize;

pub(super) struct Table {
    shift: u32,
    /// Indices into `pages`.
    directory: FxHashMap<usize, usize>,
    /// Each slot holds a number plus one, or zero.
    pages: Vec<[u32; PAGE]>,
    /// The host address of each object, by its number.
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

    /// Gives the object the next number, unless it has one. Returns false if the numbers have run
    /// out.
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

    /// Calls `visit` with the number of each object of `size` that lies wholly in `bytes`.
    pub fn within(&self, bytes: &Range<usize>, size: usize, mut visit: impl FnMut(usize)) {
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
                .for_each(&mut visit);
        }
    }
}

/// The objects of one type.
pub(super) struct ObjectTable<C> {
    pub type_key: C,
    pub table: Table,
    /// The objects with lower numbers than this have been given a job, or need none.
    pub walked: usize,
    /// How many of the arrays have been searched for elements of this type.
    arrays_seen: usize,
}

impl<C: TypeKey> ObjectTable<C> {
    pub fn new(type_key: C) -> Self {
        Self {
            type_key,
            table: Table::new(type_key.size()),
            walked: 0,
            arrays_seen: 0,
        }
    }

    /// Numbers the elements of new arrays as objects that have been walked. Returns false if the
    /// numbers have run out.
    pub fn add_elements(&mut self, arrays: &[Region<C>]) -> bool {
        let new = &arrays[std::mem::replace(&mut self.arrays_seen, arrays.len())..];
        let mut fits = true;
        for array in new.iter().filter(|array| array.type_key == self.type_key) {
            let mut elements = array.bytes.clone().step_by(self.type_key.size());
            fits &= elements.all(|address| self.table.add(address));
        }
        self.walked = self.table.addresses.len();
        fits
    }
}
