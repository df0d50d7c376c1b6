//! Walks a large value on the device, to bring home or to free what kernels have built.
//!
//! The host would need a copy of the heap and a random access for each pointer. The kernels of
//! `builtins/gather.cu` need neither. They read the schema from a table, and find the value's runs one
//! *level* at a time, where a level is all runs that are equally many pointers away from the roots.
//!
//! To free the value, each level's pointers go to the bulk-free kernel. To download it, the runs are
//! copied into a packed *image* that follows the placement rule of an upload. The image has a plan of
//! its own, and comes down like a value whose pointers have never moved.
//!
//! The kernels give up on invalid bytes, on data that is too deep to gain from them, and on a full
//! device. The caller then walks the value on the host, which also finds the path of an error. Nothing
//! that the kernels report is trusted either. This folder may use `device`, `heap`, `builtins`, `plan`,
//! `mirror` and `traverse`.

mod image;
mod levels;
mod subject;
mod types;

use nestra_backend::error::Result;

pub(crate) use self::image::Image;
use self::levels::Levels;
use self::subject::Stop;
pub(crate) use self::subject::Subject;

impl Subject<'_> {
    /// Waits for all launches, and copies the value, which holds no shared pointer, into an image. Returns `None` if the kernels
    /// give up.
    pub fn gather(&self) -> Result<Option<Image>> {
        self.with_levels(Image::of)
    }

    /// Waits for all launches, and frees the value's heap blocks. Returns false, having freed none, if the kernels give up.
    pub fn free_blocks(&self) -> Result<bool> {
        Ok(self.with_levels(|levels| Ok(levels.free()?))?.is_some())
    }

    fn with_levels<T>(
        &self,
        work: impl FnOnce(Levels<'_>) -> Result<T, Stop>,
    ) -> Result<Option<T>> {
        self.engine
            .while_idle(|| match Levels::discover(self).and_then(work) {
                Ok(result) => Ok(Some(result)),
                Err(Stop::GaveUp) => Ok(None),
                Err(Stop::Failed(error)) => Err(error),
            })
    }
}
