//! The emulator's lanes copy at once. These copy as late as they may, so that a missing wait shows.

use nestra::Result;
use nestra_engine::backend::{Lane, Span};

use crate::robustness::ledger::Ticket;

type Copy = fn(&mut dyn Lane, &[Span]) -> Result<()>;

pub struct WatchedLane {
    inner: Box<dyn Lane>,
    ticket: Ticket,
    /// A GPU's lanes are late enough.
    defers: bool,
    pending: Option<(Copy, Vec<Span>)>,
}

impl WatchedLane {
    pub fn new(inner: Box<dyn Lane>, ticket: Ticket, defers: bool) -> Self {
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

impl Lane for WatchedLane {
    fn buffer(&mut self) -> Result<&mut [u8]> {
        self.ticket.ledger.call("Lane::buffer")?;
        self.finish()?;
        self.inner.buffer()
    }

    fn send(&mut self, spans: &[Span]) -> Result<()> {
        self.start("Lane::send", |lane, spans| lane.send(spans), spans)
    }

    fn fetch(&mut self, spans: &[Span]) -> Result<()> {
        self.start("Lane::fetch", |lane, spans| lane.fetch(spans), spans)
    }
}

impl Drop for WatchedLane {
    fn drop(&mut self) {
        self.finish().unwrap();
    }
}
