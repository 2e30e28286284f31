//! `vkiln run`: runs a model, saves its outputs, and times it.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use vkiln::engine::{Engine, ExecutionContext, Inputs, Outputs, Port};
use vkiln::{Context, Tensor};

use super::{PLAN_MAGIC, inputs, names, precision, tune};
use crate::console::print;
use crate::failure::{Failure, Result};
use crate::file::{self, Claims};
use crate::{DeviceChoice, npy, profiling};

/// Without `--runs`, timing ends at whichever of these comes first.
const MAX_RUNS: usize = 1000;
const TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// An ONNX model or a plan
    model: PathBuf,
    #[command(flatten)]
    inputs: inputs::Options,
    #[command(flatten)]
    precision: precision::Options,
    /// Print each output's error against f32, and the first node that departs
    #[arg(long, requires = "half")]
    compare: bool,
    /// First find this device's fastest kernels for these input shapes. Later runs use them too
    #[arg(long)]
    tune: bool,
    /// Write each output as DIR/NAME.npy
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// How many runs to time [default: up to 1000, for about a second]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroUsize>,
    #[command(flatten)]
    profiling: profiling::Options,
}

/// The file in `folder` for each of a model's outputs.
fn output_paths(folder: &Path, outputs: &[Port]) -> Vec<PathBuf> {
    let stems = names::file_stems(&Vec::from_iter(outputs.iter().map(Port::name)));
    stems.into_iter().map(|stem| folder.join(stem + ".npy")).collect()
}

/// Refuses a file that cannot be written or would replace an input, before the model is built.
fn check_files(arguments: &Arguments) -> Result<()> {
    let Arguments { model, inputs, output, profiling, .. } = arguments;
    if output.is_none() && profiling.trace.is_none() {
        return Ok(());
    }
    let (summary, mut files) = (vkiln::engine::inspect(model)?, Claims::default());
    files.inputs([model]).inputs(&summary.external_files).inputs(inputs.paths());
    if let Some(folder) = output {
        file::make_folder(folder)?;
        output_paths(folder, &summary.outputs).iter().try_for_each(|path| files.output(path))?;
    }
    profiling.prepare(&mut files)
}

pub fn run(arguments: &Arguments, device: &DeviceChoice) -> Result<()> {
    check_files(arguments)?;
    let context = Context::global(&device.adapter()?)?;
    let engine = arguments.precision.builder().context(&context).open(&arguments.model)?;
    if crate::file::starts_as(&arguments.model, PLAN_MAGIC) == Some(true) {
        arguments.precision.check_plan(&engine)?;
        if arguments.compare {
            return Err(Failure::Usage("--compare needs the ONNX model, and not a plan".into()));
        }
    }
    // There is just one set of shapes.
    engine.prepare(&[])?;
    let tensors = arguments.inputs.tensors(&engine)?;
    let inputs = Vec::from_iter(engine.inputs().iter().map(|port| port.name()).zip(&tensors));
    if arguments.tune && !tune::tune(&engine, &inputs)? {
        log::warn!("{}", tune::NOT_STORED);
    }

    let (mut execution, mut given) =
        (ExecutionContext::new(&engine), inputs::with_host_values(&engine, &tensors)?);
    let comparison = arguments.compare.then(|| compare(&engine, &arguments.model, &inputs));
    let comparison = comparison.transpose()?.unwrap_or_default();
    let outputs = once(&mut execution, &mut given).or_else(|failure| {
        // It is just after an overflow that the comparison is wanted.
        comparison.iter().try_for_each(print).and(Err(failure))
    })?;
    let paths = arguments.output.as_ref().map(|folder| output_paths(folder, engine.outputs()));
    // All files are written first, so that a closed stdout costs none of them.
    let mut lines = Vec::from_iter(inputs.iter().map(|&input| describe("input", input)));
    for (index, output) in outputs.iter().enumerate() {
        let mut line = describe("output", output);
        if let Some(paths) = &paths {
            npy::write(&paths[index], output.1)?;
            line += &format!(" in {}", paths[index].display());
        }
        lines.push(line);
    }
    lines.iter().chain(&comparison).try_for_each(print)?;
    print_latency(&mut execution, &mut given, arguments.runs)?;
    if arguments.profiling.wanted() {
        // A replayed graph would show as one operation.
        let mut execution = execution.max_graphs(0);
        let (_, profile) =
            arguments.profiling.measure(&context, || once(&mut execution, &mut given))?;
        arguments.profiling.report(&arguments.model.display().to_string(), profile)?;
    }
    Ok(())
}

/// The lines that say how far `engine` is from its `model` in `f32`.
fn compare(engine: &Engine, model: &Path, inputs: &[(&str, &Tensor)]) -> Result<Vec<String>> {
    let reference = Engine::builder().context(engine.context()).build_file(model)?;
    let comparison = engine.compare(&reference, inputs)?;
    let errors = comparison.outputs.iter();
    let errors = errors.map(|(name, error)| format!("error of {name} against f32: {error:.2e}"));
    let verdict = match &comparison.departure {
        Some(departure) => format!("first node that departs: {departure}"),
        None => format!("no node departs from f32 by more than {}", comparison.tolerance),
    };
    Ok(errors.chain([verdict]).collect())
}

fn describe(mode: &str, (name, tensor): (&str, &Tensor)) -> String {
    format!("{mode} {name}: {}{:?}", tensor.dtype(), tensor.shape())
}

/// Runs the model to its end.
fn once(execution: &mut ExecutionContext<&Engine>, inputs: &mut Inputs) -> Result<Outputs> {
    let stream = execution.engine().context().current_stream();
    let outputs = execution.run(&stream, inputs)?;
    stream.synchronize()?;
    Ok(outputs)
}

fn print_latency(
    execution: &mut ExecutionContext<&Engine>,
    inputs: &mut Inputs,
    runs: Option<NonZeroUsize>,
) -> Result<()> {
    // This run captures the graph that the timed ones replay.
    once(execution, inputs)?;
    let (start, mut times) = (Instant::now(), Vec::new());
    for _ in 0..runs.map_or(MAX_RUNS, usize::from) {
        let before = Instant::now();
        once(execution, inputs)?;
        times.push(before.elapsed());
        if runs.is_none() && start.elapsed() > TIME {
            break;
        }
    }
    times.sort();
    let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    let (median, high, runs) = (at(50), at(99), times.len());
    print(format_args!(
        "latency: median {median:.3} ms, 99th percentile {high:.3} ms; runs: {runs}"
    ))
}
