//! Replaces ONNX Runtime's own operators by standard nodes, in subgraphs too.
//!
//! Shapes are inferred on the way, because ranks decide what some of those operators mean.

use super::types::type_node;
use crate::Result;
use crate::engine::model::{Graph, Model, Node};
use crate::engine::ops::{self, microsoft};

/// The model is typed, and stays so.
pub(super) fn lower(model: &mut Model) -> Result<()> {
    let mut any = false;
    model.graph.for_each_node(&mut |node| any |= microsoft::is_lowered(node));
    if !any {
        return Ok(());
    }
    let mut graph = std::mem::take(&mut model.graph);
    model.infer_sources(&graph.inputs);
    let outcome = lower_graph(&mut graph, model);
    model.graph = graph;
    outcome
}

fn lower_graph(graph: &mut Graph, model: &mut Model) -> Result<()> {
    for mut node in std::mem::take(&mut graph.nodes) {
        node.subgraphs_mut().try_for_each(|inner| lower_graph(inner, model))?;
        let Some((values, mut nodes)) = microsoft::lower(&node, model)? else {
            model.infer_node(&node);
            graph.nodes.push(node);
            continue;
        };
        for value in values {
            let id = model.add_value(value);
            model.infer_constant(id);
        }
        infer(&mut nodes, model)?;
        graph.nodes.extend(nodes);
    }
    Ok(())
}

/// The types and shapes of new nodes.
fn infer(nodes: &mut [Node], model: &mut Model) -> Result<()> {
    for node in nodes {
        node.subgraphs_mut().try_for_each(|inner| infer(&mut inner.nodes, model))?;
        node.schedule.operator = ops::find(&node.op);
        type_node(node, model)?;
        model.infer_node(node);
    }
    Ok(())
}
