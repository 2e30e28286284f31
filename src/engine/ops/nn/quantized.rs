//! Matmuls and convolutions of 8-bit integers.
//!
//! They run on the `f32` kernels, in parts so short that no sum is rounded, and the parts are added
//! as `i32`. So the sums are exact.

use super::windows::{Windows, few_axes};
use super::{Operator, count};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::ops::Type;
use crate::engine::shapes::rules;
use crate::tensor::{DType, Dims};
use crate::{Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("ConvInteger", |call| one(convolution(call, [0, 2], [1, 3])?))
        .shapes(rules::conv)
        .types(&[Type::Is(DType::I32)])
        .limited(CONV_LIMITS, small_kernel),
    Operator::new("MatMulInteger", |call| one(matmul(call, [0, 2], [1, 3])?))
        .shapes(rules::matmul)
        .types(&[Type::Is(DType::I32)]),
    Operator::new("QLinearConv", q_linear_conv)
        .shapes(rules::conv)
        .types(&[Type::Input(RESULT_ZERO)])
        .limited(CONV_LIMITS, small_kernel),
    Operator::new("QLinearMatMul", q_linear_matmul)
        .shapes(rules::matmul)
        .types(&[Type::Input(RESULT_ZERO)]),
];

/// So many products of 255 and 255 stay under 2²⁴.
const EXACT_TERMS: usize = 256;
const CONV_LIMITS: &str = "More than 3 spatial axes; kernels of more than 256 elements";
/// The inputs of the QLinear operators: those that hold scales, and the result's zero point.
const SCALES: [usize; 3] = [1, 4, 6];
const RESULT_ZERO: usize = 7;

/// The inputs that hold an operand and its zero point.
type Operand = [usize; 2];

fn small_kernel(node: &Node, model: &Model) -> Result<()> {
    let sizes = node.ints("kernel_shape")?.unwrap_or_default();
    check_taps(node, sizes.iter().map(|&size| size as f64).product()).and(few_axes(node, model))
}

fn check_taps(node: &Node, taps: f64) -> Result<()> {
    if taps > EXACT_TERMS as f64 {
        return Err(node.unsupported(format!("a kernel of {taps} elements")));
    }
    Ok(())
}

/// The shape in which a zero point or a scale meets a tensor. One of one axis has a value for each
/// index of the axis that has `trailing` axes after it.
fn along(shape: &[usize], trailing: usize) -> Dims {
    match *shape {
        [1] => Dims::new(),
        [len] => [len].into_iter().chain(std::iter::repeat_n(1, trailing)).collect(),
        _ => shape.into(),
    }
}

/// An operand less its zero point, as `f32`.
fn centred(call: &Call, [values, zero]: Operand, trailing: usize) -> Result<Tensor> {
    let values = call.tensor(values)?;
    let zero = call.optional(zero)?;
    if !matches!(values.dtype(), DType::I8 | DType::U8)
        || zero.as_ref().is_some_and(|zero| zero.dtype() != values.dtype())
    {
        return Err(call.node.invalid(format!("{values:?} and its zero point must be i8 or u8")));
    }
    let Some(zero) = zero else { return values.cast(DType::F32) };
    let zero = zero.view(along(zero.shape(), trailing))?.broadcast_to(values.shape())?;
    (values.expr().cast(DType::F32) - zero.expr().cast(DType::F32)).eval()
}

/// The sum over `len` terms, of which `part` sums up to `step` at a time.
fn in_parts(
    len: usize,
    step: usize,
    part: impl Fn(std::ops::Range<usize>) -> Result<Tensor>,
) -> Result<Tensor> {
    let sum = part(0..len.min(step))?.cast(DType::I32)?;
    for start in (step..len).step_by(step).take_while(|_| !sum.is_empty()) {
        (part(start..len.min(start + step))?.expr().cast(DType::I32) + &sum).eval_into(&sum)?;
    }
    Ok(sum)
}

fn matmul(call: &Call, a: Operand, b: Operand) -> Result<Tensor> {
    let (a, b) = (centred(call, a, 1)?, centred(call, b, 0)?);
    let inner = b.rank().saturating_sub(2);
    match (a.shape().last(), b.shape().get(inner)) {
        (Some(&len), Some(&other)) if len == other => in_parts(len, EXACT_TERMS, |part| {
            a.slice(-1, part.clone())?.matmul(&b.slice(inner as isize, part)?)
        }),
        _ => Err(call.node.invalid(format!("{:?} × {:?} do not fit", a.shape(), b.shape()))),
    }
}

fn convolution(call: &Call, input: Operand, weights: Operand) -> Result<Tensor> {
    let (node, rank) = (call.node, call.shape(input[0])?.len());
    let windows = Windows::sliding(node, call.shape(input[0])?, Some(call.shape(weights[0])?))?;
    check_taps(node, windows.taps())?;
    let (input, weights) = (centred(call, input, rank - 2)?, centred(call, weights, rank - 1)?);
    let (groups, channels) = (count(node, "group", Some(1))?, weights.shape()[1]);
    let with_channels =
        |middle: &[usize]| [&input.shape()[..1], middle, &input.shape()[2..]].concat();
    let grouped = input.view(with_channels(&[groups, channels]))?;
    in_parts(channels, EXACT_TERMS / windows.taps() as usize, |part| {
        let input =
            grouped.slice(2, part.clone())?.reshape(with_channels(&[groups * part.len()]))?;
        input.conv(&weights.slice(1, part)?, &windows.conv(groups))
    })
}

/// Scales `sums` to the result's steps. `trailing` says along which axis each scale may vary.
fn requantize(call: &Call, sums: &Tensor, trailing: [usize; 3]) -> Result<Outputs> {
    let [a, b, y] = [0, 1, 2].map(|i| {
        let scale = call.tensor(SCALES[i])?;
        scale.cast(DType::F32)?.view(along(scale.shape(), trailing[i]))
    });
    let factor = quotient(&a?.mul(&b?)?, &y?)?.broadcast_to(sums.shape())?;
    let zero = call.tensor(RESULT_ZERO)?;
    let shift = zero.view(along(zero.shape(), trailing[2]))?.broadcast_to(sums.shape())?;
    let steps = (sums.expr().cast(DType::F32) * factor).round() + shift.expr().cast(DType::F32);
    one(steps.cast(zero.dtype()).eval()?)
}

/// `a / b` to the nearest `f32`. A device's own division may be a few ULPs off, and move a tie.
fn quotient(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    /// Splits an `f32` into halves whose products are exact.
    const SPLITTER: f32 = 4097.0;
    let guess = a.div(b)?;
    let halves = |x: &Tensor| {
        let scaled = x.expr() * SPLITTER;
        let high = &scaled - (&scaled - x);
        (high.clone(), x.expr() - high)
    };
    let ((g_high, g_low), (b_high, b_low)) = (halves(&guess), halves(b));
    let rest = a.expr() - &g_high * &b_high - g_high * &b_low - &g_low * b_high - g_low * b_low;
    let better = rest / b + &guess;
    better.where_else(better.is_finite(), guess).eval()
}

fn q_linear_matmul(call: &Call) -> Result<Outputs> {
    requantize(call, &matmul(call, [0, 2], [3, 5])?, [1, 0, 1])
}

fn q_linear_conv(call: &Call) -> Result<Outputs> {
    let sums = convolution(call, [0, 2], [3, 5])?;
    let spatial = sums.rank() - 2;
    if let Some(bias) = call.optional(8)? {
        sums.add_assign(&bias.view(along(bias.shape(), spatial))?)?;
    }
    requantize(call, &sums, [spatial; 3])
}
