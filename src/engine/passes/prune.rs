//! Dead-code elimination.

use crate::engine::model::{Graph, Model, ValueInfo};

/// Drops the nodes and the values that no output depends on.
pub(super) fn prune(model: &mut Model) {
    let mut needed = vec![false; model.values.len()];
    prune_graph(&mut model.graph, &mut needed);
    for (value, needed) in model.values.iter_mut().zip(needed) {
        if !needed && value.constant.is_some() {
            *value = ValueInfo::default();
        }
    }
}

pub(crate) fn prune_graph(graph: &mut Graph, needed: &mut [bool]) {
    graph.outputs.iter().for_each(|id| needed[id.index()] = true);
    graph.nodes.reverse();
    graph.nodes.retain_mut(|node| {
        let kept = node.outputs.iter().flatten().any(|id| needed[id.index()]);
        if kept {
            node.inputs.iter().flatten().for_each(|id| needed[id.index()] = true);
            node.subgraphs_mut().for_each(|inner| prune_graph(inner, needed));
        }
        kept
    });
    graph.nodes.reverse();
}
