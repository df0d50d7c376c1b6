//! A pinned host buffer, and its asynchronous copies to and from the device.
//!
//! Invariants:
//!
//! - Every copy is checked to lie inside the buffer.
//! - From before a copy is enqueued until it is known to have ended, `in_flight` says how to wait
//!   for it. During that time the buffer is neither lent out nor freed.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::context::{Context, Current};
use super::registered_memory::RegisteredMemory;
use super::stream::CudaStream;
use crate::cuda::sys::{EVENT_DISABLE_TIMING, Endpoint, Memcpy2d};
use crate::error::Result;
use crate::{Handle, cuda};

#[derive(Clone, Copy)]
pub enum Direction {
    ToDevice,
    ToHost,
}

/// One stream for each direction, which all pinned buffers of a device share. Copies on one stream
/// follow each other with less delay than copies on several.
pub struct CopyStreams {
    to_device: CudaStream,
    to_host: CudaStream,
}

impl CopyStreams {
    pub fn new(context: Context) -> Result<Self> {
        let (to_device, to_host) = (CudaStream::new(context)?, CudaStream::new(context)?);
        Ok(Self { to_device, to_host })
    }

    fn get(&self, direction: Direction) -> &CudaStream {
        match direction {
            Direction::ToDevice => &self.to_device,
            Direction::ToHost => &self.to_host,
        }
    }
}

/// The bytes of one copy: `height` rows of `width` bytes, which lie back to back in the buffer.
pub struct CopyRegion {
    /// Where the first row starts in the buffer.
    pub offset: usize,
    /// Where the first row starts on the device.
    pub address: u64,
    pub width: usize,
    pub height: usize,
    /// The distance between the starts of rows on the device. A single row ignores it.
    pub pitch: usize,
}

/// How to wait for the copies that may still be using the buffer.
#[derive(Clone, Copy)]
enum InFlight {
    Nothing,
    /// The buffer's event was recorded after the last copy.
    UntilEvent,
    /// No event follows the copies, because none was asked for or enqueueing failed half way.
    OnStream(Direction),
}

/// Pinned memory, with the event that tracks its copies.
pub struct PinnedBuffer {
    streams: Arc<CopyStreams>,
    event: Handle,
    memory: ManuallyDrop<RegisteredMemory>,
    len: usize,
    in_flight: InFlight,
}

impl PinnedBuffer {
    /// Allocates `len` zeroed bytes.
    pub fn new(streams: Arc<CopyStreams>, len: usize) -> Result<Self> {
        let (context, mut event) = (streams.to_device.context(), Handle::NULL);
        let memory = RegisteredMemory::new(context, len)?;
        // SAFETY: `event` is writable.
        context.with(|driver| unsafe {
            cuda!(driver, cuEventCreate(&mut event, EVENT_DISABLE_TIMING))
        })?;
        Ok(Self {
            streams,
            event,
            memory: ManuallyDrop::new(memory),
            len,
            in_flight: InFlight::Nothing,
        })
    }

    /// Waits for the copies in flight, and returns the buffer's bytes.
    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        self.synchronize()?;
        let start = self.memory.start()?;
        // SAFETY: the buffer owns these initialised bytes, no copy is using them, and none can be
        // enqueued while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, self.len) })
    }

    /// Waits for earlier copies, then enqueues one copy for each region that is not empty.
    ///
    /// With `record_event`, the next wait is for these copies alone. Without it, the next wait is
    /// for the whole stream, including later copies of other buffers.
    ///
    /// # Panics
    /// If a region lies outside the buffer.
    pub fn copy(
        &mut self,
        direction: Direction,
        regions: impl Iterator<Item = CopyRegion>,
        record_event: bool,
    ) -> Result<()> {
        self.synchronize()?;
        self.in_flight = InFlight::OnStream(direction);
        self.context().enqueue(|driver| {
            for region in regions {
                self.enqueue(driver, direction, region)?;
            }
            if record_event {
                let stream = self.streams.get(direction).raw();
                // SAFETY: the event and the stream are alive.
                unsafe { cuda!(driver, cuEventRecord(self.event, stream)) }?;
                self.in_flight = InFlight::UntilEvent;
            }
            Ok(())
        })
    }

    /// Enqueues one copy. Only `copy` calls this, after it has set `in_flight`.
    #[inline]
    fn enqueue(&self, driver: Current<'_>, direction: Direction, region: CopyRegion) -> Result<()> {
        let (address, width, height) = (region.address, region.width, region.height);
        let bytes = width.saturating_mul(height);
        let end = region.offset.saturating_add(bytes);
        assert!(end <= self.len, "a span lies outside its staging buffer");
        let host = self.memory.start()?.wrapping_add(region.offset).cast();
        let stream = self.streams.get(direction).raw();
        if height > 1 {
            let (host, device) = (
                Endpoint::host(host, width),
                Endpoint::device(address, region.pitch),
            );
            let (from, to) = match direction {
                Direction::ToDevice => (host, device),
                Direction::ToHost => (device, host),
            };
            let copy = Memcpy2d {
                from,
                to,
                width,
                height,
            };
            // SAFETY: the rows lie inside the buffer, which `in_flight` reserves for the copy.
            return unsafe { cuda!(driver, cuMemcpy2DAsync_v2(&copy, stream)) };
        }
        // SAFETY: the bytes lie inside the buffer, which `in_flight` reserves for the copy.
        unsafe {
            match direction {
                _ if bytes == 0 => Ok(()),
                Direction::ToDevice => {
                    cuda!(driver, cuMemcpyHtoDAsync_v2(address, host, bytes, stream))
                }
                Direction::ToHost => {
                    cuda!(driver, cuMemcpyDtoHAsync_v2(host, address, bytes, stream))
                }
            }
        }
    }

    fn synchronize(&mut self) -> Result<()> {
        match self.in_flight {
            InFlight::Nothing => {}
            InFlight::UntilEvent => self.context().with(|driver| {
                // SAFETY: the event is alive.
                unsafe { cuda!(driver, cuEventSynchronize(self.event)) }
            })?,
            InFlight::OnStream(direction) => self.streams.get(direction).synchronize()?,
        }
        self.in_flight = InFlight::Nothing;
        Ok(())
    }

    fn context(&self) -> Context {
        self.streams.to_device.context()
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // If the wait fails, a copy may still be running, so the memory is leaked.
        if self.synchronize().is_ok() || self.context().was_reset() {
            // SAFETY: the memory is not used again, by the host or by a copy.
            unsafe { ManuallyDrop::drop(&mut self.memory) };
        }
        // SAFETY: the event is not used again.
        (self.context()).clean_up(|driver| unsafe { cuda!(driver, cuEventDestroy_v2(self.event)) });
    }
}
