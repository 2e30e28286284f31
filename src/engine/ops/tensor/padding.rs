//! Adding borders, and clearing triangles.

use super::arguments::{self, check_count, choice, listed, present};
use super::host::{is_small, joined, reshaped, small};
use super::making::positions;
use super::shapes::expanded;
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::Node;
use crate::engine::ops::Operator;
use crate::engine::shapes::rules;
use crate::engine::value::Value;
use crate::tensor::Dims;
use crate::{PadMode, Result, Scalar};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("Pad", pad)
        .shapes(rules::pad)
        .limited("", |node, _| copying_mode(node).map(drop)),
    Operator::new("CenterCropPad", center_crop_pad).shapes(rules::same_rank),
    Operator::new("Trilu", trilu).shapes(rules::like_input),
];

/// The elements to add before and after each axis, or to remove.
type Widths = [(isize, isize)];

/// `None` for a constant.
fn copying_mode(node: &Node) -> Result<Option<PadMode>> {
    let modes = [
        ("constant", None),
        ("reflect", Some(PadMode::Reflect)),
        ("edge", Some(PadMode::Edge)),
        ("wrap", Some(PadMode::Wrap)),
    ];
    choice(node, "mode", &modes)
}

fn pad(call: &Call) -> Result<Outputs> {
    let (data, pads) = (call.value(0)?, present(call, "pads", listed(call, "pads", (11, 1))?)?);
    let rank = data.shape().len();
    let axes = arguments::axes(call, arguments::ints(call, 3)?.as_deref(), rank)?;
    check_count(call, "pads", pads.len(), 2 * axes.len())?;
    if pads.iter().all(|&width| width == 0) {
        return one(data.clone());
    }
    let mut widths = vec![(0, 0); rank];
    for (i, &axis) in axes.iter().enumerate() {
        widths[axis] = (pads[i] as isize, pads[axes.len() + i] as isize);
    }
    if let Some(mode) = copying_mode(call.node)? {
        return one(call.tensor(0)?.pad(widths, mode)?);
    }
    let filling = if call.has(2) && !call.shape(2)?.contains(&0) {
        reshaped(call, call.value(2)?, &[])?
    } else {
        let dtype = data.known().map_or(data.dtype(), Array::dtype);
        Array::from_floats(dtype, &[], [call.node.float("value")?.unwrap_or(0.0).into()])?.into()
    };
    one(filled(call, &widths, &filling)?)
}

/// The first input with borders of the scalar `filling`.
fn filled(call: &Call, widths: &Widths, filling: &Value) -> Result<Value> {
    let Some(known) = filling.known() else {
        let padded = call.tensor(0)?.pad(widths, PadMode::Constant(0.into()))?;
        let filling = call.run.tensor(filling)?;
        for (axis, &(before, after)) in widths.iter().enumerate() {
            let len = padded.shape()[axis];
            for border in [0..before.max(0) as usize, len - after.max(0) as usize..len] {
                padded.stepped(axis, border, 1).copy_from(&filling)?;
            }
        }
        return Ok(padded.into());
    };
    if let Some(padded) = filled_on_host(call, widths, filling) {
        return padded;
    }
    let number: Scalar =
        if known.dtype().is_float() { known.float(0).into() } else { known.int(0).into() };
    Ok(call.tensor(0)?.pad(widths, PadMode::Constant(number))?.into())
}

/// `None` unless the data is known, only grows and stays small.
fn filled_on_host(call: &Call, widths: &Widths, filling: &Value) -> Option<Result<Value>> {
    let data = small(call.value(0).ok()?)?;
    let grown = |(&len, &(before, after)): (&usize, _)| {
        len.checked_add(usize::try_from(before).ok()? + usize::try_from(after).ok()?)
    };
    let shape = data.shape().iter().zip(widths).map(grown).collect::<Option<Dims>>()?;
    let grow = |data: Value, (axis, &(before, after))| {
        let border = |width: isize| {
            let mut shape = Dims::from(data.shape());
            shape[axis] = width as usize;
            expanded(call, filling, &shape)
        };
        joined(call, &[&border(before)?, &data, &border(after)?], axis)
    };
    is_small(&shape).then(|| widths.iter().enumerate().try_fold(data.clone().into(), grow))
}

fn center_crop_pad(call: &Call) -> Result<Outputs> {
    let (old, sizes) = (call.shape(0)?, arguments::sizes_in(call, 1)?);
    let axes = arguments::axes(call, call.node.ints("axes")?, old.len())?;
    check_count(call, "shape", sizes.len(), axes.len())?;
    let mut widths = vec![(0, 0); old.len()];
    for (&axis, &size) in axes.iter().zip(&sizes) {
        let change = size as isize - old[axis] as isize;
        widths[axis] = (change / 2, change - change / 2);
    }
    one(call.tensor(0)?.pad(widths, PadMode::Constant(0.into()))?)
}

fn trilu(call: &Call) -> Result<Outputs> {
    let (data, upper) = (call.tensor(0)?, call.node.flag("upper", true)?);
    if !call.has(1) || call.known(1).is_some() {
        let diagonal = arguments::int(call, 1)?.unwrap_or(0) as isize;
        return one(if upper { data.triu(diagonal) } else { data.tril(diagonal) }?);
    }
    let &[.., rows, columns] = data.shape() else {
        return Err(call.node.invalid(format!("{data:?} holds no matrices")));
    };
    let diagonals = positions(call, columns, 1, 2)?.expr().sub(&positions(call, rows, 0, 2)?);
    let last = call.tensor(1)?.reshape([])?;
    let kept = if upper { diagonals.ge(&last) } else { diagonals.le(&last) };
    one(data.expr().where_else(kept, 0).eval()?)
}
