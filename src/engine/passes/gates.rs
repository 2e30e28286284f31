//! Makes one matmul of a gated feed-forward block's first half: `activation(x·G) · (x·U)`.

use super::linear::Linear;
use super::rewrite::{Rewriter, either_order};
use crate::engine::model::{Attribute, Node};
use crate::engine::ops::fused::{ACTIVATION, GATED, PARAMETERS};

pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    let (parts, activation) = either_order(node, "Mul", |gate, value| {
        let nodes = [rewriter.single_use_producer(gate)?, rewriter.single_use_producer(value)?];
        let [gate, value] = nodes.map(|node| Linear::of(rewriter, node));
        let (gate, value) =
            gate.zip(value).filter(|(a, b)| a.n == b.n && a.goes_with(b, rewriter.model))?;
        let mut activation = nodes[0].attributes.clone();
        activation.retain(|name, _| [ACTIVATION, PARAMETERS].contains(&name.as_str()));
        (!activation.is_empty() && !nodes[1].attributes.contains_key(ACTIVATION))
            .then_some(([gate, value], activation))
    })?;
    let mut fused = rewriter.joined(&parts, true)?.node();
    fused.attributes.extend(activation);
    fused.attributes.insert(GATED.into(), Attribute::Int(1));
    Some(fused)
}
