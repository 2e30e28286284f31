//! Softmax and cross-entropy.

use burn_backend::{DType, Element, TensorMetadata};
use burn_nn::loss::CrossEntropyLoss;
use burn_tensor::{Int, Tensor};
use vkiln::{CrossEntropyOptions, Result};

use super::Fused;
use crate::VkilnBackend;
use crate::differentiable::{primitive, tensor};

/// As [Burn's](burn_tensor::activation::softmax), with a fused gradient.
pub fn softmax<B: VkilnBackend, const D: usize>(input: Tensor<B, D>, dim: usize) -> Tensor<B, D> {
    along(input, dim, vkiln::Tensor::softmax, vkiln::Tensor::softmax_gradient)
}

/// As [Burn's](burn_tensor::activation::log_softmax), with a fused gradient.
pub fn log_softmax<B: VkilnBackend, const D: usize>(
    input: Tensor<B, D>,
    dim: usize,
) -> Tensor<B, D> {
    along(input, dim, vkiln::Tensor::log_softmax, vkiln::Tensor::log_softmax_gradient)
}

fn along<B: VkilnBackend, const D: usize>(
    input: Tensor<B, D>,
    dim: usize,
    forward: fn(&vkiln::Tensor, isize) -> Result<vkiln::Tensor>,
    backward: fn(&vkiln::Tensor, &vkiln::Tensor, isize) -> Result<vkiln::Tensor>,
) -> Tensor<B, D> {
    tensor(B::run([primitive(input)], |[input], _| {
        let result = input.along(dim, forward);
        (result.clone(), move |gradient: &vkiln::Tensor, _| {
            Ok([Some(backward(gradient, &result.tensor()?, dim as isize)?)])
        })
    }))
}

impl<B: VkilnBackend> Fused<CrossEntropyLoss<B>> {
    /// As [`CrossEntropyLoss::forward`]. The loss is summed in `f32`, and has the backend's float type.
    pub fn forward(&self, logits: Tensor<B, 2>, targets: Tensor<B, 1, Int>) -> Tensor<B, 1> {
        if !self.logits || (self.smoothing.is_some() && self.weights.is_some()) {
            let mut stock = (**self).clone();
            stock.weights = stock.weights.map(|weights| weights.cast(DType::F32));
            return stock.forward(logits.cast(DType::F32), targets).cast(B::FloatElem::dtype());
        }
        let (options, classes) = (
            CrossEntropyOptions::new().label_smoothing(self.smoothing.unwrap_or(0.0)),
            targets.clone().into_primitive(),
        );
        let losses: Tensor<B, 1> = tensor(B::run([primitive(logits)], |[logits], _| {
            let losses = logits.derive_as(DType::F32, classes.shape(), |logits| {
                logits.cross_entropy(&classes.indices()?, options)
            });
            (losses, move |gradient: &vkiln::Tensor, _| {
                Ok([Some(gradient.cross_entropy_gradient(
                    &logits.tensor()?,
                    &classes.indices()?,
                    options,
                )?)])
            })
        }));
        // As in burn-nn, padding counts in the mean.
        let pads = self.pad_tokens.iter().flatten();
        let losses = pads.fold(losses, |losses, &pad| {
            losses.mask_fill(targets.clone().equal_elem(pad as i64), 0)
        });
        let loss =
            match self.weights.clone().map(|weights| weights.cast(DType::F32).gather(0, targets)) {
                Some(weights) => (losses * weights.clone()).sum() / weights.sum(),
                None => losses.mean(),
            };
        loss.cast(B::FloatElem::dtype())
    }
}
