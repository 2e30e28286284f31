//! Rearranging values wherever they are: small known ones on the host, others as views.

use std::ops::Range;

use crate::Result;
use crate::engine::array::Array;
use crate::engine::call::Call;
use crate::engine::value::Value;
use crate::tensor::{Dims, Layout, Tensor};

/// The most elements that the host computes.
const MAX_ELEMENTS: usize = 1024;

/// Sizes of 0 count as 1, so that no loop over the other axes is long.
pub(super) fn is_small(shape: &[usize]) -> bool {
    shape.iter().fold(1usize, |len, &size| len.saturating_mul(size.max(1))) <= MAX_ELEMENTS
}

/// The elements, if they are known and few.
pub(super) fn small(value: &Value) -> Option<&Array> {
    value.known().filter(|array| is_small(array.shape()))
}

/// The elements of `array` that `layout` names.
fn laid_out(array: &Array, layout: &Layout) -> Result<Array> {
    let size = array.dtype().size();
    let mut bytes = Vec::with_capacity(layout.len() * size);
    for index in 0..layout.len() {
        let step = |(rest, place), (len, stride)| (rest / len, place + rest % len * stride);
        let (_, place) = layout.axes().rev().fold((index, layout.offset), step);
        bytes.extend(&array.bytes()[place * size..][..size]);
    }
    Array::new(array.dtype(), &layout.shape, bytes)
}

/// `value` under a layout that `change` derives from its own, and that stays inside that.
pub(super) fn viewed(call: &Call, value: &Value, change: impl Fn(&mut Layout)) -> Result<Value> {
    let changed = |mut layout| {
        change(&mut layout);
        layout
    };
    let view = |tensor: &Tensor| tensor.with_layout(changed(tensor.layout().clone()));
    if let Some(array) = value.known() {
        let layout = changed(Layout::contiguous(array.shape()));
        if is_small(&layout.shape) {
            let array = laid_out(array, &layout)?;
            return Ok(match value {
                Value::Constant(_, tensor) => Value::Constant(array, view(tensor)),
                _ => array.into(),
            });
        }
    }
    Ok(view(&call.run.tensor(value)?).into())
}

/// Narrows `layout` to every `step`-th index of a range within `axis`.
pub(super) fn narrow(layout: &mut Layout, axis: usize, range: Range<usize>, step: usize) {
    layout.shape[axis] = range.len().div_ceil(step);
    layout.offset += range.start * layout.strides[axis];
    if layout.shape[axis] > 1 {
        layout.strides[axis] *= step;
    }
}

/// The slice at `index`, which lies within `axis`, without that axis.
pub(super) fn selected(call: &Call, value: &Value, axis: usize, index: usize) -> Result<Value> {
    viewed(call, value, |layout| {
        layout.shape.remove(axis);
        layout.offset += index * layout.strides.remove(axis);
    })
}

pub(super) fn reshaped(call: &Call, value: &Value, shape: &[usize]) -> Result<Value> {
    Ok(match value {
        Value::Host(array) => array.reshaped(shape)?.into(),
        Value::Constant(array, tensor) => {
            let tensor = tensor.reshape(shape)?;
            Value::Constant(array.reshaped(shape)?, tensor)
        }
        other => call.run.tensor(other)?.reshape(shape)?.into(),
    })
}

/// The slices at `indices`, which lie within `axis`. The result has to be small.
pub(super) fn taken(array: &Array, axis: usize, indices: &[usize]) -> Result<Array> {
    let mut shape = Dims::from(array.shape());
    let len = std::mem::replace(&mut shape[axis], indices.len());
    let slice = shape[axis + 1..].iter().product::<usize>() * array.dtype().size();
    let mut bytes = Vec::new();
    for outer in 0..shape[..axis].iter().product() {
        for index in indices {
            bytes.extend(&array.bytes()[(outer * len + index) * slice..][..slice]);
        }
    }
    Array::new(array.dtype(), &shape, bytes)
}

/// `parts` one after another, if they are known, small and fit together.
fn joined_on_host(parts: &[&Value], axis: usize) -> Option<Array> {
    let arrays = parts.iter().map(|part| small(part)).collect::<Option<Vec<_>>>()?;
    let (dtype, mut shape) = arrays.first().map(|one| (one.dtype(), Dims::from(one.shape())))?;
    let mut len = 0;
    for array in &arrays {
        *shape.get_mut(axis)? = *array.shape().get(axis)?;
        len += shape[axis];
        if (array.dtype(), array.shape()) != (dtype, &shape[..]) {
            return None;
        }
    }
    shape[axis] = len;
    if !is_small(&shape) {
        return None;
    }
    let (rows, mut bytes) = (shape[..axis].iter().product(), Vec::new());
    for row in 0..rows {
        for array in &arrays {
            let row_bytes = array.bytes().len() / rows;
            bytes.extend(&array.bytes()[row * row_bytes..][..row_bytes]);
        }
    }
    Array::new(dtype, &shape, bytes).ok()
}

pub(super) fn joined(call: &Call, parts: &[&Value], axis: usize) -> Result<Value> {
    if let [only] = parts {
        return Ok((*only).clone());
    }
    if let Some(array) = joined_on_host(parts, axis) {
        return Ok(array.into());
    }
    let tensors = parts.iter().map(|part| call.run.tensor(part)).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::concat(&tensors, axis as isize)?.into())
}

/// The slices of `data` at `indices`, whose shape takes the place of `axis`.
pub(super) fn gathered(call: &Call, data: &Value, axis: usize, indices: &Value) -> Result<Value> {
    let (old, len) = (data.shape(), data.shape()[axis] as i64);
    if let Some(indices) = small(indices).filter(|array| !array.dtype().is_float()) {
        let within = |index: i64| match (-len..len).contains(&index) {
            true => Ok(index.rem_euclid(len) as usize),
            false => Err(call.node.invalid(format!("axis {axis} of {old:?} has no index {index}"))),
        };
        let shape = [&old[..axis], indices.shape(), &old[axis + 1..]].concat();
        match (&indices.ints().map(within).collect::<Result<Vec<_>>>()?[..], data.known()) {
            (&[index], _) => return reshaped(call, &selected(call, data, axis, index)?, &shape),
            (indices, Some(array)) if is_small(&shape) => {
                return Ok(taken(array, axis, indices)?.reshaped(&shape)?.into());
            }
            _ => {}
        }
    }
    Ok(call.run.tensor(data)?.gather(axis as isize, &call.run.tensor(indices)?)?.into())
}
