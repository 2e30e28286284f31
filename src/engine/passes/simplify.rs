//! Infers shapes, and removes each node whose result is known or is there already.
//!
//! It is one walk, because each of these feeds the others: a size that is fixed becomes a constant,
//! which folds into a reshape's target, which fixes more sizes. Value numbering leaves one copy of
//! the shape arithmetic that exporters repeat in every layer.

use std::collections::HashMap;

use super::fold;
use super::prune::prune;
use super::rewrite::{count_readers, new_node};
use super::views::reshapes;
use crate::engine::array::Array;
use crate::engine::executor::{Generators, Run};
use crate::engine::model::{Attribute, Graph, Model, Node, ValueId};
use crate::engine::ops::{self, fused::BLOCKS};
use crate::engine::shapes::{Fact, Site, Size, Symbol, rules};
use crate::tensor::{DType, Dims};
use crate::{Context, Result};

/// Constants of up to so many elements are merged if they are equal.
const SMALL: usize = 16;

/// Folding may add `spare_elements` to the constants, and takes what it does add off those. It leaves
/// the operator that is `held` alone.
pub(super) fn simplify(
    model: &mut Model,
    context: &Context,
    spare_elements: &mut usize,
    held: Option<&str>,
) -> Result<()> {
    prune(model);
    let generators = Generators::default();
    let readers = count_readers(model);
    let mut graph = std::mem::take(&mut model.graph);
    model.infer_sources(&graph.inputs);
    let ids = Vec::from_iter((0..readers.len() as u32).map(ValueId));
    let mut walk = Walk {
        model,
        run: Run::new(context, &generators),
        readers,
        spare_elements: *spare_elements,
        held,
        aliases: ids.clone(),
        constants: HashMap::new(),
        scopes: Vec::new(),
    };
    ids.into_iter().for_each(|id| walk.merge_constant(id));
    let outcome = walk.graph(&mut graph);
    *spare_elements = walk.spare_elements;
    model.graph = graph;
    prune(model);
    outcome
}

/// What is equal for equal values.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Number {
    /// Of a list of integers.
    Items(Option<DType>, Fact),
    /// An operator with its opset and attributes, its inputs, and the number of an output.
    Result(String, Vec<Option<ValueId>>, usize),
}

struct Walk<'a> {
    model: &'a mut Model,
    run: Run<'a>,
    /// By value: the readings that are left. A large constant goes with its last.
    readers: Vec<u32>,
    spare_elements: usize,
    held: Option<&'a str>,
    /// By value: the one to read in its place.
    aliases: Vec<ValueId>,
    constants: HashMap<(DType, Dims, Vec<u8>), ValueId>,
    /// The values of the graph and of those that enclose it.
    scopes: Vec<HashMap<Number, ValueId>>,
}

impl Walk<'_> {
    fn graph(&mut self, graph: &mut Graph) -> Result<()> {
        self.scopes.push(HashMap::new());
        let mut due = Vec::from_iter(graph.nodes.drain(..).rev());
        while let Some(mut node) = due.pop() {
            node.inputs.iter_mut().flatten().for_each(|id| *id = self.aliases[id.index()]);
            if let Some(nodes) = self.taken_branch(&node) {
                due.extend(nodes.into_iter().rev());
                continue;
            }
            node.subgraphs_mut().try_for_each(|inner| self.graph(inner))?;
            self.model.infer_node(&node);
            let is_copy = changes_nothing(&Site { node: &node, model: self.model }) == Some(true);
            if !is_copy && node.op != BLOCKS && Some(&*node.op) != self.held && self.fold(&node)? {
                self.release_inputs(&node);
                continue;
            }
            let equals =
                if is_copy { node.input(0).map(|id| vec![id]) } else { self.equals(&node) };
            let Some(equals) = equals else {
                graph.nodes.push(node);
                continue;
            };
            for (&id, equal) in node.outputs.iter().flatten().zip(equals) {
                self.alias(id, equal);
                // A graph's output keeps its own value, which has its name. Other copies are pruned.
                graph.nodes.push(copy(&node, equal, id));
            }
        }
        self.scopes.pop();
        Ok(())
    }

    fn alias(&mut self, id: ValueId, equal: ValueId) {
        self.aliases[id.index()] = equal;
        self.readers[equal.index()] =
            self.readers[equal.index()].saturating_add(self.readers[id.index()]);
        self.model.facts[id.index()] = self.model.fact(equal).clone();
    }

    fn merge_constant(&mut self, id: ValueId) {
        if let Some(array) = self.model[id].constant.as_ref().filter(|array| array.len() <= SMALL) {
            let key = (array.dtype(), array.shape().into(), array.bytes().into());
            self.aliases[id.index()] = *self.constants.entry(key).or_insert(id);
        }
    }

    /// The nodes to stand for an `If` whose condition is a constant.
    fn taken_branch(&self, node: &Node) -> Option<Vec<Node>> {
        let condition = self.model[node.input(0).filter(|_| node.op == "If")?].constant.as_ref()?;
        let name = if condition.single()? != 0.0 { "then_branch" } else { "else_branch" };
        let branch = node.graph(name).ok()?.filter(|branch| branch.inputs.is_empty())?;
        let results = branch.outputs.iter().zip(&node.outputs);
        let copies = results.filter_map(|(&from, to)| Some(copy(node, from, (*to)?)));
        Some(branch.nodes.iter().cloned().chain(copies).collect())
    }

    /// Makes constants of the node's outputs if they are known, and says whether they are.
    fn fold(&mut self, node: &Node) -> Result<bool> {
        let arrays = match self.fixed_list(node) {
            Some(array) => Some(vec![array]),
            None => match fold::evaluate(node, self.model, &self.run, self.spare_elements) {
                // The run may never take this branch.
                Err(_) if self.scopes.len() > 1 => None,
                outcome => outcome?,
            },
        };
        let Some(arrays) = arrays else { return Ok(false) };
        for (id, array) in node.outputs.iter().zip(arrays) {
            let Some(id) = *id else { continue };
            self.spare_elements = self.spare_elements.saturating_sub(array.len());
            self.model[id].constant = Some(array);
            self.model.infer_constant(id);
            self.merge_constant(id);
        }
        Ok(true)
    }

    /// The node's one output, if inference has found all its elements.
    fn fixed_list(&self, node: &Node) -> Option<Array> {
        let [Some(id)] = node.outputs[..] else { return None };
        let Fact { shape, items } = self.model.fact(id);
        let items = items.as_ref()?.iter().map(Size::fixed_int).collect::<Option<Vec<_>>>()?;
        let shape = shape.as_ref()?.iter().map(Size::fixed).collect::<Option<Dims>>()?;
        Array::from_ints(self.model[id].dtype?, &shape, items).ok()
    }

    /// Frees the inputs at once, so that a model's weights are never on the host in two forms.
    fn release_inputs(&mut self, node: &Node) {
        for &id in node.inputs.iter().flatten() {
            let left = &mut self.readers[id.index()];
            *left = left.saturating_sub(1);
            let freed = self.model[id].constant.take_if(|array| *left == 0 && array.len() > SMALL);
            self.spare_elements += freed.map_or(0, |array| array.len());
        }
    }

    /// An earlier value for each of the node's outputs. If there is none, they are noted for later nodes.
    fn equals(&mut self, node: &Node) -> Option<Vec<ValueId>> {
        let numbers = numbers(self.model, node)?;
        let find = |number| self.scopes.iter().find_map(|scope| scope.get(number).copied());
        let equals = numbers.iter().map(|(number, _)| find(number)).collect::<Option<Vec<_>>>();
        if equals.is_none() {
            self.scopes.last_mut()?.extend(numbers);
        }
        equals
    }
}

