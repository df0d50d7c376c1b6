//! The emulator's lanes copy at once. These copy as late as they may, so that a missing wait shows.

use nestra::Result;
use nestra_backend::{Span, StagingBuffer};

use crate::robustness::ledger::Ticket;

type Copy = fn(&mut dyn StagingBuffer, &[Span]) -> Result<()>;

pub struct WatchedStagingBuffer {
    inner: Box<dyn StagingBuffer>,
    ticket: Ticket,
    /// A GPU's lanes are late enough.
    defers: bool,
    pending: Option<(Copy, Vec<Span>)>,
}

impl WatchedStagingBuffer {
    pub fn new(inner: Box<dyn StagingBuffer>, ticket: Ticket, defers: bool) -> Self {
        Self {
            inner,
            ticket,
            defers,
            pending: None,
        }
    }

    fn start(&mut self, call: &'static str, copy: Copy, spans: &[Span]) -> Result<()> {
        self.finish()?;
        self.ticket.ledger.call(call)?;
        self.pending = Some((copy, spans.to_vec()));
        if self.defers { Ok(()) } else { self.finish() }
    }

    fn finish(&mut self) -> Result<()> {
        self.pending.take().map_or(Ok(()), |(copy, spans)| {
            self.ticket.ledger.check(&spans);
            copy(&mut *self.inner, &spans)
        })
    }
}

impl StagingBuffer for WatchedStagingBuffer {
    fn buffer(&mut self) -> Result<&mut [u8]> {
        self.ticket.ledger.call("Lane::buffer")?;
        self.finish()?;
        self.inner.buffer()
    }

    fn send(&mut self, spans: &[Span]) -> Result<()> {
        self.start("Lane::send", |staging, spans| staging.send(spans), spans)
    }

    fn fetch(&mut self, spans: &[Span]) -> Result<()> {
        self.start("Lane::fetch", |staging, spans| staging.fetch(spans), spans)
    }
}

impl Drop for WatchedStagingBuffer {
    fn drop(&mut self) {
        self.finish().unwrap();
    }
}
