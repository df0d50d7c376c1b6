//! The streams that launches go to, and the events that order them.

use std::sync::{Arc, Mutex, Weak};

use super::context::{Context, CudaStream};
use super::driver::EVENT_DISABLE_TIMING;
use crate::cuda;
use crate::error::Result;
use crate::lock;
use crate::{Event, Handle, Stream};

/// All queues of one device.
pub(super) struct Streams {
    pub main: CudaStream,
    others: Mutex<Vec<Weak<CudaStream>>>,
}

impl Streams {
    pub fn new(context: Context) -> Result<Self> {
        let (main, others) = (CudaStream::new(context)?, Mutex::default());
        Ok(Self { main, others })
    }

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

    pub fn wait(&self) -> Result<()> {
        self.others().iter().try_for_each(|stream| stream.wait())?;
        self.main.wait()
    }

    pub fn is_idle(&self) -> bool {
        self.main.is_idle() && self.others().iter().all(|stream| stream.is_idle())
    }
}

impl Stream for CudaStream {
    fn handle(&self) -> Handle {
        self.handle
    }

    fn wait(&self) -> Result<()> {
        CudaStream::wait(self)
    }

    fn is_idle(&self) -> bool {
        // SAFETY: the stream is alive.
        (self.context)
            .with(|d| Ok(unsafe { (d.cuStreamQuery)(self.handle) }))
            .is_ok_and(|status| status == 0)
    }

    fn record_event(&self) -> Result<Arc<dyn Event>> {
        let (context, mut handle) = (self.context, Handle::NULL);
        context.with(|d| {
            // SAFETY: `handle` is writable.
            unsafe { cuda!(d, cuEventCreate(&mut handle, EVENT_DISABLE_TIMING)) }?;
            let event = CudaEvent { context, handle };
            // SAFETY: the event and the stream are alive.
            unsafe { cuda!(d, cuEventRecord(handle, self.handle)) }?;
            Ok(Arc::new(event) as _)
        })
    }

    fn wait_event(&self, mark: &dyn Event) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        (self.context)
            .with(|d| unsafe { cuda!(d, cuStreamWaitEvent(self.handle, mark.handle(), 0)) })
    }
}

struct CudaEvent {
    context: Context,
    handle: Handle,
}

impl Event for CudaEvent {
    fn handle(&self) -> Handle {
        self.handle
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event is alive.
        (self.context).with(|d| unsafe { cuda!(d, cuEventSynchronize(self.handle)) })
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: the event is not used again. The driver keeps it for the streams that wait for it.
        (self.context).release(|d| unsafe { cuda!(d, cuEventDestroy_v2(self.handle)) });
    }
}
