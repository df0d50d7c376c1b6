//! A run whose describer is at hand, and the call into C++ that walks one of its values.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use nestra_backend::error::ErrorKind;
use nestra_engine::walk::Element;
use nestra_engine::walk::memory::{AHEAD, prefetch_child};

use super::{Context, Failed, Field, Outcome, Run, panic_text};
use crate::abi::{FieldCall, Form, PointerField, Shape, Visitor};

/// Where the values of a run are.
#[derive(Clone, Copy)]
pub struct Values {
    pub shape: &'static Shape,
    /// Null if they are gathered, or are scratch, which has no host memory.
    pub start: *mut u8,
    /// Null, or the address of each value.
    pub gather: *const usize,
    pub count: usize,
    /// Whether it is one value and not an array.
    pub single: bool,
    /// Whether a download may write them, and whether they may be a string literal.
    pub writable: bool,
    pub text: bool,
    /// How many pointers lie between the root and them.
    pub depth: usize,
    /// How many closures in a row their describer depends on.
    pub closures: usize,
    /// The start, count and shape of an ancestor, by which a cycle of arrays is noticed.
    pub landmark: [usize; 3],
}

// SAFETY: the contract lets a `describe` run on any thread, and the memory outlasts the call.
unsafe impl Send for Values {}
// SAFETY: as above.
unsafe impl Sync for Values {}

impl Values {
    /// An array that belongs to nothing.
    pub fn new(shape: &'static Shape, start: *mut u8, count: usize) -> Self {
        Self {
            shape,
            start,
            gather: ptr::null(),
            count,
            single: false,
            writable: true,
            text: false,
            depth: 0,
            closures: 0,
            landmark: [0; 3],
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.count * self.shape.ty.size
    }

    #[inline(always)]
    pub fn element(&self) -> Element {
        self.shape.element(self.count)
    }

    #[inline(always)]
    pub fn is_scratch(&self) -> bool {
        self.start.is_null() && self.gather.is_null()
    }

    /// Whether its values have anything to describe. Scratch structs are only zeros.
    #[inline(always)]
    pub fn has_fields(&self) -> bool {
        match self.shape.form {
            Form::Pod => false,
            Form::CountedPointer | Form::PodRow => true,
            Form::Described | Form::PodVector => !self.is_scratch(),
        }
    }

    #[inline(always)]
    pub fn gathered(&self, index: usize) -> Option<usize> {
        // SAFETY: a gathered run has `count` addresses, which outlive it.
        (!self.gather.is_null())
            .then(|| unsafe { slice::from_raw_parts(self.gather, self.count) }[index])
    }

    /// The address of a value. It is null for scratch.
    #[inline(always)]
    pub fn at(&self, index: usize) -> *mut u8 {
        match self.gathered(index) {
            Some(address) => ptr::with_exposed_provenance_mut(address),
            None if self.start.is_null() => self.start,
            None => self.start.wrapping_add(index * self.shape.ty.size),
        }
    }

    /// Asks the cache for a later value, if they are gathered.
    #[inline(always)]
    pub fn prefetch_after(&self, index: usize) {
        if !self.gather.is_null() && index + AHEAD < self.count {
            prefetch_child(self.at(index + AHEAD), self.shape.ty.size);
        }
    }

    /// Shows the first pointers of a later value. They may be garbage.
    #[inline(always)]
    pub fn pointers_after(&self, index: usize, slots: &[PointerField], see: impl Fn(*const u8)) {
        if index + AHEAD / 3 < self.count && !self.is_scratch() {
            let value = self.at(index + AHEAD / 3);
            for &PointerField { offset, .. } in slots.iter().take(8) {
                // SAFETY: a slot is in the value, and at least as large as a pointer.
                see(unsafe { value.add(offset).cast::<*const u8>().read_unaligned() });
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    Kept(&'a Run),
    Field(&'a Field<'a>),
}

/// It lives no longer than the call of `describe` that reported it.
#[derive(Clone, Copy)]
pub struct Live<'a> {
    pub values: Values,
    pub cx: &'a Context,
    pub(super) state: *const c_void,
    pub(super) origin: Origin<'a>,
}

// SAFETY: a describer is pure, and its `describe` waits while other threads use it.
unsafe impl Sync for Live<'_> {}

impl Live<'_> {
    /// Runs `describe` on one value, and shows `see` each of its calls. The first failure ends it.
    #[inline(always)]
    pub fn walk<F: FnMut(&Field<'_>) -> Outcome>(&self, index: usize, see: F) -> Outcome {
        let mut nothing = 0usize;
        let value = match self.values.at(index) {
            at if at.is_null() => (&raw mut nothing).cast(),
            at => at,
        };
        let mut hook = Hook {
            visitor: Visitor {
                on_field: Hook::<F>::see,
                call: self.cx.call,
            },
            owner: self,
            value,
            index,
            calls: 0,
            failed: false,
            see,
        };
        let walk = self
            .values
            .shape
            .describe
            .expect("only branches are walked");
        // SAFETY: the state and the value are of this shape. Scratch is walked only if it is
        // pointers with counts, whose describer does not read them.
        let whole = unsafe { walk(self.state, value.cast(), index, (&raw mut hook).cast()) };
        (whole && !hook.failed).then_some(()).ok_or(Failed)
    }

    #[cold]
    pub fn fail(&self, index: usize, kind: ErrorKind, words: String) -> Failed {
        self.cx.fail(kind, self.path_of(index), words)
    }
}

#[repr(C)]
struct Hook<'a, F> {
    visitor: Visitor,
    owner: &'a Live<'a>,
    value: *mut u8,
    index: usize,
    calls: usize,
    /// In case a `describe` swallows the exception that should end it.
    failed: bool,
    see: F,
}

impl<F: FnMut(&Field<'_>) -> Outcome> Hook<'_, F> {
    unsafe extern "C" fn see(visitor: *mut Visitor, edge: &FieldCall<'_>) -> bool {
        // SAFETY: the visitor is the first field of the hook that `walk` has lent to the header.
        let hook = unsafe { &mut *visitor.cast::<Self>() };
        let (owner, index) = (hook.owner, hook.index);
        let field = Field {
            owner,
            index,
            ordinal: hook.calls,
            offset: edge.field.addr().wrapping_sub(hook.value.addr()),
            edge,
        };
        hook.calls += 1;
        let seen = catch_unwind(AssertUnwindSafe(|| {
            let of = owner.values.shape.ty;
            if field.offset.saturating_add(edge.bytes) > of.size {
                let words = format!(
                    "call {} of its description names something that is not a member of this \
                     `{of}`. What a pointer leads to is described by its own `describe`, or by \
                     `f.each`",
                    hook.calls
                );
                return Err(owner.fail(index, ErrorKind::InvalidArgument, words));
            }
            (hook.see)(&field)
        }));
        let blame = |panic: Box<_>| Err(owner.fail(index, ErrorKind::Backend, panic_text(&*panic)));
        hook.failed |= seen.unwrap_or_else(blame).is_err();
        !hook.failed
    }
}
