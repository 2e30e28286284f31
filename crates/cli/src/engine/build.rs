//! `vkiln build`: from ONNX to a plan.

use std::path::PathBuf;

use vkiln::Context;
use vkiln::engine::Engine;

use crate::console::print;
use crate::failure::{Failure, Result};
use crate::{DeviceChoice, file};

#[derive(clap::Args)]
pub struct Arguments {
    /// An ONNX model of opset 7 or later
    model: PathBuf,
    /// The plan to write, which opens on any device
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Keep f32 weights and activations in f16
    #[arg(long)]
    fp16: bool,
}

pub fn run(Arguments { model, output, fp16 }: &Arguments, device: &DeviceChoice) -> Result<()> {
    if model.canonicalize().is_ok_and(|model| output.canonicalize().is_ok_and(|o| o == model)) {
        return Err(Failure::Usage("the plan would replace the model".into()));
    }
    file::check_writable(output)?;
    let context = Context::global(&device.adapter()?)?;
    let engine = Engine::builder().context(&context).f16(*fp16).build_file(model)?;
    engine.save(output)?;
    print(format_args!(
        "wrote {}, with {} bytes of weights",
        output.display(),
        engine.weight_bytes()
    ))
}
