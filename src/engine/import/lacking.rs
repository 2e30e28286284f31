//! Constants of types that vkiln lacks. Read as another type, they serve where that cannot show.

use std::collections::BTreeSet;

use super::graph::Importer;
use crate::engine::model::{Attribute, Graph, Node, onnx_type};
use crate::engine::ops::microsoft::{GATHER_BLOCKS, WIDENED};
use crate::tensor::DType;

pub(super) struct Lacking {
    /// Of the type.
    pub name: String,
    /// Whether the constant's array has just the values of the file.
    pub exact: bool,
}

/// Whether `node` gives the same results with the converted constant as this input.
fn hides(node: &Node, input: usize, lacking: &Lacking) -> bool {
    match &*node.op {
        "DequantizeLinear" | "com.microsoft.DequantizeLinear" => lacking.exact && input != 1,
        GATHER_BLOCKS => {
            lacking.exact && node.attributes.contains_key(WIDENED) && [0, 3].contains(&input)
        }
        _ if input > 0 => false,
        "Shape" | "Size" => true,
        "Cast" | "CastLike" if lacking.exact => true,
        // An inexact constant has been rounded to `f32`, as this would round it.
        "Cast" => matches!(node.int("to"), Ok(Some(to)) if onnx_type(to) == Ok(DType::F32)),
        _ => false,
    }
}

impl Importer<'_> {
    /// Marks each look-up in a table of int4, which would otherwise pass for one of packed bytes.
    pub fn mark_widened_tables(&self, graph: &mut Graph) {
        for node in &mut graph.nodes {
            node.subgraphs_mut().for_each(|inner| self.mark_widened_tables(inner));
            if node.op == GATHER_BLOCKS
                && node.input(0).is_some_and(|id| self.lacking.contains_key(&id))
            {
                node.attributes.insert(WIDENED.into(), Attribute::Int(1));
            }
        }
    }

    /// Refuses each such constant whose type matters.
    pub fn refuse_lacking_types(&mut self, graph: &Graph) {
        let mut exposed = BTreeSet::from_iter(&graph.outputs);
        graph.for_each_node(&mut |node| {
            exposed.extend(node.subgraphs().flat_map(|graph| &graph.outputs));
            for (index, id) in node.inputs.iter().enumerate() {
                let Some((id, lacking)) = id.and_then(|id| self.lacking.get_key_value(&id)) else {
                    continue;
                };
                if self.model[*id].constant.is_none() || !hides(node, index, lacking) {
                    exposed.insert(id);
                }
            }
        });
        let refusals = exposed.into_iter().filter_map(|id| {
            let what = format!("the constant {:?}", self.model[*id].name);
            Some(crate::Error::unsupported(what, &self.lacking.get(id)?.name))
        });
        self.refused.extend(refusals);
    }
}
