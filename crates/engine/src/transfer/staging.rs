//! The pinned staging buffers of a device. Pinning is slow, so each buffer is made when it is first
//! needed, and then kept.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use nestra_backend::error::Result;
use nestra_backend::{Backend, StagingBuffer};

use crate::threads::lock_briefly;

/// The most staging buffers that one transfer uses, and the bytes that they hold together.
const RING_BUFFERS: usize = 8;
const RING_BYTES: usize = 32 << 20;

/// The size of a full batch. Each copy has an overhead of about 3 µs, which is 4% of the time of
/// such a batch. Only a single value of more than this size makes a larger batch.
const BATCH_BYTES: usize = RING_BYTES / RING_BUFFERS;

/// Under a low limit, batches shrink so that this many buffers still fit.
const LEAST_BUFFERS: usize = 4;

/// Pinning a buffer takes as long as copying a dozen. So a transfer adds only a few buffers to the
/// pool, unless it has many batches for each.
const NEW_BUFFERS: usize = 3;
const BATCHES_PER_NEW_BUFFER: usize = 32;

/// The size of the smallest buffer. A program that moves only small values pins no other size.
const SMALL_BYTES: usize = 256 << 10;

/// Enough for four transfers at the same time.
pub(crate) const DEFAULT_PINNED_BYTES: usize = 4 * RING_BYTES;

/// Enough for two buffers that each hold any ordinary chunk.
pub(crate) const LEAST_PINNED_BYTES: usize = 1 << 20;

pub(crate) struct StagingPool {
    backend: Arc<dyn Backend>,
    limit: AtomicUsize,
    /// The bytes of all buffers, whether lent or idle.
    pinned: AtomicUsize,
    /// The idle buffers with their sizes, smallest first.
    idle: Mutex<Vec<(usize, Box<dyn StagingBuffer>)>>,
}

/// A staging buffer that is in use. Dropping the lease frees the buffer, and [`Lease::give_back`]
/// keeps it for later.
pub(crate) struct Lease<'a> {
    staging: Box<dyn StagingBuffer>,
    pinned: PinnedBytes<'a>,
}

/// A number of bytes that the pool counts as pinned until this guard is dropped.
struct PinnedBytes<'a>(&'a StagingPool, usize);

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

    /// Changes the limit. Buffers that are in use are held to it when they are given back.
    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
        self.evict(0);
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn pinned_bytes(&self) -> usize {
        self.pinned.load(Relaxed)
    }

    /// Returns the size of a full batch, which is small enough for several buffers to fit within
    /// the limit.
    pub(super) fn batch_bytes(&self) -> usize {
        let fitting =
            (self.limit.load(Relaxed) / LEAST_BUFFERS).clamp(LEAST_PINNED_BYTES / 2, BATCH_BYTES);
        1 << fitting.ilog2()
    }

    /// Lends a buffer of at least `bytes`. The pool exceeds its limit if it must. Waiting for
    /// another transfer could deadlock, because this transfer may be nested in that one.
    pub fn lend(&self, bytes: usize) -> Result<Lease<'_>> {
        self.backend.check_process()?;
        let new = || self.pin(bytes, true).expect("the limit may be exceeded");
        self.take_idle(bytes).map_or_else(new, Ok)
    }

    /// Lends one buffer of at least `bytes`, and as many more as `batches` can use and the limit
    /// allows.
    pub(super) fn ring(
        &self,
        bytes: usize,
        batches: usize,
    ) -> impl Iterator<Item = Result<Lease<'_>>> {
        let count = (RING_BYTES / bytes).clamp(1, RING_BUFFERS);
        let mut new = 0..NEW_BUFFERS.max(batches / BATCHES_PER_NEW_BUFFER);
        (0..count.min(batches)).map_while(move |index| {
            if let Err(forked) = self.backend.check_process() {
                return Some(Err(forked));
            }
            (self.take_idle(bytes).map(Ok))
                .or_else(|| new.next().and_then(|_| self.pin(bytes, index == 0)))
        })
    }

    fn take_idle(&self, bytes: usize) -> Option<Lease<'_>> {
        let (size, mut idle) = (buffer_bytes(bytes), lock_briefly(&self.idle));
        let at = idle.partition_point(|(has, _)| *has < size);
        // A backend has a quicker way to wait for small buffers, so a large one never replaces a
        // small one.
        idle.get(at)
            .filter(|(has, _)| *has == size || size > SMALL_BYTES)?;
        let (size, staging) = idle.remove(at);
        let pinned = PinnedBytes(self, size);
        Some(Lease { staging, pinned })
    }

    /// Makes a new buffer of at least `bytes`, unless the limit forbids that.
    fn pin(&self, bytes: usize, may_exceed_limit: bool) -> Option<Result<Lease<'_>>> {
        let size = buffer_bytes(bytes);
        self.evict(size);
        let before = self.pinned.fetch_add(size, Relaxed);
        let pinned = PinnedBytes(self, size);
        (may_exceed_limit || before + size <= self.limit.load(Relaxed))
            .then(|| (self.backend.staging_buffer(size)).map(|staging| Lease { staging, pinned }))
    }

    /// Frees idle buffers, largest first, until `bytes` more would be within the limit.
    fn evict(&self, bytes: usize) {
        while self.pinned_bytes() + bytes > self.limit.load(Relaxed) {
            let Some((size, _buffer)) = lock_briefly(&self.idle).pop() else {
                return;
            };
            self.pinned.fetch_sub(size, Relaxed);
        }
    }
}

/// The size of the buffer that is made for `bytes`.
fn buffer_bytes(bytes: usize) -> usize {
    match bytes <= RING_BYTES {
        true => bytes.max(SMALL_BYTES).next_power_of_two(),
        false => bytes,
    }
}

impl Lease<'_> {
    pub fn bytes(&self) -> usize {
        self.pinned.1
    }

    /// Waits for the buffer's copies, and keeps the buffer for the next transfer.
    pub fn give_back(mut self) -> Result<()> {
        self.staging.buffer()?;
        let PinnedBytes(pool, size) = self.pinned;
        if size <= RING_BYTES {
            self.pinned.1 = 0;
            let mut idle = lock_briefly(&pool.idle);
            let at = idle.partition_point(|(has, _)| *has <= size);
            idle.insert(at, (size, self.staging));
            drop(idle);
            pool.evict(0);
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

impl Drop for PinnedBytes<'_> {
    fn drop(&mut self) {
        if self.1 > 0 {
            self.0.pinned.fetch_sub(self.1, Relaxed);
        }
    }
}
