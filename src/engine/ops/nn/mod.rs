//! The layers of neural networks: matmuls, convolutions, pooling, norms and attention.

mod attention;
mod conv;
mod detection;
mod einsum;
mod matmul;
mod norm;
mod pool;
mod quantized;
mod recurrent;
mod sampling;
mod stateful;
mod statistics;
#[cfg(test)]
mod tests;
mod windows;

pub(in crate::engine::ops) use attention::step_by_step;
pub(in crate::engine::ops) use einsum::parse_equation;
pub(in crate::engine::ops) use norm::{norm_options, trailing_norm};
pub(crate) use quantized::Q_LINEAR_SCALES;
pub(in crate::engine::ops) use quantized::{integer_matmul, is_by_column, q_linear_matmul};
pub(in crate::engine::ops) use windows::Windows;

use super::Operator;
use crate::engine::model::{Model, Node};
use crate::tensor::DType;
use crate::{Expr, Result, Tensor};

pub(super) const TABLES: &[&[Operator]] = &[
    attention::TABLE,
    conv::TABLE,
    detection::TABLE,
    norm::TABLE,
    pool::TABLE,
    matmul::TABLE,
    quantized::TABLE,
    recurrent::TABLE,
    sampling::TABLE,
    stateful::TABLE,
    statistics::TABLE,
];

const NO_INTEGERS: &str = "Integers";

/// Refuses a node whose first input is not of floats.
fn floats_only(node: &Node, model: &Model) -> Result<()> {
    match node.input(0).and_then(|id| model[id].dtype) {
        Some(dtype) if !dtype.is_float() => Err(node.unsupported(format!("the type {dtype}"))),
        _ => Ok(()),
    }
}

/// An attribute's value as a size, from `least` to the most that an axis can have.
fn size(node: &Node, name: &str, value: i64, least: i64) -> Result<usize> {
    if (least..=i32::MAX.into()).contains(&value) {
        return Ok(value as usize);
    }
    Err(node.invalid(format!("{name} must be from {least} to {}, and is {value}", i32::MAX)))
}

/// An attribute that counts something, of which there is at least one.
pub(in crate::engine::ops) fn count(
    node: &Node,
    name: &str,
    default: Option<i64>,
) -> Result<usize> {
    let value = node.int(name)?.or(default).map_or_else(|| node.required(name, Node::int), Ok)?;
    size(node, name, value, 1)
}

/// `tensor` as `f32`, for steps whose results would overflow `f16` or lose too much in it.
fn wide(tensor: &Tensor) -> Expr {
    match tensor.dtype() {
        DType::F32 => tensor.expr(),
        _ => tensor.expr().cast(DType::F32),
    }
}
