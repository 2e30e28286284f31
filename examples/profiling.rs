//! Times a few operators: each dispatch with its label and sizes, a table, and a Chrome trace.
//!
//! ```sh
//! cargo run --example profiling -- trace.json    # open it in Perfetto or chrome://tracing
//! ```

use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use vkiln::{Profile, Tensor, label};

const ROWS: usize = 96;
const DEPTH: usize = 64;

fn main() -> Result<()> {
    let path = env::args_os().nth(1).map(PathBuf::from);
    let path = path.unwrap_or_else(|| env::temp_dir().join("vkiln-trace.json"));
    let context = vkiln::context()?;
    println!("device: {}\n", context.adapter().name());

    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<f32> = (0..ROWS * DEPTH).map(|_| 2.0 * rng.f32() - 1.0).collect();
    let upload = || Tensor::from_slice(&context, &values, [ROWS, DEPTH]);
    // Some drivers finish compiling a kernel in its first run, which would count as its time.
    attention(&upload()?)?;
    context.flush()?;

    context.start_profiling()?;
    let result = attention(&upload()?)?.to_vec::<f32>()?;
    let profile = context.stop_profiling()?;

    print_entries(&profile);
    println!("\n{profile}\n");
    profile.save_chrome_trace(&path)?;
    println!("trace: {}", path.display());

    for (i, (got, expected)) in result.into_iter().zip(on_host(&values)).enumerate() {
        ensure!((got - expected).abs() < 1e-4, "value {i} is {got}, not {expected}");
    }
    println!("the result matches the host's");
    Ok(())
}

/// Each row becomes a mean of all rows, weighted by their likeness to it.
fn attention(x: &Tensor) -> vkiln::Result<Tensor> {
    // A label lasts as long as its guard, and nests in those that are open.
    let _outer = label("attention");
    let weights = {
        let _inner = label("weights");
        x.matmul(&x.t()?)?.div((DEPTH as f32).sqrt())?.softmax(-1)?
    };
    let _inner = label("mix");
    weights.matmul(x)
}

fn print_entries(profile: &Profile) {
    let print = |[name, label, global, local, time]: [&str; 5]| {
        println!("{name:<14}{label:<19}{global:<15}{local:<13}{time:>10}");
    };
    print(["operation", "label", "global size", "local size", "GPU time"]);
    // Copies have no sizes, and some queues have no timestamps.
    let size = |size: Option<[u32; 3]>| size.map_or("-".into(), |size| format!("{size:?}"));
    for entry in profile.entries() {
        let (global, local) = (size(entry.global_size()), size(entry.local_size()));
        let time = entry.duration().map_or("-".into(), |time| format!("{time:.1?}"));
        print([entry.name(), entry.label().unwrap_or("-"), &global, &local, &time]);
    }
}

fn on_host(x: &[f32]) -> Vec<f32> {
    let rows = || x.chunks(DEPTH);
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let attend = |query: &[f32]| {
        let scores = rows().map(|key| dot(query, key) / (DEPTH as f32).sqrt());
        let weights: Vec<f32> = scores.map(f32::exp).collect();
        let total: f32 = weights.iter().sum();
        (0..DEPTH).map(move |d| rows().zip(&weights).map(|(row, w)| row[d] * w / total).sum())
    };
    rows().flat_map(attend).collect()
}
