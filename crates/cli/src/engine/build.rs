//! `vkiln build`: from ONNX to a plan.

use std::path::PathBuf;

use vkiln::Context;
use vkiln::engine::Port;

use super::{PLAN_MAGIC, inputs, precision, tune};
use crate::DeviceChoice;
use crate::console::print;
use crate::failure::{Failure, Result};
use crate::file::{self, Claims};

#[derive(clap::Args)]
pub struct Arguments {
    /// An ONNX model of opset 7 or later
    model: PathBuf,
    /// The plan to write, which opens on any device. It replaces only another plan
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    precision: precision::Options,
    /// Also find this device's fastest kernels for the inputs' shapes. They go into the cache
    /// folder, and not into the plan
    #[arg(long)]
    tune: bool,
    #[command(flatten)]
    inputs: inputs::Options,
}

pub fn run(
    Arguments { model, output, precision, tune, inputs }: &Arguments,
    device: &DeviceChoice,
) -> Result<()> {
    if inputs.is_given() && !tune {
        let reason = "--input and --shape serve only --tune: a plan takes any shapes";
        return Err(Failure::Usage(reason.into()));
    }
    if crate::file::would_replace_other(output, PLAN_MAGIC) {
        let name = output.display();
        let reason =
            format!("{name} is not a plan, and may be part of a model, so it is not replaced");
        return Err(Failure::Usage(reason));
    }
    Claims::default().inputs([model]).inputs(inputs.paths()).output(output)?;
    let context = Context::global(&device.adapter()?)?;
    let engine = precision.builder().context(&context).build_file(model)?;
    let tensors = tune.then(|| inputs.tensors(&engine)).transpose()?;
    // Before tuning, which is long enough to be interrupted.
    file::saving(output, || engine.save(output))?;
    let stored = tensors.map_or(Ok(true), |tensors| {
        tune::tune(&engine, &Vec::from_iter(engine.inputs().iter().map(Port::name).zip(&tensors)))
    });
    print(format_args!(
        "wrote {}, whose weights take {} bytes on the device",
        output.display(),
        engine.weight_bytes()
    ))?;
    if stored? { Ok(()) } else { Err(Failure::Failed(tune::NOT_STORED.into())) }
}
