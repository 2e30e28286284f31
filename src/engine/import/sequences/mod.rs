//! Sequences, rewritten to plain nodes: those whose items can be listed at build time, and the parts
//! of a split tensor.

mod nodes;
mod parts;

use std::collections::HashMap;

use nodes::Nodes;
use parts::Parts;

use super::graph::{Importer, charge};
use crate::Result;
use crate::engine::model::{Attribute, Graph, Node, ValueId};

const LACKING: &str = "the type sequence";
const UNKNOWN_LENGTH: &str = "a sequence whose length is not known at build time";
const UNKNOWN_POSITION: &str = "a position that is not known at build time";
const OPERATORS: [&str; 8] = [
    "ConcatFromSequence",
    "SequenceAt",
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceErase",
    "SequenceInsert",
    "SequenceLength",
    "SplitToSequence",
];

#[derive(Clone)]
enum Sequence {
    Items(Vec<ValueId>),
    Parts(Parts),
}

struct Lowering<'a, 'b> {
    importer: &'a mut Importer<'b>,
    sequences: HashMap<ValueId, Sequence>,
    /// The integers that nodes compute from constants and lengths.
    numbers: HashMap<ValueId, i64>,
}

impl Importer<'_> {
    pub fn lower_sequences(&mut self, graph: &mut Graph) -> Result<()> {
        Lowering { importer: self, sequences: HashMap::new(), numbers: HashMap::new() }.graph(graph)
    }
}

impl Lowering<'_, '_> {
    fn graph(&mut self, graph: &mut Graph) -> Result<()> {
        for mut node in std::mem::take(&mut graph.nodes) {
            node.subgraphs_mut().try_for_each(|inner| self.graph(inner))?;
            let reads_one = node.inputs.iter().flatten().any(|id| self.sequences.contains_key(id));
            if !OPERATORS.contains(&&*node.op) && !reads_one {
                self.numbers.extend(node.output(0).zip(self.computed(&node)));
                graph.nodes.push(node);
                continue;
            }
            match self.node(&node, &mut graph.nodes) {
                Err(error @ crate::Error::Unsupported { .. }) => self.importer.refused.push(error),
                outcome => outcome?,
            }
        }
        for &id in graph.outputs.iter().filter(|id| self.sequences.contains_key(id)) {
            self.importer.refuse_output(id, LACKING);
        }
        Ok(())
    }

    fn number(&self, id: Option<ValueId>) -> Option<i64> {
        let constant = self.importer.model[id?].constant.as_ref();
        let single = constant.filter(|array| array.len() == 1 && !array.dtype().is_float());
        single.map(|array| array.int(0)).or(self.numbers.get(&id?).copied())
    }

    /// The result, if the node is a step on the way to a position.
    fn computed(&self, node: &Node) -> Option<i64> {
        const INT32_AND_INT64: [i64; 2] = [6, 7];
        let (a, b) = (self.number(node.input(0))?, || self.number(node.input(1)));
        let result = match &*node.op {
            "Identity" | "Reshape" | "Squeeze" | "Unsqueeze" => Some(a),
            "Cast" => INT32_AND_INT64.contains(&node.int("to").ok()??).then_some(a),
            "Neg" => a.checked_neg(),
            "Add" => a.checked_add(b()?),
            "Sub" => a.checked_sub(b()?),
            "Mul" => a.checked_mul(b()?),
            "Div" => a.checked_div(b()?),
            _ => None,
        };
        // Beyond this it would matter which type it has.
        result.filter(|&number| i32::try_from(number).is_ok())
    }

    /// The place among `len` items that an input gives, up to `last`.
    fn position(&self, node: &Node, input: usize, len: usize, last: i64) -> Result<usize> {
        let position = self.number(node.input(input));
        match position.ok_or_else(|| node.unsupported(UNKNOWN_POSITION))? {
            position if (0..=last).contains(&position) => Ok(position as usize),
            position if (-(len as i64)..0).contains(&position) => {
                Ok((position + len as i64) as usize)
            }
            position => Err(node.invalid(format!("{len} items have no position {position}"))),
        }
    }

