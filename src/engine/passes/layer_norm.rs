//! Recognises layer norm and RMS norm over the last axis, and then absorbs the weight and bias that
//! follow.

use super::rewrite::{Rewriter, either_order, new_node, pair};
use crate::engine::array::Array;
use crate::engine::model::{Attribute, Node, ValueId};
use crate::engine::ops::fused::{ADD_NORM, OPSET};
use crate::tensor::DType::F32;

const NORM: &str = "LayerNormalization";
const RMS_NORM: &str = "RMSNormalization";

pub(super) fn recognise(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    let (op, opset, (x, epsilon)) = match (standardised(rewriter, node), over_rms(rewriter, node)) {
        (Some(found), _) => (NORM, 17, found),
        (None, Some(found)) => (RMS_NORM, 23, found),
        (None, None) => return absorb(rewriter, node).or_else(|| without_casts(rewriter, node)),
    };
    let one = Array::from_floats(rewriter.model[x].dtype?, &[], [1.0]).ok()?;
    let one = rewriter.model.add_constant(format!("{}/scale", node.name), one);
    let attributes = [("axis", Attribute::Int(-1)), ("epsilon", Attribute::Float(epsilon as f32))];
    Some(new_node(op, opset, &[Some(x), Some(one)], attributes))
}

pub(super) fn is_last(rewriter: &Rewriter, value: ValueId, axis: i64) -> bool {
    axis == -1 || rewriter.shape(value).is_some_and(|shape| axis == shape.len() as i64 - 1)
}

/// The input of a mean over the last axis that keeps that axis.
fn averaged(rewriter: &Rewriter, mean: ValueId) -> Option<ValueId> {
    let node = rewriter.made_by(mean, "ReduceMean")?;
    let axis = match (node.input(1), node.ints("axes").ok()?) {
        (Some(axes), _) => rewriter.constant(axes)?.single()? as i64,
        (None, Some(&[axis])) => axis,
        _ => return None,
    };
    let last = is_last(rewriter, mean, axis);
    node.input(0).filter(|_| last && node.flag("keepdims", true).is_ok_and(|keeps| keeps))
}

/// The `x` and the `ε` of `(x - mean) / sqrt(mean((x - mean)²) + ε)`.
fn standardised(rewriter: &Rewriter, node: &Node) -> Option<(ValueId, f64)> {
    let centred = |value| {
        let [x, mean] = pair(rewriter.producer(value)?, "Sub")?;
        (averaged(rewriter, mean)? == x).then_some(x)
    };
    let [deviation, root] = pair(node, "Div")?;
    let x = centred(deviation)?;
    Some((x, root_epsilon(rewriter, root, |factor| centred(factor) == Some(x))?))
}

/// The `x` and the `ε` of `x / sqrt(mean(x²) + ε)`, which may be written as a product.
fn over_rms(rewriter: &Rewriter, node: &Node) -> Option<(ValueId, f64)> {
    let with = |x, root| Some((x, root_epsilon(rewriter, root, |factor| factor == x)?));
    if let Some([x, root]) = pair(node, "Div") {
        return with(x, root);
    }
    either_order(node, "Mul", |x, inverse| {
        let inverse = rewriter.producer(inverse)?;
        match pair(inverse, "Div") {
            Some([one, root]) if rewriter.scalar(one) == Some(1.0) => with(x, root),
            _ => with(x, inverse.input(0).filter(|_| inverse.op == "Reciprocal")?),
        }
    })
}

/// The `ε` of a `root` that is `sqrt(mean(d²) + ε)`.
fn root_epsilon(rewriter: &Rewriter, root: ValueId, is_d: impl Fn(ValueId) -> bool) -> Option<f64> {
    let sum = rewriter.made_by(root, "Sqrt").filter(|_| rewriter.is_float(root))?.input(0)?;
    either_order(rewriter.producer(sum)?, "Add", |mean, epsilon| {
        let squares = rewriter.producer(averaged(rewriter, mean)?)?;
        let factors = match pair(squares, "Pow") {
            Some([d, power]) if rewriter.scalar(power) == Some(2.0) => [d, d],
            _ => pair(squares, "Mul")?,
        };
        // The kernels take no other epsilon.
        let epsilon =
            rewriter.scalar(epsilon).filter(|epsilon| (0.0..f64::INFINITY).contains(epsilon));
        epsilon.filter(|_| factors.into_iter().all(&is_d))
    })
}