/// The number of each of the node's outputs, if any other node can compute the same.
pub(super) fn numbers(model: &Model, node: &Node) -> Option<Vec<(Number, ValueId)>> {
    let signature = signature(node)?;
    let number = |(index, id): (usize, &Option<ValueId>)| {
        let (id, fact) = id.map(|id| (id, model.fact(id)))?;
        let is_own =
            |item: &Size| matches!(item.symbol(), Some(Symbol::Element(of, _)) if *of == id);
        Some(match fact.items.as_ref().filter(|items| !items.iter().any(is_own)) {
            Some(_) => (Number::Items(model[id].dtype, fact.clone()), id),
            None => (Number::Result(signature.clone(), node.inputs.clone(), index), id),
        })
    };
    Some(node.outputs.iter().enumerate().filter_map(number).collect())
}

fn copy(node: &Node, from: ValueId, to: ValueId) -> Node {
    let mut copy = new_node("Identity", 20, &[Some(from)], []);
    (copy.name, copy.outputs) = (node.name.clone(), vec![Some(to)]);
    copy.schedule.operator = ops::find(&copy.op);
    copy
}

/// Whether the node's one result is its first input.
fn changes_nothing(site @ &Site { node, model }: &Site) -> Option<bool> {
    let (input, output) = (node.input(0)?, node.output(0).filter(|_| node.outputs.len() == 1)?);
    let keeps_shape = model.shape(input).is_some() && model.shape(input) == model.shape(output);
    Some(match &*node.op {
        _ if node.is_kept_f32() => false,
        "Identity" => true,
        "Cast" | "CastLike" => model[input].dtype == model[output].dtype,
        "Concat" => node.inputs.len() == 1,
        "Dropout" => !site.has(2),
        // A fixed size broadcasts only with itself and 1, which the run has to check of a dynamic one.
        "Expand" if keeps_shape => {
            let mut pairs =
                site.items(1).unwrap_or_default().iter().rev().zip(site.shape(0)?.iter().rev());
            pairs.all(|(wanted, size)| wanted.fixed().is_some() || size.fixed().is_none())
        }
        "Slice" => keeps_shape && rules::cuts(site)?.iter().all(|cut| cut.step == 1),
        "Transpose" => rules::permutation(site)?.into_iter().eq(0..site.shape(0)?.len()),
        _ => reshapes(node) && keeps_shape,
    })
}

/// A text that is equal for nodes that compute the same from the same inputs, if any can.
fn signature(node: &Node) -> Option<String> {
    let mut text = format!("{:?} {} {}", node.op, node.opset, node.outputs.len());
    for (name, attribute) in &node.attributes {
        text += &match attribute {
            Attribute::Graph(_) => return None,
            Attribute::Array(array) if array.len() > SMALL => return None,
            Attribute::Array(array) => format!("{name:?}{array:?}{:?}", array.bytes()),
            other => format!("{name:?}{other:?}"),
        };
    }
    node.schedule.operator.is_some_and(|operator| !operator.random).then_some(text)
}
