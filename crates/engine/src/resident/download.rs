//! Bringing a resident value back to the host.

use super::Resident;
use crate::Engine;
use crate::transfer::{self, HostMirror};
use crate::walk::{Problem, Sink};
use nestra_backend::error::Result;

/// Why the bytes on the device are not a value. The front works out the path.
pub struct Invalid {
    /// The whole value as it was found.
    pub image: HostMirror,
    /// Where the root is in `image`.
    pub root: usize,
    /// What is wrong.
    pub problem: Problem,
}

impl Resident {
    /// Waits for queued launches, then overwrites the run that `root` gives.
    ///
    /// # Safety
    /// Each call of `root` gives a fresh handle, through which nothing has been unpacked, to as
    /// many values as this resident's root has. The handles of earlier calls are not used again.
    pub unsafe fn download<K: Sink>(
        &self,
        mut root: impl FnMut() -> K,
    ) -> Result<Result<(), Invalid>> {
        let (engine, base) = (self.buffer.engine(), self.buffer.address());
        self.buffer.wait()?;
        // SAFETY: the caller gives a fresh handle.
        if unsafe { transfer::stream(engine, base, &self.layout, root()) }? {
            return Ok(Ok(()));
        }
        let image = self.buffer.image(self.layout.bytes)?;
        image.at(0..self.layout.bytes);
        image.check()?;
        // SAFETY: the caller gives a fresh handle, and `stream` has let go of the first.
        unsafe { follow(engine, image, 0, root()) }
    }
}

/// Fills `sink` from the offset `root` of `image`.
///
/// # Safety
/// Nothing has been unpacked through `sink` or a clone of it.
pub(super) unsafe fn follow<K: Sink>(
    engine: &Engine,
    image: HostMirror,
    root: usize,
    sink: K,
) -> Result<Result<(), Invalid>> {
    // SAFETY: passed on to the caller.
    let followed = unsafe { transfer::follow(&image, engine.threads(), sink, root) };
    image.check()?;
    Ok(followed.map_err(|problem| Invalid {
        image,
        root,
        problem,
    }))
}
