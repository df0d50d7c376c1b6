//! The emulator's queues. Its runner takes all launches in the order in which they were made, which
//! is one of the orders that a GPU may choose.

use std::sync::Arc;

use super::Shared;
use super::runner::Runner;
use crate::backend::{Handle, Mark, Queue};
use crate::error::Result;

/// Stands for any queue, and for any point in one.
#[derive(Clone)]
pub(super) struct InOrder(pub Arc<Shared>);

impl Queue for InOrder {
    fn handle(&self) -> Handle {
        Handle::NULL
    }

    fn wait(&self) -> Result<()> {
        self.0.wait()
    }

    fn is_idle(&self) -> bool {
        (self.0.runner.try_lock()).is_ok_and(|runner| runner.as_ref().is_none_or(Runner::idle))
    }

    fn mark(&self) -> Result<Arc<dyn Mark>> {
        Ok(Arc::new(self.clone()))
    }

    fn follow(&self, _: &dyn Mark) -> Result<()> {
        Ok(())
    }
}

impl Mark for InOrder {
    fn handle(&self) -> Handle {
        Handle::NULL
    }

    fn wait(&self) -> Result<()> {
        self.0.wait()
    }
}
