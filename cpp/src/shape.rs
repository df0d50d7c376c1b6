//! What the library derives from the header's [`Type`] and [`Shape`] tables.
//!
//! Invariant: the header never frees those tables, or anything that they point to.

#![allow(unsafe_code)]

use std::cmp::Ordering;
use std::sync::atomic::AtomicU64;
use std::{fmt, ptr, slice};

use nestra_engine::identity::TypeKey;
use nestra_engine::walk::Element;

use crate::abi::{FieldKind, Form, HiddenField, PointerField, Shape, Type};

/// The size of a pointer, on the host and on the device.
pub const WORD: usize = 8;
/// The size of a `std::vector`, which is three pointers.
pub const VECTOR_BYTES: usize = 3 * WORD;

/// The least alignment of an array on the device.
pub const ALIGN: usize = 16;
/// An array of this size or more has the alignment of a CUDA allocation.
pub const WIDE_BYTES: usize = 4096;
pub const WIDE_ALIGN: usize = 256;

/// What reflection has found in a type. [`Reflection`](crate::abi::Reflection) documents the
/// fields.
#[derive(Clone, Copy, Default)]
pub struct Reflected {
    pub pointers: &'static [PointerField],
    pub hidden: &'static [HiddenField],
    pub pointer_words: &'static [AtomicU64],
    pub has_unsized_array: bool,
    pub has_short_tail: bool,
    pub has_number: bool,
}

/// # Safety
/// Unless `len` is 0, `start` leads to that many values, which are never freed.
#[inline(always)]
unsafe fn static_slice<T>(start: *const T, len: usize) -> &'static [T] {
    match len {
        0 => &[],
        // SAFETY: the caller promises both the length and the lifetime.
        _ => unsafe { slice::from_raw_parts(start, len) },
    }
}

impl Type {
    /// The bytes of a value in which all bits are set that are no padding. It is empty if those are
    /// not known.
    pub fn value_bits(&self) -> &'static [u8] {
        // SAFETY: `reflect` never gives null.
        let bits = self
            .reflect
            .map(|reflect| unsafe { (*reflect()).value_bits });
        // SAFETY: unless the pointer is null, it leads to as many bytes as the type has, which by
        // the invariant stay.
        (bits.filter(|it| !it.is_null()))
            .map_or(&[], |bits| unsafe { static_slice(bits, self.size) })
    }

    /// What a file records of the type's members. It is empty if reflection knows nothing.
    pub fn outline(&self) -> String {
        let bytes = self.reflect.map_or(&[][..], |reflect| {
            // SAFETY: `reflect` never gives null, and by the invariant the text stays.
            unsafe {
                let text = &(*reflect()).outline;
                static_slice(text.start.cast(), text.length)
            }
        });
        String::from_utf8_lossy(bytes).into()
    }

    #[inline(always)]
    pub fn reflected(&self) -> Reflected {
        let Some(reflect) = self.reflect else {
            return Reflected::default();
        };
        // SAFETY: `reflect` never gives null, and by the invariant the arrays stay. The header does
        // not touch `pointer_words` again, so all access to them is atomic.
        unsafe {
            let found = &*reflect();
            Reflected {
                pointers: static_slice(found.pointers, found.pointer_count),
                hidden: static_slice(found.hidden, found.hidden_count),
                pointer_words: static_slice(found.pointer_words.cast(), found.pointer_word_count),
                has_unsized_array: found.has_unsized_array,
                has_short_tail: found.has_short_tail,
                has_number: found.has_number,
            }
        }
    }
}

/// The device alignment of an array of `bytes`, whose elements need `align`.
#[inline(always)]
pub fn array_align(align: usize, bytes: usize) -> usize {
    let is_wide = bytes >= WIDE_BYTES;
    align.max(if is_wide { WIDE_ALIGN } else { ALIGN })
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: the name is part of a string literal.
        let name = unsafe { static_slice(self.name.cast(), self.name_length) };
        // Clang and GCC differ in this space, and no program spells the inline namespace.
        let name = String::from_utf8_lossy(name);
        f.write_str(&name.replace(" *", "*").replace("std::__cxx11::", "std::"))
    }
}

impl FieldKind {
    /// Whether the field is a pointer whose call gives the count.
    #[inline(always)]
    pub fn is_counted(self) -> bool {
        matches!(
            self,
            Self::Array | Self::Scratch | Self::Owned | Self::Growable
        )
    }
}

impl Shape {
    #[inline(always)]
    pub fn has_children(&self) -> bool {
        self.form != Form::Plain
    }

    /// How `count` values lie on the device.
    #[inline(always)]
    pub fn element(&self, count: usize) -> Element {
        Element {
            size: self.ty.size,
            align: array_align(self.ty.align, count * self.ty.size),
            has_children: self.has_children(),
        }
    }
}

/// A shape as the type of a shared object. Two keys are equal if their types are, however those are
/// described.
#[derive(Clone, Copy)]
pub struct ShapeKey(pub &'static Shape);

impl Ord for ShapeKey {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        ptr::from_ref(self.0.ty).cmp(&ptr::from_ref(other.0.ty))
    }
}

impl PartialOrd for ShapeKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ShapeKey {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ShapeKey {}

impl TypeKey for ShapeKey {
    fn size(self) -> usize {
        self.0.ty.size
    }

    /// A `float (*)[3]` can slide along an array of floats.
    fn may_overlap(self) -> bool {
        !self.0.has_children()
    }

    /// Plain bytes, such as an arena's, do not describe the pointers of an object that lies in
    /// them. Such an object must be walked by itself.
    fn holds(self, inner: Self) -> bool {
        !inner.0.has_children()
            || (self.0.has_children() && self.0.ty.is_record && !self.0.has_only_tables)
    }
}
