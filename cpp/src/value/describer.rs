//! The calls into the header's callbacks, which run a user's `describe` and count functions.
//!
//! A *describer* is the C++ object that says how to describe the values of a shape. Invariant: a
//! [`Describer`] or an [`OwnedDescriber`] is only made from a shape and a live state of that shape.
//! A `describe` must be pure, so any thread may use either.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use nestra_backend::error::ErrorKind;
use nestra_engine::walk::memory::AHEAD;

use super::context::{Context, Failed, Outcome, panic_text};
use super::location::Location;
use super::values::HostBytes;
use crate::abi::{FieldCall, FieldKind, FieldName, Form, RowBatch, Shape, Visitor};

/// How many rows the header counts in one call, besides those that are only prefetched.
pub const BATCH_ROWS: usize = 128;

/// A describer that lives for `'a`, usually on the stack of the `describe` that made it.
#[derive(Clone, Copy)]
pub struct Describer<'a> {
    shape: &'static Shape,
    state: *const c_void,
    borrowed: PhantomData<&'a ()>,
}

// SAFETY: a describer is pure, and the `describe` that made it waits while other threads use it.
unsafe impl Sync for Describer<'_> {}

/// One call that a `describe` makes.
#[derive(Clone, Copy)]
pub struct Reported<'a>(&'a FieldCall<'a>);

// SAFETY: the `describe` that made the call waits, and leaves it unchanged, while other threads
// read it.
unsafe impl Sync for Reported<'_> {}

impl<'a> Reported<'a> {
    #[inline(always)]
    pub fn call(self) -> &'a FieldCall<'a> {
        self.0
    }

    /// The describer of what the field points to, if it is a pointer.
    #[inline(always)]
    pub fn describer(self) -> Option<Describer<'a>> {
        self.0.shape.map(|shape| Describer {
            shape,
            state: self.0.state,
            borrowed: PhantomData,
        })
    }

    /// The names that `f.named` gave to the members around the field, and then to the field itself.
    pub fn names(self) -> impl Iterator<Item = Option<String>> {
        let text = |name: &FieldName<'_>| {
            // SAFETY: the text is the string that `f.named` was given during this call.
            let text = (!name.text.is_null()).then(|| unsafe { CStr::from_ptr(name.text) });
            text.map(|text| text.to_string_lossy().into_owned())
        };
        let names = std::iter::successors(Some(self.0.name), |name| name.outer);
        Vec::from_iter(names.map(text)).into_iter().rev()
    }

    /// The reason that a call of the kind `Refused` gives.
    pub fn refusal(self) -> Option<String> {
        // SAFETY: the state of such a call is a string.
        let reason = || unsafe { CStr::from_ptr(self.0.state.cast()) };
        (self.0.kind == FieldKind::Refused).then(|| reason().to_string_lossy().into_owned())
    }

    pub fn is_named(self) -> bool {
        std::iter::successors(Some(self.0.name), |name| name.outer).any(|it| !it.text.is_null())
    }
}

/// A buffer for the counts of one batch of rows.
pub struct CountBuffer(MaybeUninit<[usize; BATCH_ROWS + AHEAD]>);

impl CountBuffer {
    #[inline(always)]
    pub fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    /// Fills the buffer from `counts`, as far as it has space.
    #[inline(always)]
    pub(super) fn fill(&mut self, counts: impl Iterator<Item = usize>) -> &mut [usize] {
        let start = self.0.as_mut_ptr().cast::<usize>();
        let mut len = 0;
        counts.take(BATCH_ROWS + AHEAD).for_each(|count| {
            // SAFETY: `len` is below the buffer's length.
            unsafe { start.add(len).write(count) };
            len += 1;
        });
        // SAFETY: the first `len` counts have been written.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }
}

impl<'a> Describer<'a> {
    /// # Safety
    /// `state` is a describer of `shape`, and lives for `'a`.
    pub unsafe fn new(shape: &'static Shape, state: *const c_void) -> Self {
        Self {
            shape,
            state,
            borrowed: PhantomData,
        }
    }

    /// The describer of a shape that needs no state.
    pub fn stateless(shape: &'static Shape) -> Option<Self> {
        shape.clone_state.is_none().then_some(Self {
            shape,
            state: ptr::null(),
            borrowed: PhantomData,
        })
    }

    pub fn shape(self) -> &'static Shape {
        self.shape
    }

    /// Runs `describe` on a `value` of `shape`, or on scratch, and shows `see` each call with the
    /// field's offset. The first failure ends the `describe`. `location` gives the place of the
    /// value, should `see` panic.
    #[inline(always)]
    pub(super) fn describe<F: FnMut(Reported<'_>, usize) -> Outcome>(
        self,
        cx: &Context,
        (shape, value, index): (&Shape, Option<HostBytes>, usize),
        location: &dyn Fn() -> Location,
        see: F,
    ) -> Outcome {
        let has_only_counts = || matches!(shape.form, Form::CountedPointer | Form::PlainRow);
        assert!(ptr::eq(shape, self.shape) && (value.is_some() || has_only_counts()));
        let describe = self.shape.describe.ok_or(Failed)?;
        let mut null = 0usize;
        let value = match value {
            Some(bytes) => bytes.address(),
            None => (&raw mut null).expose_provenance(),
        };
        let mut hook = Hook {
            visitor: Visitor {
                on_field: Some(Hook::<F>::on_field),
                call: cx.call(),
                walk: cx.walk(),
            },
            cx,
            location,
            value,
            has_failed: false,
            see,
        };
        let value = ptr::with_exposed_provenance_mut(value);
        // SAFETY: the state and the value are of this shape. Scratch has fields only if it is
        // pointers with counts, and `null` is such a pointer.
        let is_whole = unsafe { describe(self.state, value, index, (&raw mut hook).cast()) };
        (is_whole && !hook.has_failed).then_some(()).ok_or(Failed)
    }

