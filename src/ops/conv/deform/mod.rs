//! Deformable convolution: a kernel samples each tap where its offset says (im2col), and a 1×1
//! convolution multiplies those columns by the weights.

mod gradients;

pub use gradients::DeformConvGradients;

use super::ConvOptions;
use super::geometry::{Direction, Geometry};
use crate::ops::window::Axis;
use crate::ops::{Epilogue, check_alike, check_float, local_size, type_code};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE, kernels};
use crate::tensor::Tensor;
use crate::{Error, Result};

/// The channels that one invocation samples.
const CHANNELS: usize = 8;

/// How a [deformable convolution](Tensor::deform_conv) moves and weighs the taps of each window.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Deformation<'a> {
    offsets: &'a Tensor,
    mask: Option<&'a Tensor>,
    groups: usize,
}

impl<'a> Deformation<'a> {
    /// Moves each tap by its `offsets` in pixels, floats of `[batch, groups × taps × 2, result..]`.
    /// The one along y comes before that along x.
    pub fn new(offsets: &'a Tensor) -> Self {
        Self { offsets, mask: None, groups: 1 }
    }

    /// Multiplies each tap by its float in `mask`, `[batch, groups × taps, result..]`.
    pub fn mask(self, mask: impl Into<Option<&'a Tensor>>) -> Self {
        Self { mask: mask.into(), ..self }
    }

    /// Cuts the input's channels into `groups` that each have their own offsets and mask.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

/// A deformable convolution whose shapes and types have been checked.
struct Layer<'a> {
    name: &'static str,
    input: &'a Tensor,
    deformation: Deformation<'a>,
    geometry: Geometry,
}

impl<'a> Layer<'a> {
    fn new(
        name: &'static str,
        [input, weight]: [&'a Tensor; 2],
        deformation: Deformation<'a>,
        options: &ConvOptions,
    ) -> Result<Self> {
        check_float(name, input).and(check_alike(name, input, weight))?;
        let (&[batch, channels, _, _], groups) = (input.shape(), deformation.groups) else {
            let reason = format!("it takes [batch, channels, height, width], and got {input:?}");
            return Err(Error::invalid(name, reason));
        };
        let geometry =
            Geometry::new(name, Direction::Forward, input.shape(), weight.shape(), options)?;
        if groups == 0 || !channels.is_multiple_of(groups) {
            let reason = format!("{groups} offset groups do not divide the channels of {input:?}");
            return Err(Error::invalid(name, reason));
        }
        let layer = Self { name, input, deformation, geometry };
        let [rows, columns] = layer.along(|axis| axis.windows);
        let given = [("offsets", Some(deformation.offsets), 2), ("mask", deformation.mask, 1)];
        for (what, tensor, per_tap) in given {
            let Some(tensor) = tensor else { continue };
            check_float(name, tensor).and(input.context().check_same(tensor.context(), name))?;
            let wanted = [batch, groups.saturating_mul(per_tap * geometry.taps()), rows, columns];
            if tensor.shape() != wanted {
                let reason = format!("the {what} must be {wanted:?}, and not {:?}", tensor.shape());
                return Err(Error::invalid(name, reason));
            }
        }
        Ok(layer)
    }

    /// A size along y and along x.
    fn along(&self, size: fn(&Axis) -> usize) -> [usize; 2] {
        [1, 2].map(|axis| size(&self.geometry.axes[axis]))
    }

    /// The sampled taps, as `[batch, channels × taps, result..]`.
    fn columns(&self) -> Result<Tensor> {
        let Self { name, input, deformation: Deformation { offsets, mask, groups }, geometry } =
            *self;
        let (context, channels, taps) = (input.context(), input.shape()[1], geometry.taps());
        let [rows, columns] = self.along(|axis| axis.windows);
        let shape = [geometry.batch, channels * taps, rows, columns];
        if input.is_empty() {
            return Tensor::zeros(context, shape, input.dtype());
        }
        let target = Tensor::allocate(name, context, &shape, input.dtype())?;
        let (offsets, mask) = (offsets.contiguous()?, mask.map(Tensor::contiguous).transpose()?);
        let count = offsets.len() / 2 * (channels / groups).div_ceil(CHANNELS);
        let words = |size| self.along(size).map(|size| size as u32);
        let grid = Grid::linear(name, count, local_size(context));
        kernels::DeformColumns {
            dtype: type_code(input.dtype()),
            offset_type: type_code(offsets.dtype()),
            mask_type: type_code(mask.as_ref().unwrap_or(&offsets).dtype()),
            masked: mask.is_some(),
            channels: CHANNELS as u32,
            source: input.input(),
            offsets: offsets.input(),
            mask: mask.as_ref().map_or(Arg::Unused, Tensor::input),
            target: target.output(),
            count: count as u32,
            groups: groups as u32,
            group_channels: (channels / groups) as u32,
            taps: taps as u32,
            taps_x: words(|axis| axis.taps)[1],
            positions: (rows * columns) as u32,
            positions_x: columns as u32,
            strides: [3, 2, 1, 0].map(|back| input.layout().broadcast_stride(back) as u32),
            sides: words(|axis| axis.image),
            steps: words(|axis| axis.stride),
            dilations: words(|axis| axis.dilation),
            paddings: words(|axis| axis.padding),
        }
        .launch(context, grid.with_work(5 * target.span().len * WORK_PER_BYTE))?;
        Ok(target)
    }
}

/// Deformable convolution.
impl Tensor {
    /// [`conv_with`](Self::conv_with) over two spatial axes, with each tap sampled bilinearly where the
    /// `deformation` moves it, as torchvision's `deform_conv2d` and ONNX's DeformConv. Around the
    /// image there are zeros. The samples of all windows are stored, in the input's type.
    ///
    /// ```
    /// use vkiln::{ConvOptions, Deformation, Epilogue, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let image = Tensor::from_slice(&context, &[10.0f32, 20.0], [1, 1, 1, 2])?;
    /// let one = Tensor::full(&context, [1, 1, 1, 1], 1.0f32)?;
    /// let offsets = Tensor::from_slice(&context, &[0.0f32, 0.0, 0.5, 0.5], [1, 2, 1, 2])?;
    /// let moved = image.deform_conv(&one, Deformation::new(&offsets), &ConvOptions::new(), Epilogue::new())?;
    /// assert_eq!(moved.to_vec::<f32>()?, [15.0, 10.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn deform_conv(
        &self,
        weight: &Tensor,
        deformation: Deformation,
        options: &ConvOptions,
        epilogue: Epilogue,
    ) -> Result<Tensor> {
        let layer = Layer::new("deform_conv", [self, weight], deformation, options)?;
        let Geometry { groups, channels, filters, .. } = layer.geometry;
        let weight = weight.reshape([groups * filters, channels * layer.geometry.taps(), 1, 1])?;
        layer.columns()?.conv_with(&weight, &ConvOptions::new().groups(groups), epilogue)
    }
}
