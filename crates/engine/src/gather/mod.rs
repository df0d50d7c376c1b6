//! Walks a large value on the device, to download or to free what kernels have built.
//!
//! The host would need a copy of the heap and a random access for each pointer. The kernels of
//! `builtins/gather.cu` need neither. They read the schema from a table, and find the value's runs
//! one *level* at a time, where a level is all runs that are equally many pointers away from the
//! roots.
//!
//! To free the value, each level's pointers go to the bulk-free kernel. To download it, the runs
//! are copied into a compact *image* that follows the placement rule of an upload. The image has a
//! plan of its own, and comes down like a value whose pointers have never moved.
//!
//! A clone of a value that has not grown needs less: `rebase` copies the allocation as it is, and
//! walks the levels only to move the pointers.
//!
//! The kernels give up on invalid bytes, on data that is too deep to gain from them, and on a full
//! device. The caller then walks the value on the host, which also finds the path of an error.
//! Nothing that the kernels report is trusted either. This folder may use `device`, `heap`,
//! `builtins`, `plan`, `mirror` and `traverse`.

mod image;
mod levels;
mod rebase;
mod subject;
mod types;

use std::sync::Arc;

use nestra_backend::error::Result;

pub(crate) use self::image::Image;
use self::levels::Levels;
pub(crate) use self::rebase::rebased_copy;
use self::subject::Stop;
pub(crate) use self::subject::Subject;
use crate::device::Engine;
use crate::mirror::HostMirror;
use crate::traverse::Typed;

impl Subject<'_> {
    /// Like [`gather`](Self::gather), for any value. It is given as for
    /// [`if_large`](Self::if_large).
    pub fn image_of(
        engine: &Arc<Engine>,
        typed: &Typed,
        mirror: &HostMirror,
        root: (u64, usize),
    ) -> Result<Option<Image>> {
        if typed.schema[typed.ty].reaches_shared || !engine.has_kernels() {
            return Ok(None);
        }
        // The pools of the whole value are nothing that this part leads to.
        let typed = Typed {
            pools: Vec::new(),
            ..typed.clone()
        };
        Subject::if_large(engine, &typed, mirror, root).map_or(Ok(None), |it| it.gather())
    }

    /// Waits for all launches, and copies the value, which holds no shared pointer, into an image.
    /// Returns `None` if the kernels give up.
    pub fn gather(&self) -> Result<Option<Image>> {
        self.with_levels(Image::of)
    }

    /// Waits for all launches, and frees the value's heap blocks. Returns false, having freed none,
    /// if the kernels give up.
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
