//! Merges evenly spaced spans, such as the columns of a batch, into one 2-D copy. Each separate
//! copy costs about 3 µs on PCIe.

use super::raii::CopyRegion;
use crate::Span;

/// The largest pitch that the driver accepts.
const MAX_PITCH: u64 = i32::MAX as u64;

/// Returns the copies that together move `spans`, in order.
pub(super) fn regions(mut spans: &[Span]) -> impl Iterator<Item = CopyRegion> {
    std::iter::from_fn(move || {
        let rows;
        (rows, spans) = spans.split_at(mergeable_rows(spans));
        let first = rows.first()?;
        let pitch = rows.get(1).map_or(0, |next| next.address - first.address);
        Some(CopyRegion {
            offset: first.staging.start,
            address: first.address,
            width: first.staging.len(),
            height: rows.len(),
            pitch: pitch as usize,
        })
    })
}

/// Counts the leading spans that can be the rows of one copy. Such spans are equally long, back to
/// back in the staging buffer, and evenly spaced on the device. A list of only two is not merged.
fn mergeable_rows(spans: &[Span]) -> usize {
    let [first, second, _, ..] = spans else {
        return spans.len().min(1);
    };
    let (width, pitch) = (
        first.staging.len(),
        second.address.wrapping_sub(first.address),
    );
    let follows = |pair: &&[Span]| {
        pair[1].staging == (pair[0].staging.end..pair[0].staging.end + width)
            && pair[1].address.wrapping_sub(pair[0].address) == pitch
    };
    match width > 0 && (width as u64..=MAX_PITCH).contains(&pitch) {
        true => 1 + spans.windows(2).take_while(follows).count(),
        false => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_spans_that_are_alike_and_evenly_spaced_are_merged() {
        let height = |spans: &[(u64, usize, usize)]| {
            let span = |&(address, start, end)| Span {
                address,
                staging: start..end,
            };
            mergeable_rows(&spans.iter().map(span).collect::<Vec<_>>())
        };
        assert_eq!(height(&[(0, 0, 8), (50, 8, 16), (100, 16, 24)]), 3);
        assert_eq!(height(&[(0, 0, 8), (50, 8, 16), (101, 16, 24)]), 2);
        assert_eq!(height(&[(0, 0, 8), (50, 8, 16), (100, 16, 20)]), 2);
        assert_eq!(height(&[(0, 0, 8), (50, 9, 17), (100, 17, 25)]), 1);
        assert_eq!(height(&[(100, 0, 8), (50, 8, 16), (0, 16, 24)]), 1);
        assert_eq!(height(&[(0, 0, 8), (1 << 31, 8, 16), (1 << 32, 16, 24)]), 1);
    }
}
