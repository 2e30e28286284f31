//! Sums, means, extremes and their indices.

use std::ops::RangeFull;

use smallvec::SmallVec;

use super::{check_float, local_size, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Dims, Tensor, collapse};
use crate::{Error, Result};

/// An invocation walks between these many elements: few when that is needed to fill the device,
/// and never so many that its running sum loses accuracy.
const PER_LANE: std::ops::RangeInclusive<usize> = 32..=512;
/// About how many invocations keep a large GPU busy.
const FULL_DEVICE: usize = 1 << 19;
/// Outputs that are neighbours in memory are read by up to this many invocations side by side.
const SIDE_BY_SIDE: usize = 32;

/// The axes to reduce: one such as `-1`, several such as `[0, 2]`, or `..` for all.
///
/// They are left out of the result, unless wrapped in [`Axes::keep`].
#[derive(Clone, Debug)]
pub struct Axes {
    /// `None` for all.
    axes: Option<SmallVec<[isize; 4]>>,
    keep: bool,
}

impl Axes {
    /// The same axes, but kept in the result with size 1, so that it broadcasts against the input.
    pub fn keep(axes: impl Into<Axes>) -> Self {
        Self { keep: true, ..axes.into() }
    }

    /// The axes of `tensor` that stay, and those that are reduced, each in rising order.
    fn partition(&self, name: &str, tensor: &Tensor) -> Result<(Dims, Dims)> {
        let Some(axes) = &self.axes else { return Ok((Dims::new(), (0..tensor.rank()).collect())) };
        let named = axes.iter().map(|&axis| tensor.axis(name, axis)).collect::<Result<Dims>>()?;
        let (kept, reduced): (Dims, Dims) =
            (0..tensor.rank()).partition(|axis| !named.contains(axis));
        if reduced.len() < named.len() {
            return Err(Error::invalid(
                name,
                format!("{axes:?} names an axis of {:?} twice", tensor.shape()),
            ));
        }
        Ok((kept, reduced))
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self { axes: None, keep: false }
    }
}

impl From<&[isize]> for Axes {
    fn from(axes: &[isize]) -> Self {
        Self { axes: Some(axes.into()), keep: false }
    }
}

impl<const N: usize> From<[isize; N]> for Axes {
    fn from(axes: [isize; N]) -> Self {
        axes[..].into()
    }
}

impl From<isize> for Axes {
    fn from(axis: isize) -> Self {
        [axis].into()
    }
}

#[derive(Clone, Copy)]
struct Reduction {
    name: &'static str,
    code: u32,
    mean: bool,
    indices: bool,
}

/// Reductions. Floats are summed in `f32`, in an order that is the same from run to run.
impl Tensor {
    /// The sum over `axes`; 0 over nothing. Integers wrap, and `u8` and `bool` sum to `i32`.
    pub fn sum(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction::new("sum", codes::REDUCE_SUM).run(self, axes.into())
    }

    /// The mean of floats over `axes`; NaN over nothing.
    pub fn mean(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        check_float("mean", self)?;
        Reduction { mean: true, ..Reduction::new("mean", codes::REDUCE_SUM) }.run(self, axes.into())
    }

    /// The greatest element over `axes`, or NaN if there is one.
    pub fn max(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction::new("max", codes::REDUCE_MAX).run(self, axes.into())
    }

    /// The least element over `axes`, or NaN if there is one.
    pub fn min(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction::new("min", codes::REDUCE_MIN).run(self, axes.into())
    }

    /// The index of the first [`max`](Self::max), as `i32`. Several axes count as one, row-major.
    pub fn argmax(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction { indices: true, ..Reduction::new("argmax", codes::REDUCE_MAX) }
            .run(self, axes.into())
    }

    /// The index of the first [`min`](Self::min), as `i32`. Several axes count as one, row-major.
    pub fn argmin(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction { indices: true, ..Reduction::new("argmin", codes::REDUCE_MIN) }
            .run(self, axes.into())
    }
}

/// What one pass reads: values as `[outer, inner, reduced]`, and their indices if it is not the
/// first.
struct Pass {
    values: Tensor,
    indices: Option<Tensor>,
}

impl Reduction {
    fn new(name: &'static str, code: u32) -> Self {
        Self { name, code, mean: false, indices: false }
    }

