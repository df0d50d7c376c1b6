//! The streams that launches go to, and the events that order them.

use std::sync::{Arc, Mutex, Weak};

use super::raii::{Context, CudaEvent, CudaStream};
use crate::error::Result;
use crate::{Event, Handle, Stream, lock};

/// Every stream of one device that can hold launches, so that all of them can be waited for.
pub(super) struct LaunchStreams {
    pub main: CudaStream,
    others: Mutex<Vec<Weak<CudaStream>>>,
}

impl LaunchStreams {
    pub fn new(context: Context) -> Result<Self> {
        let (main, others) = (CudaStream::new(context)?, Mutex::default());
        Ok(Self { main, others })
    }

    /// Tracks `stream` for as long as the caller keeps it alive.
    pub fn add(&self, stream: CudaStream) -> Arc<CudaStream> {
        let (stream, mut others) = (Arc::new(stream), lock(&self.others));
        others.retain(|other| other.strong_count() > 0);
        others.push(Arc::downgrade(&stream));
        stream
    }

    fn others(&self) -> Vec<Arc<CudaStream>> {
        lock(&self.others)
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    pub fn synchronize(&self) -> Result<()> {
        (self.others().iter()).try_for_each(|stream| stream.synchronize())?;
        self.main.synchronize()
    }

    pub fn is_idle(&self) -> bool {
        self.main.is_idle() && self.others().iter().all(|stream| stream.is_idle())
    }
}

impl Stream for CudaStream {
    fn handle(&self) -> Handle {
        self.raw()
    }

    fn wait(&self) -> Result<()> {
        self.synchronize()
    }

    fn is_idle(&self) -> bool {
        self.query()
    }

    fn record_event(&self) -> Result<Arc<dyn Event>> {
        (self.context()).with(|driver| Ok(Arc::new(CudaEvent::record(driver, self)?) as _))
    }

    fn wait_event(&self, event: &dyn Event) -> Result<()> {
        self.wait_for(event.handle())
    }
}

impl Event for CudaEvent {
    fn handle(&self) -> Handle {
        self.raw()
    }

    fn wait(&self) -> Result<()> {
        self.synchronize()
    }
}
