//! ONNX Runtime's own operators, which are lowered onto standard nodes before any other pass.
//!
//! So no pass, plan or kernel knows of them. Each has an ordinary [`Operator`] only to type its
//! outputs and to refuse a node, for which it tries the lowering.

mod activations;
mod attention;
mod blocks;
mod cache;
mod dynamic;
mod grouped;
mod layers;
mod mask;
mod norms;
mod patch;
mod q_linear;
mod rotary;
mod shorthands;
mod source;
#[cfg(test)]
mod tests;

pub(crate) use blocks::{GATHER_BLOCKS, WIDENED};
use patch::Patch;

use super::{Operator, Type};
use crate::Result;
use crate::engine::model::{KEEP_F32, Model, Node, ValueId, ValueInfo};
use crate::tensor::DType;

const TABLES: &[&[Lowering]] = &[
    activations::TABLE,
    attention::TABLE,
    blocks::TABLE,
    dynamic::TABLE,
    grouped::TABLE,
    layers::TABLE,
    norms::TABLE,
    q_linear::TABLE,
    rotary::TABLE,
];

/// What an input may be, with its name.
#[derive(Clone, Copy)]
enum Input {
    Floats(&'static str),
    Indices(&'static str),
    Levels(&'static str),
    Any(&'static str),
    /// It has to be left out.
    Refused(&'static str),
    /// This and any number after it, of any type.
    Rest(&'static str),
}

impl Input {
    fn at(all: &[Self], index: usize) -> Option<&Self> {
        all.get(index).or(all.last().filter(|last| matches!(last, Self::Rest(_))))
    }

    fn name(&self) -> &'static str {
        use Input::{Any, Floats, Indices, Levels, Refused, Rest};
        let (Floats(name) | Indices(name) | Levels(name) | Any(name) | Refused(name) | Rest(name)) =
            self;
        name
    }
}

struct Lowering {
    operator: Operator,
    inputs: &'static [Input],
    /// Those that `lower` reads. Any other is refused.
    attributes: &'static [&'static str],
    /// Adds nodes that compute the outputs, and returns these as far as it supports them.
    lower: fn(&Patch) -> Result<Vec<ValueId>>,
}

impl Lowering {
    const fn new(name: &'static str, lower: fn(&Patch) -> Result<Vec<ValueId>>) -> Self {
        let operator = Operator::new(name, |call| Err(call.node.invalid("no plan can hold it")));
        Self { operator: operator.limited("", check), inputs: &[], attributes: &[], lower }
    }

    const fn inputs(self, inputs: &'static [Input]) -> Self {
        Self { inputs, ..self }
    }

    const fn attributes(self, attributes: &'static [&'static str]) -> Self {
        Self { attributes, ..self }
    }

    const fn types(self, types: &'static [Type]) -> Self {
        Self { operator: self.operator.types(types), ..self }
    }

    const fn limited(self, limits: &'static str) -> Self {
        Self { operator: self.operator.limited(limits, check), ..self }
    }

    fn patch<'a>(&self, node: &'a Node, model: &'a Model, is_trial: bool) -> Result<Patch<'a>> {
        self.check_form(node, model)?;
        let patch = Patch::new(node, model, self.inputs, is_trial);
        patch.bind(&(self.lower)(&patch)?).map(|()| patch)
    }

    fn check_form(&self, node: &Node, model: &Model) -> Result<()> {
        if node.op.contains('.') && node.opset > 1 {
            return Err(node.unsupported("only opset 1 is known"));
        }
        let is_known = |name: &str| name == KEEP_F32 || self.attributes.contains(&name);
        if let Some(name) = node.attributes.keys().find(|name| !is_known(name)) {
            return Err(node.unsupported(format!("the attribute {name:?}")));
        }
        for (index, id) in node.inputs.iter().enumerate() {
            let Some(id) = *id else { continue };
            let (name, wanted, fits): (_, _, fn(DType) -> bool) =
                match Input::at(self.inputs, index) {
                    Some(Input::Any(_) | Input::Rest(_)) => continue,
                    Some(Input::Levels(name)) => {
                        (name, "u8 or i8", |dtype| matches!(dtype, DType::U8 | DType::I8))
                    }
                    Some(Input::Floats(name)) => (name, "floats", DType::is_float),
                    Some(Input::Indices(name)) => {
                        (name, "i32 or i64", |dtype| matches!(dtype, DType::I32 | DType::I64))
                    }
                    Some(Input::Refused(name)) => {
                        return Err(node.unsupported(format!("the input {name}")));
                    }
                    None => return Err(node.unsupported(format!("input {index}"))),
                };
            if let Some(dtype) = model[id].dtype.filter(|&dtype| !fits(dtype)) {
                return Err(node.invalid(format!("{name} has to be {wanted}, and is {dtype}")));
            }
        }
        Ok(())
    }
}

fn lowerings() -> impl Iterator<Item = &'static Lowering> {
    TABLES.iter().copied().flatten()
}

pub(super) fn operators() -> impl Iterator<Item = &'static Operator> {
    lowerings().map(|lowering| &lowering.operator)
}

fn check(node: &Node, model: &Model) -> Result<()> {
    find(node).map_or(Ok(()), |lowering| lowering.patch(node, model, true).map(drop))
}

fn find(node: &Node) -> Option<&'static Lowering> {
    lowerings().find(|lowering| lowering.operator.name == node.op)
}

pub(crate) fn is_lowered(node: &Node) -> bool {
    find(node).is_some()
}

/// If `node` is one of these operators: values to append to the model's, and the nodes that compute
/// its outputs in its place.
pub(crate) fn lower(node: &Node, model: &Model) -> Result<Option<(Vec<ValueInfo>, Vec<Node>)>> {
    find(node).map(|lowering| lowering.patch(node, model, false).map(Patch::into_parts)).transpose()
}
