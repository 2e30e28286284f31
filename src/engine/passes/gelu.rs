//! Recognises GELU, exact or by `tanh`, however its factors are grouped.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::rewrite::{Earlier, either, is_about, new_node, pair};
use crate::engine::model::{Attribute, Node, ValueId};

const CUBIC: f64 = 0.044715;

pub(super) fn recognise(earlier: &mut Earlier, node: &Node) -> Option<Node> {
    pair(node, "Mul")?;
    let (gate, (x, form)) = earlier
        .product(node, None)?
        .factors
        .into_iter()
        .find_map(|factor| Some((factor, gated(earlier, factor)?)))?;
    (earlier.is_float(x) && earlier.is_product(node, 0.5, &[x, gate]))
        .then(|| new_node("Gelu", 20, &[Some(x)], [("approximate", Attribute::Text(form.into()))]))
}

/// The `x` and the form of `1 + erf(x / √2)` or `1 + tanh(√(2/π) · (x + 0.044715 x³))`.
fn gated(earlier: &Earlier, gate: ValueId) -> Option<(ValueId, &'static str)> {
    let function = either(earlier.producer(gate)?, "Add", |a, b| {
        earlier.producer(a).filter(|_| earlier.scalar(b) == Some(1.0))
    })?;
    let scaling = earlier.producer(function.input(0)?)?;
    let (argument, number) = match pair(scaling, "Div") {
        Some([a, b]) => (a, earlier.scalar(b)?.recip()),
        None => either(scaling, "Mul", |a, b| Some((a, earlier.scalar(b)?)))?,
    };
    match &*function.op {
        "Erf" if is_about(number, FRAC_1_SQRT_2) => Some((argument, "none")),
        "Tanh" if is_about(number, FRAC_2_PI.sqrt()) => {
            either(earlier.producer(argument)?, "Add", |x, cube| {
                earlier.is_product(earlier.producer(cube)?, CUBIC, &[x; 3]).then_some((x, "tanh"))
            })
        }
        _ => None,
    }
}
