//! Eight threads record operators on their own streams, sharing one read-only input.
//!
//! It prints how the rate of recording scales from one thread, and then shows that a long run
//! leaves memory level.
//!
//! ```sh
//! cargo run --release --example threads -- 10000000    # operators in the long run
//! ```

use std::sync::Barrier;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Context as _, Result, ensure};
use vkiln::{AdapterKind, StreamKind, Tensor};

const THREADS: usize = 8;
/// An `f32` counts exactly up to here.
const MAX_COUNT: usize = 1 << 24;

/// Has each of `threads` add `ones` up `count` times, and returns the operators recorded a second.
fn count_up(ones: &Tensor, threads: usize, count: usize) -> Result<f64> {
    let context = ones.context();
    let streams = (0..threads).map(|_| context.stream(StreamKind::Compute));
    let (streams, ready) = (streams.collect::<Result<Vec<_>, _>>()?, Barrier::new(threads));
    let work = || {
        ready.wait();
        let start = Instant::now();
        let sum = (0..count).try_fold(ones.clone(), |sum, _| sum.add(ones))?;
        anyhow::Ok((start, Instant::now(), sum))
    };
    let runs = thread::scope(|scope| {
        let workers: Vec<_> =
            streams.iter().map(|stream| scope.spawn(|| stream.scope(work))).collect();
        workers
            .into_iter()
            .map(|worker| worker.join().expect("no panic"))
            .collect::<Result<Vec<_>>>()
    })?;
    for (.., sum) in &runs {
        ensure!(sum.to_vec::<f32>()?.iter().all(|&x| x == (count + 1) as f32), "a sum is wrong");
    }
    let start = runs.iter().map(|run| run.0).min().context("no threads")?;
    let end = runs.iter().map(|run| run.1).max().context("no threads")?;
    Ok((threads * count) as f64 / (end - start).as_secs_f64())
}

/// The process's resident memory, where the system tells it.
fn resident_memory() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or("unknown").trim().into()
}

fn main() -> Result<()> {
    let context = vkiln::context()?;
    println!("device: {}", context.adapter().name());
    let software = context.adapter().kind() == AdapterKind::Software;
    // A burst is short enough to fit in flight, so that the host is timed and not the device.
    let (burst, bursts, long_run) = if software { (100, 3, 4000) } else { (3000, 41, 1_000_000) };
    let long_run = env::args().nth(1).map_or(Ok(long_run), |text| text.parse::<usize>());
    let per_stage = long_run.context("the argument is a number of operators")? / 5 / THREADS;
    ensure!(per_stage < MAX_COUNT, "at most {} operators", 5 * THREADS * MAX_COUNT - 1);
    let ones = Tensor::full(&context, [1024], 1.0f32)?;

    let median_rate = |threads| {
        let mut rates =
            (0..bursts).map(|_| count_up(&ones, threads, burst)).collect::<Result<Vec<_>>>()?;
        rates.sort_by(f64::total_cmp);
        anyhow::Ok(rates[bursts / 2])
    };
    let (one, many) = (median_rate(1)?, median_rate(THREADS)?);
    println!("1 thread:  {one:>10.0} operators/s");
    println!("{THREADS} threads: {many:>10.0} operators/s, {:.2} times as many", many / one);

    println!(
        "\n{:>10} {:>14} {:>18} {:>14}",
        "operators", "driver bytes", "driver allocations", "resident"
    );
    for stage in 1..=5 {
        count_up(&ones, THREADS, per_stage)?;
        let (done, stats) = (stage * per_stage * THREADS, context.memory_stats());
        let (bytes, allocations) = (stats.driver_bytes, stats.driver_allocations);
        println!("{done:>10} {bytes:>14} {allocations:>18} {:>14}", resident_memory());
    }
    Ok(())
}
