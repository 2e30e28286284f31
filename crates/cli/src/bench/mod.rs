//! `vkiln bench`: times each case through the public API, and checks what it computed.

mod cases;
mod data;
mod fields;
mod models;
mod photos;
mod shapes;
mod timing;

use serde_json::{Value, json};
use vkiln::{AdapterKind, Context};

use crate::console::{self, print};
use crate::failure::{Failure, Result};
use crate::file::Claims;
use crate::filter::Filter;
use crate::{DeviceChoice, profiling};
use cases::{Case, Measurement, Rate, Sizes};

#[derive(clap::Args)]
pub struct Arguments {
    /// Run only the cases whose names contain one of these comma-separated words; or MODEL.gguf, to time that
    filter: Option<String>,
    /// Run the long list of awkward shapes in place of the usual cases
    #[arg(long)]
    awkward: bool,
    /// Also run the models that tools/bench/torch_models.py has exported into this folder
    #[arg(long, value_name = "DIR")]
    models: Option<std::path::PathBuf>,
    /// Tune each case first, and keep the results in the cache folder
    #[arg(long)]
    tune: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    profiling: profiling::Options,
}

fn select<'a>(all: &'a [Case], filter: &Filter) -> Result<Vec<&'a Case>> {
    let cases: Vec<_> = all.iter().filter(|case| filter.takes(&case.name)).collect();
    if cases.is_empty() {
        return Err(filter.no_match(&all.iter().map(|case| &*case.name).collect::<Vec<_>>()));
    }
    Ok(cases)
}

/// A usage error if `filter` takes none of the usual cases.
pub fn check_filter(filter: &Filter) -> Result<()> {
    select(&cases::usual(), filter).map(drop)
}

pub fn run(arguments: &Arguments, device: &DeviceChoice) -> Result<()> {
    if let Some(model) =
        arguments.filter.as_deref().filter(|name| name.to_lowercase().ends_with(".gguf"))
    {
        if arguments.awkward || arguments.models.is_some() {
            return Err(Failure::Usage(
                "a GGUF file goes with neither --awkward nor --models".into(),
            ));
        }
        return crate::llm::bench::run(
            model.as_ref(),
            arguments.json,
            arguments.tune,
            &arguments.profiling,
            device,
        );
    }
    let filter = Filter::new(arguments.filter.as_deref());
    let mut all = if arguments.awkward { cases::awkward() } else { cases::usual() };
    let models = arguments.models.as_deref().map(models::find).transpose()?.unwrap_or_default();
    all.extend(cases::models(models.clone(), arguments.profiling.wanted()));
    let cases = select(&all, &filter)?;
    let mut files = Claims::default();
    if arguments.profiling.trace.is_some() {
        for model in models.into_iter().map(|case| case.model) {
            // A model that cannot be read fails its own cases.
            let external = vkiln::engine::inspect(&model).map(|summary| summary.external_files);
            files.inputs(external.unwrap_or_default().iter().chain([&model]));
        }
    }
    arguments.profiling.prepare(&mut files)?;
    let context = Context::global(&device.adapter()?)?;
    let name = context.adapter().name();
    if arguments.profiling.wanted() {
        log::warn!("the times include the profiler's timestamps");
        context.start_profiling()?;
    }

    let measure = || measure_all(&context, &cases, arguments.json);
    let failed = if arguments.tune { context.tune(measure) } else { measure() }?;

    if arguments.profiling.wanted() {
        arguments.profiling.report_beside(name, Some(context.stop_profiling()?), arguments.json)?;
    }
    if failed.is_empty() { Ok(()) } else { Err(Failure::Failed(failed.join("; "))) }
}

/// Prints the report, and returns what went wrong. One case's failure does not stop the others.
fn measure_all(context: &Context, cases: &[&Case], as_json: bool) -> Result<Vec<String>> {
    let adapter = context.adapter();
    let shrunk = adapter.kind() == AdapterKind::Software;
    let sizes = if shrunk { Sizes::SHRUNK } else { Sizes::FULL };
    let width = cases.iter().map(|case| case.name.len()).max().unwrap_or(0).max(15);
    if !as_json {
        let remark = if shrunk { ": the cases are shrunk for a software device" } else { "" };
        print(format_args!("{}{remark}", adapter.name()))?;
        print(columns(width, ["case", "time", "rate", "error", "allocations"]))?;
    }
    let mut report = json!({ "device": adapter.name(), "cases": {} });
    let (bar, mut failed) = (console::progress(cases.len()), Vec::new());
    for &Case { name, max_error, measure } in cases {
        bar.set_message(name.clone());
        let _label = vkiln::label(name);
        match measure(context, &sizes) {
            Ok(found) => {
                if found.error.is_nan() || found.error > *max_error {
                    let error = found.error;
                    failed.push(format!("{name}: the error {error:.1e} is above {max_error:e}"));
                }
                report["cases"][name] = to_json(&found, shrunk);
                if !as_json {
                    bar.suspend(|| print(to_text(width, name, &found)))?;
                }
            }
            Err(error) => {
                report["failures"][name] = error.to_string().into();
                failed.push(format!("{name}: {error}"));
            }
        }
        bar.inc(1);
    }
    drop(bar);
    if as_json {
        print(report)?;
    }
    Ok(failed)
}

/// An error that is not finite becomes `null`, which the comparison with peers treats as wrong.
fn to_json(Measurement { timing, error, .. }: &Measurement, shrunk: bool) -> Value {
    let mut entry = json!({
        "seconds": timing.seconds,
        "error": error,
        "driver_allocations": timing.driver_allocations,
    });
    if shrunk {
        entry["shrunk"] = true.into();
    }
    entry
}

fn columns(width: usize, [name, time, rate, error, allocations]: [&str; 5]) -> String {
    format!("{name:<width$}{time:>13}{rate:>18}{error:>10}{allocations:>13}")
}

fn to_text(width: usize, name: &str, Measurement { timing, rate, error }: &Measurement) -> String {
    let time = match timing.seconds {
        seconds if seconds < 1e-3 => format!("{:.2} µs", seconds * 1e6),
        seconds => format!("{:.3} ms", seconds * 1e3),
    };
    let giga = |count: u64| count as f64 / timing.seconds / 1e9;
    let rate = match *rate {
        Rate::None => String::new(),
        Rate::Images => format!("{:.0} images/s", 1.0 / timing.seconds),
        Rate::Bytes(bytes) => format!("{:.1} GB/s", giga(bytes)),
        Rate::Flops(flops) if giga(flops) < 1e3 => format!("{:.1} GFLOP/s", giga(flops)),
        Rate::Flops(flops) => format!("{:.1} TFLOP/s", giga(flops) / 1e3),
    };
    columns(
        width,
        [name, &time, &rate, &format!("{error:.1e}"), &timing.driver_allocations.to_string()],
    )
}
