//! Linear quantisation: for a whole tensor, along an axis, or in blocks.

use smallvec::smallvec;

use super::cast::{input_type, type_attribute};
use super::step::row;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::ops::{Operator, Type};
use crate::engine::shapes::rules;
use crate::engine::value::Value;
use crate::tensor::DType::{self, BF16, F32, I64, U8};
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

/// The greatest `u8`.
const LEVELS: f64 = 255.0;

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
    let level = Scale::new(&parameter(call, 1)?)?.nearest_level(&call.expr(0)?.cast(F32));
    one(Value::pending((level + zero_point(call)?).cast(dtype))?)
}

fn quantise_dynamically(call: &Call) -> Result<Outputs> {
    let x = call.tensor(0)?;
    let (low, high) = match x.is_empty() {
        true => Tensor::zeros(x.context(), [], x.dtype()).map(|zero| (zero.clone(), zero))?,
        false => (x.min(..)?, x.max(..)?),
    };
    let low = low.expr().cast(F32).minimum(0);
    let range = high.expr().cast(F32).maximum(0) - &low;
    let range = range.eq(0).select(1, &range).eval()?.expr();
    let estimate = Scale::new(&(&range / LEVELS).eval()?)?;
    let step = &estimate.whole + estimate.remainder(&range, &LEVELS.into()) / LEVELS;
    let step = step.eval()?;

    let scale = Scale::new(&step)?;
    let zero = scale.nearest_level(&-low).cast(U8).eval()?;
    let y = scale.nearest_level(&x.expr().cast(F32)) + zero.expr().cast(F32);
    Ok(smallvec![y.cast(U8).eval()?.into(), step.into(), zero.into()])
}

/// A divisor, split so that remainders can be had with next to no rounding.
///
/// A device's division may be some units in the last place out. Round numbers often lie just half
/// way between two levels, where that would pick the other.
struct Scale {
    whole: Expr,
    /// Its leading eight bits.
    head: Expr,
}

impl Scale {
    fn new(scale: &Tensor) -> Result<Self> {
        let whole = scale.cast(F32)?.expr();
        Ok(Self { head: whole.cast(BF16).cast(F32).eval()?.expr(), whole })
    }

    /// `x - times * self`, for a `times` of few bits.
    fn remainder(&self, x: &Expr, times: &Expr) -> Expr {
        x - times * &self.head - times * (&self.whole - &self.head)
    }

    /// `round(x / self)`, as with a correctly rounded division wherever eight bits hold the result.
    fn nearest_level(&self, x: &Expr) -> Expr {
        let half_way = (x / &self.whole).clamp(-2.0 * LEVELS, 2.0 * LEVELS).floor() + 0.5;
        (self.remainder(x, &half_way) / &self.whole + half_way).round()
    }
}
