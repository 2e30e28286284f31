//! Values of the type `f64` that follow from constants and shapes alone.
//!
//! Each becomes the `i64` with its bits, and arithmetic on it a node for the host. Folding then removes
//! all but what depends on a dynamic size.

use std::collections::HashSet;

use super::graph::Importer;
use crate::engine::model::{ALWAYS_FOLD, Attribute, Graph, Node, ValueId};
use crate::engine::ops::{self, doubles, fused};

pub(super) const LACKING: &str = "the type double";
/// ONNX's numbers of these types.
pub(super) const DOUBLE: i64 = 11;
const BOOL: i64 = 9;

/// The operators that do nothing to an element but move it.
const MOVERS: [&str; 16] = [
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Trilu",
    "Unsqueeze",
    "Where",
];
const TESTS: [&str; 6] = ["Equal", "Greater", "GreaterOrEqual", "IsNaN", "Less", "LessOrEqual"];

/// The inputs whose elements a node reads.
fn operands(node: &Node) -> impl Iterator<Item = ValueId> {
    let count = match node.text(doubles::OPERATOR).ok().flatten().unwrap_or(&node.op) {
        "Shape" | "Size" => 0,
        "CastLike" => 1,
        _ => usize::MAX,
    };
    node.inputs.iter().take(count).flatten().copied()
}

impl Importer<'_> {
    pub fn lower_doubles(&mut self, graph: &mut Graph) {
        self.lower_graph(graph, &mut HashSet::new());
        mark_sources(graph, &mut HashSet::new());
    }

    /// `varying` has the values that depend on the elements of an input.
    fn lower_graph(&mut self, graph: &mut Graph, varying: &mut HashSet<ValueId>) {
        varying.extend(&graph.inputs);
        for node in &mut graph.nodes {
            node.subgraphs_mut().for_each(|inner| self.lower_graph(inner, varying));
            let mut varies = operands(node).any(|id| varying.contains(&id))
                || node.subgraphs().next().is_some()
                || ops::find(&node.op).is_some_and(|operator| operator.random);
            if self.needs_host(node) {
                // Only the first node of a chain is refused.
                if std::mem::take(&mut varies) {
                    self.refuse(
                        node.title(),
                        format!("{LACKING}, on what depends on an input's elements"),
                    );
                }
                self.move_to_host(node);
            }
            varying.extend(node.outputs.iter().flatten().filter(|_| varies));
        }
        for &id in &graph.outputs {
            if self.doubles.contains(&id) {
                self.refuse_output(id, LACKING);
            }
        }
    }

    fn is_double(&self, id: Option<ValueId>) -> bool {
        id.is_some_and(|id| self.doubles.contains(&id))
    }

    /// Whether the node is arithmetic in `f64`. One that only moves such elements stays as it is.
    fn needs_host(&mut self, node: &Node) -> bool {
        let casts_up = node.op == "Cast" && matches!(node.int("to"), Ok(Some(DOUBLE)));
        let is_involved = casts_up || node.inputs.iter().any(|&id| self.is_double(id));
        match &*node.op {
            _ if !is_involved => {}
            "Shape" | "Size" => {}
            op if MOVERS.contains(&op) => self.doubles.extend(node.outputs.iter().flatten()),
            // The result has the type of the base, which is not known yet.
            "Pow" if !self.is_double(node.input(0)) => self.refuse(node.title(), LACKING),
            op if doubles::computes(op) => return true,
            _ => self.refuse(node.title(), LACKING),
        }
        false
    }

    fn move_to_host(&mut self, node: &mut Node) {
        let mut op = std::mem::replace(&mut node.op, doubles::NAME.into());
        if op == "CastLike" && self.is_double(node.input(1)) {
            node.inputs.truncate(1);
            op = "Cast".into();
        }
        node.attributes.retain(|name, value| match (&**name, value) {
            ("to", Attribute::Int(to)) => op == "Cast" && *to != DOUBLE,
            (name, _) => doubles::ATTRIBUTES.contains(&name),
        });
        if TESTS.contains(&&*op) {
            node.attributes.insert("to".into(), Attribute::Int(BOOL));
        }
        let bits = (0..node.inputs.len()).filter(|&index| self.is_double(node.input(index)));
        let bits = Attribute::Ints(bits.map(|index| index as i64).collect());
        if op != "CastLike" && !node.attributes.contains_key("to") {
            self.doubles.extend(node.outputs.iter().flatten());
        }
        node.attributes.insert(doubles::BITS.into(), bits);
        node.attributes.insert(doubles::OPERATOR.into(), Attribute::Text(op));
        node.opset = fused::OPSET;
    }
}

/// Has all that leads to the host's nodes folded however it grows, since it would otherwise be read
/// back from the device in each run.
fn mark_sources(graph: &mut Graph, needed: &mut HashSet<ValueId>) {
    for node in graph.nodes.iter_mut().rev() {
        node.subgraphs_mut().for_each(|inner| mark_sources(inner, needed));
        if node.op == doubles::NAME || node.outputs.iter().flatten().any(|id| needed.contains(id)) {
            needed.extend(operands(node));
            node.attributes.insert(ALWAYS_FOLD.into(), Attribute::Int(1));
        }
    }
}
