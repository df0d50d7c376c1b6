//! Copies short rows with the masked loads and stores of AVX-512.
//!
//! `memcpy` branches on the length, and rows of mixed lengths make the processor guess most of those
//! branches wrong. A masked copy takes the same instructions for every length.
//!
//! Invariant: a masked load or store touches only the bytes whose bits are set, and cannot fault on the
//! others.

#![allow(unsafe_code)]

/// The longest row that is copied without `memcpy`.
pub(super) const MAX_BYTES: usize = 256;

/// Proof that the processor has the instructions.
#[derive(Clone, Copy)]
pub(super) struct MaskedCopy(());

impl MaskedCopy {
    /// Older processors with AVX-512 lower their clock for it. Those lack VBMI2.
    #[inline(always)]
    pub fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("avx512bw") {
            return Some(Self(()));
        }
        None
    }

    /// `to.copy_from_slice(from)`.
    #[inline(always)]
    pub fn copy(self, to: &mut [u8], from: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        if from.len() <= MAX_BYTES && to.len() == from.len() {
            /// Row `n` has its first `n` bits set.
            static MASKS: [[u64; 4]; MAX_BYTES + 1] = {
                let (mut masks, mut bit) = ([[0; 4]; MAX_BYTES + 1], 0);
                while bit < MAX_BYTES {
                    masks[bit + 1] = masks[bit];
                    masks[bit + 1][bit / 64] |= 1 << (bit % 64);
                    bit += 1;
                }
                masks
            };
            // SAFETY: `self` proves that the instructions exist. The masks select exactly the bytes of
            // the two slices, so by the invariant nothing else is touched.
            return unsafe {
                std::arch::asm!(
                    ".irp part, 0, 1, 2, 3",
                    "kmovq k1, [{masks} + 8 * \\part]",
                    "vmovdqu8 zmm16 {{k1}} {{z}}, [{from} + 64 * \\part]",
                    "vmovdqu8 [{to} + 64 * \\part] {{k1}}, zmm16",
                    ".endr",
                    masks = in(reg) &MASKS[from.len()],
                    from = in(reg) from.as_ptr(),
                    to = in(reg) to.as_mut_ptr(),
                    out("k1") _,
                    out("zmm16") _,
                    options(nostack, preserves_flags),
                );
            };
        }
        to.copy_from_slice(from);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_masked_copy_writes_exactly_its_bytes() {
        let from = Vec::from_iter((0..400).map(|at| (at % 255 + 1) as u8));
        for (start, len) in (0..64).flat_map(|start| (0..300).map(move |len| (start, len))) {
            let (mut to, mut expected) = ([0; 700], [0; 700]);
            // Without the instructions, this checks the copy that is used instead.
            match MaskedCopy::detect() {
                Some(masked) => masked.copy(&mut to[start..][..len], &from[3..][..len]),
                None => super::super::memory::copy(&mut to[start..][..len], &from[3..][..len]),
            }
            expected[start..][..len].copy_from_slice(&from[3..][..len]);
            assert_eq!(to, expected);
        }
    }
}
