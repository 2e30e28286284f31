//! Operators whose results have a length that depends on data. They wait for that length alone.

use super::host::{gathered, reshaped, small, viewed};
use super::making::positions;
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::{Operator, Type};
use crate::engine::shapes::rules;
use crate::engine::value::Value;
use crate::tensor::DType;
use crate::{Combine, PadMode, Result, SortOrder, Tensor};

/// Each element of the slices that Unique compares takes one sort.
const MAX_UNIQUE_WIDTH: usize = 4096;

pub(super) const TABLE: &[Operator] = &[
    Operator::new("NonZero", |call| one(nonzero(call, call.value(0)?)?))
        .shapes(rules::nonzero)
        .types(&[Type::Is(DType::I64)]),
    Operator::new("Compress", compress).shapes(rules::selection),
    Operator::new("Unique", unique)
        .shapes(rules::selection)
        .types(&[Type::Input(0), Type::Is(DType::I64)])
        .limited("Slices along `axis` of more than 4,096 elements", |_, _| Ok(())),
];

/// The coordinates, as `[rank, count]`. A scalar counts as a list of one.
fn nonzero(call: &Call, value: &Value) -> Result<Value> {
    let shape = if value.shape().is_empty() { &[1] } else { value.shape() };
    let Some(array) = small(value) else {
        return Ok(call.run.tensor(value)?.reshape(shape)?.nonzero()?.t()?.into());
    };
    let found = Vec::from_iter((0..array.len()).filter(|&index| array.float(index) != 0.0));
    let coordinates = (0..shape.len()).flat_map(|axis| {
        let stride: usize = shape[axis + 1..].iter().product();
        found.iter().map(move |index| (index / stride % shape[axis]) as i64)
    });
    Ok(Array::from_ints(DType::I64, &[shape.len(), found.len()], coordinates)?.into())
}

fn flattened(call: &Call, value: &Value) -> Result<Value> {
    reshaped(call, value, &[value.shape().iter().product()])
}

/// The first input and the attribute `axis`, or without that the flattened input and its one axis.
fn along_axis(call: &Call) -> Result<(Value, usize)> {
    let data = call.value(0)?;
    Ok(match call.node.int("axis")? {
        Some(axis) => (data.clone(), call.axis(axis, data.shape().len())?),
        None => (flattened(call, data)?, 0),
    })
}

fn compress(call: &Call) -> Result<Outputs> {
    let ((data, axis), condition) = (along_axis(call)?, call.value(1)?);
    if condition.shape().len() != 1 {
        return Err(call.node.invalid(format!("the condition is {:?}", condition.shape())));
    }
    let len = condition.shape()[0].min(data.shape()[axis]);
    let condition = viewed(call, condition, |layout| layout.shape[0] = len)?;
    one(gathered(call, &data, axis, &flattened(call, &nonzero(call, &condition)?)?)?)
}

/// The order that sorts the rows of a matrix, stably.
fn row_order(call: &Call, rows: &Tensor) -> Result<Tensor> {
    let start = positions(call, rows.shape()[0], 0, 1)?;
    (0..rows.shape()[1]).rev().try_fold(start, |order, column| {
        let keys = rows.slice(1, column..=column)?.squeeze(1)?.gather(0, &order)?;
        order.gather(0, &keys.argsort(0, SortOrder::Ascending)?)
    })
}

fn unique(call: &Call) -> Result<Outputs> {
    let (data, axis) = along_axis(call)?;
    let (data, len) = (call.run.tensor(&data)?, data.shape()[axis]);
    if len == 0 {
        let none = Value::from(Array::new(DType::I64, &[0], Vec::new())?);
        return Ok([data.into(), none.clone(), none.clone(), none].into_iter().collect());
    }
    let width = data.len() / len;
    if width > MAX_UNIQUE_WIDTH {
        return Err(call.node.unsupported(format!("slices of {width} elements")));
    }
    let axes = Vec::from_iter([axis].into_iter().chain((0..data.rank()).filter(|&i| i != axis)));
    let rows = data.with_axes(&axes).reshape([len, width])?;
    let order = row_order(call, &rows)?;
    let sorted = rows.gather(0, &order)?;
    let changes = sorted.slice(0, 1..)?.ne(&sorted.slice(0, ..len - 1)?)?.any(1)?;
    let bounds = changes.pad([(1, 1)], PadMode::Constant(true.into()))?.nonzero()?.squeeze(1)?;
    let starts = bounds.slice(0, ..bounds.len() - 1)?;
    let (mut firsts, mut counts) = (order.gather(0, &starts)?, bounds.slice(0, 1..)?.sub(&starts)?);
    let groups = changes.pad([(1, 0)], PadMode::Constant(false.into()))?.cumsum(0)?;
    let mut inverse = groups.scatter(0, &order, &groups, Combine::Replace)?;
    if !call.node.flag("sorted", true)? {
        let by_first;
        (firsts, by_first) = firsts.sort(0, SortOrder::Ascending)?;
        counts = counts.gather(0, &by_first)?;
        inverse = by_first.argsort(0, SortOrder::Ascending)?.gather(0, &inverse)?;
    }
    let results = [data.gather(axis as isize, &firsts)?, firsts, inverse.cast(DType::I64)?, counts];
    Ok(results.into_iter().map(Value::from).collect())
}
