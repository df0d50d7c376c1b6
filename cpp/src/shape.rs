//! What the library derives from the header's [`Type`] and [`Shape`] tables.

use std::cmp::Ordering;
use std::{fmt, ptr, slice};

use nestra_engine::identity::TypeKey;
use nestra_engine::walk::Element;

use crate::abi::{Form, PointerField, Shape, Type};

/// The least alignment of an array, and that of one with [`WIDE_BYTES`] or more.
pub const ALIGN: usize = 16;
const WIDE_ALIGN: usize = 256;
pub const WIDE_BYTES: usize = 4096;

impl Type {
    /// Where reflection finds pointers, in order.
    #[inline]
    pub fn pointers(&self) -> &'static [PointerField] {
        match self.pointers.map(|find| find()) {
            // SAFETY: the header keeps the slots for good.
            Some(found) if found.count > 0 => unsafe {
                slice::from_raw_parts(found.start, found.count)
            },
            _ => &[],
        }
    }

    /// The alignment of an array of `bytes`.
    #[inline(always)]
    pub fn align_of(&self, bytes: usize) -> usize {
        let least = if bytes < WIDE_BYTES {
            ALIGN
        } else {
            WIDE_ALIGN
        };
        self.align.max(least)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: the name is part of a string literal.
        let name = unsafe { slice::from_raw_parts(self.name.cast(), self.name_length) };
        // Clang and GCC differ in this space.
        f.write_str(&String::from_utf8_lossy(name).replace(" *", "*"))
    }
}

impl Shape {
    #[inline(always)]
    pub fn has_children(&self) -> bool {
        self.form != Form::Pod
    }

    /// How `count` values lie on the device.
    #[inline(always)]
    pub fn element(&self, count: usize) -> Element {
        Element {
            size: self.ty.size,
            align: self.ty.align_of(count * self.ty.size),
            has_children: self.has_children(),
        }
    }
}

/// A shape as the class of an object: the type counts, and not how it is described.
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

    /// An object with pointers that lies in plain bytes, as in an arena, needs a copy of its own.
    fn holds(self, inner: Self) -> bool {
        !inner.0.has_children() || (self.0.has_children() && self.0.ty.is_record)
    }
}
