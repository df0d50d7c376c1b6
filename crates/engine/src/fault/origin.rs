//! Who made a launch, and so who is told of its failure.

use std::sync::{Arc, Weak};

/// A host thread. Unlike a `ThreadId`, it can tell whether the thread has ended.
#[derive(Clone, Default)]
pub(crate) struct HostThread(Weak<()>);

impl HostThread {
    /// The calling thread. One that is running its thread-local destructors counts as ended.
    #[inline]
    pub fn current() -> Self {
        thread_local!(static ALIVE: Arc<()> = Arc::new(()));
        Self(ALIVE.try_with(Arc::downgrade).unwrap_or_default())
    }

    pub fn has_ended(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl PartialEq for HostThread {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

/// Where a launch came from.
#[derive(Clone)]
pub(crate) struct Origin {
    pub thread: HostThread,
    /// The number of the stream, or `None` for the main stream.
    pub stream: Option<u64>,
}
