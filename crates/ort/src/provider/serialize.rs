//! Writes some of a graph's nodes as an ONNX model of their own.

use std::collections::HashSet;

use ort_sys::OrtOpAttrType::*;

use super::graph::{Attribute, Graph, Node, ValueInfo};
use super::value::OrtTensor;
use crate::failure::{Failure, Result};
use crate::proto::{self, Kind};
use crate::types;

/// Version 3 would need each initializer to be an input too.
const MIN_IR_VERSION: i64 = 4;

/// The `nodes` of `graph`, in topological order. The inputs are what they read from others, but for constants.
pub fn model(graph: Graph, nodes: &[Node], outputs: &[ValueInfo]) -> Result<proto::Model> {
    let (mut part, mut defined) =
        (proto::Graph { name: "part".into(), ..Default::default() }, HashSet::new());
    for &one in nodes {
        for value in one.reads()? {
            match defined.insert(value.name()?) {
                true if value.is_constant()? => part.initializers.push(initializer(graph, value)?),
                true => part.inputs.push(declaration(value)?),
                false => {}
            }
        }
        let one = node(one)?;
        defined.extend(one.outputs.iter().cloned());
        part.nodes.push(one);
    }
    part.outputs = declarations(outputs)?;
    let header = graph.header()?;
    let ir_version = header.ir_version.max(MIN_IR_VERSION);
    Ok(proto::Model { graph: Some(part), ir_version, ..header })
}

/// Drops the shapes of the inputs and outputs. Those of a model's inner values are hints, which may be stale.
pub fn forget_shapes(model: &mut proto::Model) {
    let values =
        model.graph.iter_mut().flat_map(|graph| graph.inputs.iter_mut().chain(&mut graph.outputs));
    values
        .filter_map(|value| value.kind.as_mut()?.tensor.as_mut())
        .for_each(|tensor| tensor.shape = None);
}

fn subgraph(graph: Graph) -> Result<proto::Graph> {
    let mut initializers = Vec::new();
    for value in graph.initializers()? {
        if !value.is_from_outer_scope()? {
            initializers.push(initializer(graph, value)?);
        }
    }
    Ok(proto::Graph {
        nodes: graph.nodes()?.into_iter().map(node).collect::<Result<_>>()?,
        name: "subgraph".into(),
        initializers,
        inputs: declarations(&graph.inputs()?)?,
        outputs: declarations(&graph.outputs()?)?,
    })
}

fn declaration(value: ValueInfo) -> Result<proto::Value> {
    Ok(proto::Value {
        name: value.name()?,
        kind: Some(proto::Type { tensor: Some(value.tensor_type()?) }),
    })
}

fn declarations(values: &[ValueInfo]) -> Result<Vec<proto::Value>> {
    values.iter().copied().map(declaration).collect()
}

fn node(node: Node) -> Result<proto::Node> {
    let names = |values: Vec<Option<ValueInfo>>| -> Result<_> {
        values.into_iter().map(|value| value.map_or(Ok(String::new()), ValueInfo::name)).collect()
    };
    let mut attributes = Vec::new();
    for one in node.attributes()? {
        attributes.extend(attribute(one)?);
    }
    for (name, graph) in node.subgraphs()? {
        attributes.push(proto::Attribute {
            name,
            graph: Some(subgraph(graph)?),
            kind: Kind::Graph as i32,
            ..Default::default()
        });
    }
    Ok(proto::Node {
        inputs: names(node.inputs()?)?,
        outputs: names(node.outputs()?)?,
        name: node.name()?,
        op: node.op()?,
        attributes,
        domain: node.domain()?,
    })
}

/// `None` for a subgraph.
fn attribute(given: Attribute) -> Result<Option<proto::Attribute>> {
    let (mut new, kind) =
        (proto::Attribute { name: given.name()?, ..Default::default() }, given.kind()?);
    new.kind = match kind {
        ORT_OP_ATTR_INT => {
            new.int = given.items(kind)?.pop();
            Kind::Int
        }
        ORT_OP_ATTR_INTS => {
            new.ints = given.items(kind)?;
            Kind::Ints
        }
        ORT_OP_ATTR_FLOAT => {
            new.float = given.items(kind)?.pop();
            Kind::Float
        }
        ORT_OP_ATTR_FLOATS => {
            new.floats = given.items(kind)?;
            Kind::Floats
        }
        ORT_OP_ATTR_STRING => {
            new.text = Some(given.items(kind)?);
            Kind::Text
        }
        ORT_OP_ATTR_STRINGS => {
            // Each ends with a zero.
            new.texts = given.items::<u8>(kind)?.split(|&byte| byte == 0).map(Vec::from).collect();
            new.texts.pop();
            Kind::Texts
        }
        ORT_OP_ATTR_TENSOR => {
            new.tensor = Some(tensor(OrtTensor(given.tensor()?.0))?);
            Kind::Tensor
        }
        ORT_OP_ATTR_GRAPH => return Ok(None),
        _ => return Err(Failure::unsupported(format!("the kind of the attribute {:?}", new.name))),
    } as i32;
    Ok(Some(new))
}

fn tensor(value: OrtTensor) -> Result<proto::Tensor> {
    let (element, dims) = value.type_and_dims()?;
    if element == types::STRING {
        return Err(Failure::unsupported("a constant has the type string"));
    }
    Ok(proto::Tensor {
        dims,
        element,
        raw: Some(unsafe { value.bytes() }?.into()),
        ..Default::default()
    })
}

/// External data stays in its file.
fn initializer(graph: Graph, value: ValueInfo) -> Result<proto::Tensor> {
    let name = value.name()?;
    let external =
        value.external()?.and_then(|(path, offset, len)| Some((graph.locate(&path)?, offset, len)));
    let Some((path, offset, len)) = external else {
        return Ok(proto::Tensor { name, ..tensor(value.constant()?)? });
    };
    let proto::TensorType { element, shape } = value.tensor_type()?;
    let dims =
        shape.into_iter().flat_map(|shape| shape.dims).map(|dim| dim.size.unwrap_or(-1)).collect();
    let entries = [("location", path), ("offset", offset.to_string()), ("length", len.to_string())];
    let external = entries.map(|(key, value)| proto::Entry { key: key.into(), value }).into();
    Ok(proto::Tensor { dims, element, name, raw: None, external, is_external: true })
}
