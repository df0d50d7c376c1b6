//! Estimates from a sample how to cut a long run of similar values into chunks.
//!
//! The sample's positions depend only on the run's length, so an estimate is as repeatable as an
//! exact plan.

use std::ops::Range;

use nestra_backend::ALLOCATION_ALIGN;
use nestra_backend::error::Result;

use crate::walk::{CHUNK_BYTES, Measure, Source};

/// A run of fewer chunks is measured in less time than a wrong estimate would waste.
const LEAST_CHUNKS: usize = 64;

/// With fewer values in a chunk, one unusually large value would overfill it.
const LEAST_PER_CHUNK: usize = 8;

/// An estimate is raised by three standard errors, and by this share of the mean.
const LEAST_MARGIN: f64 = 1.0 / 32.0;

/// If the margin would exceed this share of the mean, the values vary too much for an estimate.
const MOST_MARGIN: f64 = 1.0 / 6.0;

/// How to cut a run into chunks.
pub(super) struct SizeEstimate {
    pub per_chunk: usize,
    /// The bytes of out-of-line data to reserve for each value, margin included.
    pub weight: f64,
    pub out_of_line_align: usize,
}

impl SizeEstimate {
    /// Estimates the `values` of `run`, if they are many and alike. The chunk before them had
    /// `per_chunk` values.
    pub fn of<S: Source>(run: &S, values: Range<usize>, per_chunk: usize) -> Result<Option<Self>> {
        let chunks = values.len() / per_chunk;
        // Scratch is not sent, so there is no copy that its measuring could overlap.
        if chunks < LEAST_CHUNKS || per_chunk < LEAST_PER_CHUNK || run.has_only_scratch() {
            return Ok(None);
        }
        let (strata, each) = ((chunks / 16).clamp(32, 128), (per_chunk / 8).min(32));
        let stride = values.len() / strata;
        // A sample may miss the few children that need more alignment than the others.
        let (mut weights, mut out_of_line_align) = (Vec::with_capacity(strata), ALLOCATION_ALIGN);
        for stratum in 0..strata {
            // Evenly spaced samples might coincide with a periodic pattern in the data.
            let jitter = (stratum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24) % (stride - each);
            let first = values.start + stratum * stride + jitter;
            let Some(sample) = Measure::whole(run, first..first + each)? else {
                return Ok(None);
            };
            weights.push(sample.out_of_line_bytes as f64 / each as f64);
            out_of_line_align = out_of_line_align.max(sample.out_of_line_align);
        }
        Ok(estimate(&weights).map(|(mean, weight)| Self {
            per_chunk: CHUNK_BYTES / run.element().size.max(mean.ceil() as usize),
            weight,
            out_of_line_align,
        }))
        .map(|estimate| estimate.filter(|estimate| estimate.per_chunk >= LEAST_PER_CHUNK))
    }
}

/// Returns the mean of `weights`, without and with a margin. Returns `None` if the weights vary too
/// much, or follow a trend.
fn estimate(weights: &[f64]) -> Option<(f64, f64)> {
    let count = weights.len() as f64;
    let mean = weights.iter().sum::<f64>() / count;
    let spread: f64 = weights.iter().map(|x| (x - mean).powi(2)).sum();
    let steps: f64 = weights.windows(2).map(|x| (x[1] - x[0]).powi(2)).sum();
    let margin = mean * LEAST_MARGIN + 3.0 * (spread / (count - 1.0) / count).sqrt();
    // In a random order, `steps` is about twice `spread`. It is far less if, say, the rows are
    // sorted by length.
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
        let (mean, with_margin) = of(|i| 90 + i % 2 * 20).unwrap();
        assert!(mean == 100.0 && (108.0..109.0).contains(&with_margin));
        assert_eq!(of(|i| 90 + i), None);
        assert_eq!(of(|i| if i == 7 { 1000 } else { 100 }), None);
        assert_eq!(of(|_| 0), Some((0.0, 0.0)));
    }
}
