//! What the derive builds enums on.
//!
//! One without data is its discriminant. One with data is the index of its variant, and behind
//! that the variant's fields: see [`Form::choice`].

use std::any::type_name;

use nestra_engine::walk::{Element, Problem};

use crate::shape::schema::Schema;
use crate::shape::walk::replace;
use crate::shape::{Cursor, Form, Nested, Unpack, short_name};

/// The variants of an enum, numbered from 0.
pub trait Variants: Nested {
    /// The form of each.
    const FORMS: &'static [Form];

    /// Which one `this` is.
    fn index(this: &Self) -> usize;

    /// One with blank fields.
    fn placeholder(index: usize) -> Self;
}

/// An enum without data.
pub trait Tags: Variants {
    /// That of each variant.
    const DISCRIMINANTS: &'static [i128];
}

/// The size of the tag of an enum with data: as much of a word as lies before the variant anyway.
pub(crate) const fn tag_bytes(element: Element) -> usize {
    if element.align < 4 { element.align } else { 4 }
}

/// A little-endian number of up to 16 bytes.
#[inline(always)]
pub(crate) fn read_tag(bytes: &[u8]) -> u128 {
    let mut wide = [0; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(wide)
}

#[cold]
pub(crate) fn no_variant(tag: &[u8], rust_name: &str) -> Problem {
    let (tag, name) = (read_tag(tag), short_name(rust_name));
    Problem::Value(format!("{tag:#x} is no variant of `{name}`"))
}

/// A variant whose blank is finite: the first that allocates nothing, if there is one.
#[inline]
pub fn placeholder<T: Variants>() -> T {
    let free = const {
        let mut index = 0;
        while index < T::FORMS.len() && T::FORMS[index].boxed {
            index += 1;
        }
        index
    };
    T::placeholder(if free < T::FORMS.len() {
        free
    } else {
        Schema::of::<T>().shallowest_variant()
    })
}

/// Writes the tag, and gives the bytes of the fields.
#[inline(always)]
pub fn write_variant<'a, T: Variants>(this: &T, out: &'a mut [u8]) -> Cursor<&'a mut [u8]> {
    let (tag, fields) = out.split_at_mut(T::__FORM.element.align);
    let len = tag_bytes(T::__FORM.element);
    tag[..len].copy_from_slice(&T::index(this).to_le_bytes()[..len]);
    Cursor::new(fields)
}

/// Makes `this` the variant that `bytes` hold. It gives the bytes of the fields, and whether those
/// of `this` are blanks.
#[inline(always)]
pub fn read_variant<'a, T: Variants>(
    this: &mut T,
    bytes: &'a [u8],
    cx: &mut Unpack<'a>,
    placeholder: bool,
) -> Option<(Cursor<&'a [u8]>, bool)> {
    let (tag, fields) = bytes.split_at(T::__FORM.element.align);
    let tag = &tag[..tag_bytes(T::__FORM.element)];
    let index = read_tag(tag) as usize;
    if index >= T::FORMS.len() {
        cx.reject(no_variant(tag, type_name::<T>()));
        return None;
    }
    let changed = index != T::index(this);
    if changed {
        replace(this, T::placeholder(index), placeholder);
    }
    Some((Cursor::new(fields), placeholder || changed))
}

/// The form of an enum without data: an integer that holds each discriminant, and is no smaller
/// than the host's.
pub const fn tags_form<T>(discriminants: &[i128]) -> Form {
    let (mut bits, mut signed, mut index) = (1, false, 0);
    while index < discriminants.len() {
        let value = discriminants[index];
        let needed = i128::BITS - if value < 0 { !value } else { value }.leading_zeros();
        if needed > bits {
            bits = needed;
        }
        signed |= value < 0;
        index += 1;
    }
    let mut size = ((bits + signed as u32).div_ceil(8) as usize).next_power_of_two();
    while size < size_of::<T>() && size < 16 {
        size *= 2;
    }
    Form::leaf(size, size, false)
}

/// Which of `discriminants` the device bytes `tag` are.
#[inline(always)]
pub(crate) fn position(discriminants: &[i128], tag: &[u8]) -> Option<usize> {
    let (value, mask) = (read_tag(tag), u128::MAX >> (128 - 8 * tag.len()));
    let same = |discriminant: &i128| *discriminant as u128 & mask == value;
    if discriminants.get(value as usize).is_some_and(same) {
        return Some(value as usize);
    }
    discriminants.iter().position(same)
}

/// The discriminant of an enum without data.
#[inline(always)]
pub fn discriminant<T: Tags>(this: &T) -> i128 {
    T::DISCRIMINANTS[T::index(this)]
}

/// Writes an enum without data.
#[inline(always)]
pub fn pack_tag<T: Tags>(this: &T, out: &mut [u8]) {
    out.copy_from_slice(&discriminant(this).to_le_bytes()[..T::__FORM.element.size]);
}

/// Overwrites an enum without data.
#[inline(always)]
pub fn unpack_tag<T: Tags>(this: &mut T, bytes: &[u8], cx: &mut Unpack<'_>, placeholder: bool) {
    match position(T::DISCRIMINANTS, bytes) {
        Some(index) if std::mem::needs_drop::<T>() && index == T::index(this) => {}
        Some(index) => replace(this, T::placeholder(index), placeholder),
        None => cx.reject(no_variant(bytes, type_name::<T>())),
    }
}
