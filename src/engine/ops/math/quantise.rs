//! Linear quantisation: for a whole tensor, along an axis, or in blocks.

use super::cast::{input_type, type_attribute};
use super::step::row;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::ops::{Operator, Type};
use crate::engine::shapes::rules;
use crate::engine::value::Value;
use crate::tensor::DType::{self, F32, I64, U8};
use crate::{Expr, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    row("DequantizeLinear", dequantise)
        .shapes(rules::like_input)
        .types(&[Type::Rule(|node, model, _| output_type(node, model, 1))]),
    Operator::new("DynamicQuantizeLinear", quantise_dynamically)
        .shapes(rules::dynamic_quantisation)
        .types(&[Type::Is(U8), Type::Is(F32), Type::Is(U8)]),
    row("QuantizeLinear", quantise)
        .shapes(rules::like_input)
        .types(&[Type::Rule(|node, model, _| output_type(node, model, 2))]),
];

/// The type that the node names, or else that of input `like`.
fn output_type(node: &Node, model: &Model, like: usize) -> Result<DType> {
    match type_attribute(node, "output_dtype")? {
        Some(dtype) => Ok(dtype),
        None => node.input(like).map_or(Ok(U8), |_| input_type(node, model, like)),
    }
}

/// The scale or the zero point, in a shape that broadcasts to the data's.
fn parameter(call: &Call, index: usize) -> Result<Tensor> {
    let given = call.tensor(index)?;
    let (shape, block) = (call.shape(0)?, call.node.int("block_size")?.unwrap_or(0));
    if given.len() == 1 {
        return given.reshape([]);
    }
    let axis = call.axis(call.node.int("axis")?.unwrap_or(1), shape.len())?;
    if block == 0 && given.shape() == [shape[axis]] {
        let mut along = vec![1; shape.len() - axis];
        along[0] = shape[axis];
        return given.reshape(along);
    }
    let mut blocks = shape.to_vec();
    blocks[axis] = shape[axis].div_ceil(block.max(1) as usize);
    if block <= 0 || given.shape() != blocks {
        let reason =
            format!("{given:?} does not fit axis {axis} of {shape:?} in blocks of {block}");
        return Err(call.node.invalid(reason));
    }
    let places = Tensor::arange(call.run.context, 0, shape[axis] as i64, 1, I64)?;
    given.gather(axis as isize, &places.div(block)?)
}

fn zero_point(call: &Call) -> Result<Expr> {
    Ok(if call.has(2) { parameter(call, 2)?.expr().cast(F32) } else { 0.0.into() })
}

fn dequantise(call: &Call) -> Result<Outputs> {
    let dtype = type_attribute(call.node, "output_dtype")?.map_or(call.dtype(1), Ok)?;
    let scale = parameter(call, 1)?.expr().cast(F32);
    let y = (call.expr(0)?.cast(F32) - zero_point(call)?) * scale;
    one(Value::pending(y.cast(dtype))?)
}

fn quantise(call: &Call) -> Result<Outputs> {
    let like = if call.has(2) { call.dtype(2)? } else { U8 };
    let dtype = type_attribute(call.node, "output_dtype")?.unwrap_or(like);
    if dtype.is_float() {
        return Err(call.node.invalid(format!("nothing is quantised to {dtype}")));
    }
    let level = (call.expr(0)?.cast(F32) / parameter(call, 1)?.expr().cast(F32)).round();
    one(Value::pending((level + zero_point(call)?).cast(dtype))?)
}

fn quantise_dynamically(call: &Call) -> Result<Outputs> {
    Ok(call.tensor(0)?.quantize_dynamically()?.into_iter().map(Value::from).collect())
}
