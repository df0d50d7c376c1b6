//! Shows the engine a slice of values as its rows.

use nestra_engine::walk::Element;
use nestra_engine::walk::rows::Row;

use super::Nested;

/// A value as a row. It is one only if its type has a `__LEAF`.
#[repr(transparent)]
pub(super) struct AsRow<T>(T);

impl<T> AsRow<T> {
    #[inline(always)]
    pub fn all(values: &[T]) -> &[Self] {
        // SAFETY: it is transparent.
        unsafe { &*(std::ptr::from_ref(values) as *const [Self]) }
    }

    #[inline(always)]
    pub fn all_mut(values: &mut [T]) -> &mut [Self] {
        // SAFETY: it is transparent.
        unsafe { &mut *(std::ptr::from_mut(values) as *mut [Self]) }
    }
}

impl<T: Nested> Row for AsRow<T> {
    const ELEMENT: Element = match T::__LEAF {
        Some(element) => element,
        None => T::__FORM.element,
    };

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        T::__leaves(&self.0)
    }

    #[inline(always)]
    fn bytes_mut(&mut self) -> &mut [u8] {
        T::__leaves_mut(&mut self.0)
    }
}
