//! `vkiln report`: one file on the system, the device, the selftest and a benchmark, for a bug report.
//!
//! This process never loads a driver. Other commands do the work, each in a child process.

mod child;
mod privacy;
mod system;
mod tally;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use vkiln_selftest::Suite;

use crate::console::{self, note, print};
use crate::failure::{Failure, Result};
use crate::file::{self, Claims};
use crate::filter::Filter;
use crate::{DeviceChoice, bench};
use child::End;
use privacy::Privacy;
use tally::Tally;

/// The runtime's costs, the memory's speed, and the kernels that decide a model's time.
const BENCHMARKS: &str = "dispatch-chain,round-trip,upload,download,add-f32,softmax-f32,\
    matvec-f16,matmul-f16,matmul-f32,conv-f16,attention-f16";
const FIRST_LINE: &str = "== vkiln report ==";
const INFO_TIME: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// The text file to write. It replaces only another report
    #[arg(default_value = "vkiln-report.txt")]
    file: PathBuf,
    /// The selftest's cases, as `vkiln selftest` takes them [default: all]
    #[arg(long, value_name = "FILTER")]
    selftest: Option<String>,
    /// The benchmark's cases, as `vkiln bench` takes them [default: a short list]
    #[arg(long, value_name = "FILTER")]
    bench: Option<String>,
    /// Stop the selftest after this long, and the benchmark after a third of it
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    time_limit: u32,
}

/// What came of one command.
struct Part {
    title: &'static str,
    lines: Vec<String>,
    /// A few words on how it ended.
    verdict: String,
    failed: bool,
    /// Whether it ran out of time. That is no failure, since a slow device does it too.
    stopped: bool,
}

pub fn run(arguments: &Arguments, device: &DeviceChoice) -> Result<()> {
    let selftest_filter = arguments.selftest.as_deref().unwrap_or_default();
    let bench_filter = arguments.bench.as_deref().unwrap_or(BENCHMARKS);
    let cases =
        crate::selftest::select(&Suite::new(), &Filter::new(Some(selftest_filter)))?.count();
    bench::check_filter(&Filter::new(Some(bench_filter)))?;
    if file::would_replace_other(&arguments.file, FIRST_LINE.as_bytes()) {
        let name = arguments.file.display();
        return Err(Failure::Usage(format!("{name} is not a report, so it is not replaced")));
    }
    Claims::default().output(&arguments.file)?;

    let limit = Duration::from_secs(arguments.time_limit.into());
    let mut parts = vec![devices(device)];
    if !parts[0].failed {
        // The benchmark comes first, because the selftest is likelier to upset a faulty driver.
        parts.push(benchmark(device, bench_filter, limit / 3));
        parts.push(selftest(device, selftest_filter, cases, limit));
    }

    let verdicts = Vec::from_iter(parts.iter().map(|p| format!("{:<12}{}", p.title, p.verdict)));
    let mut lines = [vec![FIRST_LINE.into()], system::lines(), verdicts.clone()].concat();
    for Part { title, lines: own, .. } in &parts {
        lines.extend([String::new(), format!("== {title} ==")].into_iter().chain(own.clone()));
    }
    let privacy = Privacy::of_user();
    file::write(&arguments.file, |out| {
        lines.iter().try_for_each(|line| writeln!(out, "{}", console::escaped(privacy.hide(line))))
    })?;
    verdicts.iter().try_for_each(print)?;
    print(format_args!("wrote {}", arguments.file.display()))?;
    if parts.iter().any(|part| part.failed) { Err(Failure::Silent) } else { Ok(()) }
}

fn devices(device: &DeviceChoice) -> Part {
    let mut part = run_part("devices", device, &["info"], INFO_TIME, |_| true);
    part.failed |= part.stopped;
    if part.failed {
        part.verdict += ", so nothing else was run";
    }
    part
}

fn benchmark(device: &DeviceChoice, filter: &str, limit: Duration) -> Part {
    let show = |line: &str| {
        note(format_args!("  {line}"));
        true
    };
    run_part("benchmark", device, &["bench", "--", filter], limit, show)
}

fn selftest(device: &DeviceChoice, filter: &str, cases: usize, limit: Duration) -> Part {
    let (bar, mut tally) = (console::progress(cases), Tally::default());
    let follow = |line: &str| {
        let is_kept = tally.note(line);
        bar.set_position(tally.started() as u64);
        if is_kept && !line.starts_with("FAILED ") {
            bar.suspend(|| note(format_args!("  {line}")));
        }
        is_kept
    };
    let mut part =
        run_part("selftest", device, &["selftest", "--verbose", "--", filter], limit, follow);
    part.lines.extend(tally.loose_ends());
    part.verdict += &format!(": of {cases} cases, {}", tally.summary());
    part.failed |= tally.failed() > 0;
    part
}

/// Runs this program with `arguments`, and keeps the lines that `keeps` accepts.
fn run_part(
    title: &'static str,
    device: &DeviceChoice,
    arguments: &[&str],
    limit: Duration,
    mut keeps: impl FnMut(&str) -> bool,
) -> Part {
    note(format_args!("{title}, for at most {limit:.0?}"));
    let mut lines = Vec::new();
    let end = std::env::current_exe().map_or_else(End::NotRun, |program| {
        let mut command = Command::new(program);
        command.args(device.0.iter().map(|choice| format!("--device={choice}"))).args(arguments);
        child::run(command, limit, |line| lines.extend(keeps(&line).then_some(line)))
    });
    let stopped = matches!(end, End::Stopped(_));
    let (verdict, failed) = match end {
        End::Exited(status) if status.success() => ("ok".into(), false),
        End::Exited(status) if matches!(status.code(), Some(1 | 2)) => ("failed".into(), true),
        End::Exited(status) => (format!("crashed ({status})"), true),
        End::Stopped(limit) => (format!("stopped after {limit:.0?}"), false),
        End::NotRun(error) => (format!("could not be run ({error})"), true),
    };
    Part { title, lines, verdict, failed, stopped }
}
