//! Sizes and axes as ONNX gives them, checked.

use crate::Result;
use crate::engine::call::Call;
use crate::engine::model::Node;
use crate::tensor::{Dims, MAX_RANK, check_shape};

/// A list of integers that was the attribute `name` until the opset `since` made it an input.
pub(super) fn listed(
    call: &Call,
    name: &str,
    (since, input): (u32, usize),
) -> Result<Option<Vec<i64>>> {
    if call.node.opset < since {
        return Ok(call.node.ints(name)?.map(<[_]>::to_vec));
    }
    ints(call, input)
}

/// An optional input with a number or two for each axis or output.
pub(super) fn ints(call: &Call, input: usize) -> Result<Option<Vec<i64>>> {
    // A broadcast of billions costs the device nothing, and must not be read back.
    let most = call.node.outputs.len().max(2 * MAX_RANK);
    if call.has(input) && call.shape(input)?.iter().product::<usize>() > most {
        let shape = call.shape(input)?;
        return Err(call.node.invalid(format!("input {input}, of {shape:?}, is too long")));
    }
    call.ints(input)
}

pub(super) fn present<T>(call: &Call, name: &str, found: Option<T>) -> Result<T> {
    found.ok_or_else(|| call.node.invalid(format!("{name:?} is missing")))
}

/// An optional input that is one integer.
pub(super) fn int(call: &Call, input: usize) -> Result<Option<i64>> {
    match ints(call, input)?.as_deref() {
        None => Ok(None),
        Some(&[one]) => Ok(Some(one)),
        Some(other) => Err(call.node.invalid(format!("input {input} is {other:?}, not a scalar"))),
    }
}

/// Numbers that may not be negative.
pub(super) fn sizes(call: &Call, numbers: &[i64]) -> Result<Dims> {
    let sizes = numbers.iter().map(|&number| usize::try_from(number)).collect::<Result<_, _>>();
    sizes.map_err(|_| call.node.invalid(format!("{numbers:?} has a negative size")))
}

/// An input that is a list of sizes.
pub(super) fn sizes_in(call: &Call, input: usize) -> Result<Dims> {
    call.value(input)?;
    sizes(call, &ints(call, input)?.unwrap_or_default())
}

/// `shape`, if a tensor can have it.
pub(super) fn allowed(call: &Call, shape: Dims) -> Result<Dims> {
    check_shape(&shape).map(|()| shape).map_err(|reason| call.node.unsupported(reason))
}

/// Distinct axes among `rank`, counted from the start. The default is all.
pub(super) fn axes(call: &Call, given: Option<&[i64]>, rank: usize) -> Result<Dims> {
    let Some(given) = given else { return Ok((0..rank).collect()) };
    let mut axes = Dims::new();
    for &axis in given {
        let axis = call.axis(axis, rank)?;
        if axes.contains(&axis) {
            return Err(call.node.invalid(format!("the axis {axis} is named twice")));
        }
        axes.push(axis);
    }
    Ok(axes)
}

/// The attribute `axis`, as one of the first input's.
pub(super) fn axis(call: &Call, default: i64) -> Result<usize> {
    call.axis(call.node.int("axis")?.unwrap_or(default), call.shape(0)?.len())
}

/// An error unless the list `name` has `wanted` entries.
pub(super) fn check_count(call: &Call, name: &str, found: usize, wanted: usize) -> Result<()> {
    if found == wanted {
        return Ok(());
    }
    Err(call.node.invalid(format!("{name:?} has {found} entries, and needs {wanted}")))
}

/// The meaning of the text attribute `name`. The default is the first of `choices`.
pub(super) fn choice<T: Copy>(node: &Node, name: &str, choices: &[(&str, T)]) -> Result<T> {
    let text = node.text(name)?.unwrap_or(choices[0].0);
    let found = choices.iter().find(|choice| choice.0 == text).map(|choice| choice.1);
    found.ok_or_else(|| node.unsupported(format!("the {name} {text:?}")))
}
