//! Reads the numbers, headers and discriminants of the device format.

/// A little-endian number of up to 16 bytes.
#[inline(always)]
pub fn number(bytes: &[u8]) -> u128 {
    let mut wide = [0; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(wide)
}

/// The 64-bit word with this index.
#[inline(always)]
pub fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

/// The pointer and the length in the 16 bytes of a list's header.
#[inline(always)]
pub fn header(bytes: &[u8]) -> (u64, usize) {
    (word(bytes, 0), word(bytes, 1) as usize)
}

/// Returns the index of the variant whose discriminant is in the bytes `tag`. `value` gives the
/// discriminant of a variant.
#[inline(always)]
pub fn position<T>(variants: &[T], value: impl Fn(&T) -> i128, tag: &[u8]) -> Option<usize> {
    let (found, mask) = (number(tag), u128::MAX >> (128 - 8 * tag.len()));
    let is_it = |variant: &T| value(variant) as u128 & mask == found;
    // Most enums count from zero.
    if variants.get(found as usize).is_some_and(is_it) {
        return Some(found as usize);
    }
    variants.iter().position(is_it)
}
