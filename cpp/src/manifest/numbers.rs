//! Numbers of variable length. Each takes as many 16-bit units as it needs, and the high bit of a
//! unit says that another follows.

use crate::value::Units;

#[inline(always)]
pub fn write(units: &mut Units, mut number: usize) {
    while number >= 0x8000 {
        units.push([number as u16 | 0x8000]);
        number >>= 15;
    }
    units.push([number as u16]);
}

/// Takes one number from the start of `units`.
#[inline(always)]
pub fn read(units: &mut &[u16]) -> Option<usize> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let unit = usize::from(*units.split_off_first()?);
        number |= (unit & 0x7fff) << shift;
        if unit < 0x8000 {
            return Some(number);
        }
        shift += 15;
    }
}

/// Moves the sign of a `difference` to its lowest bit, so that a small negative one is a small number.
#[inline(always)]
pub fn zigzag(difference: usize) -> usize {
    difference << 1 ^ ((difference as isize) >> 63) as usize
}

/// The inverse of [`zigzag`].
#[inline(always)]
pub fn unzigzag(number: usize) -> usize {
    number >> 1 ^ (number & 1).wrapping_neg()
}
