//! Operators that normalise: softmax, and layer, RMS, group and batch norm.

mod apply;
mod channels;
mod gradient_passes;
mod gradients;
mod options;
mod rows;

pub use gradients::NormGradients;
pub use options::NormOptions;

use super::check_float;
use crate::Result;
use crate::runtime::kernels::codes;
use crate::tensor::Tensor;
use rows::Rows;

/// Normalisation along axes. Sums are made in `f32`.
impl Tensor {
    /// `exp(self)` over its sum along `axis`, safe from overflow.
    ///
    /// Elements of `-inf` get 0, so they can serve as a mask. A row of nothing else is all zeros.
    pub fn softmax(&self, axis: isize) -> Result<Tensor> {
        self.softmax_rows("softmax", codes::NORM_SOFTMAX, axis)?.normalize()
    }

    /// The logarithm of [`softmax`](Self::softmax), accurate where that would underflow.
    pub fn log_softmax(&self, axis: isize) -> Result<Tensor> {
        self.softmax_rows("log_softmax", codes::NORM_LOG_SOFTMAX, axis)?.normalize()
    }

    /// `(self - mean) / sqrt(variance + epsilon) * weight + bias`, over `axis` and all after it.
    ///
    /// The weight and the bias are broadcast to the shape of those axes.
    ///
    /// ```
    /// use vkiln::{NormOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let x = Tensor::from_slice(&context, &[1.0f32, 2.0, 4.0, 0.0], [2, 2])?;
    /// let bias = Tensor::from_slice(&context, &[10.0f32, 20.0], [2])?;
    /// let y = x.layer_norm(-1, NormOptions::new(1e-5).bias(&bias))?.to_vec::<f32>()?;
    /// assert_eq!(y.iter().map(|y| y.round()).collect::<Vec<_>>(), [9.0, 21.0, 11.0, 19.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn layer_norm(&self, axis: isize, norm: NormOptions<'_>) -> Result<Tensor> {
        self.trailing_norm("layer_norm", codes::NORM_MEAN_VARIANCE, axis, norm)
    }

    /// `self / sqrt(mean(self²) + epsilon) * weight + bias`, over `axis` and all after it.
    ///
    /// The weight and the bias are broadcast to the shape of those axes.
    pub fn rms_norm(&self, axis: isize, norm: NormOptions<'_>) -> Result<Tensor> {
        self.trailing_norm("rms_norm", codes::NORM_RMS, axis, norm)
    }

    /// A softmax or its `logarithm` as ONNX defines them, with NaN for a fully masked row.
    #[cfg(feature = "engine")]
    pub(crate) fn strict_softmax(
        &self,
        axis: isize,
        logarithm: bool,
        output: crate::DType,
    ) -> Result<Tensor> {
        let mut rows = match logarithm {
            true => self.softmax_rows("log_softmax", codes::NORM_LOG_SOFTMAX, axis)?,
            false => self.softmax_rows("softmax", codes::NORM_SOFTMAX, axis)?,
        };
        (rows.operands.output, rows.operands.masked_is_nan) = (output, true);
        rows.normalize()
    }

    fn softmax_rows(&self, name: &'static str, code: u32, axis: isize) -> Result<Rows> {
        check_float(name, self)?;
        let axis = self.axis(name, axis)?;
        let (len, inner) = (self.shape()[axis], self.shape()[axis + 1..].iter().product());
        let operands = NormOptions::new(0.0).operands(name, code, self, &[])?;
        Ok(Rows { source: self.contiguous()?, len, inner, operands })
    }

    fn trailing_norm(
        &self,
        name: &'static str,
        code: u32,
        axis: isize,
        norm: NormOptions<'_>,
    ) -> Result<Tensor> {
        check_float(name, self)?;
        let trailing = &self.shape()[self.axis(name, axis)?..];
        let mut operands = norm.operands(name, code, self, trailing)?;
        operands.residual = operands.residual.map(|residual| residual.contiguous()).transpose()?;
        let len = trailing.iter().product();
        Rows { source: self.contiguous()?, len, inner: 1, operands }.normalize()
    }
}
