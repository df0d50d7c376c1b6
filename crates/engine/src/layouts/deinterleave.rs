//! The way back from [`interleave`](super::interleave): deals a tile of 4-byte elements out to its rows with
//! vector instructions. Masked stores leave out the padding, so no row's end costs a branch.

use std::ops::Range;

use super::interleave::RowPointer;

/// Overwrites what `lanes` have of `levels` from `tile`, which is those levels of `width` cells.
/// False means that nothing was done, since the tile or the processor does not suit.
///
/// # Safety
/// Each lane's elements in `levels` can be written.
#[inline]
pub unsafe fn words(lanes: &[RowPointer], width: usize, levels: Range<usize>, tile: &[u8]) -> bool {
    assert!(lanes.len() <= width && tile.len() == levels.len() * width * 4);
    #[cfg(target_arch = "x86_64")]
    if width.is_multiple_of(4) && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2, `tile` has its size, and the caller vouches for the rows.
        unsafe { avx2(lanes, width, levels, tile) };
        return true;
    }
    false
}

/// # Safety
/// As for [`words`], whose assertion holds, and `width` is a multiple of 4.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn avx2(lanes: &[RowPointer], width: usize, levels: Range<usize>, tile: &[u8]) {
    use std::arch::x86_64::*;

    let steps = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    for (quad, four) in lanes.chunks(4).enumerate() {
        let longest = four.iter().map(|lane| lane.1).fold(0, usize::max);
        for level in (levels.start..levels.end.min(longest)).step_by(8) {
            // The last level stands in for those after it, which the masks leave out.
            let load = |index: usize| {
                let own = (level + index).min(levels.end - 1) - levels.start;
                // SAFETY: the level is one of `levels`, and the four lanes are inside it.
                unsafe { _mm_loadu_si128(tile.as_ptr().add((own * width + 4 * quad) * 4).cast()) }
            };
            let pair = |index: usize| _mm256_set_m128i(load(index + 4), load(index));
            let eights = super::interleave::transpose([pair(0), pair(1), pair(2), pair(3)]);
            for (&(start, len), eight) in four.iter().zip(eights) {
                let left = len.min(levels.end).saturating_sub(level).min(8);
                let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(left as i32), steps);
                // SAFETY: the mask leaves out what lies past the row's end, or past `levels`.
                unsafe {
                    _mm256_maskstore_epi32(start.wrapping_add(4 * level).cast(), mask, eight)
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_gets_its_cells_of_the_levels_and_nothing_else() {
        for (filled, width) in [(3, 4), (8, 8), (9, 16), (32, 32)] {
            for levels in [0..1, 0..8, 3..76, 70..150] {
                let len = |lane: usize| 150 - lane * 7 % 151;
                let mut rows = vec![[0u32; 160]; filled];
                let lanes = rows.iter_mut().enumerate();
                let lanes =
                    Vec::from_iter(lanes.map(|(at, row)| (row.as_mut_ptr().cast(), len(at))));
                let cell = |j: usize, lane: usize| (j * width + lane + 1) as u32;
                let tile = levels
                    .clone()
                    .flat_map(|j| (0..width).map(move |lane| cell(j, lane)));
                let tile = Vec::from_iter(tile);
                // SAFETY: the lanes lie in `rows`.
                if !unsafe { words(&lanes, width, levels.clone(), bytemuck::cast_slice(&tile)) } {
                    return;
                }
                for (lane, row) in rows.into_iter().enumerate() {
                    let written = |j: usize| levels.contains(&j) && j < len(lane);
                    assert_eq!(
                        row,
                        std::array::from_fn(|j| cell(j, lane) * u32::from(written(j)))
                    );
                }
            }
        }
    }
}
