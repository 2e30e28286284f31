//! Folds a constant factor, a number or one for each column, into the matmul before it.

use super::linear::{Linear, sampled_size};
use super::rewrite::{Rewriter, either_order, pair};
use crate::engine::array::Array;
use crate::engine::model::Node;
use crate::engine::ops::fused::ACTIVATION;

/// A factor further from 1 than this could take 16-bit weights out of their range.
const MAX_FACTOR: f64 = 64.0;

pub(super) fn fold(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    let scaled = |value, factor| {
        let matmul = rewriter
            .single_use_producer(value)
            .filter(|node| !node.attributes.contains_key(ACTIVATION))?;
        let linear = Linear::of(rewriter, matmul).filter(|linear| linear.blocks.is_none())?;
        let array = rewriter.constant(factor)?;
        let fits = array.shape().len() <= rewriter.shape(value).map_or(1, <[_]>::len)
            && (array.len() == 1
                || (array.len() == linear.n && array.shape().last() == Some(&linear.n)));
        (fits && !node.is_kept_f32()).then(|| (linear, Vec::from_iter(array.floats())))
    };
    let (linear, factors) = match pair(node, "Div") {
        Some([value, by]) => {
            scaled(value, by).map(|(linear, by)| (linear, by.into_iter().map(f64::recip).collect()))
        }
        None => either_order(node, "Mul", scaled),
    }?;
    let typical = sampled_size(
        &Array::from_floats(crate::DType::F32, &[factors.len()], factors.iter().copied()).ok()?,
    );
    (typical >= MAX_FACTOR.recip() && factors.iter().all(|factor| factor.abs() <= MAX_FACTOR))
        .then_some(())?;

    let times = |id, run: usize| {
        let array = rewriter.constant(id)?;
        let items = array
            .floats()
            .enumerate()
            .map(|(index, item)| item * factors[index / run % factors.len()]);
        Array::from_floats(array.dtype(), array.shape(), items)
            .ok()
            .filter(|scaled| scaled.floats().all(f64::is_finite))
    };
    let weights = times(linear.weights, if linear.transposed { linear.k } else { 1 })?;
    let bias = linear.bias.map_or(Some(None), |bias| times(bias, 1).map(Some))?;
    rewriter.release(linear.weights);
    let mut add = |role, array| rewriter.model.add_constant(format!("{}/{role}", node.name), array);
    Some(
        Linear {
            weights: add("weights", weights),
            bias: bias.map(|bias| add("bias", bias)),
            ..linear
        }
        .node(),
    )
}
