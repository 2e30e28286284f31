//! Wall-clock timing.

use std::time::{Duration, Instant};

use anyhow::Result;

/// An idle card lowers its clocks and needs about this long under load to raise them.
const WARM_UP: Duration = Duration::from_secs(1);
const MIN_SAMPLING: Duration = Duration::from_millis(200);
const MIN_SAMPLES: usize = 9;

/// The median seconds for one unit, where each call of `work` does `units` and waits for them.
pub fn median_seconds(units: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    // The first call may compile or allocate, during which the card is idle.
    work()?;
    let warming = Instant::now();
    while warming.elapsed() < WARM_UP {
        work()?;
    }
    let mut samples = Vec::new();
    let sampling = Instant::now();
    while samples.len() < MIN_SAMPLES || sampling.elapsed() < MIN_SAMPLING {
        let start = Instant::now();
        work()?;
        samples.push(start.elapsed());
    }
    samples.sort_unstable();
    Ok(samples[samples.len() / 2].as_secs_f64() / units as f64)
}
