//! A pinned buffer and its copies.
//!
//! Invariant: from before a copy is queued until it is known to have ended, `pending` says how to
//! wait for it, and the buffer is neither lent out nor freed.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use super::Driver;
use super::context::{Context, CudaStream};
use super::driver::EVENT_DISABLE_TIMING;
use super::rectangle::Rectangle;
use crate::cuda;
use crate::error::Result;
use crate::{Handle, Span, StagingBuffer};

/// A lane of up to this size is waited for at once, where an event would only add a microsecond.
const SMALL_BYTES: usize = 256 << 10;

/// The streams that all lanes share. Copies on one stream follow each other with less delay than
/// copies on several.
pub(super) struct Copies {
    up: CudaStream,
    down: CudaStream,
}

impl Copies {
    pub fn new(context: Context) -> Result<Self> {
        let (up, down) = (CudaStream::new(context)?, CudaStream::new(context)?);
        Ok(Self { up, down })
    }
}

#[derive(Clone, Copy)]
enum Pending {
    Nothing,
    CudaEvent,
    /// No event covers all copies: the lane is small, or queueing failed half way.
    CudaStream(Handle),
}

pub(super) struct PinnedLane {
    copies: Arc<Copies>,
    event: Handle,
    start: *mut u8,
    len: usize,
    pending: Pending,
}

// SAFETY: the lane owns its buffer, and pinned memory belongs to no thread.
unsafe impl Send for PinnedLane {}

impl PinnedLane {
    pub fn new(copies: Arc<Copies>, len: usize) -> Result<Self> {
        let context = copies.up.context;
        context.with(|d| {
            let mut event = Handle::NULL;
            // SAFETY: `event` is writable.
            unsafe { cuda!(d, cuEventCreate(&mut event, EVENT_DISABLE_TIMING)) }?;
            let mut staging = Self {
                copies,
                event,
                start: null_mut(),
                len,
                pending: Pending::Nothing,
            };
            // SAFETY: `start` is writable.
            unsafe { cuda!(d, cuMemHostAlloc((&raw mut staging.start).cast(), len, 0)) }?;
            // SAFETY: `len` bytes were just allocated there. Rust may only see initialised bytes.
            unsafe { staging.start.write_bytes(0, len) };
            Ok(staging)
        })
    }

    /// Queues `copy(driver, host, device, bytes)` for each span that is not empty, or a 2-D copy for
    /// several. `turn` makes one to the device go the right way.
    fn stream(
        &mut self,
        stream: Handle,
        mut spans: &[Span],
        turn: fn(Rectangle) -> Rectangle,
        copy: impl Fn(&Driver, *mut c_void, u64, usize) -> Result<()>,
    ) -> Result<()> {
        self.wait()?;
        self.pending = Pending::CudaStream(stream);
        let context = self.copies.up.context;
        context.with(|d| {
            while let Some(Span { address, staging }) = spans.first() {
                let joined;
                (joined, spans) = spans.split_at(Rectangle::height_of(spans));
                let end = joined[joined.len() - 1].staging.end;
                assert!(end <= self.len, "a span lies outside its lane");
                let host = self.start.wrapping_add(staging.start).cast();
                if joined.len() > 1 {
                    let rectangle = turn(Rectangle::up(host, joined));
                    // SAFETY: it covers bytes of the buffer, which stay untouched by the invariant.
                    unsafe { cuda!(d, cuMemcpy2DAsync_v2(&rectangle, stream)) }?;
                } else if !staging.is_empty() {
                    copy(d, host, *address, staging.len())?;
                }
            }
            if self.len > SMALL_BYTES {
                // SAFETY: the event and the stream are alive.
                unsafe { cuda!(d, cuEventRecord(self.event, stream)) }?;
                self.pending = Pending::CudaEvent;
            }
            Ok(())
        })
    }

    fn wait(&mut self) -> Result<()> {
        let context = self.copies.up.context;
        match self.pending {
            Pending::Nothing => {}
            Pending::CudaEvent => {
                // SAFETY: the event is alive.
                context.with(|d| unsafe { cuda!(d, cuEventSynchronize(self.event)) })?
            }
            Pending::CudaStream(on) => {
                // SAFETY: `copies` keeps the stream alive.
                context.with(|d| unsafe { cuda!(d, cuStreamSynchronize(on)) })?
            }
        }
        self.pending = Pending::Nothing;
        Ok(())
    }
}

impl StagingBuffer for PinnedLane {
    fn buffer(&mut self) -> Result<&mut [u8]> {
        self.wait()?;
        // SAFETY: the lane owns these initialised bytes, no copy is using them, and none can be
        // queued while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start, self.len) })
    }

    fn send(&mut self, spans: &[Span]) -> Result<()> {
        let stream = self.copies.up.handle;
        // SAFETY: `stream` gives bytes of the buffer, which stay untouched by the invariant.
        self.stream(
            stream,
            spans,
            |up| up,
            |d, host, device, bytes| unsafe {
                cuda!(d, cuMemcpyHtoDAsync_v2(device, host, bytes, stream))
            },
        )
    }

    fn fetch(&mut self, spans: &[Span]) -> Result<()> {
        let stream = self.copies.down.handle;
        // SAFETY: as in `send`.
        self.stream(
            stream,
            spans,
            Rectangle::reversed,
            |d, host, device, bytes| unsafe {
                cuda!(d, cuMemcpyDtoHAsync_v2(host, device, bytes, stream))
            },
        )
    }
}

impl Drop for PinnedLane {
    fn drop(&mut self) {
        let context = self.copies.up.context;
        context.release(|d| {
            self.wait()?;
            // SAFETY: the event is not used again.
            unsafe { cuda!(d, cuEventDestroy_v2(self.event)) }?;
            // SAFETY: the buffer came from `cuMemHostAlloc` or is null, and nothing is using it.
            unsafe { cuda!(d, cuMemFreeHost(self.start.cast())) }
        });
    }
}
