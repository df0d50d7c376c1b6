//! A pinned buffer and its copies.
//!
//! Invariant: `busy` is set from before a copy is queued until it is known to have ended, and the
//! buffer is neither lent out nor freed while it is.

use std::ffi::c_void;
use std::sync::Arc;

use super::Driver;
use super::context::Stream;
use crate::backend::{Lane, Span};
use crate::cuda;
use crate::error::Result;

pub(super) struct PinnedLane {
    stream: Arc<Stream>,
    start: *mut u8,
    len: usize,
    busy: bool,
}

// SAFETY: the lane owns its buffer, and pinned memory belongs to no thread.
unsafe impl Send for PinnedLane {}

impl PinnedLane {
    pub fn new(stream: Arc<Stream>, len: usize) -> Result<Self> {
        stream.context.with(|d| {
            let mut start = std::ptr::null_mut::<c_void>();
            // SAFETY: `start` is writable.
            unsafe { cuda!(d, cuMemHostAlloc(&mut start, len, 0)) }?;
            // SAFETY: `len` bytes were just allocated there. Rust may only see initialised bytes.
            unsafe { start.write_bytes(0, len) };
            Ok(Self {
                stream: stream.clone(),
                start: start.cast(),
                len,
                busy: false,
            })
        })
    }

    /// Queues `copy(driver, host, device, bytes)` for each span that is not empty.
    fn queue(
        &mut self,
        spans: &[Span],
        copy: impl Fn(&Driver, *mut c_void, u64, usize) -> Result<()>,
    ) -> Result<()> {
        self.busy = true;
        self.stream.context.with(|driver| {
            for Span { address, lane } in spans.iter().filter(|span| !span.lane.is_empty()) {
                assert!(lane.end <= self.len, "a span lies outside its lane");
                let host = self.start.wrapping_add(lane.start);
                copy(driver, host.cast(), *address, lane.len())?;
            }
            Ok(())
        })
    }
}

impl Lane for PinnedLane {
    fn buffer(&mut self) -> Result<&mut [u8]> {
        if self.busy {
            self.stream.wait()?;
            self.busy = false;
        }
        // SAFETY: the lane owns these initialised bytes, no copy is using them, and none can be
        // queued while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start, self.len) })
    }

    fn send(&mut self, spans: &[Span]) -> Result<()> {
        let stream = self.stream.handle;
        // SAFETY: `queue` gives bytes of the buffer, which stay untouched by the invariant.
        self.queue(spans, |d, host, device, bytes| unsafe {
            cuda!(d, cuMemcpyHtoDAsync_v2(device, host, bytes, stream))
        })
    }

    fn fetch(&mut self, spans: &[Span]) -> Result<()> {
        let stream = self.stream.handle;
        // SAFETY: as in `send`.
        self.queue(spans, |d, host, device, bytes| unsafe {
            cuda!(d, cuMemcpyDtoHAsync_v2(host, device, bytes, stream))
        })
    }
}

impl Drop for PinnedLane {
    fn drop(&mut self) {
        let context = self.stream.context;
        context.release(|d| {
            let start = self.buffer()?.as_mut_ptr();
            // SAFETY: the buffer came from `cuMemHostAlloc`, and nothing is using it.
            unsafe { cuda!(d, cuMemFreeHost(start.cast())) }
        });
    }
}
