//! The one way in which everything is timed.

use std::time::Instant;

use anyhow::Result;

/// Untimed runs before the timed ones.
const WARM_UPS: u32 = 2;

/// The time of one call in milliseconds. Its result is dropped after the clock has stopped.
pub fn once<T>(call: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    let _result = call()?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

/// The median of `runs` warm calls, back to back.
pub fn median<T>(runs: u32, mut call: impl FnMut() -> Result<T>) -> Result<f64> {
    let times = (0..WARM_UPS + runs).map(|_| once(&mut call));
    Ok(middle(
        times
            .collect::<Result<Vec<_>>>()?
            .split_off(WARM_UPS as usize),
    ))
}

/// The median of some times.
pub fn middle(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
