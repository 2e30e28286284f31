//! Pooling.

use smallvec::smallvec;

use super::windows::{LIMITS, Windows, few_axes, spatial};
use super::{Operator, count, wide};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::Type;
use crate::engine::shapes::rules;
use crate::tensor::{DType, Dims};
use crate::{Axes, Expr, PoolOptions, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("AveragePool", average_pool).shapes(rules::pool).limited(LIMITS, few_axes),
    Operator::new("GlobalAveragePool", |call| one(call.tensor(0)?.mean(whole_image(call)?)?))
        .shapes(rules::global_pool),
    Operator::new("GlobalLpPool", |call| lp_norms(call, |powers| powers.sum(whole_image(call)?)))
        .shapes(rules::global_pool),
    Operator::new("GlobalMaxPool", |call| one(call.tensor(0)?.max(whole_image(call)?)?))
        .shapes(rules::global_pool),
    Operator::new("LpPool", lp_pool).shapes(rules::pool).limited(LIMITS, few_axes),
    Operator::new("MaxPool", max_pool)
        .shapes(rules::pool)
        .types(&[Type::Input(0), Type::Is(DType::I64)])
        .limited(LIMITS, few_axes),
];

fn options(call: &Call) -> Result<PoolOptions> {
    let windows = Windows::sliding(call.node, call.shape(0)?, None)?;
    Ok(windows.pool().ceil_mode(call.node.flag("ceil_mode", false)?))
}

fn whole_image(call: &Call) -> Result<Axes> {
    let rank = spatial(call.node, call.shape(0)?)?.len() as isize;
    Ok(Axes::keep(&Vec::from_iter(2..rank + 2)[..]))
}

fn average_pool(call: &Call) -> Result<Outputs> {
    let options = options(call)?.count_padding(call.node.flag("count_include_pad", false)?);
    one(call.tensor(0)?.avg_pool(&options)?)
}

fn max_pool(call: &Call) -> Result<Outputs> {
    let (input, options) = (call.tensor(0)?, options(call)?);
    if !call.wants(1) {
        return one(input.max_pool(&options)?);
    }
    let (maxima, within) = input.max_pool_with_indices(&options)?;
    let (planes, image) = input.shape().split_at(2);
    let by_columns = call.node.flag("storage_order", false)?;
    let place = if by_columns { column_major(within.expr(), image) } else { within.expr() };
    // ONNX counts through all images and channels.
    let shape: Dims = planes.iter().copied().chain(image.iter().map(|_| 1)).collect();
    let plane = Tensor::arange(input.context(), 0, (planes[0] * planes[1]) as i64, 1, DType::I32)?;
    let index = plane.view(shape)?.expr() * image.iter().product::<usize>() as i64 + place;
    let indices = within.expr().lt(0).select(-1, index).cast(DType::I64);
    Ok(smallvec![maxima.into(), indices.eval()?.into()])
}

/// A row-major `index` into `image`, counted with the first axis innermost.
fn column_major(mut index: Expr, image: &[usize]) -> Expr {
    let mut result = Expr::from(0);
    for &size in image.iter().rev() {
        result = result * size as i32 + index.rem(size as i32);
        index = index / size as i32;
    }
    result
}

fn lp_pool(call: &Call) -> Result<Outputs> {
    let mut windows = Windows::sliding(call.node, call.shape(0)?, None)?;
    if call.node.flag("ceil_mode", false)? {
        windows.pad_overhang();
    }
    let options = windows.pool().count_padding(true);
    lp_norms(call, |powers| powers.avg_pool(&options)?.mul(windows.taps()))
}

/// The `p`th roots of the sums that `sum` makes of the input's `p`th powers.
fn lp_norms(call: &Call, sum: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Outputs> {
    let (input, p) = (call.tensor(0)?, count(call.node, "p", Some(2))? as f64);
    let sums = sum(wide(&input).abs().pow(p).eval()?)?;
    one(sums.expr().pow(p.recip()).cast(input.dtype()).eval()?)
}
