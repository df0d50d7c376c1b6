//! Cuts a long run of similar values into blocks by a sample, without measuring all of it.
//!
//! The sample's places depend on the run's length alone, so a guess is as repeatable as a plan.

use std::ops::Range;

use crate::walk::{CHUNK_BYTES, Measure, Source};
use nestra_backend::ALLOCATION_ALIGN;
use nestra_backend::error::Result;

/// A run of fewer blocks is measured in less time than a wrong guess would waste.
const LEAST_CHUNKS: usize = 64;

/// With fewer values in a block, one that is heavier than most overfills it.
const LEAST_PER_CHUNK: usize = 8;

/// The room that a guess adds to its estimate: three standard errors and this share more.
const LEAST_MARGIN: f64 = 1.0 / 32.0;

/// Values that would need more than this share are not similar enough.
const MOST_MARGIN: f64 = 1.0 / 6.0;

/// How to cut a run.
pub(super) struct SizeEstimate {
    pub per_chunk: usize,
    /// The bytes of tail to reserve for each value, margin included.
    pub weight: f64,
    pub tail_align: usize,
}

impl SizeEstimate {
    /// A guess at `values` of `run`, if they are many and alike. The block before them had
    /// `per_chunk`.
    pub fn of<S: Source>(run: &S, values: Range<usize>, per_chunk: usize) -> Result<Option<Self>> {
        let chunks = values.len() / per_chunk;
        if chunks < LEAST_CHUNKS || per_chunk < LEAST_PER_CHUNK {
            return Ok(None);
        }
        let (strata, each) = ((chunks / 16).clamp(32, 128), (per_chunk / 8).min(32));
        let stride = values.len() / strata;
        // A sample may miss the few children that need more alignment than the others.
        let (mut weights, mut tail_align) = (Vec::with_capacity(strata), ALLOCATION_ALIGN);
        for stratum in 0..strata {
            // Not at even steps, which might keep time with a pattern in the data.
            let jitter = (stratum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24) % (stride - each);
            let first = values.start + stratum * stride + jitter;
            let Some(sample) = Measure::whole(run, first..first + each)? else {
                return Ok(None);
            };
            weights.push(sample.tail_bytes as f64 / each as f64);
            tail_align = tail_align.max(sample.tail_align);
        }
        Ok(estimate(&weights).map(|(mean, weight)| Self {
            per_chunk: CHUNK_BYTES / run.element().size.max(mean.ceil() as usize),
            weight,
            tail_align,
        }))
        .map(|estimate| estimate.filter(|estimate| estimate.per_chunk >= LEAST_PER_CHUNK))
    }
}

/// The mean of `weights`, and that with a margin. `None` if they vary too much, or drift.
fn estimate(weights: &[f64]) -> Option<(f64, f64)> {
    let count = weights.len() as f64;
    let mean = weights.iter().sum::<f64>() / count;
    let spread: f64 = weights.iter().map(|x| (x - mean).powi(2)).sum();
    let steps: f64 = weights.windows(2).map(|x| (x[1] - x[0]).powi(2)).sum();
    let margin = mean * LEAST_MARGIN + 3.0 * (spread / (count - 1.0) / count).sqrt();
    // In a random order `steps` is twice `spread`. It is far less if, say, rows are sorted.
    let steady = steps >= 0.75 * spread;
    (steady && margin <= mean * MOST_MARGIN).then_some((mean, mean + margin))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_weights_that_are_alike_and_in_no_order_get_an_estimate() {
        let of =
            |weight: fn(u32) -> u32| estimate(&Vec::from_iter((0..32).map(weight).map(f64::from)));
        assert_eq!(of(|_| 64), Some((64.0, 66.0)));
        let (mean, room) = of(|i| 90 + i % 2 * 20).unwrap();
        assert!(mean == 100.0 && (108.0..109.0).contains(&room));
        assert_eq!(of(|i| 90 + i), None);
        assert_eq!(of(|i| if i == 7 { 1000 } else { 100 }), None);
        assert_eq!(of(|_| 0), Some((0.0, 0.0)));
    }
}
