//! The cases that run whole models, from ONNX files that `tools/bench/torch_models.py` exports.

use std::path::Path;

use vkiln::engine::{Engine, ExecutionContext, Port};
use vkiln::{Context, DType, Result, Tensor};

use super::cases::{Measurement, Rate};
use super::data::{Random, relative_error};
use super::timing::{Pace, time};

/// Token ids are below this, which any vocabulary holds.
const TOKENS: f64 = 1000.0;

/// Random floats; or for integers, random tokens, a mask that hides none, or the first segment.
fn input(context: &Context, port: &Port, shape: &[usize]) -> Result<Tensor> {
    let random = Random::signed(1, shape.iter().product()).tensor(context, shape)?;
    match port.name() {
        _ if port.dtype().is_float() => random.cast(port.dtype()),
        "input_ids" => random.abs()?.mul(TOKENS)?.cast(port.dtype()),
        name => Tensor::full_as(context, shape, i32::from(name.contains("mask")), port.dtype()),
    }
}

/// Times the model in `f16` on inputs of `shape`, and compares its first output with that in `f32`.
pub fn model(
    context: &Context,
    path: &Path,
    shape: &[usize],
    profiled: bool,
) -> Result<Measurement> {
    let build = |f16| Engine::builder().context(context).f16(f16).build_file(path);
    let (half, full, stream) = (build(true)?, build(false)?, context.current_stream());
    let tensors = half.inputs().iter().map(|port| input(context, port, shape));
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    let inputs: Vec<_> = half.inputs().iter().map(Port::name).zip(&tensors).collect();
    let (mut fast, mut exact) = (ExecutionContext::new(&half), ExecutionContext::new(&full));
    // A profile would show a replay as one operation.
    if profiled {
        fast = fast.max_graphs(0);
    }
    let timing = time(context, Pace::THOROUGH, 1, || fast.enqueue(&stream, &inputs).map(drop))?;

    let mut results = Vec::new();
    for outputs in [fast.enqueue(&stream, &inputs)?, exact.enqueue(&stream, &inputs)?] {
        let first = outputs.iter().take(1).map(|output| output.1.cast(DType::F32)?.to_vec::<f32>());
        results.push(first.collect::<Result<Vec<_>>>()?.concat());
    }
    let pairs = results[0].iter().zip(&results[1]).map(|(&found, &exact)| (found, exact.into()));
    Ok(Measurement { timing, rate: Rate::None, error: relative_error(pairs) })
}
