//! Matmul and convolution with an epilogue.

use super::{ACTIVATION, BIAS, PARAMETERS, RESIDUAL, SCALE};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::Node;
use crate::engine::ops::nn::{convolve, norm_options, trailing_norm};
use crate::engine::value::Value;
use crate::tensor::DType::{self, F32};
use crate::{Activation, Epilogue, Error, Expr, Result, Tensor};

pub(super) fn activation(node: &Node) -> Result<Option<Activation>> {
    let Some(name) = node.text(ACTIVATION)? else { return Ok(None) };
    Ok(Some(match (name, node.floats(PARAMETERS)?.unwrap_or_default()) {
        ("relu", []) => Activation::Relu,
        ("sigmoid", []) => Activation::Sigmoid,
        ("silu", []) => Activation::Silu,
        ("tanh", []) => Activation::Tanh,
        ("hard_swish", []) => Activation::HardSwish,
        ("gelu", []) => Activation::Gelu,
        ("gelu_tanh", []) => Activation::GeluTanh,
        ("leaky_relu", &[slope]) => Activation::LeakyRelu(slope),
        ("clamp", &[low, high]) => Activation::Clamp(low, high),
        other => return Err(node.invalid(format!("there is no activation {other:?}"))),
    }))
}

fn activate(x: Expr, activation: Activation) -> Expr {
    match activation {
        Activation::Relu => x.relu(),
        Activation::LeakyRelu(slope) => x.leaky_relu(slope),
        Activation::Clamp(low, high) => x.maximum(low).minimum(high),
        Activation::Gelu => x.gelu(),
        Activation::GeluTanh => x.gelu_tanh(),
        Activation::Silu => x.silu(),
        Activation::Sigmoid => x.sigmoid(),
        Activation::Tanh => x.tanh(),
        Activation::HardSwish => x.hard_swish(),
    }
}

/// The epilogue as a pass of its own over `f32` sums, which copes with addends that widen the result.
fn apart(call: &Call, sums: &Tensor, addends: &[usize], output: DType) -> Result<Tensor> {
    let mut sum = sums.expr();
    for &addend in addends.iter().filter(|&&addend| call.has(addend)) {
        sum = sum.add(call.expr(addend)?.cast(F32));
    }
    activation(call.node)?.into_iter().fold(sum, activate).cast(output).eval()
}

fn with_epilogue<T>(
    call: &Call,
    output: DType,
    body: impl FnOnce(Epilogue) -> Result<T>,
) -> Result<T> {
    let (bias, residual) = (call.optional(BIAS)?, call.optional(RESIDUAL)?);
    let epilogue = Epilogue::new().bias(bias.as_ref()).residual(residual.as_ref());
    body(epilogue.activation(activation(call.node)?).output(output))
}

fn fused_matmul(call: &Call, a: &Tensor, output: DType) -> Result<Tensor> {
    let transposed = call.node.flag("transB", false)?;
    let fused = || with_epilogue(call, output, |epilogue| call.matmul(a, transposed, epilogue));
    // With a vector on the right the result has no columns for a bias.
    match (call.shape(1)?.len() > 1).then(fused) {
        None | Some(Err(Error::InvalidArgument { .. })) => {
            let sums = call.matmul(a, transposed, Epilogue::new().output(F32))?;
            apart(call, &sums, &[BIAS, RESIDUAL], output)
        }
        Some(result) => result,
    }
}

pub(super) fn matmul(call: &Call) -> Result<Outputs> {
    one(fused_matmul(call, &call.tensor(0)?, call.result_type()?)?)
}

pub(super) fn matmul_norm(call: &Call) -> Result<Outputs> {
    let (a, scale, shift) = (call.tensor(0)?, call.tensor(SCALE)?, call.optional(SCALE + 1)?);
    // What the norm reads is never rounded: it may well be too large.
    if let Value::Packed(_, weights) = call.value(1)? {
        let norm = norm_options(call)?.weight(&scale).bias(shift.as_ref());
        let fused = |epilogue: Epilogue| a.matmul_weights_layer_norm(weights, epilogue, norm);
        match with_epilogue(call, F32, fused) {
            Err(Error::InvalidArgument { .. }) => {}
            result => return one(result?),
        }
    }
    let rows = fused_matmul(call, &a, F32)?;
    let axis = call.axis(-1, rows.rank())?;
    one(trailing_norm(&rows, axis, (scale, shift), norm_options(call)?, Tensor::layer_norm)?)
}

pub(super) fn conv(call: &Call) -> Result<Outputs> {
    let (residual, output) = (call.optional(RESIDUAL)?, call.result_type()?);
    let epilogue = Epilogue::new().residual(residual.as_ref()).activation(activation(call.node)?);
    match convolve(call, epilogue.output(output)) {
        Err(Error::InvalidArgument { .. }) => {
            one(apart(call, &convolve(call, Epilogue::new().output(F32))?, &[RESIDUAL], output)?)
        }
        result => one(result?),
    }
}
