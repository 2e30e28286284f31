//! Reductions over any axes.

use super::cast::integer_range;
use super::host::{is_small, small, source_index};
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::Operator;
use crate::engine::shapes::rules;
use crate::tensor::{DType, Dims};
use crate::{Axes, Result, Scalar, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("ReduceL1", |call| reduce(call, |x, over| sum(&x.abs()?, over)))
        .shapes(rules::reduce),
    Operator::new("ReduceL2", |call| reduce(call, |x, over| sum_of_squares(x, over)?.sqrt()))
        .shapes(rules::reduce),
    Operator::new("ReduceLogSum", |call| {
        reduce(call, |x, over| sum(&x.cast(DType::F32)?, over)?.log())
    })
    .shapes(rules::reduce),
    Operator::new("ReduceLogSumExp", |call| reduce(call, log_sum_exp)).shapes(rules::reduce),
    Operator::new("ReduceMax", |call| reduce_shapes(call, i64::max, max)).shapes(rules::reduce),
    Operator::new("ReduceMean", |call| reduce(call, mean)).shapes(rules::reduce),
    Operator::new("ReduceMin", |call| reduce_shapes(call, i64::min, min)).shapes(rules::reduce),
    Operator::new("ReduceProd", |call| {
        reduce_shapes(call, i64::wrapping_mul, |x, over| x.prod(over.axes()))
    })
    .shapes(rules::reduce),
    Operator::new("ReduceSum", |call| reduce_shapes(call, i64::wrapping_add, sum))
        .shapes(rules::reduce),
    Operator::new("ReduceSumSquare", |call| {
        reduce(call, |x, over| match x.dtype().is_float() {
            true => sum_of_squares(x, over),
            false => sum(&x.mul(x)?, over),
        })
    })
    .shapes(rules::reduce),
];

/// A reduction on the device, whose result may have a wider type than its input.
type Reduction = fn(&Tensor, &Over) -> Result<Tensor>;

/// What a node reduces.
pub(super) struct Over {
    axes: Vec<isize>,
    /// The input's shape, with those axes as 1.
    pub kept: Dims,
    /// The result's shape.
    pub shape: Dims,
    /// How many elements make one result.
    pub count: usize,
}

impl Over {
    pub fn of(call: &Call) -> Result<Self> {
        let (node, input) = (call.node, call.shape(0)?);
        let named = match node.ints("axes")? {
            Some(axes) => axes.to_vec(),
            None => call.ints(1)?.unwrap_or_default(),
        };
        let all = named.is_empty() && !node.flag("noop_with_empty_axes", false)?;
        let mut reduced = vec![all; input.len()];
        for axis in named {
            reduced[call.axis(axis, input.len())?] = true;
        }
        let keeps = node.flag("keepdims", true)?;
        let mut over = Self { axes: Vec::new(), kept: input.into(), shape: Dims::new(), count: 1 };
        for (axis, &size) in input.iter().enumerate() {
            if reduced[axis] {
                over.axes.push(axis as isize);
                (over.kept[axis], over.count) = (1, over.count.saturating_mul(size));
            }
            over.shape.extend((keeps || !reduced[axis]).then_some(over.kept[axis]));
        }
        Ok(over)
    }

    fn axes(&self) -> Axes {
        Axes::keep(&self.axes[..])
    }

    fn on_device(&self, call: &Call, reduction: Reduction) -> Result<Outputs> {
        let x = call.tensor(0)?;
        one(reduction(&x, self)?.cast(x.dtype())?.reshape(&self.shape)?)
    }
}

fn reduce(call: &Call, reduction: Reduction) -> Result<Outputs> {
    Over::of(call)?.on_device(call, reduction)
}

/// A reduction that models also apply to shapes, which the host does with `combine`.
fn reduce_shapes(call: &Call, combine: fn(i64, i64) -> i64, device: Reduction) -> Result<Outputs> {
    let over = Over::of(call)?;
    let array = small(call.value(0)?).filter(|array| !array.dtype().is_float());
    let Some(array) = array.filter(|_| is_small(&over.kept)) else {
        return over.on_device(call, device);
    };
    let mut totals = vec![None; over.kept.iter().product()];
    for (index, item) in array.ints().enumerate() {
        let total = &mut totals[source_index(index, array.shape(), &over.kept)];
        *total = Some(total.map_or(item, |total| combine(total, item)));
    }
    // Models count the elements of a scalar too as the product of its shape.
    let of_nothing = match &*call.node.op {
        "ReduceProd" => Some(1),
        "ReduceSum" => Some(0),
        _ => None,
    };
    match totals.into_iter().map(|total| total.or(of_nothing)).collect::<Option<Vec<_>>>() {
        Some(totals) => one(Array::from_ints(array.dtype(), &over.shape, totals)?),
        None => over.on_device(call, device),
    }
}

fn sum(x: &Tensor, over: &Over) -> Result<Tensor> {
    x.sum(over.axes())
}

/// In `f32`, as squares soon leave the range of `f16`.
fn sum_of_squares(x: &Tensor, over: &Over) -> Result<Tensor> {
    let x = x.expr().cast(DType::F32);
    sum(&(&x * &x).eval()?, over)
}

fn mean(x: &Tensor, over: &Over) -> Result<Tensor> {
    match x.dtype().is_float() {
        true => x.mean(over.axes()),
        false => sum(&x.cast(DType::I64)?, over)?.div(over.count as i64),
    }
}

fn log_sum_exp(x: &Tensor, over: &Over) -> Result<Tensor> {
    x.cast(if x.dtype().is_float() { x.dtype() } else { DType::F32 })?.log_sum_exp(over.axes())
}

fn max(x: &Tensor, over: &Over) -> Result<Tensor> {
    match over.count {
        0 => Tensor::full_as(x.context(), &over.kept, bounds(x.dtype())[0], x.dtype()),
        _ => x.max(over.axes()),
    }
}

fn min(x: &Tensor, over: &Over) -> Result<Tensor> {
    match over.count {
        0 => Tensor::full_as(x.context(), &over.kept, bounds(x.dtype())[1], x.dtype()),
        _ => x.min(over.axes()),
    }
}

/// A type's least and greatest values.
fn bounds(dtype: DType) -> [Scalar; 2] {
    match integer_range(dtype) {
        Some(range) => range.map(Scalar::from),
        None if dtype == DType::Bool => [false, true].map(Scalar::from),
        None => [f64::NEG_INFINITY, f64::INFINITY].map(Scalar::from),
    }
}
