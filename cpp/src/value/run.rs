//! A run that outlives the call of `describe` that reported it.
//!
//! Its describer lay on the stack of that call. Numbers are simply copied. A closure may refer to
//! more of that stack, so it is had again by running the same `describe` up to the same call.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use nestra_backend::error::ErrorKind;

use super::live::Origin;
use super::{Context, Failed, Live, Location, Outcome, Values};
use crate::abi::{Shape, StateKind};

/// Past either limit a closure is copied, since replays would nest as deep as the data, or take
/// quadratic time.
const MAX_REPLAY_CLOSURES: usize = 8;
const MAX_REPLAY_CALLS: usize = 256;

#[derive(Clone)]
pub struct Run {
    pub values: Values,
    pub(super) path: Location,
    describer: Describer,
}

#[derive(Clone)]
enum Describer {
    Stateless,
    Copied(Arc<Copied>),
    /// The owner, the index of the value in it, and the number of the call.
    Replayed(Arc<(Run, usize, usize)>),
}

/// The state is null if copying it threw.
struct Copied(&'static Shape, *mut c_void);

// SAFETY: a describer is pure, and may run on any thread.
unsafe impl Send for Copied {}
// SAFETY: as above.
unsafe impl Sync for Copied {}

impl Drop for Copied {
    fn drop(&mut self) {
        if let (Some(release), false) = (self.0.drop_state, self.1.is_null()) {
            // SAFETY: `clone_state` of the same shape made it.
            unsafe { release(self.1) };
        }
    }
}

impl Describer {
    /// # Safety
    /// `state` is a describer of `shape`.
    unsafe fn copy(shape: &'static Shape, state: *const c_void, cx: &Context) -> Self {
        shape.clone_state.map_or(Self::Stateless, |keep| {
            // SAFETY: the caller's promise.
            Self::Copied(Arc::new(Copied(shape, unsafe { keep(state, cx.call) })))
        })
    }
}

impl Run {
    /// The root of an upload, without a host value yet.
    ///
    /// # Safety
    /// `state` is a describer of `shape`.
    pub unsafe fn root(shape: &'static Shape, state: *const c_void, cx: &Context) -> Self {
        let values = Values {
            single: true,
            ..Values::new(shape, ptr::null_mut(), 1)
        };
        Self {
            values,
            path: Location::root(shape),
            // SAFETY: the caller's promise.
            describer: unsafe { Describer::copy(shape, state, cx) },
        }
    }

    /// The same description of the values at `start`.
    pub fn at(&self, start: *mut u8) -> Self {
        let mut run = self.clone();
        run.values.start = start;
        run
    }

    /// Values that their type describes.
    pub fn by_type(values: Values) -> Self {
        Self {
            values,
            path: Location::default(),
            describer: Describer::Stateless,
        }
    }

    /// The objects at `addresses`, which must outlive the run.
    pub fn gather(shape: &'static Shape, addresses: &[usize]) -> Self {
        Self::by_type(Values {
            gather: addresses.as_ptr(),
            ..Values::new(shape, ptr::null_mut(), addresses.len())
        })
    }

    /// Calls `work` once, with the describer at hand.
    pub fn enter(&self, cx: &Context, work: &mut dyn FnMut(&Live<'_>) -> Outcome) -> Outcome {
        let mut work = |state| {
            work(&Live {
                values: self.values,
                cx,
                state,
                origin: Origin::Kept(self),
            })
        };
        let (owner, index, ordinal) = match &self.describer {
            Describer::Stateless => return work(ptr::null()),
            Describer::Copied(copy) if copy.1.is_null() => return Err(Failed),
            Describer::Copied(copy) => return work(copy.1),
            Describer::Replayed(call) => &**call,
        };
        let mut done = false;
        owner.enter(cx, &mut |owner| {
            owner.walk(*index, |field| {
                let same = |shape: &Shape| ptr::eq(shape, self.values.shape);
                if field.ordinal != *ordinal || !field.edge.shape.is_some_and(same) {
                    return Ok(());
                }
                done = true;
                work(field.edge.state)
            })
        })?;
        done.then_some(()).ok_or_else(|| {
            let words = "its `describe` made other calls when it was run again; it must be pure";
            cx.fail(ErrorKind::InvalidArgument, self.path.clone(), words.into())
        })
    }
}

impl Live<'_> {
    #[cold]
    pub fn keep(&self) -> Run {
        let (values, shape) = (self.values, self.values.shape);
        let field = match self.origin {
            Origin::Kept(run) => return run.clone(),
            Origin::Field(_) if !shape.has_children() => return Run::by_type(values),
            Origin::Field(field) => field,
        };
        let replayable = values.closures <= MAX_REPLAY_CLOSURES && field.ordinal < MAX_REPLAY_CALLS;
        let describer = if shape.state_kind == StateKind::Closure && replayable {
            Describer::Replayed(Arc::new((field.owner.keep(), field.index, field.ordinal)))
        } else {
            // SAFETY: the header gave the state with the shape.
            unsafe { Describer::copy(shape, self.state, self.cx) }
        };
        Run {
            values,
            path: self.path(),
            describer,
        }
    }
}
