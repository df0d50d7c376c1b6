//! The record by which a buffer orders the work on different streams.

use std::sync::{Arc, Mutex};

use nestra_backend::error::Result;
use nestra_backend::{Event, Stream, lock};

/// The last use of one buffer on each stream but the main one.
#[derive(Default)]
pub(crate) struct LastUses(Mutex<Vec<Use>>);

#[derive(Clone)]
struct Use {
    /// The number of the stream.
    stream: u64,
    event: Arc<dyn Event>,
    /// The last write on that stream, which is all that a reader must wait for.
    written: Option<Arc<dyn Event>>,
}

impl LastUses {
    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    /// Makes later work on `stream`, which has the number `own`, wait for the uses on other streams
    /// that it conflicts with.
    pub fn order(&self, stream: &dyn Stream, own: Option<u64>, writes: bool) -> Result<()> {
        let uses = lock(&self.0);
        let others = uses.iter().filter(|it| Some(it.stream) != own);
        let mut conflicts = others.filter_map(|it| match writes {
            true => Some(&it.event),
            false => it.written.as_ref(),
        });
        conflicts.try_for_each(|event| stream.wait_event(&**event))
    }

    /// Notes a use on the stream with this number, which has ended when `event` has happened.
    pub fn add(&self, stream: u64, event: &Arc<dyn Event>, writes: bool) {
        let mut uses = lock(&self.0);
        let earlier = uses.iter().find(|it| it.stream == stream);
        let earlier = earlier.and_then(|it| it.written.clone());
        // A write has waited for all other uses, so it stands for them from now on.
        uses.retain(|it| !writes && it.stream != stream);
        uses.push(Use {
            stream,
            event: event.clone(),
            written: if writes { Some(event.clone()) } else { earlier },
        });
    }

    /// Waits for the uses so far, and forgets them.
    pub fn wait(&self) -> Result<()> {
        let waited = lock(&self.0).clone();
        waited.iter().try_for_each(|it| it.event.wait())?;
        lock(&self.0).retain(|it| !waited.iter().any(|old| Arc::ptr_eq(&old.event, &it.event)));
        Ok(())
    }
}
