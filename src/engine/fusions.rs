//! Tells what the passes have made of a model.

use std::collections::BTreeMap;

use super::model::Node;
use super::ops::fused::{
    ACTIVATION, ATTENTION, BIAS, CONV, GATED, GROUP, INTEGER_MATMUL, MATMUL, MATMUL_NORM, RESIDUAL,
    SIBLINGS,
};
use super::{Engine, packing, waits};

impl Engine {
    /// How many nodes there are of each kind after the passes, those of subgraphs too. A kind is an
    /// operator with what has been fused into it, such as `vkiln.MatMul + bias + gelu`.
    pub fn operators(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        let mut count = |node| *counts.entry(kind(node)).or_default() += 1;
        self.model.graph.for_each_node(&mut count);
        packing::hoisted(&self.model).for_each(count);
        counts
    }

    /// Why runs cannot be replayed from a graph: a line for each node at which the host may wait for the
    /// device, although the inputs that [steer](super::Port::steers) are given as host values.
    pub fn waits(&self) -> Vec<String> {
        waits::reasons(&self.model, &Vec::from_iter(self.inputs().iter().map(|port| port.steers)))
    }

    /// Why a length that no run has had is recorded anew, or `None` if the layers are replayed for it: a
    /// decoder's for its next step, and another transformer's with padding.
    pub fn why_new_lengths_run_eagerly(&self) -> Option<&str> {
        match (&self.layers, self.appended.iter().any(Option::is_some)) {
            (Some(_), _) => None,
            (None, true) => {
                Some("not every cache grows by a Concat that only recognised attention reads")
            }
            (None, false) => self.padded_layers.as_ref().err().map(String::as_str),
        }
    }
}

fn kind(node: &Node) -> String {
    let (op, number) = (&*node.op, |name| node.int(name).ok().flatten());
    let has_epilogue = [MATMUL, MATMUL_NORM, INTEGER_MATMUL, CONV].contains(&op);
    let part = |is_there: bool, name: &str| is_there.then(|| name.to_string());
    let parts = [
        Some(number(SIBLINGS).map_or(op.into(), |count| format!("{op} of {count} matrices"))),
        part(has_epilogue && node.input(BIAS).is_some(), "bias"),
        part(has_epilogue && node.input(RESIDUAL).is_some(), "residual"),
        node.text(ACTIVATION).ok().flatten().map(String::from),
        part(number(GATED) == Some(1), "gate"),
        part(op == ATTENTION && node.input(3).is_some(), "mask"),
        part(op == ATTENTION && number(GROUP).is_some(), "GQA"),
        part(node.schedule.defers, "its reader"),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" + ")
}
