//! Bringing a resident value back to the host.

use super::Resident;
use crate::error::Result;
use crate::transfer::{self, Image};
use crate::walk::{Problem, Sink};

/// Why the bytes on the device are not a value. The front works out the path to them.
pub struct Invalid {
    /// The whole value as it was found.
    pub image: Image,
    /// The offset of the bad bytes in `image`.
    pub offset: usize,
    /// What is wrong with them.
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
        engine.wait()?;
        self.check()?;
        // SAFETY: the caller gives a fresh handle.
        if unsafe { transfer::stream(engine, base, &self.layout, root()) }? {
            return Ok(Ok(()));
        }
        let image = self.image()?;
        // SAFETY: the caller gives a fresh handle, and `stream` has let go of the first.
        let followed = unsafe { transfer::follow(&image, engine.threads(), root()) };
        image.check()?;
        Ok(followed.map_err(|fault| Invalid {
            offset: image.offset_of(fault.at),
            problem: fault.problem,
            image,
        }))
    }

    /// A host copy of the value's memory as it is now. The caller has waited for launches.
    pub fn image(&self) -> Result<Image> {
        Image::fetch(
            self.buffer.engine(),
            self.buffer.address(),
            self.layout.bytes,
        )
    }
}
