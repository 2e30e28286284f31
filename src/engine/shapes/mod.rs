//! Shape inference over symbolic sizes.
//!
//! A [`Fact`] holds in every run that gets past the node that makes its value. Each dynamic axis of
//! each input is a symbol of its own, since models give one name to sizes that differ. What a model
//! declares of other values is not trusted at all.
//!
//! An operator gets a [`Rule`] by `Operator::shapes`; those in [`rules`] serve most. A rule returns
//! `None` or [`Size::UNKNOWN`] for what it cannot tell, and whatever it likes for a node that fails
//! when it runs. Passes read the results through `Model::shape` or `Rewriter::shape`, and compare
//! sizes with `==`.

pub(crate) mod rules;
mod site;
mod size;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use site::{Site, from_start};
pub(crate) use size::{Size, Symbol, product};

use super::model::{Graph, Model, Node, ValueId};
use super::{Dim, ops, packing};
use crate::tensor::{DType, MAX_ELEMENTS, MAX_RANK};

/// The longest list of integers whose elements are followed: two for each axis.
const MAX_ITEMS: usize = 2 * MAX_RANK;

/// What is known of a value when the engine is built.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Fact {
    /// `None` if not even the rank is known.
    pub shape: Option<Arc<[Size]>>,
    /// The elements of a short list of integers or of `bool`, or of one of them.
    pub items: Option<Arc<[Size]>>,
}

/// The facts of a node's outputs, in order. It may stop before the last.
pub(crate) type Rule = fn(&Site) -> Option<Vec<Fact>>;

impl Fact {
    pub fn of(shape: impl IntoIterator<Item = Size>) -> Self {
        Self { shape: Some(shape.into_iter().collect()), items: None }
    }

    /// Gives a symbol to each size that is unknown, so that `==` means equal.
    fn completed(self, id: ValueId, dtype: Option<DType>) -> Self {
        let Some(shape) = self.shape.filter(|shape| shape.len() <= MAX_RANK) else {
            return Self::default();
        };
        let possible = |size: &Size| {
            size.is_known()
                && size.fixed_int().is_none_or(|n| (0..=MAX_ELEMENTS as i64).contains(&n))
        };
        let shape = Arc::<[_]>::from_iter(shape.iter().enumerate().map(|(axis, size)| {
            if possible(size) { size.clone() } else { Symbol::Axis(id, axis).into() }
        }));
        let is_list =
            shape.len() <= 1 && matches!(dtype, Some(DType::I64 | DType::I32 | DType::Bool));
        let len =
            is_list.then(|| product(&shape).fixed()).flatten().filter(|&len| len <= MAX_ITEMS);
        let given = self.items.filter(|items| Some(items.len()) == len);
        // Symbolic arithmetic does not wrap, and that in 32 bits may.
        let holds = |item: &&Size| match (item.fixed_int(), item.symbol()) {
            (Some(number), _) => dtype != Some(DType::I32) || i32::try_from(number).is_ok(),
            (_, Some(Symbol::Axis(..) | Symbol::Broadcast(_))) => true,
            _ => item.is_known() && dtype != Some(DType::I32),
        };
        let item = |index: usize| {
            let known = given.as_ref().map(|items| &items[index]).filter(holds);
            known.cloned().unwrap_or_else(|| Symbol::Element(id, index).into())
        };
        Self { shape: Some(shape), items: len.map(|len| (0..len).map(item).collect()) }
    }
}

impl Model {
    pub fn fact(&self, id: ValueId) -> &Fact {
        const NOTHING: &Fact = &Fact { shape: None, items: None };
        self.facts.get(id.index()).unwrap_or(NOTHING)
    }

    /// The inferred shape, if at least its rank is known.
    pub fn shape(&self, id: ValueId) -> Option<&[Size]> {
        self.fact(id).shape.as_deref()
    }

    fn set_fact(&mut self, id: ValueId, fact: Fact) {
        if self.facts.len() <= id.index() {
            self.facts.resize(id.index() + 1, Fact::default());
        }
        self.facts[id.index()] = fact.completed(id, self[id].dtype);
    }

    /// Sets the fact of a value from its elements, if it is a constant.
    pub fn infer_constant(&mut self, id: ValueId) {
        let Some(array) = &self[id].constant else { return };
        let items = (array.len() <= MAX_ITEMS).then(|| array.ints().map(Size::from).collect());
        let fact = Fact { items, ..Fact::of(array.shape().iter().map(|&size| size.into())) };
        self.set_fact(id, fact);
    }

    /// Forgets all facts but those of the constants and the `inputs`, whose shapes each run checks.
    pub fn infer_sources(&mut self, inputs: &[ValueId]) {
        self.facts.clear();
        (0..self.values.len() as u32).for_each(|id| self.infer_constant(ValueId(id)));
        Vec::from_iter(packing::hoisted(self).cloned())
            .iter()
            .for_each(|node| self.infer_node(node));
        for &id in inputs {
            let size =
                |dim: &Dim| if let Dim::Fixed(size) = *dim { size.into() } else { Size::UNKNOWN };
            let declared = self[id].shape.as_ref().map(|dims| Fact::of(dims.iter().map(size)));
            self.set_fact(id, declared.unwrap_or_default());
        }
    }

    /// Sets the facts of a node's outputs. Those of its inputs and subgraphs have been inferred.
    pub fn infer_node(&mut self, node: &Node) {
        let rule = ops::find(&node.op).map(|operator| operator.shapes);
        let facts = rule.and_then(|rule| rule(&Site { node, model: self }));
        let mut facts = facts.unwrap_or_default().into_iter();
        for id in &node.outputs {
            let fact = facts.next().unwrap_or_default();
            id.iter().for_each(|&id| self.set_fact(id, fact.clone()));
        }
    }

    /// Infers the facts of all values.
    pub fn infer_shapes(&mut self) {
        let graph = std::mem::take(&mut self.graph);
        self.infer_sources(&graph.inputs);
        self.infer_graph(&graph);
        self.graph = graph;
    }

    /// What `find` sees if the inputs' axes of one name are equally long, and the pairs of `[input, axis]`
    /// that a run has to compare before it relies on that.
    pub fn with_equal_names<T>(
        &mut self,
        find: impl FnOnce(&Self) -> T,
    ) -> (T, Vec<[[usize; 2]; 2]>) {
        let (facts, graph) = (self.facts.clone(), std::mem::take(&mut self.graph));
        let (mut firsts, mut pairs) = (HashMap::new(), Vec::new());
        for (input, &id) in graph.inputs.iter().enumerate() {
            let Some(dims) = &self[id].shape else { continue };
            let size = |(axis, dim): (usize, &Dim)| match dim {
                &Dim::Fixed(size) => size.into(),
                Dim::Dynamic(name) if name.is_empty() => Size::UNKNOWN,
                Dim::Dynamic(name) => {
                    let first = *firsts.entry(name.clone()).or_insert([input, axis]);
                    pairs.extend((first != [input, axis]).then_some([first, [input, axis]]));
                    Symbol::Axis(graph.inputs[first[0]], first[1]).into()
                }
            };
            let fact = Fact::of(dims.iter().enumerate().map(size));
            self.set_fact(id, fact);
        }
        self.infer_graph(&graph);
        self.graph = graph;
        let found = find(self);
        self.facts = facts;
        (found, pairs)
    }

    fn infer_graph(&mut self, graph: &Graph) {
        for node in &graph.nodes {
            node.subgraphs().for_each(|inner| self.infer_graph(inner));
            self.infer_node(node);
        }
    }
}
