//! Reading a shape, and giving the same elements another.

use super::arguments::{self, allowed, check_count, listed, present};
use super::host::{reshaped, viewed};
use crate::Result;
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::{Operator, Type};
use crate::engine::shapes::rules;
use crate::engine::value::Value;
use crate::tensor::{DType, Dims, MAX_RANK, broadcast_shapes};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("Shape", shape).shapes(rules::shape).types(&[Type::Is(DType::I64)]),
    Operator::new("Size", size).shapes(rules::size).types(&[Type::Is(DType::I64)]),
    Operator::new("Identity", |call| one(call.value(0)?.clone())).shapes(rules::identity),
    Operator::new("Reshape", reshape).shapes(rules::reshape),
    Operator::new("Flatten", flatten).shapes(rules::flatten),
    Operator::new("Squeeze", squeeze).shapes(rules::squeeze),
    Operator::new("Unsqueeze", unsqueeze).shapes(rules::unsqueeze),
    Operator::new("Transpose", transpose).shapes(rules::transpose),
    Operator::new("Expand", expand).shapes(rules::expand),
];

fn shape(call: &Call) -> Result<Outputs> {
    let shape = call.shape(0)?;
    let rank = shape.len() as i64;
    let bound = |name, default| -> Result<usize> {
        let axis = call.node.int(name)?.unwrap_or(default);
        Ok(if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize)
    };
    let sizes = shape.get(bound("start", 0)?..bound("end", rank)?).unwrap_or_default();
    one(Array::from_ints(DType::I64, &[sizes.len()], sizes.iter().map(|&size| size as i64))?)
}

fn size(call: &Call) -> Result<Outputs> {
    one(Array::from_ints(DType::I64, &[], [call.shape(0)?.iter().product::<usize>() as i64])?)
}

fn reshape(call: &Call) -> Result<Outputs> {
    let (old, asked) = (call.shape(0)?, present(call, "shape", arguments::ints(call, 1)?)?);
    let misfit = || call.node.invalid(format!("{old:?} cannot take the shape {asked:?}"));
    let keeps_zeros = call.node.flag("allowzero", false)?;
    let (mut shape, mut open) = (Dims::new(), None);
    for (axis, &size) in asked.iter().enumerate() {
        shape.push(match size {
            0 if !keeps_zeros => *old.get(axis).ok_or_else(misfit)?,
            -1 if open.replace(axis).is_none() => 1,
            _ => usize::try_from(size).map_err(|_| misfit())?,
        });
    }
    let (mut shape, len) = (allowed(call, shape)?, old.iter().product::<usize>());
    if let Some(axis) = open {
        shape[axis] = len.checked_div(shape.iter().product()).ok_or_else(misfit)?;
    }
    if shape.iter().product::<usize>() != len {
        return Err(misfit());
    }
    one(reshaped(call, call.value(0)?, &shape)?)
}

fn flatten(call: &Call) -> Result<Outputs> {
    let (shape, axis) = (call.shape(0)?, call.node.int("axis")?.unwrap_or(1));
    let rank = shape.len();
    let (outer, inner) =
        shape.split_at(if axis == rank as i64 { rank } else { call.axis(axis, rank)? });
    one(reshaped(call, call.value(0)?, &[outer.iter().product(), inner.iter().product()])?)
}

fn squeeze(call: &Call) -> Result<Outputs> {
    let old = call.shape(0)?;
    let axes = match listed(call, "axes", (13, 1))?.filter(|axes| !axes.is_empty()) {
        Some(axes) => arguments::axes(call, Some(&axes), old.len())?,
        None => (0..old.len()).filter(|&axis| old[axis] == 1).collect(),
    };
    if let Some(axis) = axes.iter().find(|&&axis| old[axis] != 1) {
        return Err(call.node.invalid(format!("axis {axis} of {old:?} does not have size 1")));
    }
    let kept = (0..old.len()).filter(|axis| !axes.contains(axis));
    one(reshaped(call, call.value(0)?, &kept.map(|axis| old[axis]).collect::<Dims>())?)
}

fn unsqueeze(call: &Call) -> Result<Outputs> {
    let axes = present(call, "axes", listed(call, "axes", (13, 1))?)?;
    let mut shape = Dims::from(call.shape(0)?);
    let rank = shape.len() + axes.len();
    if rank > MAX_RANK {
        return Err(call.node.unsupported(format!("{rank} axes are more than {MAX_RANK}")));
    }
    let mut axes = arguments::axes(call, Some(&axes), rank)?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    one(reshaped(call, call.value(0)?, &shape)?)
}

fn transpose(call: &Call) -> Result<Outputs> {
    let rank = call.shape(0)?.len();
    let order = match call.node.ints("perm")? {
        None => (0..rank).rev().collect(),
        given => arguments::axes(call, given, rank)?,
    };
    check_count(call, "perm", order.len(), rank)?;
    one(viewed(call, call.value(0)?, |layout| {
        for dims in [&mut layout.shape, &mut layout.strides] {
            *dims = order.iter().map(|&axis| dims[axis]).collect();
        }
    })?)
}

fn expand(call: &Call) -> Result<Outputs> {
    one(expanded(call, call.value(0)?, &arguments::sizes_in(call, 1)?)?)
}

/// `value` broadcast with the shape `other`.
pub(super) fn expanded(call: &Call, value: &Value, other: &[usize]) -> Result<Value> {
    let shape = broadcast_shapes(value.shape(), other).ok_or_else(|| {
        call.node.invalid(format!("{:?} does not broadcast with {other:?}", value.shape()))
    })?;
    let shape = allowed(call, shape)?;
    viewed(call, value, |layout| {
        layout.strides = (0..shape.len()).rev().map(|back| layout.broadcast_stride(back)).collect();
        layout.shape = shape.clone();
    })
}
