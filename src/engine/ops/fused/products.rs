//! Matmul and convolution with an epilogue.

use super::{ACTIVATION, BIAS, PARAMETERS, RESIDUAL};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::nn::convolve;
use crate::{Activation, Epilogue, Error, Expr, Result, Tensor};

fn activation(call: &Call) -> Result<Option<Activation>> {
    let Some(name) = call.node.text(ACTIVATION)? else { return Ok(None) };
    Ok(Some(match (name, call.node.floats(PARAMETERS)?.unwrap_or_default()) {
        ("relu", []) => Activation::Relu,
        ("sigmoid", []) => Activation::Sigmoid,
        ("tanh", []) => Activation::Tanh,
        ("hard_swish", []) => Activation::HardSwish,
        ("gelu", []) => Activation::Gelu,
        ("gelu_tanh", []) => Activation::GeluTanh,
        ("leaky_relu", &[slope]) => Activation::LeakyRelu(slope),
        ("clamp", &[low, high]) => Activation::Clamp(low, high),
        other => return Err(call.node.invalid(format!("there is no activation {other:?}"))),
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

/// The epilogue as a pass of its own, which copes with addends that widen the result.
fn apart(call: &Call, product: &Tensor, addends: &[usize]) -> Result<Outputs> {
    let mut sum = product.expr();
    for &addend in addends.iter().filter(|&&addend| call.has(addend)) {
        sum = sum.add(call.expr(addend)?);
    }
    one(activation(call)?.into_iter().fold(sum, activate).eval()?)
}

pub(super) fn matmul(call: &Call) -> Result<Outputs> {
    let (a, transposed) = (call.tensor(0)?, call.node.flag("transB", false)?);
    let (bias, residual) = (call.optional(BIAS)?, call.optional(RESIDUAL)?);
    let epilogue = Epilogue::new()
        .bias(bias.as_ref())
        .residual(residual.as_ref())
        .activation(activation(call)?);
    // With a vector on the right the result has no columns for a bias.
    match (call.shape(1)?.len() > 1).then(|| call.matmul(&a, transposed, epilogue)) {
        None | Some(Err(Error::InvalidArgument { .. })) => {
            apart(call, &call.matmul(&a, transposed, Epilogue::new())?, &[BIAS, RESIDUAL])
        }
        Some(result) => one(result?),
    }
}

pub(super) fn conv(call: &Call) -> Result<Outputs> {
    let residual = call.optional(RESIDUAL)?;
    match convolve(call, Epilogue::new().residual(residual.as_ref()).activation(activation(call)?))
    {
        Err(Error::InvalidArgument { .. }) => {
            apart(call, &convolve(call, Epilogue::new())?, &[RESIDUAL])
        }
        result => one(result?),
    }
}
