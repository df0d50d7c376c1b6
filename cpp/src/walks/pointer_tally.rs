//! Counts the pointers of a value on the device, and lists those that lead into other uploads.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nestra_backend::lock;
use nestra_engine::mirror::{ByteSet, HostMirror};
use rustc_hash::FxHashSet;

use crate::value::shards::{Shards, own_shard};

/// A counter with a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
struct Counter(AtomicUsize);

/// What the threads of one walk over a mirror have found.
pub struct PointerTally {
    /// The arrays and objects in the upload or in the heap. Threads mostly use different counters.
    own: [Counter; 32],
    /// The first byte of each shared object that has been counted.
    objects: ByteSet,
    foreign: Mutex<Vec<u64>>,
    /// The pointers of `f.resident` and `f.keep`, which no walk follows.
    outside: Shards<Vec<u64>>,
}

impl PointerTally {
    pub fn new(mirror: &HostMirror) -> Self {
        Self {
            own: Default::default(),
            objects: mirror.byte_set(),
            foreign: Mutex::default(),
            outside: Shards::default(),
        }
    }

    /// Adds `count` arrays of the upload's own. Each thread has a range of `place`s to itself.
    pub(super) fn add_own(&self, place: usize, count: usize) {
        self.own[(place >> 15) % self.own.len()]
            .0
            .fetch_add(count, Relaxed);
    }

    /// Adds a pointer that is not null.
    pub(super) fn add(&self, mirror: &HostMirror, address: u64, is_object: bool) {
        let is_new = |at: usize| self.objects.insert(at..at + 1);
        if is_object && !mirror.offset(address, 1).is_none_or(is_new) {
            return;
        }
        match mirror.is_in_upload(address) || mirror.is_in_heap(address) {
            true => self.add_own(address as usize, 1),
            false => lock(&self.foreign).push(address),
        }
    }

    /// Adds a pointer to memory that the value does not own.
    pub(super) fn add_outside(&self, address: u64) {
        let mut outside = self.outside.lock(own_shard());
        if outside.last() != Some(&address) {
            outside.push(address);
        }
    }

    /// Takes those pointers.
    pub fn take_outside(&self) -> FxHashSet<u64> {
        FxHashSet::from_iter(self.outside.take())
    }

    /// The number of the upload's own arrays and objects, and the address of each other one.
    pub fn finish(self) -> (usize, Vec<u64>) {
        let own = self.own.iter().map(|it| it.0.load(Relaxed)).sum();
        (own, std::mem::take(&mut lock(&self.foreign)))
    }
}
