//! Reductions: sum, product, min, max, argmin, argmax, any, all, moments and log-sum-exp.

mod axes;
mod pass;
mod route;

pub use axes::Axes;

use super::check_float;
use crate::Result;
use crate::runtime::kernels::codes;
use crate::tensor::{DType, Tensor};

/// What to compute, whatever the axes.
#[derive(Clone, Copy)]
pub(super) struct Reduction {
    name: &'static str,
    code: u32,
    /// The result's type.
    dtype: DType,
    writes: u32,
    /// Turns max into min, argmax into argmin, and any into all.
    flip: bool,
    /// Whether argmin or argmax prefers the last of equal elements.
    from_end: bool,
    /// If set, the result is divided by the number of elements minus this.
    correction: Option<usize>,
}

impl Reduction {
    fn new(name: &'static str, code: u32, dtype: DType) -> Self {
        let writes = codes::WRITE_RESULT;
        Self { name, code, dtype, writes, flip: false, from_end: false, correction: None }
    }

    fn index(name: &'static str, flip: bool, from_end: bool) -> Self {
        Self { flip, from_end, ..Self::new(name, codes::REDUCE_ARG_MIN_MAX, DType::I32) }
    }

    /// The statistics of a norm: the mean and the variance.
    pub fn moments(name: &'static str, dtype: DType, correction: usize) -> Self {
        let (writes, correction) = (codes::WRITE_STATISTICS, Some(correction));
        Self { writes, correction, ..Self::new(name, codes::REDUCE_MOMENTS, dtype) }
    }

    /// The statistics of a softmax: the maximum, and the reciprocal or `logarithm` of `sum(exp(x -
    /// max))`.
    pub fn softmax(name: &'static str, logarithm: bool) -> Self {
        let writes = if logarithm { codes::WRITE_LOG_STATISTICS } else { codes::WRITE_STATISTICS };
        Self { writes, ..Self::new(name, codes::REDUCE_LOG_SUM_EXP, DType::F32) }
    }
}

/// The type in which `dtype` is summed or multiplied for the caller.
pub(super) fn total_type(dtype: DType) -> DType {
    if dtype.size() == 1 { DType::I32 } else { dtype }
}

/// Reductions. Floats are combined in `f32`, in an order that is the same from run to run.
impl Tensor {
    /// The gradient of a tensor of `shape` that was broadcast to this one's.
    pub(in crate::ops) fn summed_to(&self, shape: &[usize]) -> Result<Tensor> {
        if self.len() == shape.iter().product::<usize>() {
            return self.reshape(shape);
        }
        let own =
            |axis: usize| (axis + shape.len()).checked_sub(self.rank()).map(|axis| shape[axis]);
        self.sum(Axes::matching(self, |axis| own(axis) != Some(self.shape()[axis])))?.reshape(shape)
    }

    /// The sum over `axes`; 0 over nothing. Integers wrap, and `i8`, `u8` and `bool` give `i32`.
    ///
    /// ```
    /// use vkiln::{Axes, Tensor};
    ///
    /// let x = Tensor::from_slice(&vkiln::context()?, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.sum(-1)?.to_vec::<i32>()?, [6, 15]);
    /// assert_eq!(x.sum(..)?.item::<i32>()?, 21);
    /// assert_eq!(x.sum(Axes::keep(0))?.shape(), [1, 3]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn sum(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction::new("sum", codes::REDUCE_SUM, total_type(self.dtype())).run(self, &axes.into())
    }

    /// The [`sum`](Self::sum) of floats as `f32`, for totals that a 16-bit type cannot hold.
    ///
    /// ```
    /// let x = vkiln::Tensor::full(&vkiln::context()?, [3], 60_000.0f32)?.cast(vkiln::DType::F16)?;
    /// assert_eq!(x.sum_f32(..)?.item::<f32>()?, 180_000.0);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn sum_f32(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        check_float("sum_f32", self)?;
        Reduction::new("sum", codes::REDUCE_SUM, DType::F32).run(self, &axes.into())
    }

    /// The product over `axes`; 1 over nothing. The types are those of [`sum`](Self::sum).
    pub fn prod(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction::new("prod", codes::REDUCE_PRODUCT, total_type(self.dtype()))
            .run(self, &axes.into())
    }

    /// The mean of floats over `axes`; NaN over nothing.
    pub fn mean(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        check_float("mean", self)?;
        let sum = Reduction::new("mean", codes::REDUCE_SUM, self.dtype());
        Reduction { correction: Some(0), ..sum }.run(self, &axes.into())
    }

    /// The squared deviations of floats from their mean, summed and divided by their number less
    /// `correction`: 0 for a population's variance and 1 for a sample's.
    ///
    /// It is NaN unless that divisor is positive. A large mean costs no accuracy.
    pub fn variance(&self, axes: impl Into<Axes>, correction: usize) -> Result<Tensor> {
        check_float("variance", self)?;
        let moments = Reduction::moments("variance", self.dtype(), correction);
        Reduction { writes: codes::WRITE_RESULT, ..moments }.run(self, &axes.into())
    }

    /// The mean and the [`variance`](Self::variance), from one reading of the elements.
    ///
    /// Where an element is infinite, so is the mean, or it is NaN.
    pub fn mean_variance(
        &self,
        axes: impl Into<Axes>,
        correction: usize,
    ) -> Result<(Tensor, Tensor)> {
        check_float("mean_variance", self)?;
        Reduction::moments("mean_variance", self.dtype(), correction)
            .statistics_of(self, &axes.into())
    }

    /// `log(sum(exp(self)))` of floats over `axes`, safe from overflow; `-inf` over nothing.
    pub fn log_sum_exp(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        check_float("log_sum_exp", self)?;
        Reduction::new("log_sum_exp", codes::REDUCE_LOG_SUM_EXP, self.dtype())
            .run(self, &axes.into())
    }

    /// The greatest element over `axes`, or NaN if there is one.
    pub fn max(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction::new("max", codes::REDUCE_MIN_MAX, self.dtype()).run(self, &axes.into())
    }

    /// The least element over `axes`, or NaN if there is one.
    pub fn min(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let extreme = Reduction::new("min", codes::REDUCE_MIN_MAX, self.dtype());
        Reduction { flip: true, ..extreme }.run(self, &axes.into())
    }

    /// The index of the first [`max`](Self::max), as `i32`. Several axes count as one, row-major.
    pub fn argmax(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction::index("argmax", false, false).run(self, &axes.into())
    }

    /// The index of the first [`min`](Self::min), as `i32`. Several axes count as one, row-major.
    pub fn argmin(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction::index("argmin", true, false).run(self, &axes.into())
    }

    /// As [`argmax`](Self::argmax), but the last of equals.
    pub fn argmax_last(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction::index("argmax_last", false, true).run(self, &axes.into())
    }

    /// As [`argmin`](Self::argmin), but the last of equals.
    pub fn argmin_last(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction::index("argmin_last", true, true).run(self, &axes.into())
    }

    /// Whether any element over `axes` is not zero, as `bool`; false over nothing.
    pub fn any(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        Reduction::new("any", codes::REDUCE_ANY, DType::Bool).run(self, &axes.into())
    }

    /// Whether no element over `axes` is zero, as `bool`; true over nothing.
    pub fn all(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let any = Reduction::new("all", codes::REDUCE_ANY, DType::Bool);
        Reduction { flip: true, ..any }.run(self, &axes.into())
    }
}
