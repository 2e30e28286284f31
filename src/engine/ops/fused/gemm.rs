//! Matmul and convolution with an epilogue.

use super::{ACTIVATION, BIAS, GATED, PARAMETERS, RESIDUAL, SCALE};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::Node;
use crate::engine::ops::nn::{self, is_by_column, norm_options, trailing_norm};
use crate::engine::value::Value;
use crate::tensor::DType::{self, F32};
use crate::tensor::{Dims, broadcast_shapes};
use crate::{Activation, Epilogue, IntegerOptions, PackedWeights, Result, Tensor};

/// The inputs of an integer matmul: each operand with its zero point, and the first of its two scales.
const OPERANDS: [[usize; 2]; 2] = [[0, 4], [1, 5]];
pub(super) const SUMS_SCALE: usize = 6;

pub(in crate::engine::ops) fn activation(node: &Node) -> Result<Option<Activation>> {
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

/// The epilogue as a pass of its own over `f32` sums, which copes with addends that widen the result.
fn apart(call: &Call, sums: &Tensor, addends: &[usize], output: DType) -> Result<Tensor> {
    let mut sum = sums.expr();
    for &addend in addends.iter().filter(|&&addend| call.has(addend)) {
        sum = sum.add(call.expr(addend)?.cast(F32));
    }
    Epilogue::new().activation(activation(call.node)?).activated(sum).cast(output).eval()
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

/// Whether the bias has a value for each column, and the residual does not widen the result.
fn has_plain_addends(call: &Call) -> Result<bool> {
    let (a, transposed) = (call.shape(0)?, call.node.flag("transB", false)?);
    // With a vector on the right the result has no columns for a bias.
    let (Some((batch, sides)), Some((_, rows))) =
        (call.shape(1)?.split_last_chunk::<2>(), a.split_last())
    else {
        return Ok(false);
    };
    let (outer, rows) = rows.split_at(rows.len().saturating_sub(1));
    let (Some(mut shape), columns) =
        (broadcast_shapes(outer, batch), sides[usize::from(!transposed)])
    else {
        return Ok(false);
    };
    shape.extend(rows.iter().copied().chain([columns]));
    let keeps =
        |residual| broadcast_shapes(residual, &shape).is_some_and(|both: Dims| both == shape);
    Ok((!call.has(BIAS) || call.shape(BIAS)? == [columns])
        && (!call.has(RESIDUAL) || keeps(call.shape(RESIDUAL)?)))
}

fn fused_matmul(call: &Call, a: &Tensor, output: DType) -> Result<Tensor> {
    let transposed = call.node.flag("transB", false)?;
    if has_plain_addends(call)? {
        return with_epilogue(call, output, |epilogue| call.matmul(a, transposed, epilogue));
    }
    apart(
        call,
        &call.matmul(a, transposed, Epilogue::new().output(F32))?,
        &[BIAS, RESIDUAL],
        output,
    )
}

pub(super) fn matmul(call: &Call) -> Result<Outputs> {
    let (a, output) = (call.tensor(0)?, call.result_type()?);
    if !call.node.flag(GATED, false)? {
        return one(fused_matmul(call, &a, output)?);
    }
    let transposed = call.node.flag("transB", false)?;
    one(with_epilogue(call, output, |epilogue| match call.value(1)? {
        Value::Packed(stored, weights) if stored.transposed == transposed => {
            a.matmul_weights_gated(weights, epilogue)
        }
        _ => call.matmul(&a, transposed, epilogue.only_addends())?.gated(epilogue, output),
    })?)
}

pub(super) fn integer_matmul(call: &Call) -> Result<Outputs> {
    let (scale, other) = (call.tensor(SUMS_SCALE)?, call.optional(SUMS_SCALE + 1)?);
    let weights = call.shape(1)?;
    if has_plain_addends(call)?
        && is_by_column(scale.shape(), weights)
        && other.as_ref().is_none_or(|other| matches!(other.shape(), [] | [1]))
    {
        let options = IntegerOptions::new().input_scale(other.as_ref());
        return one(with_epilogue(call, F32, |end| {
            nn::integer_matmul(call, OPERANDS, options.dequantize(&scale, end))
        })?);
    }
    let sums = nn::integer_matmul(call, OPERANDS, IntegerOptions::new())?;
    let factor = other.map_or(scale.expr(), |other| scale.expr() * other);
    one(apart(call, &(sums.expr().cast(F32) * factor).eval()?, &[BIAS, RESIDUAL], F32)?)
}

pub(super) fn matmul_norm(call: &Call) -> Result<Outputs> {
    let (a, scale, shift) = (call.tensor(0)?, call.tensor(SCALE)?, call.optional(SCALE + 1)?);
    // What the norm reads is never rounded: it may well be too large.
    let is_row = |factor: &Tensor, weights: &PackedWeights| {
        factor.shape() == &weights.shape()[1..] && factor.dtype() == scale.dtype()
    };
    if let Some(weights) = call.value(1)?.packed_floats()
        && has_plain_addends(call)?
        && shift.iter().chain([&scale]).all(|factor| is_row(factor, weights))
    {
        let norm = norm_options(call)?.weight(&scale).bias(shift.as_ref());
        return one(with_epilogue(call, F32, |epilogue| {
            a.matmul_weights_layer_norm(weights, epilogue, norm)
        })?);
    }
    let rows = fused_matmul(call, &a, F32)?;
    let axis = call.axis(-1, rows.rank())?;
    one(trailing_norm(&rows, axis, (scale, shift), norm_options(call)?, Tensor::layer_norm)?)
}
