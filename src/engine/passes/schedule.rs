//! Liveness analysis: finds each value's last use, and which element-wise nodes fuse into their
//! reader.

use std::collections::HashSet;

use crate::engine::model::{Graph, Model, Node};
use crate::engine::ops;

fn is_elementwise(node: &Node) -> bool {
    node.schedule.operator.is_some_and(|operator| operator.elementwise)
}

pub(crate) fn schedule(model: &mut Model) {
    schedule_graph(&mut model.graph);
}

/// For a graph whose nodes have changed since their precision was chosen. What was stored stays so.
pub(crate) fn reschedule(graph: &mut Graph) {
    let deferred = Vec::from_iter(graph.nodes.iter().map(|node| node.schedule.defers));
    schedule_graph(graph);
    graph.nodes.iter_mut().zip(deferred).for_each(|(node, before)| node.schedule.defers &= before);
}

fn schedule_graph(graph: &mut Graph) {
    let results = graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten());
    let own: HashSet<_> = graph.inputs.iter().chain(results).copied().collect();
    // The values that a later node reads; and of those, the ones that only one element-wise node does.
    let mut read: HashSet<_> = graph.outputs.iter().copied().collect();
    let mut fusable = HashSet::new();
    for node in graph.nodes.iter_mut().rev() {
        node.subgraphs_mut().for_each(schedule_graph);
        node.schedule.operator = ops::find(&node.op);
        node.schedule.defers = is_elementwise(node)
            && matches!(node.outputs[..], [Some(result)] if fusable.contains(&result));
        let mut frees: Vec<_> =
            node.outputs.iter().flatten().copied().filter(|id| !read.contains(id)).collect();
        node.for_each_read(&mut |id| {
            if !own.contains(&id) || frees.contains(&id) {
            } else if !read.insert(id) {
                fusable.remove(&id);
            } else {
                frees.push(id);
                fusable.extend(is_elementwise(node).then_some(id));
            }
        });
        node.schedule.frees = frees;
    }
}
