//! Shared state of which each thread has a part to itself.
//!
//! A job of a transfer takes a few microseconds. One lock that all threads take in each job would
//! then decide how long the transfer takes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use nestra_backend::lock;

/// The number of shards. If there are more threads than this, some share a shard.
pub const SHARDS: usize = 16;

/// One value of `T` for each shard.
#[derive(Default)]
pub struct Shards<T>([CacheLine<Mutex<T>>; SHARDS]);

#[derive(Default)]
#[repr(align(128))]
struct CacheLine<T>(T);

/// The number of the calling thread's shard.
pub fn own_shard() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
    OWN.with(|own| *own)
}

impl<T> Shards<T> {
    pub fn lock(&self, shard: usize) -> MutexGuard<'_, T> {
        lock(&self.0[shard].0)
    }
}

impl<T> Shards<Vec<T>> {
    /// Takes the items of all shards.
    pub fn take(&self) -> Vec<T> {
        let mut all = Vec::new();
        (0..SHARDS).for_each(|shard| all.append(&mut self.lock(shard)));
        all
    }
}
