//! Wall-clock timing.

use std::time::{Duration, Instant};

use vkiln::{Context, Result};

/// How long a case is warmed up, and how long it is sampled at least.
#[derive(Clone, Copy)]
pub struct Pace(Duration, Duration);

impl Pace {
    /// An idle card lowers its clocks, and needs about a second under load to raise them.
    pub const THOROUGH: Self = Self(Duration::from_secs(1), Duration::from_millis(200));
    /// For a long list of cases, between which the card has no time to cool.
    pub const BRISK: Self = Self(Duration::from_millis(150), Duration::from_millis(50));
}

const MIN_SAMPLES: usize = 9;

pub struct Timing {
    /// The median wall time of one launch, with its share of the wait.
    pub seconds: f64,
    /// What the driver was asked for during the timed loop. A steady loop asks for nothing.
    pub driver_allocations: u64,
}

/// Times rounds of `launches` calls of `launch` and one wait.
pub fn time(
    context: &Context,
    Pace(warm_up, min_sampling): Pace,
    launches: usize,
    mut launch: impl FnMut() -> Result<()>,
) -> Result<Timing> {
    let mut round = || {
        let start = Instant::now();
        (0..launches).try_for_each(|_| launch())?;
        context.synchronize().map(|()| start.elapsed())
    };
    // The card is idle while the first round compiles its pipelines, so that does not warm it.
    round()?;
    let warming = Instant::now();
    while warming.elapsed() < warm_up {
        round()?;
    }

    let allocations = context.memory_stats().driver_allocations;
    let (sampling, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < MIN_SAMPLES || sampling.elapsed() < min_sampling {
        samples.push(round()?);
    }
    samples.sort_unstable();
    Ok(Timing {
        seconds: samples[samples.len() / 2].as_secs_f64() / launches as f64,
        driver_allocations: context.memory_stats().driver_allocations - allocations,
    })
}
