//! Programs in ordinary Burn, and their timing. One process runs one case, so that it starts cold.

mod data;
#[cfg(feature = "vkiln")]
pub mod fused;
mod resnet;
mod tiny;
mod transformer;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use burn::prelude::*;
use burn::tensor::backend::AutodiffBackend;

/// Does one step, and gives a number that depends on all steps so far.
pub type Step<B> = Box<dyn FnMut() -> Tensor<B, 1>>;

/// The value after so many steps is compared between the backends.
const CHECKED_STEPS: usize = 3;
const STEPS_A_WAIT: usize = 5;
const WARM_UP: Duration = Duration::from_millis(1500);
const SAMPLES: usize = 9;

/// Runs the case that the command line names, and prints JSON.
///
/// `open` starts the default device and names its adapter, and `own` makes the cases that only this backend has.
/// `inspect` gets one more round to run.
pub fn main<B: AutodiffBackend>(
    open: fn() -> String,
    own: fn(&str) -> Option<Step<B::InnerBackend>>,
    inspect: fn(&mut dyn FnMut()),
) -> ExitCode {
    let (start, adapter, device) = (Instant::now(), open(), B::Device::default());
    let mut step = match std::env::args().nth(1).as_deref() {
        Some("transformer") => transformer::training::<B>(&device),
        Some("resnet18") => resnet::training::<B, nn::BatchNorm<B>>(&device),
        Some("tiny-chain") => tiny::chain(&device),
        Some("tiny-mixed") => tiny::mixed(&device),
        other => {
            let Some(step) = other.and_then(own) else {
                eprintln!("give one of the cases in tools/bench/README.md");
                return ExitCode::from(2);
            };
            step
        }
    };
    let mut round = |steps: usize| {
        let start = Instant::now();
        let value = (0..steps).map(|_| step()).last().map(Tensor::into_scalar);
        B::sync(&device).expect("the device has failed");
        (start.elapsed().as_secs_f64() / steps as f64, value.map(|value| value.elem::<f64>()))
    };
    round(1);
    let first = start.elapsed().as_secs_f64();
    let (_, value) = round(CHECKED_STEPS - 1);
    if std::env::args().any(|argument| argument == "--value") {
        println!("{}", value.unwrap_or(f64::NAN));
        return ExitCode::SUCCESS;
    }
    round(STEPS_A_WAIT);
    let warming = Instant::now();
    while warming.elapsed() < WARM_UP {
        round(STEPS_A_WAIT);
    }
    let mut samples = [(); SAMPLES].map(|()| round(STEPS_A_WAIT).0);
    samples.sort_by(f64::total_cmp);
    let (backend, seconds) = (B::name(&device), samples[SAMPLES / 2]);
    let report = serde_json::json!({
        "backend": backend, "device": adapter, "first": first, "seconds": seconds, "value": value,
    });
    println!("{report}");
    inspect(&mut || _ = round(STEPS_A_WAIT));
    ExitCode::SUCCESS
}
