//! `vkiln inspect`: what a model takes, gives and needs, and what building makes of it.

use std::path::PathBuf;

use vkiln::Context;
use vkiln::engine::Engine;

use crate::DeviceChoice;
use crate::console::print;
use crate::failure::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// An ONNX model or a plan
    model: PathBuf,
    /// Do not build the model to show what is fused and where a run waits, which needs a device
    #[arg(long)]
    no_build: bool,
}

pub fn run(arguments: &Arguments, device: &DeviceChoice) -> Result<()> {
    let summary = vkiln::engine::inspect(&arguments.model)?;
    for (title, ports) in [("inputs", &summary.inputs), ("outputs", &summary.outputs)] {
        let lines = ports.iter().map(|port| format!("{}: {port}", port.name()));
        section(title, lines)?;
    }
    let operators = summary
        .operators
        .iter()
        .map(|((operator, opset), count)| format!("{count:>5} {operator} (opset {opset})"));
    section("operators", operators)?;
    print(format_args!("weights: {} bytes", summary.weight_bytes))?;
    for file in &summary.external_files {
        print(format_args!("  in {}", file.display()))?;
    }
    section("unsupported", summary.unsupported.iter().map(ToString::to_string))?;
    if arguments.no_build || !summary.unsupported.is_empty() {
        return Ok(());
    }
    let build = || -> Result<Engine> {
        let context = Context::global(&device.adapter()?)?;
        Ok(Engine::builder().context(&context).open(&arguments.model)?)
    };
    match build() {
        Ok(engine) => describe(&engine),
        Err(failure) => print(format_args!(
            "after fusion: unknown, since it cannot be built here: {}",
            failure.into_message()
        )),
    }
}

fn describe(engine: &Engine) -> Result<()> {
    const MOST_WAITS: usize = 10;
    let operators = engine.operators();
    section("after fusion", operators.iter().map(|(kind, count)| format!("{count:>5} {kind}")))?;
    let steering =
        engine.inputs().iter().filter(|port| port.steers()).map(|port| port.name().to_string());
    section(
        "inputs that need to be host values for a replay",
        Vec::from_iter(steering).into_iter(),
    )?;
    let mut waits = engine.waits();
    if waits.len() > MOST_WAITS {
        let more = waits.split_off(MOST_WAITS).len();
        waits.push(format!("and {more} more"));
    }
    section("waits for the device, which rule out a replay", waits.into_iter())?;
    match engine.why_new_lengths_run_eagerly() {
        Some(reason) => print(format_args!("new lengths: eager, because {reason}")),
        None => print("new lengths: the layers are replayed"),
    }
}

fn section(title: &str, mut lines: impl ExactSizeIterator<Item = String>) -> Result<()> {
    print(format_args!("{title}:{}", if lines.len() == 0 { " none" } else { "" }))?;
    lines.try_for_each(|line| print(format_args!("  {line}")))
}
