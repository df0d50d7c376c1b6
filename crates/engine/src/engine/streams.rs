//! Launches that need not wait for each other, and the order of those that must.
//!
//! Work on a stream comes after all earlier work on the main queue. Beyond that, only buffers
//! order work: each remembers its last use on each stream, and later work on any queue follows the
//! uses that it conflicts with. A device that has never had a stream keeps no such records.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Buffer, Engine};
use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_backend::{Event, Handle, Stream as Queue};

/// A queue of launches. Dropping it waits for them.
pub struct Stream {
    engine: Arc<Engine>,
    queue: Arc<dyn Queue>,
    number: u64,
}

/// What an engine keeps for its streams.
#[derive(Default)]
pub(super) struct Streams {
    made: AtomicU64,
    /// Frees wait here for the streams that still use their memory, so that no launch has to.
    frees: OnceLock<Arc<dyn Queue>>,
}

/// The last use of one buffer on each stream.
#[derive(Default)]
pub(super) struct Uses(Mutex<Vec<Use>>);

#[derive(Clone)]
struct Use {
    stream: u64,
    mark: Arc<dyn Event>,
    /// The last write there, which is all that a reader must follow.
    written: Option<Arc<dyn Event>>,
}

/// A buffer that some work uses, and whether it may write it.
pub type Access = (Arc<Buffer>, bool);

impl Stream {
    /// Makes a stream, or puts one around the stream `adopted`.
    ///
    /// # Safety
    /// `adopted` is a stream of the device's primary context, and outlives the result.
    pub unsafe fn new(engine: &Arc<Engine>, adopted: Option<Handle>) -> Result<Self> {
        let (backend, streams) = (engine.backend(), &engine.streams);
        if streams.frees.get().is_none() {
            // SAFETY: it adopts nothing.
            let frees = unsafe { backend.stream(None) }?;
            streams.frees.get_or_init(|| frees);
        }
        Ok(Self {
            // SAFETY: passed on to the caller.
            queue: unsafe { backend.stream(adopted) }?,
            number: streams.made.fetch_add(1, Relaxed),
            engine: engine.clone(),
        })
    }

    /// The device that it is on.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// The driver's handle.
    pub fn handle(&self) -> Handle {
        self.queue.handle()
    }

    /// Waits for its launches, and reports a failure of any launch that has had one by then.
    pub fn wait(&self) -> Result<()> {
        (self.engine).report(self.engine.settle_after(self.queue.wait(), None))
    }

    /// Notes that the work just queued has these accesses.
    fn note(&self, accesses: &[Access]) -> Result<()> {
        // Work without a mark must not be left running.
        let mark = self
            .queue
            .record_event()
            .inspect_err(|_| _ = self.queue.wait())?;
        for (buffer, writes) in accesses {
            buffer.uses.note(self.number, &mark, *writes);
        }
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // A failure has lost the device, which the next wait reports.
        let _ = self.queue.wait();
    }
}

impl Engine {
    /// Whether work must tell [`Engine::enqueue`] which buffers it uses.
    #[inline]
    pub fn has_streams(&self) -> bool {
        self.streams.frees.get().is_some()
    }

    /// Has `work` queue something on `stream`, or else on the main queue, behind what it needs.
    pub fn enqueue<R>(
        &self,
        stream: Option<&Stream>,
        accesses: &[Access],
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        self.order(stream, accesses)?;
        let queued = work();
        stream
            .map_or(Ok(()), |stream| stream.note(accesses))
            .and(queued)
    }

    fn order(&self, stream: Option<&Stream>, accesses: &[Access]) -> Result<()> {
        let main = self.backend().main_stream();
        let queue = stream.map_or(main, |stream| &*stream.queue);
        if stream.is_some() && !main.is_idle() {
            queue.wait_event(&*main.record_event()?)?;
        }
        for (buffer, writes) in accesses {
            let uses = lock(&buffer.uses.0);
            let others = uses
                .iter()
                .filter(|it| stream.is_none_or(|own| own.number != it.stream));
            let mut conflicts = others.filter_map(|it| {
                if *writes {
                    Some(&it.mark)
                } else {
                    it.written.as_ref()
                }
            });
            conflicts.try_for_each(|mark| queue.wait_event(&**mark))?;
        }
        Ok(())
    }

    /// Frees an allocation behind the main queue and `uses`.
    pub(super) fn free(&self, start: u64, uses: &Uses) {
        let (backend, uses) = (self.backend(), std::mem::take(&mut *lock(&uses.0)));
        let frees = self.streams.frees.get().filter(|_| !uses.is_empty());
        let ordered = frees.filter(|frees| {
            let follow = |mark: &dyn Event| frees.wait_event(mark);
            let followed = (backend
                .main_stream()
                .record_event()
                .and_then(|mark| follow(&*mark)))
            .and_then(|()| uses.iter().try_for_each(|it| follow(&*it.mark)));
            followed.inspect_err(|_| _ = backend.wait()).is_ok()
        });
        backend.free(ordered.map(|frees| frees.handle()), start);
    }
}

impl Uses {
    fn note(&self, stream: u64, mark: &Arc<dyn Event>, writes: bool) {
        let mut uses = lock(&self.0);
        let earlier = uses
            .iter()
            .find(|it| it.stream == stream)
            .and_then(|it| it.written.clone());
        // A write has followed all other uses.
        uses.retain(|it| !writes && it.stream != stream);
        let written = if writes { Some(mark.clone()) } else { earlier };
        uses.push(Use {
            stream,
            mark: mark.clone(),
            written,
        });
    }

    /// Waits for them, and forgets them.
    pub(super) fn wait(&self) -> Result<()> {
        let waited = lock(&self.0).clone();
        waited.iter().try_for_each(|it| it.mark.wait())?;
        lock(&self.0).retain(|it| !waited.iter().any(|old| Arc::ptr_eq(&old.mark, &it.mark)));
        Ok(())
    }
}

impl Buffer {
    /// Waits for the main queue and for the launches on streams that use this buffer. Like
    /// [`Engine::settle`], it leaves the report of a fault to a later call.
    pub fn settle(&self) -> Result<()> {
        let engine = self.engine();
        if !engine.has_streams() {
            return engine.settle();
        }
        let waited = engine
            .backend()
            .main_stream()
            .wait()
            .and_then(|()| self.uses.wait());
        engine.settle_after(waited, Some(self))
    }

    /// Settles, and fails if a launch has failed or the value is poisoned.
    pub fn wait(&self) -> Result<()> {
        self.engine().report(self.settle())?;
        self.health().check()
    }
}