/// Absorbs a `Mul` by a vector as a norm's weight, or an `Add` of one as its bias, if it has none
/// yet.
fn absorb(rewriter: &Rewriter, node: &Node) -> Option<Node> {
    let slot = ["Mul", "Add"].iter().position(|op| *op == node.op)? + 1;
    either_order(node, &node.op, |normed, vector| {
        let mut norm = rewriter
            .single_use_producer(normed)
            .filter(|norm| norm.op == NORM || (norm.op == RMS_NORM && slot == 1))?
            .clone();
        let unweighted = rewriter.scalar(norm.input(1)?) == Some(1.0);
        rewriter.vector(vector).filter(|_| norm.input(2).is_none() && (unweighted || slot == 2))?;
        norm.inputs.resize(slot + 1, None);
        norm.inputs[slot] = Some(vector);
        Some(norm)
    })
}

/// A 16-bit model casts up for a norm and down again, and the kernel does both itself.
fn without_casts(rewriter: &mut Rewriter, cast: &Node) -> Option<Node> {
    let norm = rewriter.single_use_producer(cast.input(0).filter(|_| cast.op == "Cast")?);
    let mut norm = norm.filter(|norm| [NORM, RMS_NORM].contains(&&*norm.op))?.clone();
    let (wide, dtype) = (norm.input(0)?, rewriter.model[cast.output(0)?].dtype?);
    let narrow = rewriter.made_by(wide, "Cast")?.input(0)?;
    (dtype.is_float()
        && [wide, narrow].map(|id| rewriter.model[id].dtype) == [Some(F32), Some(dtype)])
    .then_some(())?;
    // Its result has the type of its scale.
    if norm.op == RMS_NORM || norm.input(2).is_none() && rewriter.scalar(norm.input(1)?).is_some() {
        rewriter.scalar(norm.input(1)?).filter(|&scale| scale == 1.0)?;
        norm.inputs[1] = Some(rewriter.number(dtype, 1.0)?);
    } else if norm.input(2).is_none() {
        // A bias of the narrow type could join a scale of the wide one.
        return None;
    }
    norm.inputs[0] = Some(narrow);
    Some(norm)
}

/// Has a norm add up its own input, if that is all that a dispatch before it would do.
pub(super) fn absorb_sum(rewriter: &mut Rewriter, norm: &Node) -> Option<Node> {
    let (sum, scale) =
        norm.input(0).zip(norm.input(1)).filter(|_| [NORM, RMS_NORM].contains(&&*norm.op))?;
    let [a, b] = pair(rewriter.single_use_producer(sum)?, "Add")?;
    let is_stored = |value| {
        let is_step =
            |node: &Node| node.schedule.operator.is_some_and(|operator| operator.elementwise);
        rewriter.constant(value).is_none()
            && !rewriter.single_use_producer(value).is_some_and(is_step)
    };
    let suits = is_stored(a)
        && is_stored(b)
        && is_last(rewriter, sum, norm.int("axis").ok()?.unwrap_or(-1))
        && rewriter.model[sum].dtype == rewriter.model[scale].dtype;
    let attributes = [
        ("epsilon", Attribute::Float(norm.float("epsilon").ok()?.unwrap_or(1e-5))),
        ("rms", Attribute::Int((norm.op == RMS_NORM).into())),
    ];
    suits.then(|| {
        new_node(
            ADD_NORM,
            OPSET,
            &[Some(a), Some(scale), norm.input(2).filter(|_| norm.op == NORM), Some(b)],
            attributes,
        )
    })
}
