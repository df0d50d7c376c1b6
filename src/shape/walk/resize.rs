//! Gives a host vector the length that the device has.

use super::dropping::DropQueue;
use super::pod;
use crate::shape::Nested;
use crate::shape::nested::placeholder;

/// Gives `values` the length `len`. New values are placeholders, and POD values may be lost.
#[inline(never)]
pub fn resize_for_overwrite<T: Nested>(values: &mut Vec<T>, len: usize) {
    if len <= values.len() {
        let mut queue = DropQueue::new();
        queue.each(&mut values[len..]);
        values.truncate(len);
    } else if T::__FORM.pod {
        pod::grow(values, len);
    } else {
        values.reserve_exact(len - values.len());
        values.resize_with(len, placeholder);
    }
}
