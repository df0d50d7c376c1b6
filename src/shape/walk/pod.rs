//! Plain old data (POD) as bytes, and zeroed POD values that never pass over the stack.
//!
//! Invariant: if a type's form says `pod`, its values have no padding, any bytes are a valid value,
//! and dropping one does nothing. `Nested` promises that, and each function here checks the flag,
//! at no cost since it is a constant.

#![allow(unsafe_code)]

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};
use std::mem::MaybeUninit;
use std::rc::Rc;
use std::slice;
use std::sync::Arc;

use nestra_engine::walk::memory::advise_huge_pages;

use crate::shape::Nested;

/// Below this size, writing zeros costs less than asking the allocator for zeroed memory.
const LAZY_ZERO_BYTES: usize = 64 << 10;

/// The bytes of POD values.
#[inline(always)]
pub fn bytes<T: Nested>(values: &[T]) -> &[u8] {
    assert!(T::__FORM.pod);
    // SAFETY: POD values have no padding, so all their bytes are initialised.
    unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

/// The bytes of POD values, for overwriting.
#[inline(always)]
pub fn bytes_mut<T: Nested>(values: &mut [T]) -> &mut [u8] {
    assert!(T::__FORM.pod);
    // SAFETY: POD values have no padding, and any bytes make a valid one.
    unsafe { slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

#[inline(always)]
fn zero<T: Nested>(slots: &mut [MaybeUninit<T>]) {
    assert!(T::__FORM.pod);
    // SAFETY: the slots are borrowed for writing.
    unsafe { slots.as_mut_ptr().write_bytes(0, slots.len()) }
}

/// Defines a function that puts a zeroed POD value behind a new pointer.
macro_rules! zeroed {
    ($name:ident, $Pointer:ident, $only_owner:expr) => {
        #[inline]
        pub fn $name<T: Nested>() -> $Pointer<T> {
            let mut pointer = $Pointer::new_uninit();
            let slot = $only_owner(&mut pointer).expect("a new pointer is the only owner");
            zero::<T>(slice::from_mut(slot));
            // SAFETY: `zero` has checked that `T` is POD, so its zero bytes are a value.
            unsafe { pointer.assume_init() }
        }
    };
}

zeroed!(zeroed_box, Box, |boxed| Some(Box::as_mut(boxed)));
zeroed!(zeroed_rc, Rc, Rc::get_mut);
zeroed!(zeroed_arc, Arc, Arc::get_mut);

/// Makes a vector of POD values longer. The old values may be lost.
#[inline(always)]
pub fn grow<T: Nested>(values: &mut Vec<T>, len: usize) {
    assert!(T::__FORM.pod && len > values.len());
    let layout = Layout::array::<T>(len).expect("the device held as many");
    if len > values.capacity() && layout.size() >= LAZY_ZERO_BYTES {
        // Fresh pages are first touched by the threads that fill them.
        // SAFETY: the size is not zero.
        let start = unsafe { alloc_zeroed(layout) };
        if start.is_null() {
            handle_alloc_error(layout);
        }
        advise_huge_pages(start, layout.size());
        // SAFETY: the global allocator gave the layout of `len` values, and zero bytes are POD
        // values.
        *values = unsafe { Vec::from_raw_parts(start.cast(), len, len) };
    } else {
        let missing = len - values.len();
        values.reserve_exact(missing);
        zero(&mut values.spare_capacity_mut()[..missing]);
        // SAFETY: the new values lie within the capacity, and have just been zeroed.
        unsafe { values.set_len(len) };
    }
}
