//! A matmul, and then a small ONNX model. It needs no other crate, so it can start a project of yours.

use vkiln::Tensor;
use vkiln::engine::{Engine, ExecutionContext};

/// Two dense layers, from `x`, `[batch, 16]`, to `y`, `[batch, 4]`.
const MODEL: &[u8] = include_bytes!("serve.onnx");

fn main() -> vkiln::Result<()> {
    let context = vkiln::context()?;
    let halves = Tensor::full(&context, [16, 16], 0.5f32)?;
    let x = halves.slice(0, ..2)?.matmul(&halves)?;
    assert_eq!(x.to_vec::<f32>()?, [4.0; 32]);

    let engine = Engine::builder().build_bytes(MODEL)?;
    let outputs =
        ExecutionContext::new(&engine).enqueue(&context.current_stream(), &[("x", &x)])?;
    assert_eq!(outputs["y"].shape(), [2, 4]);
    println!("y on {}: {:?}", context.adapter().name(), outputs["y"].to_vec::<f32>()?);
    Ok(())
}
