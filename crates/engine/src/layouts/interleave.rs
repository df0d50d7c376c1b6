//! Interleaves rows of 4-byte elements with vector instructions. Masked loads give the padding,
//! so no row's end costs a branch.

use std::ops::Range;

#[cfg(target_arch = "x86_64")]
use crate::walk::memory::prefetch_child;

/// The start of a row, and its number of elements.
pub type RowPointer = (*mut u8, usize);

/// Fills `out` with the `levels` of a tile of `width` whose first `lanes` have rows, padding
/// included. False means that nothing was done, since the tile or the processor does not suit.
///
/// # Safety
/// Each lane's elements can be read.
#[inline]
pub unsafe fn words(
    lanes: &[RowPointer],
    width: usize,
    levels: Range<usize>,
    out: &mut [u8],
) -> bool {
    assert!(!lanes.is_empty() && out.len() == levels.len() * width * 4);
    #[cfg(target_arch = "x86_64")]
    if width.is_multiple_of(4) && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2, `out` has its size, and the caller vouches for the rows.
        unsafe { avx2(lanes, width, levels, out) };
        return true;
    }
    false
}

/// The levels that are filled for all lanes before the next. They stay in the first cache.
#[cfg(target_arch = "x86_64")]
const BAND: usize = 64;

/// # Safety
/// As for [`words`], whose assertion holds, and `width` is a multiple of 4.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn avx2(lanes: &[RowPointer], width: usize, levels: Range<usize>, out: &mut [u8]) {
    use std::arch::x86_64::*;

    let steps = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    for band in levels.clone().step_by(BAND) {
        let depth = BAND.min(levels.end - band);
        let is_full = |lane: &RowPointer| lane.1 >= band + BAND;
        if depth == BAND
            && width.is_multiple_of(8)
            && lanes.len() == width
            && lanes.iter().all(is_full)
        {
            let out = &mut out[(band - levels.start) * width * 4..][..BAND * width * 4];
            // SAFETY: every lane has these levels.
            unsafe { full_band(lanes, band, out) };
            continue;
        }
        for first in (0..width).step_by(4) {
            let mut four = [(lanes[0].0, 0); 4];
            for (own, &(start, len)) in four.iter_mut().zip(lanes.iter().skip(first)) {
                let (start, left) = (start.wrapping_add(4 * band), len.saturating_sub(band));
                if left > BAND {
                    prefetch_child(start.wrapping_add(4 * BAND), 4 * BAND);
                }
                *own = (start, left.min(BAND) as i32);
            }
            for level in (0..depth).step_by(8) {
                let mut eights = [steps; 4];
                for (eight, &(start, left)) in eights.iter_mut().zip(&four) {
                    let from = start.wrapping_add(4 * level).cast();
                    let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(left - level as i32), steps);
                    // SAFETY: the mask leaves out what lies past the row's end.
                    *eight = unsafe { _mm256_maskload_epi32(from, mask) };
                }
                // Each has one level in its low half, and the fourth after that in its high one.
                let pairs = transpose(eights);
                let at = ((band - levels.start + level) * width + first) * 4;
                let to = out.as_mut_ptr().wrapping_add(at);
                for index in 0..8 {
                    if level + index == depth {
                        break;
                    }
                    let cells = match index {
                        0..4 => _mm256_castsi256_si128(pairs[index]),
                        _ => _mm256_extracti128_si256::<1>(pairs[index - 4]),
                    };
                    // SAFETY: the level is one of `levels`, and the four lanes are inside it.
                    unsafe { _mm_storeu_si128(to.add(index * width * 4).cast(), cells) };
                }
            }
        }
    }
}

/// Fills `out` with a band from the level `first` on, which has no padding. Without masks it can take
/// eight lanes at once.
///
/// # Safety
/// Each lane has those levels, there is a multiple of 8 lanes, and `out` has the size of the band.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn full_band(lanes: &[RowPointer], first: usize, out: &mut [u8]) {
    use std::arch::x86_64::*;

    /// The elements in a cache line.
    const LINE: usize = 16;

    let (step, out) = (lanes.len() * 4, out.as_mut_ptr());
    for line in (0..BAND).step_by(LINE) {
        for (number, eight) in lanes.as_chunks::<8>().0.iter().enumerate() {
            let at = |lane: usize, level: usize| eight[lane].0.wrapping_add(4 * (first + level));
            (0..8).for_each(|lane| prefetch_child(at(lane, line + BAND), 1));
            for level in (line..line + LINE).step_by(4) {
                // SAFETY: both lanes have the four levels.
                let load = |lane: usize| unsafe {
                    _mm256_loadu2_m128i(at(lane + 4, level).cast(), at(lane, level).cast())
                };
                let levels = transpose([load(0), load(1), load(2), load(3)]);
                for (level, cells) in (level..).zip(levels) {
                    // SAFETY: the level is in the band, and the eight lanes are inside it.
                    unsafe {
                        _mm256_storeu_si256(out.add(level * step + 32 * number).cast(), cells)
                    };
                }
            }
        }
    }
}

/// Transposes the 4 × 4 words of the low halves, and those of the high halves.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn transpose(
    [a, b, c, d]: [std::arch::x86_64::__m256i; 4],
) -> [std::arch::x86_64::__m256i; 4] {
    use std::arch::x86_64::*;

    let (ab, cd) = (_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
    let (ba, dc) = (_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d));
    [
        _mm256_unpacklo_epi64(ab, cd),
        _mm256_unpackhi_epi64(ab, cd),
        _mm256_unpacklo_epi64(ba, dc),
        _mm256_unpackhi_epi64(ba, dc),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cell_is_its_row_s_element_or_zero() {
        // All lanes are full at first, and then end one by one.
        let row = |lane: u32| Vec::from_iter((1..=290 - lane * 7 % 151).map(|j| lane << 16 | j));
        let rows = Vec::from_iter((0..32).map(row));
        let lanes = Vec::from_iter(
            rows.iter()
                .map(|row| (row.as_ptr().cast_mut().cast(), row.len())),
        );
        for (filled, width) in [(3, 4), (8, 8), (9, 16), (32, 32)] {
            for levels in [0..1, 0..8, 3..76, 70..290, 143..216] {
                let mut out = vec![!0u32; levels.len() * width];
                let bytes = bytemuck::cast_slice_mut(&mut out);
                // SAFETY: the lanes are those of `rows`.
                if !unsafe { words(&lanes[..filled], width, levels.clone(), bytes) } {
                    return;
                }
                let cell = |j, lane| Some(*rows[..filled].get::<usize>(lane)?.get::<usize>(j)?);
                let cells = levels.flat_map(|j| (0..width).map(move |lane| cell(j, lane)));
                assert!(cells.map(Option::unwrap_or_default).eq(out));
            }
        }
    }
}
