//! The pinned buffers of a device. Pinning is slow, so they are made when first needed and kept.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::threads::lock_briefly;
use nestra_backend::error::Result;
use nestra_backend::{Backend, StagingBuffer};

/// The most lanes that one transfer uses, and the most that they hold together.
const RING: usize = 8;
const RING_BYTES: usize = 32 << 20;

/// The size of a full parcel. Each copy costs the bus about 3 µs, which is 4% of one such parcel.
/// Only a single value larger than this makes a larger one.
const LANE_BYTES: usize = RING_BYTES / RING;

/// The smallest lane. A program that moves only small values pins no other.
const SMALL_BYTES: usize = 256 << 10;

/// Enough for four transfers at the same time.
pub(crate) const DEFAULT_PINNED_BYTES: usize = 4 * RING_BYTES;

/// Two lanes that each hold any ordinary block.
pub(crate) const LEAST_PINNED_BYTES: usize = 1 << 20;

pub(crate) struct StagingPool {
    backend: Arc<dyn Backend>,
    limit: AtomicUsize,
    /// The bytes of all lanes, lent or idle.
    pinned: AtomicUsize,
    /// From small to large.
    idle: Mutex<Vec<(usize, Box<dyn StagingBuffer>)>>,
}

/// A lane that is in use. Dropping it frees it; [`Lease::give_back`] keeps it for later.
pub(crate) struct Lease<'a> {
    staging: Box<dyn StagingBuffer>,
    share: Share<'a>,
}

/// Bytes that count as pinned while it lives.
struct Share<'a>(&'a StagingPool, usize);

impl StagingPool {
    pub fn new(backend: Arc<dyn Backend>, limit: usize) -> Self {
        let (pinned, idle) = Default::default();
        Self {
            backend,
            limit: AtomicUsize::new(limit),
            pinned,
            idle,
        }
    }

    /// Lanes that are in use count from when they come back.
    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
        self.make_room(0);
    }

    pub fn pinned_bytes(&self) -> usize {
        self.pinned.load(Relaxed)
    }

    /// The size of a full parcel, so that the limit allows a ring of several.
    pub(super) fn batch_bytes(&self) -> usize {
        let fitting = (self.limit.load(Relaxed) / 4).clamp(LEAST_PINNED_BYTES / 2, LANE_BYTES);
        1 << fitting.ilog2()
    }

    /// A lane of at least `bytes`. It exceeds the limit if it must, since waiting for another
    /// transfer could be waiting for the one that this is part of.
    pub fn lend(&self, bytes: usize) -> Result<Lease<'_>> {
        self.find(bytes, true).expect("it does not refuse")
    }

    /// One lane of at least `bytes`, and as many more as `batches` can use and the limit allows.
    pub(super) fn ring(
        &self,
        bytes: usize,
        batches: usize,
    ) -> impl Iterator<Item = Result<Lease<'_>>> {
        let count = (RING_BYTES / bytes).clamp(1, RING).min(batches);
        (0..count).map_while(move |index| self.find(bytes, index == 0))
    }

    fn find(&self, bytes: usize, insist: bool) -> Option<Result<Lease<'_>>> {
        let size = match bytes <= RING_BYTES {
            true => bytes.max(SMALL_BYTES).next_power_of_two(),
            false => bytes,
        };
        let mut idle = lock_briefly(&self.idle);
        let at = idle.partition_point(|(has, _)| *has < size);
        // A backend waits for small lanes in a quicker way, so no large one stands in for those.
        let suits = |has: usize| has == size || size > SMALL_BYTES;
        if idle.get(at).is_some_and(|(has, _)| suits(*has)) {
            let (size, staging) = idle.remove(at);
            let share = Share(self, size);
            return Some(Ok(Lease { staging, share }));
        }
        drop(idle);
        self.make_room(size);
        let (before, share) = (self.pinned.fetch_add(size, Relaxed), Share(self, size));
        (insist || before + size <= self.limit.load(Relaxed)).then(|| {
            self.backend
                .staging_buffer(size)
                .map(|staging| Lease { staging, share })
        })
    }

    /// Frees idle lanes, the largest first, until `bytes` more are within the limit.
    fn make_room(&self, bytes: usize) {
        while self.pinned_bytes() + bytes > self.limit.load(Relaxed) {
            let Some((size, _lane)) = lock_briefly(&self.idle).pop() else {
                return;
            };
            self.pinned.fetch_sub(size, Relaxed);
        }
    }
}

impl Lease<'_> {
    pub fn bytes(&self) -> usize {
        self.share.1
    }

    /// Waits for the lane's copies, and keeps it for the next transfer.
    pub fn give_back(mut self) -> Result<()> {
        self.staging.buffer()?;
        let Share(staging, size) = self.share;
        if size <= RING_BYTES {
            self.share.1 = 0;
            let mut idle = lock_briefly(&staging.idle);
            let at = idle.partition_point(|(has, _)| *has <= size);
            idle.insert(at, (size, self.staging));
            drop(idle);
            staging.make_room(0);
        }
        Ok(())
    }
}

impl Deref for Lease<'_> {
    type Target = dyn StagingBuffer;

    fn deref(&self) -> &Self::Target {
        &*self.staging
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.staging
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        if self.1 > 0 {
            self.0.pinned.fetch_sub(self.1, Relaxed);
        }
    }
}
