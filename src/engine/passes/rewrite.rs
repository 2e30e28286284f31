//! Pattern rewriting: a rule looks back from each node at the producers of its inputs, and may
//! replace it.

use std::collections::{HashMap, HashSet};

use super::linear::{Constants, Linear};
use super::types::type_node;
use crate::Quantization;
use crate::engine::array::Array;
use crate::engine::model::{Attribute, Graph, Model, Node, ValueId, ValueInfo};
use crate::engine::ops::{self, fused};
use crate::engine::shapes::{Site, Size};
use crate::tensor::DType;

/// The most factors that are taken from one product.
const MAX_FACTORS: usize = 8;

/// A part's weights and bias; its K, bits and block length; whether it is transposed, and interleaved.
type JointPart = (Constants, Option<ValueId>, (usize, Option<Quantization>), [bool; 2]);

/// What a rule can see and change: the model, with the nodes of one graph before the current one.
/// A value of an enclosing graph has no producer here, so no rule moves work into a loop.
pub(super) struct Rewriter<'a> {
    pub model: &'a mut Model,
    nodes: Vec<Node>,
    /// By value: its place in `nodes`, unless that holds another.
    producers: Vec<Option<usize>>,
    /// By value: how often it was read before the pass.
    readers: Vec<u32>,
    /// That of the current node, which those that a rule inserts are named after.
    name: String,
    keeps_any: bool,
    joints: HashMap<Vec<JointPart>, Linear>,
    /// The `vkiln.Blocks` for a value whose reader wants lines along an axis, and may insist on that.
    pub blocks: HashMap<(ValueId, usize, bool), Node>,
}

/// Returns a node to stand in this one's place. The nodes that it makes needless are pruned later,
/// and so are those that it inserted if it returns none.
pub(super) type Rule = fn(&mut Rewriter, &Node) -> Option<Node>;

pub(super) fn count_readers(model: &Model) -> Vec<u32> {
    let mut readers = vec![0; model.values.len()];
    let mut count = |id: ValueId| readers[id.index()] += 1;
    model.graph.nodes.iter().for_each(|node| node.for_each_read(&mut count));
    model.graph.outputs.iter().copied().for_each(count);
    readers
}

/// Applies `rule` to each node that has one output, in subgraphs too.
pub(super) fn rewrite(model: &mut Model, rule: Rule) {
    rewrite_graphs(model, &|rewriter, nodes| {
        nodes.into_iter().for_each(|node| rewriter.offer(node, rule))
    });
}

/// Hands `pass` the nodes of each graph, which has to [`push`](Rewriter::push) those that stay.
pub(super) fn rewrite_graphs(model: &mut Model, pass: &dyn Fn(&mut Rewriter, Vec<Node>)) {
    let (readers, mut graph) = (count_readers(model), std::mem::take(&mut model.graph));
    let mut keeps_any = false;
    graph.for_each_node(&mut |node| keeps_any |= node.is_kept_f32());
    let (producers, name, joints) = (Vec::new(), String::new(), HashMap::new());
    Rewriter {
        model,
        nodes: Vec::new(),
        producers,
        readers,
        name,
        keeps_any,
        joints,
        blocks: HashMap::new(),
    }
    .graph(&mut graph, pass);
    model.graph = graph;
}

pub(super) fn new_node<const N: usize>(
    op: &str,
    opset: u32,
    inputs: &[Option<ValueId>],
    attributes: [(&str, Attribute); N],
) -> Node {
    let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value)).collect();
    Node { op: op.into(), opset, inputs: inputs.into(), attributes, ..Node::default() }
}

/// The two inputs of `node`, if it is an `op` that has two.
pub(super) fn pair(node: &Node, op: &str) -> Option<[ValueId; 2]> {
    match node.inputs[..] {
        [Some(a), Some(b)] if node.op == op => Some([a, b]),
        _ => None,
    }
}

/// The first that `found` gives for the inputs of a commutative `op`, in either order.
pub(super) fn either_order<T>(
    node: &Node,
    op: &str,
    mut found: impl FnMut(ValueId, ValueId) -> Option<T>,
) -> Option<T> {
    let [a, b] = pair(node, op)?;
    found(a, b).or_else(|| found(b, a))
}

/// Whether an exporter could have rounded `exact` to `found`, in `f16` at worst.
pub(super) fn is_about(found: f64, exact: f64) -> bool {
    (found / exact - 1.0).abs() < 5e-4
}

/// A number times some values.
pub(super) struct Product {
    pub number: f64,
    pub factors: Vec<ValueId>,
}

