//! `String`: a sequence of bytes that must come back as UTF-8.

use nestra_engine::walk::{Found, Ticket};
use nestra_schema::ValidationError;

use super::{fit, sequences};
use crate::shape::walk::{SinkRun, loops};
use crate::shape::{
    Discard, Form, Kind, Measure, Nested, Pack, Reach, Row, TypeIx, Types, Unpack, VisitMut,
};

// SAFETY: a string is not flat, and its walks pass on its own bytes.
unsafe impl Nested for String {
    const __FORM: Form = Form::SEQUENCE;

    fn __schema(types: &mut Types) -> TypeIx {
        types.builtin::<Self>(|_| Kind::String)
    }

    #[inline(always)]
    fn __placeholder() -> Self {
        Self::new()
    }

    #[inline(always)]
    fn __prefetch(this: &Self, reach: Reach) {
        loops::prefetch(this.as_bytes(), reach);
    }

    #[inline(always)]
    fn __measure(this: &Self, cx: &mut Measure) {
        sequences::measure(this.as_bytes(), cx);
    }

    #[inline(always)]
    fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
        sequences::pack(this.as_bytes(), out, cx);
    }

    #[inline]
    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
        let (address, len) = sequences::header(bytes);
        match cx.child(address, len, u8::__FORM.element) {
            Found::Here(text) => match str::from_utf8(text) {
                Ok(text) => text.clone_into(this),
                Err(cause) => cx.reject(ValidationError::not_utf8(cause)),
            },
            Found::Later(ticket) => unpack_later(this, len, ticket, cx),
            Found::Invalid => {}
        }
    }

    unsafe fn __row(this: &Self) -> Option<Row> {
        // SAFETY: passed on to the caller.
        unsafe { Row::of(this.as_bytes()) }
    }

    unsafe fn __discard(this: &mut Self, discard: &mut Discard) {
        discard.skipped(this);
    }
}

/// A string that is empty until its bytes have arrived and been checked.
struct Vacated(*mut String);

// SAFETY: a `String` is `Send`, and this is the only pointer to it that is in use.
unsafe impl Send for Vacated {}

impl Vacated {
    /// # Safety
    /// The download that vacated the string has not ended.
    unsafe fn fill(self, text: String) {
        // SAFETY: the download still borrows the string, and has not come to it again.
        unsafe { *self.0 = text };
    }
}

/// Takes the bytes out of `this` while threads fill them, so that it is never invalid.
#[cold]
fn unpack_later<'a>(this: &mut String, len: usize, ticket: Ticket<'a>, cx: &mut Unpack<'a>) {
    let mut bytes = std::mem::take(this).into_bytes();
    fit(&mut bytes, len);
    // SAFETY: the finisher keeps the buffer in place, and runs or is dropped after all filling.
    let run = unsafe { SinkRun::of(&mut bytes, 0) };
    let vacated = Vacated(this);
    cx.finally(
        cx.postponed(),
        Box::new(move || {
            let text =
                String::from_utf8(bytes).map_err(|e| ValidationError::not_utf8(e.utf8_error()))?;
            // SAFETY: finishers run as the last step of their download.
            unsafe { vacated.fill(text) };
            Ok(())
        }),
    );
    cx.defer(ticket, run);
}
