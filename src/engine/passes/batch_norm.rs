//! Folds a batch norm with fixed statistics into the convolution before it.

use super::image::with_affine;
use super::rewrite::Rewriter;
use crate::engine::model::Node;

pub(super) fn fold(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    let fixed = node.op == "BatchNormalization" && !node.flag("training_mode", false).ok()?;
    let conv = rewriter
        .single_use_producer(node.input(0).filter(|_| fixed)?)
        .filter(|conv| conv.op == "Conv")?
        .clone();
    let weights = rewriter.constant(conv.input(1)?).filter(|weights| weights.len() > 0)?;
    let filters = *weights.shape().first()?;
    let vector = |id: Option<_>| rewriter.vector(id?).filter(|array| array.len() == filters);
    let [scale, shift, mean, variance] = [1, 2, 3, 4].map(|input| vector(node.input(input)));
    let (scale, shift, mean, variance) = (scale?, shift?, mean?, variance?);
    let epsilon = f64::from(node.float("epsilon").ok()?.unwrap_or(1e-5));
    let affine = Vec::from_iter((0..filters).map(|f| {
        let factor = scale.float(f) / (variance.float(f) + epsilon).sqrt();
        (factor, shift.float(f) - mean.float(f) * factor)
    }));
    with_affine(rewriter, conv, &affine)
}
