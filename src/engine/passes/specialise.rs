//! A copy of a finished graph for runs in which some inputs are equally long.
//!
//! A model cannot promise that its KV caches are, so exporters' layers each measure their own and make a
//! mask for it. Value numbering leaves one of those.

use std::collections::{HashMap, HashSet};

use super::prune::prune_graph;
use super::simplify::{Number, numbers};
use crate::engine::model::{Graph, Model, ValueId};
use crate::engine::shapes::Fact;

/// The model's graph if the `inputs` agree along `axis`. It has to be [rescheduled](super::reschedule).
pub(crate) fn with_equal_sizes(
    model: &mut Model,
    inputs: &[ValueId],
    axis: usize,
) -> Option<Graph> {
    // A subgraph would have to be renamed too, and a merged decoder's layers are not replayed anyway.
    if model.graph.nodes.iter().any(|node| node.subgraphs().next().is_some()) {
        return None;
    }
    let size = model.shape(*inputs.first()?)?[axis].clone();
    let (mut graph, facts) = (model.graph.clone(), model.facts.clone());
    for &input in inputs {
        let mut shape = model.shape(input).unwrap_or_default().to_vec();
        shape[axis] = size.clone();
        model.facts[input.index()] = Fact::of(shape);
    }
    let outputs = HashSet::<_>::from_iter(graph.outputs.iter().copied());
    let (mut aliases, mut seen) = (HashMap::new(), HashMap::<(Number, String), ValueId>::new());
    for node in &mut graph.nodes {
        node.inputs.iter_mut().flatten().for_each(|id| *id = *aliases.get(id).unwrap_or(id));
        model.infer_node(node);
        let (schedule, numbers) = (&node.schedule, numbers(model, node).unwrap_or_default());
        let types = &schedule.precision;
        for (number, id) in numbers.into_iter().filter(|_| schedule.place.is_none()) {
            // Its readers count on the type that it is stored in.
            let stored = match number {
                Number::Items(..) => String::new(),
                Number::Result(..) => {
                    format!("{:?}", (&types.reads, types.operands, types.result, schedule.defers))
                }
            };
            let equal = *seen.entry((number, stored)).or_insert(id);
            if equal != id && !outputs.contains(&id) {
                aliases.insert(id, equal);
            }
        }
    }
    model.facts = facts;

    prune_graph(&mut graph, &mut vec![false; model.values.len()]);
    Some(graph)
}
