//! Moving blocks of an image between its channels and its positions.

use super::arguments::{self, allowed, check_count, choice};
use super::making::positions;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::ops::Operator;
use crate::engine::shapes::rules;
use crate::tensor::{DType, Dims};
use crate::{Combine, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("DepthToSpace", depth_to_space).shapes(rules::blocks).limited("", check_mode),
    Operator::new("SpaceToDepth", space_to_depth).shapes(rules::blocks).limited("", check_mode),
    Operator::new("Col2Im", col2im),
    // ONNX's own test and its definition disagree on what the indices then count.
    Operator::new("MaxUnpool", max_unpool).shapes(rules::same_rank).limited(
        "`output_shape`",
        |node, _| {
            node.input(2).map_or(Ok(()), |_| Err(node.unsupported("the input \"output_shape\"")))
        },
    ),
];

/// Whether the elements of one block lie in neighbouring channels.
fn blocks_are_inner(node: &Node) -> Result<bool> {
    choice(node, "mode", &[("DCR", false), ("CRD", true)])
}

fn check_mode(node: &Node, _: &Model) -> Result<()> {
    blocks_are_inner(node).map(drop)
}

/// The image's shape and the side of a block, if `fits` accepts them.
fn image(call: &Call, fits: fn([usize; 4], usize) -> bool) -> Result<([usize; 4], usize)> {
    let (shape, side) = (call.shape(0)?, call.node.required("blocksize", Node::int)?);
    let found = shape.try_into().ok().zip(u16::try_from(side).ok().map(usize::from));
    found.filter(|&(shape, side)| side > 0 && fits(shape, side)).ok_or_else(|| {
        call.node.invalid(format!("{shape:?} is no image with blocks of side {side}"))
    })
}

fn depth_to_space(call: &Call) -> Result<Outputs> {
    let ([batch, depth, height, width], side) =
        image(call, |shape, side| shape[1] % side.pow(2) == 0)?;
    let (data, channels) = (call.tensor(0)?, depth / side.pow(2));
    let blocks = if blocks_are_inner(call.node)? {
        data.reshape([batch, channels, side, side, height, width])?.permute([0, 1, 4, 2, 5, 3])
    } else {
        data.reshape([batch, side, side, channels, height, width])?.permute([0, 3, 4, 1, 5, 2])
    };
    one(blocks?.reshape([batch, channels, height * side, width * side])?)
}

fn space_to_depth(call: &Call) -> Result<Outputs> {
    let ([batch, channels, height, width], side) =
        image(call, |shape, side| shape[2] % side == 0 && shape[3] % side == 0)?;
    let (height, width) = (height / side, width / side);
    let order = if blocks_are_inner(call.node)? { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let blocks = call.tensor(0)?.reshape([batch, channels, height, side, width, side])?;
    one(blocks.permute(order)?.reshape([batch, channels * side * side, height, width])?)
}

/// An attribute of `count` numbers from `least`, which is also their default, to 2^31.
fn spacing(call: &Call, name: &str, count: usize, least: usize) -> Result<Dims> {
    let Some(given) = call.node.ints(name)? else { return Ok(Dims::from_elem(least, count)) };
    check_count(call, name, given.len(), count)?;
    if !given.iter().all(|number| (least as i64..=i32::MAX.into()).contains(number)) {
        return Err(call.node.invalid(format!("{name:?} cannot be {given:?}")));
    }
    arguments::sizes(call, given)
}

/// The row-major places in `shape` of a grid of `counts` points that lie `steps` apart.
fn grid(call: &Call, shape: &[usize], counts: &[usize], steps: &[usize]) -> Result<Tensor> {
    let origin = Tensor::zeros(call.run.context, [1], DType::I64)?;
    (0..shape.len()).try_fold(origin, |outer, axis| {
        let inner = positions(call, counts[axis], 0, 1)?.expr().mul(steps[axis] as i64);
        let places = outer.unsqueeze(1)?.expr().mul(shape[axis] as i64).add(inner).eval()?;
        places.reshape([places.len()])
    })
}

fn col2im(call: &Call) -> Result<Outputs> {
    let image = allowed(call, arguments::sizes_in(call, 1)?)?;
    let (block, rank) = (allowed(call, arguments::sizes_in(call, 2)?)?, image.len());
    check_count(call, "block_shape", block.len(), rank)?;
    let (pads, strides) = (spacing(call, "pads", 2 * rank, 0)?, spacing(call, "strides", rank, 1)?);
    let dilations = spacing(call, "dilations", rank, 1)?;
    let padded = allowed(call, (0..rank).map(|i| pads[i] + image[i] + pads[rank + i]).collect())?;
    let count = |i: usize| {
        let reach = block[i].checked_sub(1)? * dilations[i] + 1;
        Some(padded[i].checked_sub(reach)? / strides[i] + 1)
    };
    let shape = call.shape(0)?;
    let misfit = || {
        let (block, image) = (&block[..], &image[..]);
        call.node.invalid(format!("{shape:?} does not hold the blocks {block:?} of {image:?}"))
    };
    let counts = (0..rank).map(count).collect::<Option<Dims>>().ok_or_else(misfit)?;
    let (taps, windows): (usize, usize) = (block.iter().product(), counts.iter().product());
    let (batch, channels) = match *shape {
        [batch, depth, len] if depth % taps == 0 && len == windows => (batch, depth / taps),
        _ => return Err(misfit()),
    };
    let within = grid(call, &padded, &block, &dilations)?.unsqueeze(1)?;
    let places = within.add(&grid(call, &padded, &counts, &strides)?)?;
    let columns = call.tensor(0)?.reshape([batch, channels, taps, windows])?;
    let flat = [batch, channels, padded.iter().product()];
    let sums = Tensor::zeros(call.run.context, flat, columns.dtype())?;
    sums.scatter_assign(2, &places, &columns, Combine::Add)?;
    let crop = |sums: Tensor, i: usize| sums.stepped(2 + i, pads[i]..pads[i] + image[i], 1);
    one((0..rank).fold(sums.view([&flat[..2], &padded].concat())?, crop))
}

fn max_unpool(call: &Call) -> Result<Outputs> {
    let (data, indices) = (call.tensor(0)?, call.tensor(1)?);
    let misfit = || call.node.invalid(format!("{data:?} and {indices:?} do not fit the window"));
    let rank = data.rank().checked_sub(2).filter(|_| data.shape() == indices.shape());
    let (rank, mut shape) = (rank.ok_or_else(misfit)?, Dims::from(data.shape()));
    call.node.required("kernel_shape", Node::ints)?;
    let (pads, strides) = (spacing(call, "pads", 2 * rank, 0)?, spacing(call, "strides", rank, 1)?);
    let window = spacing(call, "kernel_shape", rank, 1)?;
    for (i, size) in shape[2..].iter_mut().enumerate() {
        let excess = strides[i] + pads[i] + pads[rank + i];
        *size = (*size * strides[i] + window[i]).checked_sub(excess).ok_or_else(misfit)?;
    }
    let result = Tensor::zeros(call.run.context, shape, data.dtype())?;
    result.view([result.len()])?.scatter_assign(0, &indices, &data, Combine::Replace)?;
    one(result)
}
