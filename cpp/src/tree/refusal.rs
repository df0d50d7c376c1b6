//! The errors of a download whose walk finds that a kernel or the host has changed the value's
//! shape.

use std::cell::RefCell;
use std::collections::BTreeSet;

use nestra_backend::error;
use nestra_backend::error::{Error, ErrorKind};

use crate::manifest::Manifest;
use crate::value::{ActiveRun, Context, Failed, Field, Run};
use crate::walks::compare::POINTER_CHANGED;
use crate::walks::discover::search;

const COUNTS_CHANGED: &str = "its counts, or those just before it, depend on a row or on floating-point \
    numbers that a kernel has changed. That shows only during the copy, so the host value has been \
    overwritten, at least in part. Keep counts in members or in arrays of integers, or use `download()`, \
    which follows such changes";

const SHORT_STRINGS: &str = "If the value has a `std::string`, note that a short one with memory of its own \
    has the shape of a long one, until `shrink_to_fit`";

#[derive(Clone, Copy)]
pub enum Refusal {
    /// A pointer on the device is not the one that the plan has.
    PointerChanged,
    /// A guarded walk has met another array than the manifest has.
    CountsChanged,
}

impl Refusal {
    fn reason(self) -> String {
        match self {
            Self::PointerChanged => POINTER_CHANGED.into(),
            Self::CountsChanged => COUNTS_CHANGED.into(),
        }
    }

    /// Fails the walk because of one value.
    #[cold]
    pub fn fail(self, run: &ActiveRun<'_>, index: usize) -> Failed {
        run.fail(index, ErrorKind::InvalidData, self.reason())
    }

    /// Fails the walk because of `field`.
    #[cold]
    pub fn fail_in(self, field: &Field<'_>) -> Failed {
        field.fail(ErrorKind::InvalidData, self.reason())
    }

    /// Fails the walk because of the field at `offset` in one value. Describing the value again
    /// gives the field's name.
    #[cold]
    pub fn fail_at(self, run: &ActiveRun<'_>, index: usize, offset: usize) -> Failed {
        let _ = run.walk(index, |field| match field.offset == offset {
            true => Err(self.fail_in(field)),
            false => Ok(()),
        });
        self.fail(run, index)
    }
}

/// The error for a target at `root` that has another shape than the `uploaded` one. It names an array
/// whose size has changed, or else the only one that is new. Without either, it says `how` the
/// shapes differ.
#[cold]
pub fn other_shape(cx: &Context, root: &Run, uploaded: &Manifest, how: &str) -> Error {
    let (buffers, new) = (
        BTreeSet::from_iter(uploaded.buffers()),
        RefCell::new(Vec::new()),
    );
    let resized = search(cx, root, |field, child| {
        let (address, mut new) = (child.values.address(), new.borrow_mut());
        if address == 0 || buffers.contains(&(address, child.values.bytes())) {
            return None;
        }
        if new.len() < 2 {
            new.push(field.location());
        }
        let mut here = buffers.range((address, 0)..(address + 1, 0));
        here.next().map(|_| field.location())
    });
    let mut new = new.into_inner();
    match resized.or_else(|| new.pop().filter(|_| new.is_empty())) {
        Some(location) => {
            let reason = "it has another shape than at the upload, since a count has changed on the \
                          host. `download()` needs no host value";
            let reason = format!("{reason}. {SHORT_STRINGS}");
            cx.fail(ErrorKind::InvalidArgument, location, reason).into()
        }
        None => error!(
            InvalidArgument,
            "cannot download into this `{}`: it has another shape than the upload, {how}. \
             `download()` needs no host value. {SHORT_STRINGS}",
            root.values.shape().ty
        ),
    }
}
