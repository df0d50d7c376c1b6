//! [`StagingBuffer`] on pinned memory.

use std::sync::Arc;

use super::coalesce;
use super::raii::{CopyStreams, Direction, PinnedBuffer};
use crate::error::Result;
use crate::{Span, StagingBuffer};

/// A buffer of up to this size records no event after its copies. Its user waits for them at once,
/// so an event would only add a microsecond.
const SMALL_BYTES: usize = 256 << 10;

pub(super) struct CudaStagingBuffer {
    pinned: PinnedBuffer,
    records_events: bool,
}

impl CudaStagingBuffer {
    pub fn new(streams: Arc<CopyStreams>, bytes: usize) -> Result<Self> {
        Ok(Self {
            pinned: PinnedBuffer::new(streams, bytes)?,
            records_events: bytes > SMALL_BYTES,
        })
    }

    fn copy(&mut self, direction: Direction, spans: &[Span]) -> Result<()> {
        let regions = coalesce::regions(spans);
        self.pinned.copy(direction, regions, self.records_events)
    }
}

impl StagingBuffer for CudaStagingBuffer {
    fn buffer(&mut self) -> Result<&mut [u8]> {
        self.pinned.bytes()
    }

    fn send(&mut self, spans: &[Span]) -> Result<()> {
        self.copy(Direction::ToDevice, spans)
    }

    fn fetch(&mut self, spans: &[Span]) -> Result<()> {
        self.copy(Direction::ToHost, spans)
    }
}
