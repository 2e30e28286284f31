//! Operators that normalise each row: softmax and layer norm.

use super::{Axes, check_alike, check_float, local_size, type_code};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE, kernels};
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// A row is shared by enough invocations to leave each about this many elements.
const ELEMENTS_PER_LANE: usize = 8;
/// One invocation walks no more elements than this in each pass: lavapipe silently ends a shader's
/// loops after 65,535 rounds in all. Wider rows are composed from reductions.
const MAX_PER_LANE: usize = 4096;

/// How the rows of a tensor's last axis are spread over workgroups.
struct Rows {
    count: u32,
    width: u32,
    lanes: u32,
    grid: Grid,
}

impl Rows {
    /// `None` if a row is too wide for one workgroup.
    fn of(name: &'static str, tensor: &Tensor) -> Option<Self> {
        let (threads, width) = (local_size(tensor.context()), tensor.shape()[tensor.rank() - 1]);
        let lanes = width.div_ceil(ELEMENTS_PER_LANE).next_power_of_two().min(threads as usize);
        let count = tensor.len() / width.max(1);
        let groups = [count.div_ceil(threads as usize / lanes), 1, 1];
        let work = 4 * (tensor.len() * tensor.dtype().size()) as u64 * WORK_PER_BYTE;
        let grid = Grid::of_workgroups(name, groups, threads).with_work(work);
        let (count, fits) = (count as u32, width <= lanes * MAX_PER_LANE);
        fits.then_some(Self { count, width: width as u32, lanes: lanes as u32, grid })
    }
}

/// Normalisation. Sums are made in `f32`.
impl Tensor {
    /// `exp(self)` over its sum along `axis`, safe from overflow.
    ///
    /// Elements of `-inf` get 0, so they can serve as a mask. A row of nothing else is all zeros.
    pub fn softmax(&self, axis: isize) -> Result<Tensor> {
        const NAME: &str = "softmax";
        check_float(NAME, self)?;
        self.axis(NAME, axis)?;
        let source = self.transpose(axis, -1)?.contiguous()?;
        let Some(rows) = Rows::of(NAME, &source) else {
            let x = self.cast(DType::F32)?;
            let powers = x.sub(&x.max(Axes::keep(axis))?.maximum(f32::MIN)?)?.exp()?;
            let sums = powers.sum(Axes::keep(axis))?.maximum(f32::MIN_POSITIVE)?;
            return powers.div(&sums)?.cast(self.dtype());
        };
        let target = Tensor::allocate(NAME, self.context(), source.shape(), self.dtype())?;
        kernels::Softmax {
            element_type: type_code(self.dtype()),
            source: source.input(),
            target: target.output(),
            rows: rows.count,
            width: rows.width,
            lanes: rows.lanes,
        }
        .launch(self.context(), rows.grid)?;
        target.transpose(axis, -1)?.contiguous()
    }

    /// `(self - mean) / sqrt(variance + epsilon) * weight + bias`, over the last axis.
    ///
    /// `weight` and `bias` have that axis's size and this tensor's type.
    pub fn layer_norm(
        &self,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        epsilon: f32,
    ) -> Result<Tensor> {
        const NAME: &str = "layer_norm";
        check_float(NAME, self)?;
        let width = self.shape()[self.axis(NAME, -1)?];
        for factor in weight.iter().chain(&bias) {
            check_alike(NAME, self, factor)?;
            if factor.shape() != [width] {
                let (shape, found) = (self.shape(), factor.shape());
                let reason =
                    format!("weight and bias for {shape:?} must be [{width}], and got {found:?}");
                return Err(Error::invalid(NAME, reason));
            }
        }
        let Some(rows) = Rows::of(NAME, self) else {
            return self.wide_layer_norm(weight, bias, epsilon);
        };
        let target = Tensor::allocate(NAME, self.context(), self.shape(), self.dtype())?;
        let source = self.contiguous()?;
        let (weight, bias) = (
            weight.map(Tensor::contiguous).transpose()?,
            bias.map(Tensor::contiguous).transpose()?,
        );
        kernels::LayerNorm {
            element_type: type_code(self.dtype()),
            has_weight: weight.is_some(),
            has_bias: bias.is_some(),
            source: source.input(),
            weight: weight.as_ref().map_or(Arg::Unused, Tensor::input),
            bias: bias.as_ref().map_or(Arg::Unused, Tensor::input),
            target: target.output(),
            rows: rows.count,
            width: rows.width,
            lanes: rows.lanes,
            epsilon,
        }
        .launch(self.context(), rows.grid)?;
        Ok(target)
    }

    fn wide_layer_norm(
        &self,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        epsilon: f32,
    ) -> Result<Tensor> {
        let x = self.cast(DType::F32)?;
        let result = x.sub(&x.mean(Axes::keep(-1))?)?;
        result.mul_assign(&result.mul(&result)?.mean(Axes::keep(-1))?.add(epsilon)?.rsqrt()?)?;
        if let Some(weight) = weight {
            result.mul_assign(&weight.cast(DType::F32)?)?;
        }
        if let Some(bias) = bias {
            result.add_assign(&bias.cast(DType::F32)?)?;
        }
        result.cast(self.dtype())
    }
}
