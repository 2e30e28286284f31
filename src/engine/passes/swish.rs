//! Recognises `x · sigmoid(x)`, which is SiLU, and `x · hard_sigmoid(x)`, which is hard swish.

use super::rewrite::{Rewriter, either_order, is_about, new_node};
use crate::engine::model::Node;

pub(super) fn recognise(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    either_order(node, "Mul", |x, gate| {
        let gate = rewriter.single_use_producer(gate).filter(|gate| gate.input(0) == Some(x))?;
        let is = |name, exact| {
            gate.float(name).ok().flatten().is_some_and(|found| is_about(found.into(), exact))
        };
        match &*gate.op {
            "Sigmoid" => Some(new_node("Swish", 24, &[Some(x)], [])),
            "HardSigmoid"
                if is("alpha", 1.0 / 6.0) && gate.float("beta").ok()?.unwrap_or(0.5) == 0.5 =>
            {
                Some(new_node("HardSwish", 14, &[Some(x)], []))
            }
            _ => None,
        }
    })
}
