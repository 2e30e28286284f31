//! Matmuls and convolutions of 8-bit integers.

use super::windows::{LIMITS, Windows, few_axes};
use super::{Operator, count};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::Type;
use crate::engine::shapes::rules;
use crate::tensor::{DType, Dims};
use crate::{IntegerOptions, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("ConvInteger", |call| {
        one(convolution(call, [[0, 2], [1, 3]], IntegerOptions::new())?)
    })
    .shapes(rules::conv)
    .types(&[Type::Is(DType::I32)])
    .limited(LIMITS, few_axes),
    Operator::new("MatMulInteger", |call| {
        one(integer_matmul(call, [[0, 2], [1, 3]], IntegerOptions::new())?)
    })
    .shapes(rules::matmul)
    .types(&[Type::Is(DType::I32)]),
    Operator::new("QLinearConv", q_linear_conv)
        .shapes(rules::conv)
        .types(&[Type::Input(RESULT_ZERO)])
        .limited(LIMITS, few_axes),
    Operator::new("QLinearMatMul", q_linear_matmul)
        .shapes(rules::matmul)
        .types(&[Type::Input(RESULT_ZERO)]),
];

/// The inputs of the QLinear operators.
const OPERANDS: Operands = [[0, 2], [3, 5]];
pub(crate) const Q_LINEAR_SCALES: [usize; 3] = [1, 4, 6];
const RESULT_ZERO: usize = 7;
const BIAS: usize = 8;

/// For each operand, the inputs that hold it and its zero point.
type Operands = [[usize; 2]; 2];

/// A zero point or a scale, to broadcast to a tensor. One of one axis has a value for each index of
/// the axis that has `trailing` axes after it.
fn along(given: &Tensor, trailing: usize) -> Result<Tensor> {
    given.view(match *given.shape() {
        [1] => Dims::new(),
        [len] => [len].into_iter().chain(std::iter::repeat_n(1, trailing)).collect(),
        _ => given.shape().into(),
    })
}

pub(in crate::engine::ops) fn integer_matmul(
    call: &Call,
    [a, b]: Operands,
    options: IntegerOptions,
) -> Result<Tensor> {
    let (a_zero, b_zero) =
        (call.optional(a[1])?.map(|zero| along(&zero, 1)).transpose()?, call.optional(b[1])?);
    call.tensor(a[0])?
        .matmul_int8(&call.tensor(b[0])?, options.zero_points(a_zero.as_ref(), b_zero.as_ref()))
}

fn convolution(call: &Call, [x, w]: Operands, options: IntegerOptions) -> Result<Tensor> {
    let windows = Windows::sliding(call.node, call.shape(x[0])?, Some(call.shape(w[0])?))?;
    let conv = windows.conv(count(call.node, "group", Some(1))?);
    let (x_zero, w_zero) = (call.optional(x[1])?, call.optional(w[1])?);
    call.tensor(x[0])?.conv_int8(
        &call.tensor(w[0])?,
        &conv,
        options.zero_points(x_zero.as_ref(), w_zero.as_ref()),
    )
}

/// What scales sums to the result's levels. `trailing` says along which axis each scale may vary.
fn factor(call: &Call, trailing: [usize; 3]) -> Result<Tensor> {
    let [a, b, y] =
        [0, 1, 2].map(|i| along(&call.tensor_as(Q_LINEAR_SCALES[i], DType::F32)?, trailing[i]));
    // The passes leave constant scales so.
    let is_one =
        |i: usize| call.known(Q_LINEAR_SCALES[i]).is_some_and(|scale| scale.single() == Some(1.0));
    if is_one(0) && is_one(2) { b } else { (a?.expr() * b? / y?).eval() }
}

/// Whether a scale is one number, or one for each of a matmul's columns.
pub(in crate::engine::ops) fn is_by_column(scale: &[usize], weights: &[usize]) -> bool {
    matches!(scale, [] | [1]) || (weights.len() > 1 && *scale == weights[weights.len() - 1..])
}

pub(in crate::engine::ops) fn q_linear_matmul(call: &Call) -> Result<Outputs> {
    let (factor, zero, bias) =
        (factor(call, [1, 0, 1])?, call.tensor(RESULT_ZERO)?, call.optional(BIAS)?);
    let options = IntegerOptions::new().bias(bias.as_ref());
    if zero.len() == 1 && is_by_column(factor.shape(), call.shape(OPERANDS[1][0])?) {
        return one(integer_matmul(call, OPERANDS, options.requantize(&factor, &zero))?);
    }
    let sums = integer_matmul(call, OPERANDS, options)?;
    let shift = along(&zero, 1)?.broadcast_to(sums.shape())?;
    let levels = (sums.expr().cast(DType::F32) * factor.broadcast_to(sums.shape())?).round();
    one((levels + shift.expr().cast(DType::F32)).cast(zero.dtype()).eval()?)
}

fn q_linear_conv(call: &Call) -> Result<Outputs> {
    let (factor, zero, bias) =
        (factor(call, [0; 3])?, call.tensor(RESULT_ZERO)?, call.optional(BIAS)?);
    one(convolution(
        call,
        OPERANDS,
        IntegerOptions::new().bias(bias.as_ref()).requantize(&factor, &zero),
    )?)
}
