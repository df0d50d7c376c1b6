//! The emulator's streams and events. The runner runs the launches of all streams in the order in
//! which they were enqueued, which is one of the orders that a GPU may choose.

use std::sync::Arc;

use super::state::DeviceState;
use crate::error::Result;
use crate::{Event, Handle, Stream};

/// Serves as every stream and every event, since waiting for any of them waits for all work.
#[derive(Clone)]
pub(super) struct EmulatedStream(pub Arc<DeviceState>);

impl Stream for EmulatedStream {
    fn handle(&self) -> Handle {
        Handle::NULL
    }

    fn wait(&self) -> Result<()> {
        self.0.synchronize()
    }

    fn is_idle(&self) -> bool {
        self.0.is_idle()
    }

    fn record_event(&self) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(self.clone()))
    }

    fn wait_event(&self, _: &dyn Event) -> Result<()> {
        Ok(())
    }
}

impl Event for EmulatedStream {
    fn handle(&self) -> Handle {
        Handle::NULL
    }

    fn wait(&self) -> Result<()> {
        self.0.synchronize()
    }
}
