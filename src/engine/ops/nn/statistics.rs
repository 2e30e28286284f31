//! The norms that have no weights.

use super::{Operator, count, wide};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::shapes::rules;
use crate::tensor::DType;
use crate::{Axes, PoolOptions, Result};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("LRN", local_response).shapes(rules::like_input),
    Operator::new("LpNormalization", lp_norm).shapes(rules::like_input),
    Operator::new("MeanVarianceNormalization", mean_variance).shapes(rules::like_input),
];

fn local_response(call: &Call) -> Result<Outputs> {
    let (node, input) = (call.node, call.tensor(0)?);
    let &[batch, channels, ref rest @ ..] = input.shape() else {
        return Err(node.invalid(format!("{:?} has no channels", input.shape())));
    };
    let size = count(node, "size", None)?;
    if input.is_empty() {
        return one(input);
    }
    let [before, after] = [(size - 1) / 2, size / 2].map(|reach| reach.min(channels - 1));
    let taps = before + 1 + after;
    let window = PoolOptions::new([taps, 1]).stride(1).uneven_padding([before, 0], [after, 0]);
    let squares = (wide(&input) * wide(&input)).eval()?;
    let squares = squares.reshape([batch, 1, channels, rest.iter().product()])?;
    let means = squares.avg_pool(&window.count_padding(true))?.reshape(input.shape())?;
    let alpha = f64::from(node.float("alpha")?.unwrap_or(1e-4)) * taps as f64 / size as f64;
    let base = means.expr() * alpha + node.float("bias")?.unwrap_or(1.0);
    let result = wide(&input) / base.pow(node.float("beta")?.unwrap_or(0.75));
    one(result.cast(input.dtype()).eval()?)
}

fn lp_norm(call: &Call) -> Result<Outputs> {
    let input = call.tensor(0)?;
    let axis = call.axis(call.node.int("axis")?.unwrap_or(-1), input.rank())?;
    let (x, axes) = (wide(&input), Axes::keep(axis as isize));
    let norm = match call.node.int("p")?.unwrap_or(2) {
        1 => x.abs().eval()?.sum(axes)?.expr(),
        2 => (&x * &x).eval()?.sum(axes)?.expr().sqrt(),
        p => return Err(call.node.invalid(format!("p must be 1 or 2, and is {p}"))),
    };
    one(norm.eq(0.0).select(0.0, x / &norm).cast(input.dtype()).eval()?)
}

fn mean_variance(call: &Call) -> Result<Outputs> {
    let (node, input) = (call.node, call.tensor(0)?);
    let axes = node.ints("axes")?.unwrap_or(&[0, 2, 3]).iter();
    let axes = axes.map(|&axis| call.axis(axis, input.rank()).map(|axis| axis as isize));
    let axes = axes.collect::<Result<Vec<_>>>()?;
    let axes = if axes.is_empty() { Axes::keep(..) } else { Axes::keep(&axes[..]) };
    let (mean, variance) = input.cast(DType::F32)?.mean_variance(axes, 0)?;
    let deviation = variance.expr().sqrt() + node.float("epsilon")?.unwrap_or(1e-9);
    one(((wide(&input) - mean) / deviation).cast(input.dtype()).eval()?)
}
