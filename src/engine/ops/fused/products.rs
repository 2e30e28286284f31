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

/// `product` with the whole epilogue; or, if an addend widens the result, with none and then a pass.
fn finish(
    call: &Call,
    bias: Option<Tensor>,
    product: impl Fn(Epilogue) -> Result<Tensor>,
) -> Result<Outputs> {
    let (residual, activation) = (call.optional(RESIDUAL)?, activation(call)?);
    match product(
        Epilogue::new().bias(bias.as_ref()).residual(residual.as_ref()).activation(activation),
    ) {
        Err(Error::InvalidArgument { .. }) => {
            let addends = bias.iter().chain(&residual);
            let sum = addends.fold(product(Epilogue::new())?.expr(), |sum, addend| sum.add(addend));
            one(activation.into_iter().fold(sum, activate).eval()?)
        }
        result => one(result?),
    }
}

pub(super) fn matmul(call: &Call) -> Result<Outputs> {
    let (a, b) = (call.tensor(0)?, call.tensor(1)?);
    let b = if call.node.flag("transB", false)? { b.t()? } else { b };
    finish(call, call.optional(BIAS)?, |epilogue| a.matmul_with(&b, epilogue))
}

pub(super) fn conv(call: &Call) -> Result<Outputs> {
    finish(call, None, |epilogue| convolve(call, epilogue))
}
