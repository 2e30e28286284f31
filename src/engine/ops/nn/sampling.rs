//! Sampling images at computed places.

use super::{NO_INTEGERS, Operator, floats_only, size, wide};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::shapes::rules;
use crate::tensor::{DType, Dims};
use crate::{GridSampleOptions, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("AffineGrid", affine_grid),
    Operator::new("GridSample", grid_sample)
        .shapes(rules::grid_sample)
        .limited(NO_INTEGERS, known_modes),
];

fn options(node: &Node) -> Result<GridSampleOptions> {
    let options = GridSampleOptions::new().align_corners(node.flag("align_corners", false)?);
    let options = match node.text("mode")?.unwrap_or("linear") {
        "nearest" => options.nearest(),
        "linear" | "bilinear" => options,
        "cubic" | "bicubic" => options.cubic(),
        other => return Err(node.invalid(format!("the mode cannot be {other:?}"))),
    };
    match node.text("padding_mode")?.unwrap_or("zeros") {
        "zeros" => Ok(options),
        "border" => Ok(options.edge()),
        "reflection" => Ok(options.reflect()),
        other => Err(node.invalid(format!("the padding_mode cannot be {other:?}"))),
    }
}

fn known_modes(node: &Node, model: &Model) -> Result<()> {
    options(node).and(floats_only(node, model))
}

fn grid_sample(call: &Call) -> Result<Outputs> {
    one(call.tensor(0)?.grid_sample(&call.tensor(1)?, options(call.node)?)?)
}

fn affine_grid(call: &Call) -> Result<Outputs> {
    let (node, theta) = (call.node, call.tensor(0)?);
    let rank = match (theta.shape(), call.shape(1)?) {
        ([_, 2, 3], [4]) => 2,
        ([_, 3, 4], [5]) => 3,
        (theta, size) => return Err(node.invalid(format!("{theta:?} and {size:?} do not fit"))),
    };
    let sizes = call.array(1)?;
    let sizes = sizes.ints().skip(2).map(|len| size(node, "a size", len, 0));
    let sizes = sizes.collect::<Result<Dims>>()?;
    let shape = [&theta.shape()[..1], &sizes, &[rank]].concat();
    let grid = Tensor::empty(theta.context(), &shape, theta.dtype())?;
    if grid.is_empty() {
        return one(grid);
    }
    let column = |column: usize| {
        let shape = [&shape[..1], &[1; 3][..rank], &[rank]].concat();
        theta.slice(2, column..=column)?.view(shape).map(|factors| wide(&factors))
    };
    let mut sum = column(rank)?;
    for (axis, &len) in sizes.iter().rev().enumerate() {
        // Twice the distances from the middle are whole numbers.
        let doubled = Tensor::arange(theta.context(), 1 - len as i64, len as i64, 2, DType::I32)?;
        let doubled = doubled.view([&[len], &[1; 3][..=axis]].concat())?;
        let whole = if node.flag("align_corners", false)? { (len - 1).max(1) } else { len };
        sum = sum + wide(&doubled) / whole as f64 * column(axis)?;
    }
    sum.cast(theta.dtype()).eval_into(&grid)?;
    one(grid)
}
