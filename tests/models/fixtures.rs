use vkiln::engine::{Engine, ExecutionContext};
use vkiln::{Result, Tensor};

pub use crate::common::assert_refused;
use crate::onnx::*;

/// From `x`, which is `f32[n, 2]`, to `y`.
pub fn unary(nodes: &[Proto]) -> Proto {
    graph(&[port("x", F32, &[-1, 2])], nodes, &["y"])
}

pub fn build(model: impl AsRef<[u8]>) -> Result<Engine> {
    Engine::builder().build_bytes(model.as_ref())
}

/// The first output, with rows of two as the first input.
pub fn run(engine: &Engine, x: &[f32]) -> Result<Vec<f32>> {
    let x = Tensor::from_slice(engine.context(), x, [x.len() / 2, 2])?;
    let inputs = Vec::from_iter(engine.inputs().first().map(|port| (port.name(), &x)));
    let stream = engine.context().current_stream();
    let outputs = ExecutionContext::new(engine).enqueue(&stream, &inputs)?;
    outputs.iter().next().map_or(Ok(Vec::new()), |output| output.1.to_vec())
}

/// A model with weights, a subgraph and attributes of several kinds. With h = relu(x·w + b), it gives
/// all of 2h in one row if h has an element over 5, and otherwise of −h.
pub fn sample() -> Proto {
    let scalar =
        |value, name| node("Constant", &[], name).attribute("value_float", proto().float(2, value));
    let nodes = [
        node("Gemm", &["x", "w", "b"], "sum").attribute("alpha", proto().float(2, 1.0)),
        node("Relu", &["sum"], "h"),
        (node("ReduceMax", &["h"], "most").attribute("axes", proto().ints(8, &[0, 1])))
            .attribute("keepdims", proto().int(3, 0)),
        scalar(5.0, "five"),
        node("Greater", &["most", "five"], "large"),
        branch("large", node("Add", &["h", "h"], "inner"), node("Neg", &["h"], "inner"), "z"),
        node("Reshape", &["z", "flat"], "y"),
    ];
    model(
        unary(&nodes)
            .initializer(floats("w", &[2, 2], &[1.0, 2.0, 3.0, -4.0]))
            .initializer(floats("b", &[2], &[0.5, 1.0]))
            .initializer(tensor("flat", I64, &[1]).int(7, -1)),
    )
}

#[track_caller]
pub fn assert_runs_sample(engine: &Engine) {
    assert_eq!(run(engine, &[1.0, 0.0]).unwrap(), [-1.5, -3.0]);
    assert_eq!(run(engine, &[1.0, 0.0, 0.0, 2.0]).unwrap(), [3.0, 6.0, 13.0, 0.0]);
}

/// Makes a plan's checksum right again.
pub fn repair_checksum(plan: &mut [u8]) {
    if let Some((covered, checksum)) = plan.split_last_chunk_mut() {
        *checksum = crc32fast::hash(covered).to_le_bytes();
    }
}
