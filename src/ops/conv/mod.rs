//! Convolutions, their transposes and their gradients.

mod convolution;
mod data_pass;
mod deform;
mod depthwise;
mod direct;
mod gemv;
mod geometry;
mod implicit_gemm;
mod integer;
mod registers;
mod split_k;
#[cfg(feature = "engine")]
mod unfold;
mod weight_pass;

use convolution::Convolution;
pub use deform::{DeformConvGradients, Deformation};
use geometry::Direction;
#[cfg(feature = "engine")]
pub(crate) use unfold::CHANNEL_RUN;

use super::Epilogue;
use super::window::{PerAxis, Spacing, spacing_methods};
use crate::Result;
use crate::tensor::Tensor;

/// Where a convolution's windows lie, and how its channels are grouped.
///
/// By default stride and dilation are 1, there is no padding, and there is one group.
///
/// ```
/// let options = vkiln::ConvOptions::new().stride(2).padding([1, 0]).groups(4);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct ConvOptions {
    spacing: Spacing,
    output_padding: PerAxis,
    groups: usize,
}

impl ConvOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self { spacing: Spacing::new(1.into()), output_padding: 0.into(), groups: 1 }
    }

    spacing_methods!();

    /// Cuts the input's and the result's channels into `groups` that have nothing to do with each
    /// other. With as many as the input has channels, the convolution is depthwise.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Makes the result of a transposed convolution this much longer at the end of each axis.
    pub fn output_padding(self, padding: impl Into<PerAxis>) -> Self {
        Self { output_padding: padding.into(), ..self }
    }
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Convolutions, as in PyTorch and ONNX.
///
/// An input is `[batch, channels, spatial..]` floats, with 1 to 3 spatial axes. Channels-last is a
/// permuted view of that shape: if an input's channels are innermost in memory, so are the
/// result's. Sums are made in `f32`, in an order that is the same from run to run.
impl Tensor {
    /// The cross-correlation with `weight`, which is `[filters, channels / groups, kernel..]`.
    ///
    /// Along each axis the result has `(size + padding - span) / stride + 1` elements, where
    /// `padding` counts both ends and `span` is `(kernel - 1) * dilation + 1`.
    ///
    /// ```
    /// use vkiln::{ConvOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let signal = Tensor::from_slice(&context, &[1.0f32, 2.0, 4.0, 8.0], [1, 1, 4])?;
    /// let slope = Tensor::from_slice(&context, &[-1.0f32, 0.0, 1.0], [1, 1, 3])?;
    /// let result = signal.conv(&slope, &ConvOptions::new().padding(1))?;
    /// assert_eq!(result.to_vec::<f32>()?, [2.0, 3.0, 6.0, -4.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn conv(&self, weight: &Tensor, options: &ConvOptions) -> Result<Tensor> {
        self.conv_with(weight, options, Epilogue::new())
    }

    /// [`conv`](Self::conv) and then `epilogue`, whose bias has a value for each filter.
    pub fn conv_with(
        &self,
        weight: &Tensor,
        options: &ConvOptions,
        epilogue: Epilogue,
    ) -> Result<Tensor> {
        Convolution { name: "conv", direction: Direction::Forward, options }
            .apply(self, weight, epilogue)
    }

    /// [`conv_with`](Self::conv_with) into the view `target`, which has the result's shape and type.
    ///
    /// `target` may be, or overlap, any of the inputs: it is as if they were all read first. The
    /// kernel writes it directly if it is contiguous or channels-last, whichever the input is, and
    /// overlaps nothing but a residual that is the same view. The GEMM kernels also write some
    /// channels of a wider channels-last image directly. Otherwise the result is copied into it.
    ///
    /// ```
    /// use vkiln::{ConvOptions, Epilogue, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let signal = Tensor::from_slice(&context, &[1.0f32, 2.0, 4.0], [1, 1, 3])?;
    /// let slope = Tensor::from_slice(&context, &[-1.0f32, 1.0], [1, 1, 2])?;
    /// let channels = Tensor::full(&context, [1, 2, 2], 0.0f32)?;
    /// signal.conv_into(&slope, &ConvOptions::new(), Epilogue::new(), &channels.slice(1, 1..)?)?;
    /// assert_eq!(channels.to_vec::<f32>()?, [0.0, 0.0, 1.0, 2.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn conv_into(
        &self,
        weight: &Tensor,
        options: &ConvOptions,
        epilogue: Epilogue,
        target: &Tensor,
    ) -> Result<()> {
        Convolution { name: "conv_into", direction: Direction::Forward, options }
            .apply_into(self, weight, epilogue, target)
    }

    /// The transpose of [`conv`](Self::conv). `weight` is `[channels, filters / groups, kernel..]`.
    ///
    /// Along each axis the result has `(size - 1) * stride + span - padding + output_padding`
    /// elements.
    ///
    /// ```
    /// use vkiln::{ConvOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let coarse = Tensor::from_slice(&context, &[1.0f32, 3.0], [1, 1, 2])?;
    /// let tent = Tensor::from_slice(&context, &[0.5f32, 1.0, 0.5], [1, 1, 3])?;
    /// let fine = coarse.conv_transpose(&tent, &ConvOptions::new().stride(2).padding(1))?;
    /// assert_eq!(fine.to_vec::<f32>()?, [1.0, 2.0, 3.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn conv_transpose(&self, weight: &Tensor, options: &ConvOptions) -> Result<Tensor> {
        self.conv_transpose_with(weight, options, Epilogue::new())
    }

    /// [`conv_transpose`](Self::conv_transpose) and then `epilogue`, whose bias has a value for
    /// each filter.
    pub fn conv_transpose_with(
        &self,
        weight: &Tensor,
        options: &ConvOptions,
        epilogue: Epilogue,
    ) -> Result<Tensor> {
        Convolution { name: "conv_transpose", direction: Direction::Backward, options }
            .apply(self, weight, epilogue)
    }

    /// [`conv_transpose_with`](Self::conv_transpose_with) into the view `target`, by the rules of
    /// [`conv_into`](Self::conv_into).
    pub fn conv_transpose_into(
        &self,
        weight: &Tensor,
        options: &ConvOptions,
        epilogue: Epilogue,
        target: &Tensor,
    ) -> Result<()> {
        Convolution { name: "conv_transpose_into", direction: Direction::Backward, options }
            .apply_into(self, weight, epilogue, target)
    }

    /// The gradient of [`conv`](Self::conv)'s input, where `self` is that of its result.
    pub fn conv_input_gradient(
        &self,
        weight: &Tensor,
        input_shape: impl AsRef<[usize]>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        Convolution { name: "conv_input_gradient", direction: Direction::Forward, options }
            .input_gradient(self, weight, input_shape.as_ref())
    }

    /// The gradient of [`conv`](Self::conv)'s weight, where `self` is that of its result.
    ///
    /// The gradient of a bias is the [`sum`](Self::sum) of `self` over all axes but the channels.
    pub fn conv_weight_gradient(
        &self,
        input: &Tensor,
        weight_shape: impl AsRef<[usize]>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        Convolution { name: "conv_weight_gradient", direction: Direction::Forward, options }
            .weight_gradient(self, input, weight_shape.as_ref())
    }

    /// The gradient of [`conv_transpose`](Self::conv_transpose)'s input, where `self` is that of
    /// its result.
    pub fn conv_transpose_input_gradient(
        &self,
        weight: &Tensor,
        input_shape: impl AsRef<[usize]>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        let name = "conv_transpose_input_gradient";
        Convolution { name, direction: Direction::Backward, options }.input_gradient(
            self,
            weight,
            input_shape.as_ref(),
        )
    }

    /// The gradient of [`conv_transpose`](Self::conv_transpose)'s weight, where `self` is that of
    /// its result.
    pub fn conv_transpose_weight_gradient(
        &self,
        input: &Tensor,
        weight_shape: impl AsRef<[usize]>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        let name = "conv_transpose_weight_gradient";
        Convolution { name, direction: Direction::Backward, options }.weight_gradient(
            self,
            input,
            weight_shape.as_ref(),
        )
    }
}
