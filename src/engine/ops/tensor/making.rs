//! Tensors that are made from a few numbers.

use super::arguments;
use super::host::is_small;
use super::shapes::expanded;
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node, onnx_type};
use crate::engine::ops::{Operator, Type};
use crate::engine::shapes::rules;
use crate::tensor::{DType, Dims};
use crate::{Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("ConstantOfShape", constant_of_shape)
        .shapes(rules::constant_of_shape)
        .types(&[Type::Rule(|node, _, _| Ok(filling(node)?.dtype()))]),
    Operator::new("Range", range).shapes(rules::range),
    Operator::new("OneHot", one_hot).shapes(rules::one_hot).types(&[Type::Input(2)]),
    Operator::new("EyeLike", eye_like).shapes(rules::like_input).types(&[Type::Rule(eye_type)]),
];

fn filling(node: &Node) -> Result<Array> {
    let zero = || Array::from_floats(DType::F32, &[], [0.0]);
    node.array("value")?.map_or_else(zero, |value| value.reshaped(&[]))
}

fn constant_of_shape(call: &Call) -> Result<Outputs> {
    one(expanded(call, &filling(call.node)?.into(), &arguments::sizes_in(call, 0)?)?)
}

fn range(call: &Call) -> Result<Outputs> {
    let scalar = |input| match call.shape(input)?.iter().all(|&size| size == 1) {
        true => call.array(input),
        false => Err(call.node.invalid(format!("input {input} is not a scalar"))),
    };
    let numbers = [scalar(0)?, scalar(1)?, scalar(2)?];
    let (context, dtype) = (call.run.context, numbers[0].dtype());
    // The library refuses what is not finite, and a step of 0.
    if dtype.is_float() {
        let [start, end, step] = numbers.map(|number| number.float(0));
        let len = ((end - start) / step).ceil();
        if len.is_finite() && step.is_finite() && is_small(&[len as usize]) {
            let items = (0..len as usize).map(|index| start + index as f64 * step);
            return one(Array::from_floats(dtype, &[len as usize], items)?);
        }
        return one(Tensor::arange(context, start, end, step, call.dtype(0)?)?);
    }
    let [start, end, step] = numbers.map(|number| number.int(0));
    let [from, to, by] = [start, end, step].map(i128::from);
    let len = (to - from + by - by.signum()).checked_div(by);
    match len.and_then(|len| usize::try_from(len.max(0)).ok()).filter(|&len| is_small(&[len])) {
        Some(len) => {
            let items = (0..len).map(|index| (from + index as i128 * by) as i64);
            one(Array::from_ints(dtype, &[len], items)?)
        }
        None => one(Tensor::arange(context, start, end, step, dtype)?),
    }
}

fn asked_type(node: &Node) -> Result<Option<DType>> {
    node.int("dtype")?.map(onnx_type).transpose().map_err(|name| node.unsupported(name))
}

fn eye_type(node: &Node, model: &Model, _: usize) -> Result<DType> {
    let found = asked_type(node)?.or_else(|| model[node.input(0)?].dtype);
    found.ok_or_else(|| node.invalid("input 0 is missing, or has no type"))
}

fn eye_like(call: &Call) -> Result<Outputs> {
    let shape = call.shape(0)?;
    if shape.len() != 2 {
        return Err(call.node.invalid(format!("{shape:?} is not a matrix")));
    }
    let dtype = asked_type(call.node)?.unwrap_or(call.dtype(0)?);
    let diagonal = call.node.int("k")?.unwrap_or(0) as isize;
    let ones = Tensor::full_as(call.run.context, [], 1, dtype)?.broadcast_to(shape)?;
    one(ones.triu(diagonal)?.tril(diagonal)?)
}

/// The `i64` from 0 to `len`, along `axis` of `rank` axes.
pub(super) fn positions(call: &Call, len: usize, axis: usize, rank: usize) -> Result<Tensor> {
    let end = i64::try_from(len).unwrap_or(i64::MAX);
    along(&Tensor::arange(call.run.context, 0, end, 1, DType::I64)?, axis, rank)
}

/// The elements of `tensor` along `axis` of `rank` axes.
pub(super) fn along(tensor: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    tensor.reshape(Dims::from_iter((0..rank).map(|i| if i == axis { tensor.len() } else { 1 })))
}

fn one_hot(call: &Call) -> Result<Outputs> {
    let rank = call.shape(0)?.len() + 1;
    let axis = call.axis(call.node.int("axis")?.unwrap_or(-1), rank)?;
    let depth = arguments::present(call, "depth", arguments::int(call, 1)?)?;
    let classes = positions(call, arguments::sizes(call, &[depth])?[0], axis, rank)?;
    let indices = call.tensor(0)?.unsqueeze(axis as isize)?.expr().cast(DType::I64);
    let indices = indices.where_else(indices.ge(0), indices.add(depth));
    let values = call.tensor(2)?.reshape([2])?;
    one(indices.eq(&classes).select(&values.slice(0, 1..)?, &values.slice(0, ..1)?).eval()?)
}
