//! The emulator's queues. Its runner takes all launches in the order in which they were made, which
//! is one of the orders that a GPU may choose.

use std::sync::Arc;

use super::Shared;
use super::runner::Runner;
use crate::error::Result;
use crate::{Event, Handle, Stream};

/// Stands for any queue, and for any point in one.
#[derive(Clone)]
pub(super) struct InOrder(pub Arc<Shared>);

impl Stream for InOrder {
    fn handle(&self) -> Handle {
        Handle::NULL
    }

    fn wait(&self) -> Result<()> {
        self.0.wait()
    }

    fn is_idle(&self) -> bool {
        (self.0.runner.try_lock()).is_ok_and(|runner| runner.as_ref().is_none_or(Runner::idle))
    }

    fn record_event(&self) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(self.clone()))
    }

    fn wait_event(&self, _: &dyn Event) -> Result<()> {
        Ok(())
    }
}

impl Event for InOrder {
    fn handle(&self) -> Handle {
        Handle::NULL
    }

    fn wait(&self) -> Result<()> {
        self.0.wait()
    }
}
