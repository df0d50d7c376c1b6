//! [`StagingBuffer`] on ordinary host memory. Each copy is complete when its call returns.

use super::state::SharedState;
use crate::error::Result;
use crate::{Span, StagingBuffer};

pub(super) struct EmulatedStagingBuffer {
    state: SharedState,
    buffer: Vec<u8>,
}

impl EmulatedStagingBuffer {
    pub fn new(state: SharedState, bytes: usize) -> Self {
        let buffer = vec![0; bytes];
        Self { state, buffer }
    }
}

impl StagingBuffer for EmulatedStagingBuffer {
    fn buffer(&mut self) -> Result<&mut [u8]> {
        self.state.get()?.check().map(|()| &mut self.buffer[..])
    }

    fn send(&mut self, spans: &[Span]) -> Result<()> {
        spans.iter().try_for_each(|span| {
            let bytes = &self.buffer[span.staging.clone()];
            self.state.get()?.memory.write(span.address, bytes)
        })
    }

    fn fetch(&mut self, spans: &[Span]) -> Result<()> {
        spans.iter().try_for_each(|span| {
            let bytes = &mut self.buffer[span.staging.clone()];
            self.state.get()?.memory.read(span.address, bytes)
        })
    }
}
