//! ONNX's operators, as thin layers over the operator library. Each family has a table.

pub(crate) mod fused;
pub(crate) mod image;
#[cfg(test)]
mod manual;
mod math;
pub(crate) mod microsoft;
mod nn;
mod tensor;

use std::collections::HashMap;
use std::sync::LazyLock;

pub(super) use math::doubles;
pub(super) use nn::Q_LINEAR_SCALES;
pub(super) use tensor::note_empty_outputs;

use super::call::{Call, Outputs};
use super::model::{Model, Node};
use super::shapes::{Rule, rules};
use crate::tensor::DType;
use crate::{Error, Result};

/// The oldest opset in which all operators are implemented.
pub(crate) const FIRST_OPSET: u32 = 7;

/// How the type of an output comes about.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Type {
    /// As this input's.
    Input(usize),
    Is(DType),
    /// From the node and the output's number. The types of its inputs and subgraphs are known.
    Rule(fn(&Node, &Model, usize) -> Result<DType>),
}

#[derive(Debug)]
pub(crate) struct Operator {
    pub name: &'static str,
    pub run: fn(&Call) -> Result<Outputs>,
    /// By output. The last also serves any further ones.
    pub types: &'static [Type],
    /// Infers the outputs' shapes. The default knows none.
    pub shapes: Rule,
    /// Refuses, when the engine is built, the attributes and types that `run` does not support.
    pub check: fn(&Node, &Model) -> Result<()>,
    /// What is not supported, for the manual.
    #[cfg_attr(not(test), allow(dead_code, reason = "a test writes the manual"))]
    pub limits: &'static str,
    /// Whether it reads its inputs by `Call::expr` and returns `Value::Pending`, so that chains fuse.
    pub elementwise: bool,
    /// Whether equal inputs may give other results, so that it cannot be folded.
    pub random: bool,
}

impl Operator {
    /// An operator whose outputs have the type of its first input.
    pub const fn new(name: &'static str, run: fn(&Call) -> Result<Outputs>) -> Self {
        Self {
            name,
            run,
            types: &[Type::Input(0)],
            shapes: |_| None,
            check: |_, _| Ok(()),
            limits: "",
            elementwise: false,
            random: false,
        }
    }

    pub const fn types(self, types: &'static [Type]) -> Self {
        Self { types, ..self }
    }

    pub const fn shapes(self, shapes: Rule) -> Self {
        Self { shapes, ..self }
    }

    pub const fn limited(
        self,
        limits: &'static str,
        check: fn(&Node, &Model) -> Result<()>,
    ) -> Self {
        Self { limits, check, ..self }
    }

    /// Its inputs broadcast, unless a later [`shapes`](Self::shapes) says otherwise.
    pub const fn elementwise(self) -> Self {
        Self { elementwise: true, shapes: rules::elementwise, ..self }
    }

    pub const fn random(self) -> Self {
        Self { random: true, ..self }
    }
}

pub(crate) fn all() -> impl Iterator<Item = &'static Operator> {
    [math::TABLES, nn::TABLES, tensor::TABLES, fused::TABLES, &[image::TABLE]]
        .into_iter()
        .flatten()
        .copied()
        .flatten()
        .chain(microsoft::operators())
}

pub(crate) fn find(name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&str, &Operator>> =
        LazyLock::new(|| all().map(|operator| (operator.name, operator)).collect());
    BY_NAME.get(name).copied()
}

/// Puts the node's name before an error of the operator library.
pub(crate) fn blame(node: &Node, mut error: Error) -> Error {
    if let Error::InvalidArgument { operation, reason } | Error::Unsupported { operation, reason } =
        &mut error
        && *operation != node.title()
    {
        *reason = format!("{operation}: {reason}");
        *operation = node.title();
    }
    error
}