    /// Appends the nodes that stand for one which makes or reads a sequence.
    fn node(&mut self, node: &Node, out: &mut Vec<Node>) -> Result<()> {
        let tensor = |index| match node.input(index) {
            Some(id) if !self.sequences.contains_key(&id) => Ok(id),
            _ => Err(node.invalid(format!("input {index} is missing, or is no tensor"))),
        };
        let result = node.output(0).ok_or_else(|| node.invalid("it has no output"))?;
        let made = match &*node.op {
            "SequenceEmpty" => Sequence::Items(Vec::new()),
            "SequenceConstruct" => {
                Sequence::Items((0..node.inputs.len()).map(tensor).collect::<Result<_>>()?)
            }
            "SplitToSequence" => {
                let split = node.input(1).map(|_| tensor(1)).transpose()?;
                Sequence::Parts(Parts::new(node, tensor(0)?, split)?)
            }
            "Identity" => self.sequence(node)?,
            "SequenceInsert" => {
                let (item, mut items) = (tensor(1)?, self.items(node, out)?);
                let len = items.len();
                let given = node.input(2).map(|_| self.position(node, 2, len, len as i64));
                items.insert(given.unwrap_or(Ok(len))?, item);
                Sequence::Items(items)
            }
            "SequenceErase" => {
                let mut items = self.items(node, out)?;
                let last = items.len().checked_sub(1).ok_or_else(|| node.invalid("it is empty"))?;
                let given = node.input(1).map(|_| self.position(node, 1, last + 1, last as i64));
                items.remove(given.unwrap_or(Ok(last))?);
                Sequence::Items(items)
            }
            "SequenceAt" | "SequenceLength" | "ConcatFromSequence" => {
                let position = (node.op == "SequenceAt").then(|| tensor(1)).transpose()?;
                let value = self.read(node, position, out)?;
                self.numbers.extend(self.number(Some(value)).map(|number| (result, number)));
                Nodes::new(self.importer, node, out).copy(value, result);
                return Ok(());
            }
            _ => return Err(node.unsupported(LACKING)),
        };
        self.sequences.insert(result, made);
        Ok(())
    }

    /// The tensor that a node makes of a sequence. Only `SequenceAt` has a `position`.
    fn read(
        &mut self,
        node: &Node,
        position: Option<ValueId>,
        out: &mut Vec<Node>,
    ) -> Result<ValueId> {
        let joins = node.op == "ConcatFromSequence";
        if let Sequence::Parts(parts) = self.sequence(node)?
            && !joins
        {
            let mut nodes = Nodes::new(self.importer, node, out);
            return match position {
                Some(position) => parts.at(&mut nodes, position),
                None => parts.count(&mut nodes),
            };
        }
        let mut items = self.items(node, out)?;
        if position.is_some() {
            return Ok(items[self.position(node, 1, items.len(), items.len() as i64 - 1)?]);
        }
        let mut nodes = Nodes::new(self.importer, node, out);
        if !joins {
            return nodes.constant(&[], &[items.len() as i64]);
        } else if items.is_empty() {
            return Err(node.invalid("the sequence is empty"));
        }
        let axis = node.required("axis", Node::int)?;
        if node.flag("new_axis", false)? {
            let axes = nodes.list(&[axis])?;
            items = items
                .iter()
                .map(|&item| nodes.add("Unsqueeze", &[item, axes]))
                .collect::<Result<_>>()?;
        }
        nodes.add_with("Concat", &items, ("axis", Attribute::Int(axis)))
    }

    /// A copy of the first input.
    fn sequence(&mut self, node: &Node) -> Result<Sequence> {
        let found = node.input(0).and_then(|id| self.sequences.get(&id));
        let found = found.ok_or_else(|| node.unsupported(UNKNOWN_LENGTH))?;
        if let Sequence::Items(items) = found {
            charge(&mut self.importer.allowance, size_of_val(&items[..]))?;
        }
        Ok(found.clone())
    }

    /// The items of the first input.
    fn items(&mut self, node: &Node, out: &mut Vec<Node>) -> Result<Vec<ValueId>> {
        match self.sequence(node)? {
            Sequence::Items(items) => Ok(items),
            Sequence::Parts(parts) => {
                let items = parts.listed(&mut Nodes::new(self.importer, node, out))?;
                items.ok_or_else(|| node.unsupported(UNKNOWN_LENGTH))
            }
        }
    }
}
