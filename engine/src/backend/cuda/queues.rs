//! The streams that launches go to, and the events that order them.

use std::sync::{Arc, Mutex, Weak};

use super::context::{Context, Stream};
use super::driver::EVENT_DISABLE_TIMING;
use crate::backend::{Handle, Mark, Queue};
use crate::cuda;
use crate::error::Result;
use crate::threads::lock;

/// All queues of one device.
pub(super) struct Queues {
    pub main: Stream,
    others: Mutex<Vec<Weak<Stream>>>,
}

impl Queues {
    pub fn new(context: Context) -> Result<Self> {
        let (main, others) = (Stream::new(context)?, Mutex::default());
        Ok(Self { main, others })
    }

    pub fn add(&self, stream: Stream) -> Arc<Stream> {
        let (stream, mut others) = (Arc::new(stream), lock(&self.others));
        others.retain(|other| other.strong_count() > 0);
        others.push(Arc::downgrade(&stream));
        stream
    }

    fn others(&self) -> Vec<Arc<Stream>> {
        lock(&self.others)
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    pub fn wait(&self) -> Result<()> {
        self.others().iter().try_for_each(|stream| stream.wait())?;
        self.main.wait()
    }

    pub fn is_idle(&self) -> bool {
        self.main.is_idle() && self.others().iter().all(|stream| stream.is_idle())
    }
}

impl Queue for Stream {
    fn handle(&self) -> Handle {
        self.handle
    }

    fn wait(&self) -> Result<()> {
        Stream::wait(self)
    }

    fn is_idle(&self) -> bool {
        // SAFETY: the stream is alive.
        (self.context)
            .with(|d| Ok(unsafe { (d.cuStreamQuery)(self.handle) }))
            .is_ok_and(|status| status == 0)
    }

    fn mark(&self) -> Result<Arc<dyn Mark>> {
        let (context, mut handle) = (self.context, Handle::NULL);
        context.with(|d| {
            // SAFETY: `handle` is writable.
            unsafe { cuda!(d, cuEventCreate(&mut handle, EVENT_DISABLE_TIMING)) }?;
            let event = Event { context, handle };
            // SAFETY: the event and the stream are alive.
            unsafe { cuda!(d, cuEventRecord(handle, self.handle)) }?;
            Ok(Arc::new(event) as _)
        })
    }

    fn follow(&self, mark: &dyn Mark) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        (self.context)
            .with(|d| unsafe { cuda!(d, cuStreamWaitEvent(self.handle, mark.handle(), 0)) })
    }
}

struct Event {
    context: Context,
    handle: Handle,
}

impl Mark for Event {
    fn handle(&self) -> Handle {
        self.handle
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event is alive.
        (self.context).with(|d| unsafe { cuda!(d, cuEventSynchronize(self.handle)) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is not used again. The driver keeps it for the streams that wait for it.
        (self.context).release(|d| unsafe { cuda!(d, cuEventDestroy_v2(self.handle)) });
    }
}
