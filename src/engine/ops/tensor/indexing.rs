//! Gathers and scatters by indices that stay on the device.

use super::arguments::{self, check_count, choice};
use super::making::{along, positions};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::ops::Operator;
use crate::engine::shapes::rules;
use crate::tensor::DType;
use crate::{Combine, Result};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("GatherElements", gather_elements).shapes(rules::gather_elements),
    Operator::new("GatherND", gather_nd).shapes(rules::gather_nd),
    Operator::new("Scatter", scatter_elements).shapes(rules::like_input),
    Operator::new("ScatterElements", scatter_elements)
        .shapes(rules::like_input)
        .limited("", check_reduction),
    Operator::new("ScatterND", scatter_nd).shapes(rules::like_input).limited("", check_reduction),
    Operator::new("TensorScatter", tensor_scatter)
        .shapes(rules::like_input)
        .limited("", |node, _| wraps(node).map(drop)),
    Operator::new("ReverseSequence", reverse_sequence).shapes(rules::like_input),
];

fn gather_elements(call: &Call) -> Result<Outputs> {
    one(call.tensor(0)?.gather_elements(arguments::axis(call, 0)? as isize, &call.tensor(1)?)?)
}

fn gather_nd(call: &Call) -> Result<Outputs> {
    let batch_axes = arguments::sizes(call, &[call.node.int("batch_dims")?.unwrap_or(0)])?[0];
    one(call.tensor(0)?.gather_nd(batch_axes, &call.tensor(1)?)?)
}

fn reduction(node: &Node) -> Result<Combine> {
    use Combine::{Add, Max, Min, Mul, Replace};
    let choices = [("none", Replace), ("add", Add), ("mul", Mul), ("min", Min), ("max", Max)];
    choice(node, "reduction", &choices)
}

fn check_reduction(node: &Node, _: &Model) -> Result<()> {
    reduction(node).map(drop)
}

fn scatter_elements(call: &Call) -> Result<Outputs> {
    let (axis, combine) = (arguments::axis(call, 0)? as isize, reduction(call.node)?);
    one(call.tensor(0)?.scatter_elements(axis, &call.tensor(1)?, &call.tensor(2)?, combine)?)
}

fn scatter_nd(call: &Call) -> Result<Outputs> {
    one(call.tensor(0)?.scatter_nd(0, &call.tensor(1)?, &call.tensor(2)?, reduction(call.node)?)?)
}

fn wraps(node: &Node) -> Result<bool> {
    choice(node, "mode", &[("linear", false), ("circular", true)])
}

fn tensor_scatter(call: &Call) -> Result<Outputs> {
    let (old, update, axis) = (call.shape(0)?, call.tensor(1)?, arguments::axis(call, -2)?);
    let new = update.shape();
    let fits = |i: usize| new[i] == old[i] || (i == axis && new[i] < old[i]);
    if axis == 0 || new.len() != old.len() || !(0..old.len()).all(fits) {
        return Err(call.node.invalid(format!("{new:?} cannot update {old:?} along axis {axis}")));
    }
    let cache = call.tensor(0)?.duplicate()?;
    let Some(starts) = call.optional(2)? else {
        cache.stepped(axis, 0..new[axis], 1).copy_from(&update)?;
        return one(cache);
    };
    check_count(call, "write_indices", starts.len(), old[0])?;
    let places = along(&starts, 0, 3)?.expr().add(&positions(call, new[axis], 1, 3)?);
    let len = old[axis] as i64;
    // A negative place is a fault, and must not count from the end.
    let places = if wraps(call.node)? {
        places.rem_floor(len)
    } else {
        places.where_else(places.ge(0), len)
    };
    let (slots, update) = (cache.transpose(1, axis as isize)?, update.transpose(1, axis as isize)?);
    slots.scatter_nd_assign(1, &places.eval()?, &update, Combine::Replace)?;
    one(cache)
}

fn reverse_sequence(call: &Call) -> Result<Outputs> {
    let (data, lengths, node) = (call.tensor(0)?, call.tensor(1)?, call.node);
    let given = [node.int("batch_axis")?.unwrap_or(1), node.int("time_axis")?.unwrap_or(0)];
    let (shape, axes) = (data.shape(), arguments::axes(call, Some(&given), data.rank())?);
    let (batch, time) = (axes[0], axes[1]);
    check_count(call, "sequence_lens", lengths.len(), shape[batch])?;
    let lengths = along(&lengths, batch, shape.len())?.expr().cast(DType::I64);
    let steps = positions(call, shape[time], time, shape.len())?;
    let sources = lengths.sub(1).sub(&steps).where_else(lengths.gt(&steps), &steps).eval()?;
    one(data.gather_elements(time as isize, &sources.broadcast_to(shape)?)?)
}