impl Rewriter<'_> {
    fn graph(&mut self, graph: &mut Graph, pass: &dyn Fn(&mut Rewriter, Vec<Node>)) {
        graph
            .nodes
            .iter_mut()
            .flat_map(Node::subgraphs_mut)
            .for_each(|inner| self.graph(inner, pass));
        pass(self, std::mem::take(&mut graph.nodes));
        graph.nodes = std::mem::take(&mut self.nodes);
    }

    fn offer(&mut self, node: Node, rule: Rule) {
        self.name.clone_from(&node.name);
        let first_inserted = self.nodes.len();
        let Some(mut new) = (node.outputs.len() == 1).then(|| rule(self, &node)).flatten() else {
            return self.push(node);
        };
        if self.stands_for_kept_node(&new, first_inserted, &node) {
            self.nodes[first_inserted..].iter_mut().chain([&mut new]).for_each(Node::keep_f32);
        }
        self.push(Node { name: node.name, outputs: node.outputs, ..new });
    }

    /// [`Linear::joined`], once for all the layers or branches that share these weights.
    pub fn joined(&mut self, parts: &[Linear], interleaved: bool) -> Option<Linear> {
        let key = Vec::from_iter(parts.iter().map(|part| {
            let form = (part.k, part.blocks.map(|blocks| blocks.how));
            (part.constants, part.bias, form, [part.transposed, interleaved])
        }));
        let known = self.joints.get(&key).map(|&joint| Linear { input: parts[0].input, ..joint });
        let mut joint = known.or_else(|| Linear::joined(parts, interleaved, self.model))?;
        self.joints.insert(key, joint);
        if let Some(blocks) = joint.blocks {
            joint.weights = self.insert(new_node(
                fused::BLOCKS,
                fused::OPSET,
                &joint.constants,
                blocks.attributes(),
            ))?;
        }
        parts.iter().for_each(|part| self.release(part.weights));
        Some(joint)
    }

    pub fn push(&mut self, mut node: Node) {
        node.schedule.operator = ops::find(&node.op);
        self.producers.resize(self.model.values.len(), None);
        self.readers.resize(self.model.values.len(), 1);
        for id in node.outputs.iter().flatten() {
            self.producers[id.index()] = Some(self.nodes.len());
        }
        self.nodes.push(node);
    }

    /// Adds `node` before the current one, and returns its one output, which has a type and a shape.
    pub fn insert(&mut self, mut node: Node) -> Option<ValueId> {
        // An error has to name a node that the user's model has, for `keep_f32` to find it.
        if node.name.is_empty() {
            node.name.clone_from(&self.name);
        }
        let name = format!("{}/{}", node.name, node.op);
        let id = self.model.add_value(ValueInfo { name, ..ValueInfo::default() });
        (node.outputs, node.schedule.operator) = (vec![Some(id)], ops::find(&node.op));
        type_node(&node, self.model).ok()?;
        self.model.infer_node(&node);
        self.push(node);
        Some(id)
    }

    /// The same for a standard operator without attributes, as opset 20 has it.
    pub fn apply(&mut self, op: &str, inputs: &[ValueId]) -> Option<ValueId> {
        self.insert(new_node(op, 20, &Vec::from_iter(inputs.iter().copied().map(Some)), []))
    }

    /// A new constant of `i64` along one axis.
    pub fn list(&mut self, items: &[i64]) -> Option<ValueId> {
        let array = Array::from_ints(DType::I64, &[items.len()], items.iter().copied()).ok()?;
        Some(self.model.add_constant(format!("{}/list", self.name), array))
    }

    /// A new constant without axes.
    pub fn number(&mut self, dtype: DType, number: f64) -> Option<ValueId> {
        let array = Array::from_floats(dtype, &[], [number]).ok()?;
        Some(self.model.add_constant(format!("{}/number", self.name), array))
    }

    /// The inferred shape, if at least its rank is known.
    pub fn shape(&self, value: ValueId) -> Option<&[Size]> {
        self.model.shape(value)
    }

    /// What is known of a node's inputs.
    pub fn site<'n>(&'n self, node: &'n Node) -> Site<'n> {
        Site { node, model: self.model }
    }

    /// Whether the user keeps in `f32` any node on the way to `old` from the inputs of `new`, which
    /// replaces it, and of the nodes that were inserted for that.
    fn stands_for_kept_node(&self, new: &Node, first_inserted: usize, old: &Node) -> bool {
        let added = self.nodes[first_inserted..].iter().chain([new]);
        let mut seen = HashSet::<_>::from_iter(added.flat_map(|node| node.inputs.iter().flatten()));
        let mut worklist = Vec::from_iter(self.keeps_any.then_some(old));
        while let Some(node) = worklist.pop() {
            if node.is_kept_f32() {
                return true;
            }
            let unseen =
                node.inputs.iter().flatten().filter(|&id| self.is_float(*id) && seen.insert(id));
            worklist.extend(unseen.filter_map(|&id| self.producer(id)));
        }
        false
    }

    /// The node that has `value` among its outputs.
    pub fn source(&self, value: ValueId) -> Option<&Node> {
        let node = self.nodes.get((*self.producers.get(value.index())?)?)?;
        node.outputs.contains(&Some(value)).then_some(node)
    }

    /// The node whose one output is `value`.
    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        let is_only = |node: &&Node| node.outputs.iter().skip(1).all(Option::is_none);
        self.source(value).filter(is_only)
    }

    /// The same if it is an `op`.
    pub fn made_by(&self, value: ValueId, op: &str) -> Option<&Node> {
        self.producer(value).filter(|node| node.op == op)
    }

    /// The same if `value` has one reader, so that merging the two computes nothing twice.
    pub fn single_use_producer(&self, value: ValueId) -> Option<&Node> {
        self.producer(value).filter(|_| self.readers[value.index()] == 1)
    }

    /// Drops a constant whose last reader is being replaced, so that two forms of it do not pile up.
    pub fn release(&mut self, value: ValueId) {
        let Some(readers) = self.readers.get_mut(value.index()) else { return };
        let was_last = *readers == 1;
        *readers = readers.saturating_sub(1);
        if was_last {
            self.model[value].constant = None;
            let parts = self.made_by(value, fused::BLOCKS).map(|node| node.inputs.clone());
            parts.into_iter().flatten().flatten().for_each(|part| self.release(part));
        }
    }

    pub fn constant(&self, value: ValueId) -> Option<&Array> {
        self.model[value].constant.as_ref()
    }

    /// A constant of one axis.
    pub fn vector(&self, value: ValueId) -> Option<&Array> {
        self.constant(value).filter(|array| array.shape().len() == 1)
    }

    /// A constant that changes no shape by broadcasting.
    pub fn scalar(&self, value: ValueId) -> Option<f64> {
        self.constant(value).filter(|array| array.shape().is_empty())?.single()
    }

    /// A constant of one element, which adds no axis to `other` by broadcasting.
    pub fn scalar_beside(&self, value: ValueId, other: ValueId) -> Option<f64> {
        let rank = self.shape(other).map_or(0, <[_]>::len);
        self.constant(value).filter(|array| array.shape().len() <= rank)?.single()
    }

    pub fn is_float(&self, value: ValueId) -> bool {
        self.model[value].dtype.is_some_and(|dtype| dtype.is_float())
    }

    /// What `node` multiplies, through any multiplications, small powers and divisions by a number.
    /// It does not look into `whole`.
    pub fn product(&self, node: &Node, whole: Option<ValueId>) -> Option<Product> {
        let mut product = Product { number: 1.0, factors: Vec::new() };
        let mut worklist = self.factors_of(node, &mut product.number)?;
        for _ in 0..2 * MAX_FACTORS {
            let Some(value) = worklist.pop() else { return Some(product) };
            let inner = self.producer(value).filter(|_| Some(value) != whole);
            if let Some(number) = self.scalar(value) {
                product.number *= number;
            } else if let Some(factors) =
                inner.and_then(|node| self.factors_of(node, &mut product.number))
            {
                worklist.extend(factors);
            } else {
                product.factors.push(value);
            }
        }
        None
    }

    fn factors_of(&self, node: &Node, number: &mut f64) -> Option<Vec<ValueId>> {
        let [a, b] = pair(node, &node.op)?;
        match (&*node.op, self.scalar(b)) {
            ("Mul", _) => Some(vec![a, b]),
            ("Pow", Some(2.0)) => Some(vec![a; 2]),
            ("Pow", Some(3.0)) => Some(vec![a; 3]),
            ("Div", Some(divisor)) => {
                *number /= divisor;
                Some(vec![a])
            }
            _ => None,
        }
    }

    /// Whether `node` is about `number` times just these `factors`, the first of which is not
    /// looked into.
    pub fn is_product(&self, node: &Node, number: f64, factors: &[ValueId]) -> bool {
        self.product(node, Some(factors[0])).is_some_and(|mut product| {
            let mut wanted = factors.to_vec();
            wanted.sort_unstable();
            product.factors.sort_unstable();
            product.factors == wanted && is_about(product.number, number)
        })
    }
}
