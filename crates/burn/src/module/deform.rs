//! Deformable convolution.

use burn_backend::ops::{DeformConv2dBackward, DeformConvOptions};
use burn_backend::{Element, TensorMetadata};
use vkiln::{ConvOptions, DeformConvGradients, Deformation, Epilogue, Result, Tensor};

use super::linear::bias_gradient;
use crate::tensor::optional;
use crate::{Vkiln, VkilnTensor};

pub struct Layer {
    pub x: VkilnTensor,
    pub offset: VkilnTensor,
    pub weight: VkilnTensor,
    pub mask: Option<VkilnTensor>,
    pub bias: Option<VkilnTensor>,
    pub options: DeformConvOptions<2>,
}

impl Layer {
    fn like_x(&self, operand: &VkilnTensor) -> Result<Tensor> {
        operand.clone().cast_like(&self.x).tensor()
    }

    /// Hands `apply` the weight, the deformation and the options, as the library takes them.
    fn with_operands<T>(
        &self,
        apply: impl FnOnce(&Tensor, Deformation, &ConvOptions) -> Result<T>,
    ) -> Result<T> {
        let DeformConvOptions { stride, padding, dilation, weight_groups, offset_groups } =
            self.options;
        // These keep their own types, since a position needs its digits.
        let (offsets, mask) = (self.offset.tensor()?, optional(&self.mask)?);
        let deformation = Deformation::new(&offsets).mask(mask.as_ref()).groups(offset_groups);
        let options = ConvOptions::new().stride(stride).padding(padding).dilation(dilation);
        apply(&self.like_x(&self.weight)?, deformation, &options.groups(weight_groups))
    }

    pub fn forward(self) -> VkilnTensor {
        let shape = [self.x.size(0), self.weight.size(0), self.offset.size(2), self.offset.size(3)];
        self.x.derive(shape, |x| {
            let bias = self.bias.as_ref().map(|bias| self.like_x(bias)).transpose()?;
            self.with_operands(|weight, deformation, options| {
                x.deform_conv(weight, deformation, options, Epilogue::new().bias(bias.as_ref()))
            })
        })
    }

    pub fn backward<F: Element, I: Element>(
        self,
        gradient: VkilnTensor,
    ) -> DeformConv2dBackward<Vkiln<F, I>> {
        let all = self.with_operands(|weight, deformation, options| {
            self.like_x(&gradient)?.deform_conv_gradients(
                &self.x.tensor()?,
                weight,
                deformation,
                options,
            )
        });
        let of = |tensor: &VkilnTensor, pick: fn(DeformConvGradients) -> Tensor| {
            tensor.derive(tensor.shape(), |_| all.clone().map(pick))
        };
        let of_mask = |all: DeformConvGradients| all.mask.expect("a mask has a gradient");
        DeformConv2dBackward {
            x_grad: of(&self.x, |all| all.input),
            offset_grad: of(&self.offset, |all| all.offsets),
            weight_grad: of(&self.weight, |all| all.weight),
            mask_grad: self.mask.as_ref().map(|mask| of(mask, of_mask)),
            bias_grad: self.bias.as_ref().map(|_| bias_gradient(&gradient, 1)),
        }
    }
}
