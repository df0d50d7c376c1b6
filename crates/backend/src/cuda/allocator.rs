//! Device allocations, each of which is one `cuMemAlloc`, behind a cache of freed ones.
//!
//! Such memory is what other CUDA code expects: peers and other processes can be given access to
//! it, and `cudaDeviceReset` frees it. But `cuMemFree` waits for all kernels, which would stall a
//! drop, and would deadlock with a kernel that waits for the heap to grow. So memory goes back to
//! the driver by `cuMemFreeAsync` on an idle stream. A GPU without memory pools lacks that call.
//! There the cache is small, and is emptied only right after a wait for the device.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use super::allocation_cache::{AllocationCache, LEAST_LIMIT};
use super::raii::{Context, CudaEvent, CudaStream};
use crate::error::{ErrorKind, Result};
use crate::settings::is_sanitized;
use crate::{Event, Handle, lock};

/// The driver allocates in multiples of this size.
const LEAST_BYTES: usize = 512;

/// Sizes are rounded up by at most this much, which is the driver's own unit for large allocations.
const MOST_ROUNDING: usize = 2 << 20;

pub(super) struct Allocator {
    context: Context,
    /// The stream of the frees, if the GPU has memory pools. It never holds a launch.
    stream: Option<CudaStream>,
    state: Mutex<State>,
    /// The most bytes that stay cached. It is zero under compute-sanitizer, which sees a cached
    /// allocation as live memory, and so would miss an overrun or a use after free.
    limit: usize,
}

/// What the caller knows of the device's own launches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kernels {
    MayRun,
    HaveEnded,
}

/// An allocation that is free once the event has happened.
type Pending = (CudaEvent, u64);

#[derive(Default)]
struct State {
    cache: AllocationCache,
    /// For each stream, the frees that wait for it, in order.
    pending: Vec<(Handle, VecDeque<Pending>)>,
}

impl State {
    /// Caches the pending allocations whose events have happened.
    fn collect(&mut self) {
        self.pending.retain_mut(|(_, queue)| {
            while let Some(&(_, address)) = queue.front().filter(|(event, _)| event.query()) {
                self.cache.put(address);
                queue.pop_front();
            }
            !queue.is_empty()
        });
    }
}

impl Allocator {
    /// `memory_bytes` is the size of the device.
    pub fn new(context: Context, memory_bytes: usize, has_pools: bool) -> Result<Self> {
        let limit = if has_pools {
            memory_bytes / 8
        } else {
            LEAST_LIMIT
        };
        Ok(Self {
            context,
            stream: has_pools.then(|| CudaStream::new(context)).transpose()?,
            state: Mutex::default(),
            limit: if is_sanitized() { 0 } else { limit },
        })
    }

    fn collected(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        state.collect();
        state
    }

    /// Returns a cached allocation of about `bytes`, if there is one.
    pub fn reuse(&self, bytes: usize) -> Option<u64> {
        let mut state = (self.limit > 0).then(|| self.collected())?;
        state.cache.take(rounded(bytes))
    }

