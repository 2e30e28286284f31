//! Folds a constant factor or offset for each channel into the convolution or the norm before it.

use super::group_norm::norm_groups;
use crate::engine::array::Array;
use crate::engine::model::{Node, ValueId};
use crate::engine::passes::rewrite::{Rewriter, either_order, pair};
use crate::tensor::DType;

/// Larger or smaller factors could take weights out of the range of 16 bits.
const MAX_FACTOR: f64 = 64.0;

/// For each channel, `x · factor + offset`.
type Affine = [(f64, f64)];

pub(in crate::engine::passes) fn fold_affine(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    let find = |x: ValueId, other: ValueId| {
        let is_layer = |layer: &&Node| layer.op == "Conv" || norm_groups(rewriter, layer).is_some();
        let layer = rewriter.single_use_producer(x).filter(is_layer)?;
        Some((layer.clone(), by_channel(rewriter, x, other, layer)?))
    };
    let (layer, numbers) = match &*node.op {
        "Mul" | "Add" => either_order(node, &node.op, find)?,
        _ => pair(node, "Div").and_then(|[x, divisor]| find(x, divisor))?,
    };
    let affine = Vec::from_iter(numbers.into_iter().map(|number| match &*node.op {
        "Mul" => (number, 0.0),
        "Div" => (number.recip(), 0.0),
        _ => (1.0, number),
    }));
    if layer.op != "Conv" {
        return with_affine(rewriter, layer, &affine);
    }
    let peak = affine.iter().fold(0.0, |peak, (factor, _)| factor.abs().max(peak));
    (MAX_FACTOR.recip()..=MAX_FACTOR)
        .contains(&peak)
        .then(|| with_affine(rewriter, layer, &affine))?
}

/// The number for each channel of `x`, which `layer` makes, if `other` is a constant that has no more.
fn by_channel(rewriter: &Rewriter, x: ValueId, other: ValueId, layer: &Node) -> Option<Vec<f64>> {
    let (shape, array) = (rewriter.shape(x)?, rewriter.constant(other)?);
    let weights = rewriter.constant(layer.input(1)?).filter(|weights| weights.len() > 0)?;
    let (channels, first) =
        (*weights.shape().first()?, shape.len().checked_sub(array.shape().len())?);
    let fits =
        |(axis, &size): (usize, &usize)| size == 1 || (first + axis == 1 && size == channels);
    (shape.get(1)?.is(channels) && array.shape().iter().enumerate().all(fits))
        .then(|| (0..channels).map(|channel| array.float(channel % array.len())).collect())
}

/// `layer` and then `affine`. The layer's inputs 1 and 2 are its constant weights and optional bias, both
/// with the result's channels first.
pub(in crate::engine::passes) fn with_affine(
    rewriter: &mut Rewriter,
    mut layer: Node,
    affine: &Affine,
) -> Option<Node> {
    let (channels, mut weights_id) = (affine.len(), layer.input(1)?);
    let weights = rewriter.constant(weights_id)?;
    let bias = match layer.input(2) {
        Some(id) => Some(rewriter.vector(id).filter(|bias| bias.len() == channels)?),
        None => None,
    };
    let shifted = || {
        let own = |channel| bias.map_or(0.0, |bias| bias.float(channel));
        affine.iter().enumerate().map(move |(c, (factor, offset))| own(c) * factor + offset)
    };
    let shifted = rounded_if_accurate(weights.dtype(), &[channels], shifted)?;
    if affine.iter().any(|&(factor, _)| factor != 1.0) {
        let each = weights.len() / channels;
        let scaled = || weights.floats().enumerate().map(|(i, weight)| weight * affine[i / each].0);
        let scaled = rounded_if_accurate(weights.dtype(), weights.shape(), scaled)?;
        rewriter.release(weights_id);
        weights_id = rewriter.model.add_constant(format!("{}/weights", layer.name), scaled);
    }
    let bias_id = rewriter.model.add_constant(format!("{}/bias", layer.name), shifted);
    layer.inputs = vec![layer.input(0), Some(weights_id), Some(bias_id)];
    Some(layer)
}

/// The `exact` numbers as `dtype`. `None` if they overflow or underflow there, which shows as an
/// error larger than rounding explains.
fn rounded_if_accurate<I: Iterator<Item = f64>>(
    dtype: DType,
    shape: &[usize],
    exact: impl Fn() -> I,
) -> Option<Array> {
    let array = Array::from_floats(dtype, shape, exact()).ok()?;
    let squares = |(error, size), (found, exact): (f64, f64)| {
        (error + (found - exact).powi(2), size + exact * exact)
    };
    let (error, size) = array.floats().zip(exact()).fold((0.0, 0.0), squares);
    let tolerance: f64 = match dtype {
        DType::F16 => half::f16::EPSILON.into(),
        DType::BF16 => half::bf16::EPSILON.into(),
        _ => f32::EPSILON.into(),
    };
    (error <= tolerance.powi(2) * size).then_some(array)
}
