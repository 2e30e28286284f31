//! Sampling images at computed places.

use super::windows::spatial;
use super::{NO_INTEGERS, Operator, floats_only, size, wide};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::tensor::{DType, Dims};
use crate::{Expr, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("AffineGrid", affine_grid),
    Operator::new("GridSample", grid_sample).limited(NO_INTEGERS, known_modes),
];

/// The cubic kernel's slope at 1.
const SHARPNESS: f32 = -0.75;
/// Places are brought within this, where they and their neighbours fit an `i32`.
const FARTHEST: f32 = (1 << 30) as f32;

#[derive(Clone, Copy)]
enum Filter {
    Nearest,
    Linear,
    Cubic,
}

/// What lies around an image.
#[derive(Clone, Copy)]
enum Border {
    Zeros,
    Edge,
    /// The image, mirrored about the middles of its outermost elements or about their far sides.
    Mirror {
        about_middles: bool,
    },
}

fn modes(node: &Node) -> Result<(Filter, Border)> {
    let filter = match node.text("mode")?.unwrap_or("linear") {
        "nearest" => Filter::Nearest,
        "linear" | "bilinear" => Filter::Linear,
        "cubic" | "bicubic" => Filter::Cubic,
        other => return Err(node.invalid(format!("the mode cannot be {other:?}"))),
    };
    let border = match node.text("padding_mode")?.unwrap_or("zeros") {
        "zeros" => Border::Zeros,
        "border" => Border::Edge,
        "reflection" => Border::Mirror { about_middles: node.flag("align_corners", false)? },
        other => return Err(node.invalid(format!("the padding_mode cannot be {other:?}"))),
    };
    Ok((filter, border))
}

fn known_modes(node: &Node, model: &Model) -> Result<()> {
    modes(node).and(floats_only(node, model))
}

impl Filter {
    /// The elements that a `place` draws on, as `[taps, ..]`, and their weights.
    fn taps(self, place: &Tensor) -> Result<(Expr, Expr)> {
        let (first, taps) = match self {
            Self::Nearest => (0, 1),
            Self::Linear => (0, 2),
            Self::Cubic => (-1, 4),
        };
        let offsets = Tensor::arange(place.context(), first, first + taps, 1, DType::I32)?;
        let offsets = offsets.view([taps as usize, 1, 1])?.expr();
        let x = place.expr().clamp(-FARTHEST, FARTHEST);
        let start = if let Self::Nearest = self { x.round() } else { x.floor() };
        let d = (x - &start - offsets.cast(DType::F32)).abs();
        let weight = match self {
            Self::Nearest => d * 0.0 + 1.0,
            Self::Linear => 1.0 - d,
            Self::Cubic => d.le(1.0).select(
                (&d * (SHARPNESS + 2.0) - (SHARPNESS + 3.0)) * &d * &d + 1.0,
                (((&d - 5.0) * &d + 8.0) * &d - 4.0) * SHARPNESS,
            ),
        };
        Ok((start.cast(DType::I32) + offsets, weight))
    }
}

impl Border {
    /// The element among `len` that stands for `index`, and what is left of its `weight`.
    fn inside(self, index: Expr, weight: Expr, len: i64) -> (Expr, Expr) {
        let nearest = index.clamp(0, len - 1);
        match self {
            Self::Zeros => (nearest.clone(), weight.where_else(nearest.eq(index), 0.0)),
            Self::Edge => (nearest, weight),
            Self::Mirror { about_middles } => {
                let [period, last] =
                    if about_middles { [2, 2] } else { [0, 1] }.map(|n| 2 * len - n);
                let phase = index.rem_floor(period);
                (phase.minimum(Expr::from(last) - &phase), weight)
            }
        }
    }
}

/// `image`, `[batch, channels, spatial..]`, at some places: `[batch, channels, points]` of `f32`.
///
/// For each spatial axis, `places` has `[batch, points]` of `f32`, counted in elements.
fn sample(image: &Tensor, places: &[Tensor], filter: Filter, border: Border) -> Result<Tensor> {
    let (planes, sizes) = image.shape().split_at(2);
    let (batch, points) = (planes[0], places[0].shape()[1]);
    let shape = [batch, planes[1], points];
    if image.is_empty() || points == 0 {
        return Tensor::zeros(image.context(), shape, DType::F32);
    }
    let mut taps: Option<[Tensor; 2]> = None;
    for (place, &len) in places.iter().zip(sizes) {
        let (index, weight) = filter.taps(place)?;
        let (mut index, mut weight) = border.inside(index, weight, len as i64);
        if let Some([outer_index, outer_weight]) = &taps {
            index = index + outer_index.unsqueeze(1)?.expr() * len as i64;
            weight = weight * outer_weight.unsqueeze(1)?;
        }
        let flat = |x: Tensor| x.reshape([x.len() / (batch * points), batch, points]);
        taps = Some([flat(index.eval()?)?, flat(weight.eval()?)?]);
    }
    let elements = image.reshape([batch, planes[1], sizes.iter().product()])?;
    let sum = Tensor::zeros(image.context(), shape, DType::F32)?;
    let Some([indices, weights]) = taps else { return Ok(sum) };
    for tap in 0..indices.shape()[0] {
        let of_tap = |all: &Tensor| all.slice(0, tap..=tap)?.transpose(0, 1)?.broadcast_to(shape);
        let (picked, weight) =
            (elements.gather_elements(2, &of_tap(&indices)?)?, of_tap(&weights)?);
        // An infinity at the edge must not reach the zeros beyond it.
        let share = weight.expr().eq(0.0).select(0.0, wide(&picked) * weight);
        (share + &sum).eval_into(&sum)?;
    }
    Ok(sum)
}

fn grid_sample(call: &Call) -> Result<Outputs> {
    let (node, image, grid) = (call.node, call.tensor(0)?, call.tensor(1)?);
    let (sizes, (filter, border)) = (spatial(node, image.shape())?, modes(node)?);
    let (batch, rank) = (image.shape()[0], sizes.len());
    let result = match grid.shape() {
        [first, result @ .., last] if [*first, *last, result.len()] == [batch, rank, rank] => {
            result
        }
        _ => return Err(node.invalid(format!("the grid {grid:?} does not fit {image:?}"))),
    };
    let (points, aligned) = (result.iter().product(), node.flag("align_corners", false)?);
    let grid = grid.reshape([batch, points, rank])?;
    // The grid names the last axis first.
    let places = sizes.iter().zip((0..rank).rev()).map(|(&len, column)| {
        let (x, len) = (wide(&grid.slice(2, column..=column)?.squeeze(2)?) + 1.0, len as f64);
        if aligned { x * 0.5 * (len - 1.0) } else { (x * len - 1.0) * 0.5 }.eval()
    });
    let sampled = sample(&image, &places.collect::<Result<Vec<_>>>()?, filter, border)?;
    one(sampled.view([&image.shape()[..2], result].concat())?.cast(image.dtype())?)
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