    /// Asks the driver for `bytes`, and for a little more unless the size must be `exact`. Returns
    /// `None` if the device is full.
    pub fn allocate(&self, bytes: usize, exact: bool) -> Result<Option<u64>> {
        let bytes = match exact || self.limit == 0 {
            true => bytes,
            false => rounded(bytes),
        };
        match self.context.with(|driver| driver.allocate(bytes)) {
            Ok(address) => {
                lock(&self.state).cache.register(address, bytes);
                Ok(Some(address))
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Makes an allocation available again after the work on `stream`. This waits for no kernel.
    pub fn free(&self, address: u64, stream: &CudaStream) {
        if stream.query() {
            lock(&self.state).cache.put(address);
            // A failure has lost the device, which the next wait reports.
            let _ = self.evict(Kernels::MayRun);
            return;
        }
        self.context.clean_up(|driver| {
            let entry = (CudaEvent::record(driver, stream)?, address);
            let pending = &mut lock(&self.state).pending;
            match pending.iter_mut().find(|(of, _)| *of == stream.raw()) {
                Some((_, queue)) => queue.push_back(entry),
                None => pending.push((stream.raw(), [entry].into())),
            }
            Ok(())
        });
    }

    /// Returns to the driver what the cache holds beyond its limit.
    pub fn evict(&self, kernels: Kernels) -> Result<()> {
        self.evict_beyond(self.limit, kernels)
    }

    /// Returns all cached memory to the driver.
    pub fn trim(&self, kernels: Kernels) -> Result<()> {
        self.evict_beyond(0, kernels)
    }

    fn evict_beyond(&self, limit: usize, kernels: Kernels) -> Result<()> {
        if self.stream.is_none() && kernels == Kernels::MayRun {
            return Ok(());
        }
        let evicted = self.collected().cache.evict(limit);
        if evicted.is_empty() {
            return Ok(());
        }
        self.context.with(|driver| match &self.stream {
            Some(stream) => (evicted
                .iter()
                .try_for_each(|&at| driver.free_on(at, stream)))
            .and_then(|()| stream.synchronize()),
            None => evicted.iter().try_for_each(|&at| driver.free(at)),
        })
    }

    /// Returns the bytes that are free on the device, plus those in the cache.
    pub fn free_bytes(&self) -> Result<usize> {
        let free = self.context.with(|driver| driver.free_bytes())?;
        Ok(free + self.collected().cache.bytes())
    }
}

/// Rounds a size up by at most a sixteenth, so that values of nearly one size share allocations.
/// It adds at least one byte, so that a pointer just past a value is never one to the next allocation.
fn rounded(bytes: usize) -> usize {
    let step = (1usize << bytes.max(1).ilog2()) / 16;
    let step = step.clamp(LEAST_BYTES, MOST_ROUNDING);
    (bytes / step * step).checked_add(step).unwrap_or(bytes)
}

impl Drop for Allocator {
    fn drop(&mut self) {
        // The first `cuMemFreeAsync` of a process takes 9 ms, and closing a device waits in any
        // case.
        self.stream = None;
        self.context.clean_up(|_| {
            let state = lock(&self.state);
            let mut last = state.pending.iter().filter_map(|(_, queue)| queue.back());
            last.try_for_each(|(event, _)| event.wait())?;
            drop(state);
            self.trim(Kernels::HaveEnded)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::Driver;
    use crate::cuda::raii::Device;

    #[test]
    fn a_rounded_size_has_a_little_room_behind_the_value() {
        let sizes = [1, 511, 512, 1 << 20, 1 << 30].map(rounded);
        assert_eq!(sizes, [512, 512, 1024, 17 << 16, (1 << 30) + (2 << 20)]);
    }

    #[test]
    #[ignore = "needs a GPU that no other test uses meanwhile"]
    fn with_and_without_pools_memory_is_reused_and_then_handed_back() {
        const BYTES: usize = 1 << 30;
        let Ok(driver) = Driver::get() else { return };
        let context = Context::primary(Device::get(driver, 0).unwrap()).unwrap();
        let free_bytes = || context.with(|driver| driver.free_bytes()).unwrap();
        for has_pools in [false, true] {
            let allocator = Allocator::new(context, 4 * BYTES, has_pools).unwrap();
            let stream = CudaStream::new(context).unwrap();
            let [small, large] =
                [1000, BYTES].map(|it| allocator.allocate(it, false).unwrap().unwrap());
            let before = free_bytes();
            allocator.free(large, &stream);
            assert_eq!(free_bytes() > before + BYTES / 2, has_pools);
            allocator.evict(Kernels::HaveEnded).unwrap();
            assert!(free_bytes() > before + BYTES / 2);
            allocator.free(small, &stream);
            assert_eq!(
                [900, 900].map(|it| allocator.reuse(it)),
                [Some(small), None]
            );
            allocator.free(small, &stream);
        }
    }
}