    /// The counts of `n` rows from the row `first`. A negative count reads as a huge one.
    #[inline(always)]
    pub fn row_counts<'c>(
        self,
        cx: &Context,
        first: usize,
        n: usize,
        buffer: &'c mut CountBuffer,
    ) -> Outcome<&'c mut [usize]> {
        assert!(n <= BATCH_ROWS + AHEAD);
        let (row_counts, out) = (self.shape.row_counts.ok_or(Failed)?, buffer.0.as_mut_ptr());
        // SAFETY: the state is of this shape, and the buffer has space for `n` counts.
        if !unsafe { row_counts(self.state, first, n, out.cast(), cx.call()) } {
            return Err(Failed);
        }
        // SAFETY: a callback that returns true has written all `n` counts.
        Ok(unsafe { slice::from_raw_parts_mut(out.cast(), n) })
    }

    /// Describes the `values` that have these `indices`, and returns how many follow the pattern of
    /// `batch`.
    ///
    /// # Safety
    /// The values are of this shape, and the batch has space for their rows.
    #[inline(always)]
    pub(super) unsafe fn describe_rows(
        self,
        values: HostBytes,
        indices: Range<usize>,
        batch: &mut RowBatch,
    ) -> usize {
        let values = ptr::with_exposed_provenance_mut(values.address());
        // SAFETY: the state is of this shape, and the caller vouches for the rest.
        (self.shape.describe_rows).map_or(0, |describe| unsafe {
            describe(self.state, values, indices.start, indices.len(), batch)
        })
    }

    /// Whether the describer's closure holds one of these `addresses`.
    pub fn refers_to(self, addresses: Range<usize>) -> bool {
        (0..self.shape.closure_bytes / size_of::<usize>()).any(|number| {
            // SAFETY: such a state starts with a pointer to a closure of that size. The read is
            // volatile because some of its bytes may be padding.
            let word = unsafe {
                self.state
                    .cast::<*const usize>()
                    .read()
                    .add(number)
                    .read_volatile()
            };
            addresses.contains(&word)
        })
    }

    /// A copy that outlives this describer. What its closures refer to is not copied.
    pub fn to_owned(self, cx: &Context) -> OwnedDescriber {
        // SAFETY: the state is of this shape.
        let state = (self.shape.clone_state).map(|clone| unsafe { clone(self.state, cx.call()) });
        OwnedDescriber {
            shape: self.shape,
            state: state.unwrap_or(ptr::null_mut()),
        }
    }
}

/// A copy of a describer.
pub struct OwnedDescriber {
    shape: &'static Shape,
    /// Null if the shape has no state, or if copying the state threw an exception.
    state: *mut c_void,
}

// SAFETY: a describer is pure, and may run on any thread.
unsafe impl Send for OwnedDescriber {}
// SAFETY: as above.
unsafe impl Sync for OwnedDescriber {}

impl OwnedDescriber {
    pub fn get(&self) -> Outcome<Describer<'_>> {
        match self.state.is_null() {
            true => Describer::stateless(self.shape).ok_or(Failed),
            // SAFETY: `clone_state` of this shape made the state, and `self` owns it.
            false => Ok(unsafe { Describer::new(self.shape, self.state) }),
        }
    }
}

impl Drop for OwnedDescriber {
    fn drop(&mut self) {
        if let (Some(drop_state), false) = (self.shape.drop_state, self.state.is_null()) {
            // SAFETY: `clone_state` of the same shape made the state.
            unsafe { drop_state(self.state) };
        }
    }
}

/// The library's extension of the header's [`Visitor`].
#[repr(C)]
struct Hook<'a, F> {
    visitor: Visitor,
    cx: &'a Context,
    location: &'a dyn Fn() -> Location,
    value: usize,
    /// Remembers a failure, in case a `describe` swallows the exception that should end it.
    has_failed: bool,
    see: F,
}

impl<F: FnMut(Reported<'_>, usize) -> Outcome> Hook<'_, F> {
    /// # Safety
    /// `visitor` is the one that [`Describer::describe`] has lent to the header.
    unsafe extern "C" fn on_field(visitor: *mut Visitor, call: &FieldCall<'_>) -> bool {
        // SAFETY: the visitor is the first field of a `repr(C)` hook of this type.
        let hook = unsafe { &mut *visitor.cast::<Self>() };
        let offset = call.field.addr().wrapping_sub(hook.value);
        let seen = catch_unwind(AssertUnwindSafe(|| (hook.see)(Reported(call), offset)));
        let seen = seen.unwrap_or_else(|panic| {
            Err((hook.cx).fail(ErrorKind::Backend, (hook.location)(), panic_text(&*panic)))
        });
        hook.has_failed |= seen.is_err();
        !hook.has_failed
    }
}
