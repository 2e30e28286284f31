//! Finds where a run has to wait for the device, and which inputs spare it that if the host has them.

use super::Dim;
use super::model::{Graph, Model, Node, ValueId};
use super::ops::fused::CACHE_WRITE;

/// An input with more elements is data, and no flag, length or shape.
const MAX_STEERING: usize = 16;

/// Whether the host needs the elements of this input to go on.
fn is_needed(node: &Node, input: usize) -> bool {
    match &*node.op {
        "Range" | "ConstantOfShape" | "NonZero" | "If" | "MelWeightMatrix" => true,
        "BlackmanWindow" | "HammingWindow" | "HannWindow" => true,
        "Reshape" | "Expand" | "Squeeze" | "Unsqueeze" | "Slice" | "Split" | "Tile" | "Resize"
        | "Upsample" | "TopK" | "CumSum" | "CumProd" | "Compress" | "CenterCropPad" | "Col2Im"
        | "AffineGrid" | "DFT" => input > 0,
        "Pad" | "STFT" => input == 1 || input == 3,
        CACHE_WRITE => input == 3,
        "OneHot" => input == 1,
        "Loop" => input < 2,
        op => op.starts_with("Reduce") && input == 1,
    }
}

/// Whether the length of the node's result depends on what the device computes.
fn counts(node: &Node) -> bool {
    matches!(&*node.op, "Unique" | "NonMaxSuppression")
}

fn measures(node: &Node) -> bool {
    matches!(&*node.op, "Shape" | "Size")
}

/// For each input: whether it is small, and its elements decide a shape or a branch.
pub(super) fn steering_inputs(model: &Model) -> Vec<bool> {
    let (mut nodes, mut needed) = (Vec::new(), vec![false; model.values.len()]);
    model.graph.for_each_node(&mut |node| nodes.push(node));
    for node in nodes.into_iter().rev() {
        let passes_on =
            !measures(node) && node.outputs.iter().flatten().any(|id| needed[id.index()]);
        for (input, id) in node.inputs.iter().enumerate() {
            id.iter().for_each(|id| needed[id.index()] |= passes_on || is_needed(node, input));
        }
    }
    let is_small = |&id: &ValueId| {
        // A list of any length may be a shape. A run checks how long it is.
        let size = |dim: &Dim| if let Dim::Fixed(size) = *dim { size } else { 1 };
        let dims = model[id].shape.as_deref().unwrap_or_default();
        (dims.len() <= 1 || dims.iter().all(|dim| matches!(dim, Dim::Fixed(_))))
            && is_steering_size(dims.iter().map(size).product())
    };
    model.graph.inputs.iter().map(|id| needed[id.index()] && is_small(id)).collect()
}

pub(super) fn is_steering_size(elements: usize) -> bool {
    elements <= MAX_STEERING
}

/// Why runs wait although the `steering` inputs are on the host: a line for each node at which they do.
pub(super) fn reasons(model: &Model, steering: &[bool]) -> Vec<String> {
    let mut on_device = vec![false; model.values.len()];
    model
        .graph
        .inputs
        .iter()
        .zip(steering)
        .for_each(|(id, steers)| on_device[id.index()] = !steers);
    let mut reasons = Vec::new();
    follow(model, &model.graph, &mut on_device, &mut reasons);
    reasons
}

fn follow(model: &Model, graph: &Graph, on_device: &mut [bool], reasons: &mut Vec<String>) {
    for node in &graph.nodes {
        for inner in node.subgraphs() {
            for (inner, outer) in inner.inputs.iter().rev().zip(node.inputs.iter().rev()) {
                on_device[inner.index()] = outer.is_some_and(|outer| on_device[outer.index()]);
            }
            follow(model, inner, on_device, reasons);
        }
        let inputs = node.inputs.iter().enumerate().filter(|&(input, _)| is_needed(node, input));
        let body = node
            .graph("body")
            .ok()
            .flatten()
            .filter(|_| node.op == "Loop" && node.input(1).is_some());
        let mut needed = inputs
            .filter_map(|(_, id)| *id)
            .chain(body.and_then(|body| body.outputs.first().copied()));
        if counts(node) {
            reasons.push(format!("{}: the length of its result depends on data", node.title()));
        } else if let Some(id) = needed.find(|id| on_device[id.index()]) {
            reasons.push(format!(
                "{}: it needs the elements of {:?}",
                node.title(),
                model[id].name
            ));
        }
        let mut computes = node.schedule.operator.is_some_and(|operator| operator.random);
        node.for_each_read(&mut |id| computes |= on_device[id.index()] && !measures(node));
        node.outputs.iter().flatten().for_each(|id| on_device[id.index()] = computes);
    }
}
