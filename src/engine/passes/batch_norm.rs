//! Folds a batch norm with fixed statistics into the convolution before it.

use super::rewrite::Earlier;
use crate::engine::array::Array;
use crate::engine::model::Node;

pub(super) fn fold(earlier: &mut Earlier, node: &Node) -> Option<Node> {
    let fixed = node.op == "BatchNormalization" && !node.flag("training_mode", false).ok()?;
    let mut conv = earlier
        .sole_source(node.input(0).filter(|_| fixed)?)
        .filter(|conv| conv.op == "Conv")?
        .clone();
    let weights = earlier.constant(conv.input(1)?).filter(|weights| weights.len() > 0)?;
    let filters = *weights.shape().first()?;
    let vector = |id: Option<_>| earlier.vector(id?).filter(|array| array.len() == filters);
    let [scale, shift, mean, variance] = [1, 2, 3, 4].map(|input| vector(node.input(input)));
    let (scale, shift, mean, variance) = (scale?, shift?, mean?, variance?);
    let bias = if conv.input(2).is_some() { Some(vector(conv.input(2))?) } else { None };

    let epsilon = f64::from(node.float("epsilon").ok()?.unwrap_or(1e-5));
    let factors: Vec<_> =
        (0..filters).map(|f| scale.float(f) / (variance.float(f) + epsilon).sqrt()).collect();
    let each = weights.len() / filters;
    let scaled = weights.floats().enumerate().map(|(index, weight)| weight * factors[index / each]);
    let shifted = (0..filters).map(|f| {
        (bias.map_or(0.0, |bias| bias.float(f)) - mean.float(f)) * factors[f] + shift.float(f)
    });
    let scaled = Array::from_floats(weights.dtype(), weights.shape(), scaled).ok()?;
    let shifted = Array::from_floats(weights.dtype(), &[filters], shifted).ok()?;

    earlier.release(conv.input(1)?);
    let folded = [("weights", scaled), ("bias", shifted)].map(|(role, array)| {
        Some(earlier.model.add_constant(format!("{}/{role}", node.name), array))
    });
    conv.inputs = [&conv.inputs[..1], &folded].concat();
    Some(conv)
}
