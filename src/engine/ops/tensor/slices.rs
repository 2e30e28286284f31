//! Cutting tensors along axes, and joining them.

use std::ops::Range;

use super::arguments::{self, check_count, listed, present};
use super::host::{gathered, is_small, joined, narrow, small, taken, viewed};
use super::shapes::expanded;
use crate::Result;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::Operator;
use crate::engine::ops::image::concat_in_room;
use crate::engine::shapes::rules;
use crate::engine::value::Value;
use crate::tensor::Dims;

pub(super) const TABLE: &[Operator] = &[
    Operator::new("Slice", slice).shapes(rules::slice),
    Operator::new("Split", split).shapes(rules::split),
    Operator::new("Concat", concat).shapes(rules::concat),
    Operator::new("Gather", gather).shapes(rules::gather),
    Operator::new("Tile", tile).shapes(rules::tile),
];

/// The range from the lowest index that a slice of an axis takes to its highest.
fn covered(len: usize, start: i64, end: i64, step: i64) -> Range<usize> {
    let len = len as i64;
    let [start, end] = [start, end].map(|index| if index < 0 { index + len } else { index });
    if step > 0 || len == 0 {
        return start.clamp(0, len) as usize..end.clamp(0, len) as usize;
    }
    let (low, high) = ((end.clamp(-1, len - 1) + 1) as usize, start.clamp(0, len - 1) as usize);
    low + high.saturating_sub(low) % step.unsigned_abs() as usize..high + 1
}

fn slice(call: &Call) -> Result<Outputs> {
    let (shape, list) = (call.shape(0)?, |name, input| listed(call, name, (10, input)));
    let starts = present(call, "starts", list("starts", 1)?)?;
    let ends = present(call, "ends", list("ends", 2)?)?;
    let axes = list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let axes = arguments::axes(call, Some(&axes), shape.len())?;
    let steps = list("steps", 4)?.unwrap_or_else(|| vec![1; axes.len()]);
    for (name, list) in [("starts", &starts), ("ends", &ends), ("steps", &steps)] {
        check_count(call, name, list.len(), axes.len())?;
    }
    if steps.contains(&0) {
        return Err(call.node.invalid("a step is 0"));
    }
    let forwards = viewed(call, call.value(0)?, |layout| {
        for (i, &axis) in axes.iter().enumerate() {
            let range = covered(shape[axis], starts[i], ends[i], steps[i]);
            narrow(layout, axis, range, steps[i].unsigned_abs() as usize);
        }
    })?;
    let is_reversed = |&i: &usize| steps[i] < 0 && forwards.shape()[axes[i]] > 1;
    let reversed: Dims = (0..axes.len()).filter(is_reversed).map(|i| axes[i]).collect();
    if reversed.is_empty() {
        return one(forwards);
    }
    if let Some(array) = small(&forwards) {
        return one(reversed.iter().try_fold(array.clone(), |array, &axis| {
            taken(&array, axis, &Vec::from_iter((0..array.shape()[axis]).rev()))
        })?);
    }
    let reversed = Vec::from_iter(reversed.iter().map(|&axis| axis as isize));
    one(call.run.tensor(&forwards)?.flip(reversed)?)
}

fn split(call: &Call) -> Result<Outputs> {
    let (axis, count) = (arguments::axis(call, 0)?, call.node.outputs.len());
    let len = call.shape(0)?[axis];
    let sizes = match listed(call, "split", (13, 1))?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => arguments::sizes(call, &sizes)?,
        None => {
            let uneven = call.node.int("num_outputs")?;
            if uneven.map_or(!len.is_multiple_of(count), |asked| asked != count as i64) {
                return Err(call
                    .node
                    .invalid(format!("{len} does not split into {count} outputs")));
            }
            let part = len.div_ceil(count.max(1));
            (0..count).map(|index| len.saturating_sub(index * part).min(part)).collect()
        }
    };
    check_count(call, "split", sizes.len(), count)?;
    if sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size)) != Some(len) {
        return Err(call.node.invalid(format!("{:?} does not add up to {len}", &sizes[..])));
    }
    let whole = match call.value(0)? {
        small if is_small(small.shape()) => small.clone(),
        large => call.run.tensor(large)?.into(),
    };
    let mut end = 0;
    let part = |size| {
        end += size;
        viewed(call, &whole, |layout| narrow(layout, axis, end - size..end, 1))
    };
    sizes.into_iter().map(part).collect()
}

fn concat(call: &Call) -> Result<Outputs> {
    if let Some(whole) = concat_in_room(call)? {
        return one(whole);
    }
    let parts = (0..call.len()).map(|index| call.value(index)).collect::<Result<Vec<_>>>()?;
    let axis = present(call, "axis", call.node.int("axis")?)?;
    one(joined(call, &parts, call.axis(axis, call.shape(0)?.len())?)?)
}

fn gather(call: &Call) -> Result<Outputs> {
    if let (Value::Packed(stored, weights), 0) = (call.value(0)?, arguments::axis(call, 0)?)
        && stored.transposed
    {
        return one(weights.columns(&call.tensor(1)?, call.result_type()?)?);
    }
    one(gathered(call, call.value(0)?, arguments::axis(call, 0)?, call.value(1)?)?)
}

fn tile(call: &Call) -> Result<Outputs> {
    let (old, repeats) = (call.shape(0)?, arguments::sizes_in(call, 1)?);
    check_count(call, "repeats", repeats.len(), old.len())?;
    let shape = Dims::from_iter(old.iter().zip(&repeats).map(|(a, &b)| a.saturating_mul(b)));
    if old.iter().zip(&repeats).all(|(&size, &times)| size == 1 || times == 1) {
        return one(expanded(call, call.value(0)?, &shape)?);
    }
    match small(call.value(0)?).filter(|_| is_small(&shape) && !shape.contains(&0)) {
        Some(array) => one((0..old.len()).try_fold(array.clone(), |array, axis| {
            taken(&array, axis, &Vec::from_iter((0..shape[axis]).map(|index| index % old[axis])))
        })?),
        None => one(call.tensor(0)?.tile(repeats)?),
    }
}
