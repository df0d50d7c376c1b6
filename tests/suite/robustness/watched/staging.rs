//! A staging buffer that delays each copy for as long as the interface allows, so that a missing
//! wait shows. The emulator's own staging buffers copy at once.

use nestra::Result;
use nestra_backend::{Span, StagingBuffer};

use crate::robustness::ledger::LiveObject;

type CopyFn = fn(&mut dyn StagingBuffer, &[Span]) -> Result<()>;

pub struct WatchedStagingBuffer {
    inner: Box<dyn StagingBuffer>,
    guard: LiveObject,
    /// False on a GPU, whose copies are asynchronous already.
    defers: bool,
    pending: Option<(CopyFn, Vec<Span>)>,
}

impl WatchedStagingBuffer {
    pub fn new(inner: Box<dyn StagingBuffer>, guard: LiveObject, defers: bool) -> Self {
        Self {
            inner,
            guard,
            defers,
            pending: None,
        }
    }

    fn start(&mut self, call: &'static str, copy: CopyFn, spans: &[Span]) -> Result<()> {
        self.finish()?;
        self.guard.ledger.call(call)?;
        self.pending = Some((copy, spans.to_vec()));
        if self.defers { Ok(()) } else { self.finish() }
    }

    fn finish(&mut self) -> Result<()> {
        self.pending.take().map_or(Ok(()), |(copy, spans)| {
            self.guard.ledger.check(&spans);
            copy(&mut *self.inner, &spans)
        })
    }
}

impl StagingBuffer for WatchedStagingBuffer {
    fn buffer(&mut self) -> Result<&mut [u8]> {
        self.guard.ledger.call("StagingBuffer::buffer")?;
        self.finish()?;
        self.inner.buffer()
    }

    fn send(&mut self, spans: &[Span]) -> Result<()> {
        self.start(
            "StagingBuffer::send",
            |staging, spans| staging.send(spans),
            spans,
        )
    }

    fn fetch(&mut self, spans: &[Span]) -> Result<()> {
        self.start(
            "StagingBuffer::fetch",
            |staging, spans| staging.fetch(spans),
            spans,
        )
    }
}

impl Drop for WatchedStagingBuffer {
    fn drop(&mut self) {
        self.finish().unwrap();
    }
}
