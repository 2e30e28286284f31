//! Convolutions and their gradients.
//!
//! Images are made channels-last, which the kernels are fastest on. Results and the element-wise
//! operations on them keep that order, so a network pays for one copy, and Burn's batch norm finds its
//! `[channels, rest]` as a view.

use burn_backend::Shape;
use burn_backend::ops::{ConvOptions, ConvTransposeOptions, UnfoldOptions};
use vkiln::{Epilogue, PadMode, Tensor};

use crate::VkilnTensor;
use crate::tensor::optional;

/// How a window moves along one axis.
#[derive(Clone, Copy)]
pub struct Spacing {
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

impl Spacing {
    pub fn each<const N: usize>(
        stride: [usize; N],
        padding: [usize; N],
        dilation: [usize; N],
    ) -> [Self; N] {
        std::array::from_fn(|i| Self {
            stride: stride[i],
            padding: padding[i],
            dilation: dilation[i],
        })
    }

    fn reach(self, kernel: usize) -> usize {
        kernel.saturating_sub(1) * self.dilation + 1
    }

    /// How many windows there are. With `ceil`, the last may run past the end.
    pub fn windows(self, size: usize, kernel: usize, ceil: bool) -> usize {
        let stride = self.stride.max(1);
        let room = size + 2 * self.padding + if ceil { stride - 1 } else { 0 };
        room.checked_sub(self.reach(kernel)).map_or(0, |last| last / stride + 1)
    }
}

pub struct Convolution<const N: usize> {
    spacing: [Spacing; N],
    groups: usize,
    /// What a transposed one adds to its result's sizes.
    output_padding: Option<[usize; N]>,
}

impl<const N: usize> From<ConvOptions<N>> for Convolution<N> {
    fn from(ConvOptions { stride, padding, dilation, groups }: ConvOptions<N>) -> Self {
        Self { spacing: Spacing::each(stride, padding, dilation), groups, output_padding: None }
    }
}

impl<const N: usize> From<ConvTransposeOptions<N>> for Convolution<N> {
    fn from(options: ConvTransposeOptions<N>) -> Self {
        let spacing = Spacing::each(options.stride, options.padding, options.dilation);
        Self { spacing, groups: options.groups, output_padding: Some(options.padding_out) }
    }
}

impl<const N: usize> Convolution<N> {
    fn options(&self) -> vkiln::ConvOptions {
        vkiln::ConvOptions::new()
            .stride(self.spacing.map(|axis| axis.stride))
            .padding(self.spacing.map(|axis| axis.padding))
            .dilation(self.spacing.map(|axis| axis.dilation))
            .groups(self.groups)
            .output_padding(self.output_padding.unwrap_or([0; N]))
    }

    pub fn forward(
        &self,
        x: VkilnTensor,
        weight: VkilnTensor,
        bias: Option<VkilnTensor>,
    ) -> VkilnTensor {
        let (weight, bias) = (weight.cast_like(&x), bias.map(|bias| bias.cast_like(&x)));
        let side = |(i, axis): (usize, &Spacing)| {
            let (size, kernel) = (x.size(i + 2), weight.size(i + 2));
            self.output_padding.map_or(axis.windows(size, kernel, false), |more| {
                let whole = size.saturating_sub(1) * axis.stride + axis.reach(kernel) + more[i];
                whole.saturating_sub(2 * axis.padding)
            })
        };
        let (channels, convolve) = match self.output_padding {
            None => (weight.size(0), Tensor::conv_with as fn(&_, &_, &_, Epilogue<'_>) -> _),
            Some(_) => (weight.size(1) * self.groups, Tensor::conv_transpose_with as _),
        };
        let sides = self.spacing.iter().enumerate().map(side);
        x.derive(Shape::from_iter([x.size(0), channels].into_iter().chain(sides)), |x| {
            let (x, weight, bias) = (x.channels_last()?, weight.tensor()?, optional(&bias)?);
            convolve(&x, &weight, &self.options(), Epilogue::new().bias(bias.as_ref()))
        })
    }

    pub fn input_gradient(
        &self,
        shape: Shape,
        weight: VkilnTensor,
        gradient: VkilnTensor,
    ) -> VkilnTensor {
        let weight = weight.cast_like(&gradient);
        gradient.derive(shape.clone(), |gradient| {
            let (gradient, weight, options) =
                (gradient.channels_last()?, weight.tensor()?, self.options());
            match self.output_padding {
                None => gradient.conv_input_gradient(&weight, shape, &options),
                Some(_) => gradient.conv_transpose_input_gradient(&weight, shape, &options),
            }
        })
    }

    /// Burn does not say what the input's shape was.
    pub fn transposed_input_gradient(
        &self,
        weight: VkilnTensor,
        gradient: VkilnTensor,
    ) -> VkilnTensor {
        let more = self.output_padding.unwrap_or([0; N]);
        let side = |i: usize| {
            let size = (gradient.size(i + 2) + 2 * self.spacing[i].padding).saturating_sub(more[i]);
            Spacing { padding: 0, ..self.spacing[i] }.windows(size, weight.size(i + 2), false)
        };
        let shape =
            [gradient.size(0), weight.size(0)].into_iter().chain((0..N).map(side)).collect();
        self.input_gradient(shape, weight, gradient)
    }

    pub fn weight_gradient(
        &self,
        x: VkilnTensor,
        shape: Shape,
        gradient: VkilnTensor,
    ) -> VkilnTensor {
        let gradient = gradient.cast_like(&x);
        gradient.derive(shape.clone(), |gradient| {
            let (gradient, x) = (gradient.channels_last()?, x.tensor()?.channels_last()?);
            match self.output_padding {
                None => gradient.conv_weight_gradient(&x, shape, &self.options()),
                Some(_) => gradient.conv_transpose_weight_gradient(&x, shape, &self.options()),
            }
        })
    }
}

/// Each window's elements as a column.
pub fn unfold(x: VkilnTensor, kernel: [usize; 2], options: UnfoldOptions) -> VkilnTensor {
    let spacing = Spacing::each(options.stride, options.padding, options.dilation);
    let [rows, columns] = [0, 1].map(|i| spacing[i].windows(x.size(i + 2), kernel[i], false));
    let shape = [x.size(0), x.size(1) * kernel[0] * kernel[1], rows * columns];
    x.derive(shape, |x| {
        let widths =
            [0, 0, options.padding[0], options.padding[1]].map(|n| (n as isize, n as isize));
        let mut windows = x.pad(widths, PadMode::Constant(0.into()))?;
        for (i, axis) in spacing.into_iter().enumerate() {
            windows = windows.unfold(i as isize + 2, axis.reach(kernel[i]), axis.stride)?;
            windows = windows.slice_step(-1, .., axis.dilation as isize)?;
        }
        windows.permute([0, 1, 4, 5, 2, 3])?.reshape(shape)
    })
}
