//! Type inference: finds each node's operator and the types of its outputs, and lists what is not
//! supported.

use crate::engine::model::{Graph, Model, Node};
use crate::engine::ops::{self, Type};
use crate::engine::refusals::refuse_if_any;
use crate::tensor::DType;
use crate::{Error, Result};

/// Types what it can, and returns an error for each node that is not supported.
pub(crate) fn refusals(model: &mut Model) -> Result<Vec<Error>> {
    let (mut graph, mut refused) = (std::mem::take(&mut model.graph), Vec::new());
    for value in &mut model.values {
        value.dtype = value.dtype.or(value.constant.as_ref().map(|array| array.dtype()));
    }
    let outcome = type_graph(&mut graph, model, &mut refused);
    model.graph = graph;
    outcome.map(|()| refused)
}

/// Types every value, or names all that is not supported in one error.
pub(crate) fn infer_types(model: &mut Model) -> Result<()> {
    refuse_if_any(refusals(model)?)
}

fn type_graph(graph: &mut Graph, model: &mut Model, refused: &mut Vec<Error>) -> Result<()> {
    for node in &mut graph.nodes {
        type_subgraph_inputs(node, model);
        node.subgraphs_mut().try_for_each(|graph| type_graph(graph, model, refused))?;
        ops::note_empty_outputs(node, model);
        node.schedule.operator = ops::find(&node.op);
        // After a refusal, a node may read a value of no known type.
        let results = node.subgraphs().flat_map(|graph| &graph.outputs);
        let typed =
            node.inputs.iter().flatten().chain(results).all(|&id| model[id].dtype.is_some());
        match type_node(node, model) {
            Err(error @ Error::Unsupported { .. }) => refused.push(error),
            Err(error) if typed || refused.is_empty() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// A subgraph need not declare its inputs' types, which are those of the node's last inputs.
fn type_subgraph_inputs(node: &Node, model: &mut Model) {
    for graph in node.subgraphs() {
        // A Loop may leave out its count and its condition, which its body still gets.
        let fixed = if node.op == "Loop" { &[DType::I64, DType::Bool][..] } else { &[] };
        for (&inner, &dtype) in graph.inputs.iter().zip(fixed) {
            model[inner].dtype.get_or_insert(dtype);
        }
        for (&inner, outer) in graph.inputs.iter().rev().zip(node.inputs.iter().rev()) {
            model[inner].dtype = model[inner].dtype.or(outer.and_then(|id| model[id].dtype));
        }
    }
}

pub(super) fn type_node(node: &Node, model: &mut Model) -> Result<()> {
    let operator =
        node.schedule.operator.ok_or_else(|| node.unsupported("the operator is unknown"))?;
    (operator.check)(node, model)?;
    for (index, id) in node.outputs.iter().enumerate() {
        let Some(id) = *id else { continue };
        model[id].dtype = Some(match operator.types[index.min(operator.types.len() - 1)] {
            Type::Is(dtype) => dtype,
            Type::Rule(rule) => rule(node, model, index)?,
            Type::Input(input) => (node.input(input).and_then(|id| model[id].dtype))
                .ok_or_else(|| node.invalid(format!("input {input} is missing, or has no type")))?,
        });
    }
    Ok(())
}
