//! Rows of one length at a fixed distance.
//!
//! The header is 64-bit words: the address of the first row (null if there is none), the pitch in
//! bytes, and the length along each axis, outermost first. The rows of all planes follow each other.

use super::{LINE_BYTES, natural_align};
use crate::walk::Element;

/// The size of the header of an array with `rank` axes.
pub const fn header_bytes(rank: usize) -> usize {
    16 + 8 * rank
}

/// A row of `columns` cells with its padding: the size is the pitch. Overflow saturates.
///
/// Rows start on a line, or else on the largest power of two that does not double them. The pitch
/// is a whole number of cells, as cuBLAS needs. It is never zero, so that rows without columns take
/// device memory too, and a download can bound their number.
pub fn row(cell: Element, columns: usize) -> Element {
    let columns = columns.max(1);
    let mut step = LINE_BYTES / natural_align(cell.size);
    while step / 2 >= columns {
        step /= 2;
    }
    let stride = columns.div_ceil(step).saturating_mul(step);
    let size = stride.saturating_mul(cell.size);
    Element {
        size,
        align: natural_align(size).max(cell.align),
        branch: cell.branch,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_aligned_as_far_as_that_does_not_double_them() {
        let pitch = |size, columns| row(Element::leaf(size, 1), columns).size;
        let floats = [0, 1, 3, 7, 16, 17, 33, 1000].map(|columns| pitch(4, columns));
        assert_eq!(floats, [4, 4, 16, 32, 64, 128, 256, 4096]);
        assert_eq!(pitch(12, 100), 1536);
        assert_eq!(pitch(4, usize::MAX), usize::MAX);
        for (size, columns) in (1..300).flat_map(|size| (1..300).map(move |n| (size, n))) {
            let pitch = pitch(size, columns);
            assert!(pitch % size == 0 && (size * columns..2 * size * columns).contains(&pitch));
            assert!(columns < LINE_BYTES || pitch % LINE_BYTES == 0);
        }
    }
}
