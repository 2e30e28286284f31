//! Recognises layer norm over the last axis, and then takes in its weight and its bias.

use super::rewrite::{Earlier, either, new_node, pair};
use crate::engine::array::Array;
use crate::engine::model::{Attribute, Node, ValueId};

const NORM: &str = "LayerNormalization";

pub(super) fn recognise(earlier: &mut Earlier, node: &Node) -> Option<Node> {
    let Some((x, epsilon)) = standardised(earlier, node) else { return absorb(earlier, node) };
    let one = Array::from_floats(earlier.model[x].dtype?, &[], [1.0]).ok()?;
    let one = earlier.model.add_constant(format!("{}/scale", node.name), one);
    let attributes = [("axis", Attribute::Int(-1)), ("epsilon", Attribute::Float(epsilon as f32))];
    Some(new_node(NORM, 17, &[Some(x), Some(one)], attributes))
}

/// The input of a mean over the last axis that keeps that axis.
fn averaged(earlier: &Earlier, mean: ValueId) -> Option<ValueId> {
    let node = earlier.made_by(mean, "ReduceMean")?;
    let last = match node.input(1) {
        Some(axes) => earlier.constant(axes)?.single() == Some(-1.0),
        None => node.ints("axes").ok()? == Some(&[-1]),
    };
    node.input(0).filter(|_| last && node.flag("keepdims", true).is_ok_and(|keeps| keeps))
}

/// The `x` and the `ε` of `(x - mean) / sqrt(mean((x - mean)²) + ε)`.
fn standardised(earlier: &Earlier, node: &Node) -> Option<(ValueId, f64)> {
    let centred = |value| {
        let [x, mean] = pair(earlier.producer(value)?, "Sub")?;
        (averaged(earlier, mean)? == x).then_some(x)
    };
    let [deviation, spread] = pair(node, "Div")?;
    let (x, sum) = (centred(deviation)?, earlier.made_by(spread, "Sqrt")?.input(0)?);
    either(earlier.producer(sum)?, "Add", |variance, epsilon| {
        let squares = earlier.product(earlier.producer(averaged(earlier, variance)?)?, None)?;
        let of_x = squares.factors.len() == 2
            && squares.factors.iter().all(|&factor| centred(factor) == Some(x));
        (of_x && squares.number == 1.0 && earlier.is_float(x))
            .then_some((x, earlier.scalar(epsilon)?))
    })
}

/// A norm without a weight times a vector, or one without a bias plus a vector.
fn absorb(earlier: &Earlier, node: &Node) -> Option<Node> {
    let place = ["Mul", "Add"].iter().position(|op| *op == node.op)? + 1;
    either(node, &node.op, |normed, vector| {
        let mut norm = earlier.sole_source(normed).filter(|norm| norm.op == NORM)?.clone();
        let unweighted = earlier.scalar(norm.input(1)?) == Some(1.0);
        earlier.vector(vector).filter(|_| norm.input(2).is_none() && (unweighted || place == 2))?;
        norm.inputs.resize(place + 1, None);
        norm.inputs[place] = Some(vector);
        Some(norm)
    })
}
