//! The nodes that stand in for one node.

use std::cell::RefCell;

use super::Input;
use crate::Result;
use crate::engine::array::Array;
use crate::engine::model::{Attribute, Graph, Model, Node, ValueId, ValueInfo};
use crate::engine::ops::fused;
use crate::tensor::DType;

/// That of the new nodes.
const OPSET: u32 = 24;

pub(super) type Attributes<'a> = &'a [(&'a str, Attribute)];

/// It leaves the model as it is, so that a lowering can be tried. All its nodes have the name of
/// the one that they replace, which is then what errors show and what `keep_f32` takes.
pub(super) struct Patch<'a> {
    pub(super) node: &'a Node,
    pub(super) model: &'a Model,
    pub(super) inputs: &'static [Input],
    /// Whether the nodes will be thrown away. Shapes may then not have been inferred yet.
    pub(super) is_trial: bool,
    /// They follow the model's.
    values: RefCell<Vec<ValueInfo>>,
    nodes: RefCell<Vec<Node>>,
}

impl<'a> Patch<'a> {
    pub(super) fn new(
        node: &'a Node,
        model: &'a Model,
        inputs: &'static [Input],
        is_trial: bool,
    ) -> Self {
        Self {
            node,
            model,
            inputs,
            is_trial,
            values: RefCell::default(),
            nodes: RefCell::default(),
        }
    }

    /// The values to append to the model's, and the nodes in order.
    pub(super) fn into_parts(self) -> (Vec<ValueInfo>, Vec<Node>) {
        (self.values.into_inner(), self.nodes.into_inner())
    }

    /// Makes `results`, which are distinct outputs of new nodes, the outputs of the old one.
    pub(super) fn bind(&self, results: &[ValueId]) -> Result<()> {
        for (index, output) in self.node.outputs.iter().enumerate() {
            let Some(output) = *output else { continue };
            let result = results.get(index);
            let result = result.ok_or_else(|| self.node.unsupported(format!("output {index}")))?;
            for node in self.nodes.borrow_mut().iter_mut() {
                rename(node, *result, output);
            }
        }
        Ok(())
    }
}

fn rename(node: &mut Node, old: ValueId, new: ValueId) {
    let ids = node.inputs.iter_mut().chain(&mut node.outputs).flatten();
    ids.filter(|id| **id == old).for_each(|id| *id = new);
    node.subgraphs_mut().flat_map(|graph| &mut graph.nodes).for_each(|node| rename(node, old, new));
}

/// New nodes and constants.
impl Patch<'_> {
    fn value(&self, constant: Option<Array>) -> ValueId {
        let mut values = self.values.borrow_mut();
        let name = format!("{}/{}", self.node.name, values.len());
        let dtype = constant.as_ref().map(Array::dtype);
        values.push(ValueInfo { name, dtype, constant, ..ValueInfo::default() });
        ValueId((self.model.values.len() + values.len() - 1) as u32)
    }

    fn constant(&self, array: Result<Array>) -> ValueId {
        self.value(Some(array.expect("a few numbers fit their own shape")))
    }

    /// A scalar `i64`.
    pub(super) fn int(&self, item: i64) -> ValueId {
        self.constant(Array::from_ints(DType::I64, &[], [item]))
    }

    /// `i64` along one axis.
    pub(super) fn ints(&self, items: &[i64]) -> ValueId {
        self.constant(Array::from_ints(DType::I64, &[items.len()], items.iter().copied()))
    }

    /// `u8` along one axis.
    pub(super) fn bytes(&self, items: &[u8]) -> ValueId {
        self.constant(Array::new(DType::U8, &[items.len()], items.into()))
    }

    /// A scalar of the node's type of floats.
    pub(super) fn number(&self, item: f32) -> Result<ValueId> {
        Ok(self.constant(Array::from_floats(self.float_type()?, &[], [item.into()])))
    }

    /// A node in full.
    pub(super) fn nodes<const N: usize>(
        &self,
        op: &str,
        inputs: &[Option<ValueId>],
        attributes: Attributes,
    ) -> [ValueId; N] {
        let outputs = std::array::from_fn(|_| self.value(None));
        let given = inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let attributes = attributes.iter().map(|(name, value)| (name.to_string(), value.clone()));
        let mut node = Node {
            name: self.node.name.clone(),
            op: op.into(),
            opset: if op.contains('.') { fused::OPSET } else { OPSET },
            inputs: inputs[..given].into(),
            outputs: outputs.map(Some).into(),
            attributes: attributes.collect(),
            ..Node::default()
        };
        if self.node.is_kept_f32() {
            node.keep_f32();
        }
        self.nodes.borrow_mut().push(node);
        outputs
    }

    pub(super) fn with(&self, op: &str, inputs: &[ValueId], attributes: Attributes) -> ValueId {
        self.nodes::<1>(op, &Vec::from_iter(inputs.iter().copied().map(Some)), attributes)[0]
    }

    pub(super) fn op(&self, op: &str, inputs: &[ValueId]) -> ValueId {
        self.with(op, inputs, &[])
    }

    /// What `then` makes if `x` has at most `most` axes, and else what `otherwise` makes. Where the
    /// rank is not known yet, an `If` decides on the host.
    pub(super) fn by_rank(
        &self,
        (x, most): (ValueId, usize),
        then: impl FnOnce() -> ValueId,
        otherwise: impl FnOnce() -> ValueId,
    ) -> ValueId {
        if let Some(rank) = self.rank(x) {
            return if rank <= most { then() } else { otherwise() };
        }
        let rank = self.op("Size", &[self.op("Shape", &[x])]);
        let is_low = self.op("LessOrEqual", &[rank, self.int(most as i64)]);
        let branches =
            [("then_branch", self.branch(then)), ("else_branch", self.branch(otherwise))];
        self.with("If", &[is_low], &branches)
    }

    fn branch(&self, body: impl FnOnce() -> ValueId) -> Attribute {
        let outer = self.nodes.take();
        let outputs = vec![self.op("Identity", &[body()])];
        Attribute::Graph(Graph { inputs: Vec::new(), outputs, nodes: self.nodes.replace(outer) })
    }
}
