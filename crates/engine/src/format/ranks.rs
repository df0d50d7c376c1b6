//! Sorts the short rows of an interleaved group by length, with vector instructions.
//!
//! Invariant: the AVX2 version runs only after the processor has been checked for AVX2.

#![allow(unsafe_code)]

/// Returns the position of each row in the sorted group, for rows that are all short. Comparing all
/// pairs takes a few vector instructions for each row, and a fraction of the time of a sort.
#[inline]
pub(super) fn ranks<const ROWS: usize>(lens: [i16; ROWS]) -> [i16; ROWS] {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn avx2<const ROWS: usize>(lens: [i16; ROWS]) -> [i16; ROWS] {
            compare_all(lens)
        }
        // SAFETY: the processor has AVX2.
        return unsafe { avx2(lens) };
    }
    compare_all(lens)
}

#[inline(always)]
fn compare_all<const ROWS: usize>(lens: [i16; ROWS]) -> [i16; ROWS] {
    let keys: [i16; ROWS] = std::array::from_fn(|row| lens[row] * ROWS as i16 - row as i16);
    let mut ranks = [0i16; ROWS];
    for &other in &keys {
        // Without the barrier the compiler vectorises this loop in place of the inner one.
        let other = std::hint::black_box(other);
        for (rank, &key) in ranks.iter_mut().zip(&keys) {
            *rank = rank.wrapping_add(i16::from(other > key));
        }
    }
    ranks
}