    fn run(self, tensor: &Tensor, axes: Axes) -> Result<Tensor> {
        let (kept, mut reduced) = axes.partition(self.name, tensor)?;
        let volume =
            |axes: &[usize]| axes.iter().map(|&axis| tensor.shape()[axis]).product::<usize>();
        let (outputs, len) = (volume(&kept), volume(&reduced));
        let is_sum = self.code == codes::REDUCE_SUM;
        if len == 0 && !is_sum {
            let reason = format!("axes {:?} of {:?} hold no element", &reduced[..], tensor.shape());
            return Err(Error::invalid(self.name, reason));
        }

        if !self.indices {
            // The order does not matter then, and in that of memory more views need no copy.
            reduced.sort_by_key(|&axis| std::cmp::Reverse(tensor.strides()[axis]));
        }
        let kept_view = tensor.with_axes(&kept);
        let runs = collapse(kept_view.shape(), |axis| [kept_view.strides()[axis]]);
        let inner = runs.first().map_or(1, |run| run.0.max(1));
        // This is a view, unless the kept axes lie in more than two runs or the others in several.
        let values = tensor.with_axes(&[&kept[..], &reduced].concat()).reshape([
            outputs / inner,
            inner,
            len,
        ])?;

        let narrow_integers = matches!(tensor.dtype(), DType::U8 | DType::Bool);
        let dtype = if is_sum && narrow_integers { DType::I32 } else { tensor.dtype() };
        let divisor = if self.mean { len as f32 } else { 1.0 };
        let mut pass = Pass { values, indices: None };
        loop {
            pass = self.pass(&pass, dtype, divisor)?;
            if pass.values.shape()[2] == 1 {
                break;
            }
        }
        let size = |axis| {
            if kept.contains(&axis) { Some(tensor.shape()[axis]) } else { axes.keep.then_some(1) }
        };
        pass.indices
            .unwrap_or(pass.values)
            .view((0..tensor.rank()).filter_map(size).collect::<Dims>())
    }

    /// Reduces chunks of the last axis. The last pass has one chunk, and writes `dtype`.
    fn pass(self, Pass { values, indices }: &Pass, dtype: DType, divisor: f32) -> Result<Pass> {
        let (context, shape, strides) = (values.context(), values.shape(), values.strides());
        let (outputs, len, threads) = (shape[0] * shape[1], shape[2], local_size(context) as usize);
        let per_lane = (values.len() / FULL_DEVICE).clamp(*PER_LANE.start(), *PER_LANE.end());
        let side_by_side = if strides[1] < strides[2] {
            shape[1].next_power_of_two().min(SIDE_BY_SIDE)
        } else {
            1
        };
        let lanes = len.div_ceil(4).next_power_of_two().min(threads / side_by_side);
        let (together, chunk) = (threads / lanes, lanes * per_lane);
        let chunks = len.div_ceil(chunk).max(1);

        let last = chunks == 1;
        let dtype = if dtype.is_float() && !last { DType::F32 } else { dtype };
        let allocate = |dtype| {
            Tensor::allocate(self.name, context, &[chunks, 1, outputs], dtype)
                .map(|t| t.with_axes(&[1, 2, 0]))
        };
        let next = Pass {
            values: allocate(dtype)?,
            indices: self.indices.then(|| allocate(DType::I32)).transpose()?,
        };
        let work = (values.len() * values.dtype().size()) as u64 * WORK_PER_BYTE;
        let grid =
            Grid::of_workgroups(self.name, [outputs.div_ceil(together), chunks, 1], threads as u32);
        kernels::Reduce {
            reduction: self.code,
            input_type: type_code(values.dtype()),
            output_type: type_code(dtype),
            writes_indices: self.indices,
            reads_indices: indices.is_some(),
            source: values.input(),
            source_indices: indices.as_ref().map_or(Arg::Unused, Tensor::input),
            target: next.values.output(),
            target_indices: next.indices.as_ref().map_or(Arg::Unused, Tensor::output),
            outputs: outputs as u32,
            inner: shape[1] as u32,
            outer_stride: strides[0] as u32,
            inner_stride: strides[1] as u32,
            len: len as u32,
            stride: strides[2] as u32,
            chunk: chunk as u32,
            lanes: lanes as u32,
            lane_spacing: if side_by_side > 1 { together as u32 } else { 1 },
            divisor: if last { divisor } else { 1.0 },
        }
        .launch(context, grid.with_work(work))?;
        Ok(next)
    }
}
