//! Who made a launch, and so who is told of its failure.

use std::sync::{Arc, Weak};

thread_local!(static ALIVE: Arc<()> = Arc::new(()));

/// A host thread. Unlike a `ThreadId`, it can tell whether the thread has ended.
#[derive(Clone, Default)]
pub(crate) struct HostThread(Weak<()>);

impl HostThread {
    /// The calling thread. One that is running its thread-local destructors counts as ended.
    pub fn current() -> Self {
        Self(ALIVE.try_with(Arc::downgrade).unwrap_or_default())
    }

    /// Whether this is [`current`](Self::current), which is much slower to get.
    #[inline]
    pub fn is_current(&self) -> bool {
        (ALIVE.try_with(|alive| Arc::as_ptr(alive) == self.0.as_ptr()))
            .unwrap_or_else(|_| *self == Self::default())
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

/// The host thread that made a launch, and its stream.
#[derive(Clone)]
pub(crate) struct Launcher {
    pub thread: HostThread,
    /// The number of the stream, or `None` for the main stream.
    pub stream: Option<u64>,
}
