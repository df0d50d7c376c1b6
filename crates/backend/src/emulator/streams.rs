//! The emulator's streams and events. The runner runs the launches of all streams in the order in
//! which they were enqueued, which is one of the orders that a GPU may choose.

use std::sync::Arc;

use super::state::{DeviceState, SharedState};
use crate::error::Result;
use crate::{Event, Handle, Stream};

/// Serves as every stream and every event, since waiting for any of them waits for all work.
#[derive(Clone)]
pub(super) struct EmulatedStream(pub SharedState);

impl Stream for EmulatedStream {
    fn handle(&self) -> Handle {
        Handle::NULL
    }

    fn wait(&self) -> Result<()> {
        self.0.get()?.synchronize()
    }

    fn is_idle(&self) -> bool {
        self.0.get().is_ok_and(DeviceState::is_idle)
    }

    fn record_event(&self) -> Result<Arc<dyn Event>> {
        self.0.get().map(|_| Arc::new(self.clone()) as _)
    }

    fn wait_event(&self, _: &dyn Event) -> Result<()> {
        self.0.get().map(drop)
    }
}

// SAFETY: the handle is null.
#[allow(unsafe_code)]
unsafe impl Event for EmulatedStream {
    fn handle(&self) -> Handle {
        Handle::NULL
    }

    fn wait(&self) -> Result<()> {
        self.0.get()?.synchronize()
    }
}
