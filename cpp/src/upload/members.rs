//! Remembers which host buffer each member of the uploaded struct had.
//!
//! A transfer that follows the device's pointers has no manifest to compare, and finds a swap this
//! way.

use nestra_backend::error::ErrorKind;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::manifest::{Owned, SWAPPED};
use crate::value::{ActiveRun, Context, Field, Link, Outcome, Run};

/// The host address of an array, and its size in bytes.
type Buffer = (usize, usize);

/// By the host address of each member: its buffer at the upload, and at the last transfer of its
/// part.
#[derive(Clone, Default)]
pub(super) struct Members(FxHashMap<usize, [Buffer; 2]>);

impl Members {
    /// The members of the value at `root`, which has just been sent.
    pub fn of(cx: &Context, root: &Run) -> Outcome<Self> {
        let mut members = Self::default();
        visit(cx, root, None, &mut |_, member, buffer| {
            members.0.insert(member, [buffer; 2]);
            Ok(())
        })?;
        Ok(members)
    }

    /// Whether the pointer at this host address is a member.
    pub fn has(&self, pointer: usize) -> bool {
        self.0.contains_key(&pointer)
    }

    /// The last buffer of each member.
    pub fn buffers(&self) -> impl Iterator<Item = Owned> {
        (self.0.iter()).map(|(&pointer, &[_, (start, bytes)])| Owned {
            start,
            bytes,
            pointer,
        })
    }

    /// Lets each member have any buffer, until it is updated.
    pub fn forget_buffers(&mut self) {
        (self.0.values_mut()).for_each(|buffers| *buffers = Default::default());
    }

    fn known_buffers(&self) -> FxHashSet<Buffer> {
        self.0.values().flatten().copied().collect()
    }

    /// Fails if a member in `part`, or `only` the one at that address, now has the buffer of
    /// another. Unless that part `is_whole`, it may have a buffer that a transfer has taken from the other.
    pub fn check(&self, cx: &Context, part: &Run, only: Option<usize>, is_whole: bool) -> Outcome {
        let buffers = self.known_buffers();
        visit(cx, part, only, &mut |field, member, buffer| {
            let is_another = |[first, last]: &[Buffer; 2]| {
                *last != buffer
                    && buffers.contains(&buffer)
                    && ((is_whole && *first != buffer) || self.0.values().any(|it| it[1] == buffer))
            };
            match self.0.get(&member).is_some_and(is_another) {
                true => Err(field.fail(ErrorKind::InvalidArgument, SWAPPED.into())),
                false => Ok(()),
            }
        })
    }

    /// Notes that `part`, or `only` that member of it, has been transferred. Tells whether a member
    /// has got the buffer of another.
    pub fn update(&mut self, cx: &Context, part: &Run, only: Option<usize>) -> Outcome<bool> {
        let (buffers, mut has_swapped) = (self.known_buffers(), false);
        visit(cx, part, only, &mut |_, member, buffer| {
            if let Some([_, last]) = self.0.get_mut(&member) {
                has_swapped |= *last != buffer && buffers.contains(&buffer);
                *last = buffer;
            }
            Ok(())
        })?;
        Ok(has_swapped)
    }
}

/// Takes a field, its address and its buffer.
type Visit<'a> = dyn FnMut(&Field<'_>, usize, Buffer) -> Outcome + 'a;

/// Visits the members of `root`, and those of the objects that it points to.
fn visit(cx: &Context, root: &Run, only: Option<usize>, each: &mut Visit<'_>) -> Outcome {
    fn fields(run: &ActiveRun<'_>, only: Option<usize>, each: &mut Visit<'_>) -> Outcome {
        if !run.values.has_fields() || run.values.is_scratch() {
            return Ok(());
        }
        run.walk(0, |field| {
            let (Link::Child(child) | Link::Object(child), Some(member)) =
                (field.link()?, field.host())
            else {
                return Ok(());
            };
            let values = &child.values;
            if values.count() == 0 || values.is_scratch() || field.is_map() {
                return Ok(());
            }
            if (values.is_writable || values.has_fields())
                && only.is_none_or(|it| it == member.address())
            {
                each(field, member.address(), (values.address(), values.bytes()))?;
            }
            match values.is_single && run.values.depth == 0 {
                true => fields(&child, only, each),
                false => Ok(()),
            }
        })
    }
    root.enter(cx, &mut |root| fields(root, only, each))
}
