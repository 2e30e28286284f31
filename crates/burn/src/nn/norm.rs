//! Layer, RMS, group and batch norm.

use burn_backend::{DType, TensorMetadata};
use burn_core::module::{Param, RunningState};
use burn_nn::{BatchNorm, GroupNorm, LayerNorm, RmsNorm};
use burn_tensor::Tensor;
use vkiln::{NormGradients, NormOptions, Result};

use super::Fused;
use crate::differentiable::{leaf, primitive, tensor, value};
use crate::tensor::optional;
use crate::{VkilnBackend, VkilnTensor};

type Affine<'a, B> = [Option<&'a Param<Tensor<B, 1>>>; 2];

#[derive(Clone)]
enum Norm {
    Layer,
    Rms,
    Group(usize),
    /// With the batch's own mean and variance.
    Batch([VkilnTensor; 2]),
}

/// One call of a norm.
#[derive(Clone)]
struct Call {
    norm: Norm,
    epsilon: f64,
    input: VkilnTensor,
    affine: [Option<VkilnTensor>; 2],
}

impl Call {
    fn with<T>(
        &self,
        operator: impl FnOnce(&vkiln::Tensor, NormOptions) -> Result<T>,
    ) -> Result<T> {
        let affine = self.affine.clone().map(|given| Some(given?.f32_or_like(&self.input)));
        let (weight, bias) = (optional(&affine[0])?, optional(&affine[1])?);
        operator(
            &self.input.tensor()?,
            NormOptions::new(self.epsilon as f32).weight(weight.as_ref()).bias(bias.as_ref()),
        )
    }

    fn result(&self) -> Result<vkiln::Tensor> {
        self.with(|x, options| match &self.norm {
            Norm::Layer => x.layer_norm(-1, options),
            Norm::Rms => x.rms_norm(-1, options),
            Norm::Group(groups) => x.group_norm(*groups, options),
            Norm::Batch([mean, variance]) => {
                x.batch_norm(&mean.tensor()?, &variance.tensor()?, options)
            }
        })
    }

    fn gradients(&self, gradient: &vkiln::Tensor) -> Result<NormGradients> {
        self.with(|x, options| match &self.norm {
            Norm::Layer => gradient.layer_norm_gradients(x, -1, options),
            Norm::Rms => gradient.rms_norm_gradients(x, -1, options),
            Norm::Group(groups) => gradient.group_norm_gradients(x, *groups, options),
            Norm::Batch([mean, variance]) => {
                gradient.batch_norm_gradients(x, &mean.tensor()?, &variance.tensor()?, options)
            }
        })
    }
}

fn normalize<B: VkilnBackend, const D: usize>(
    norm: Norm,
    input: Tensor<B, D>,
    affine: Affine<B>,
    epsilon: f64,
) -> Tensor<B, D> {
    // An operator has a fixed number of arguments, so what is absent has a stand-in that nothing reads.
    let [weight, bias] = affine.map(|given| {
        primitive(given.map_or_else(|| Tensor::zeros([1], &input.device()), Param::val))
    });
    tensor(B::run([primitive(input), weight, bias], |[input, weight, bias], _| {
        let call = Call {
            norm,
            epsilon,
            input,
            affine: [affine[0].and(Some(weight)), affine[1].and(Some(bias))],
        };
        let result = call.input.derive(call.input.shape(), |_| call.result());
        (result, move |gradient: &vkiln::Tensor, _| {
            call.gradients(gradient).map(|by| [Some(by.input), by.weight, by.bias])
        })
    }))
}

pub(super) fn layer_norm<B: VkilnBackend, const D: usize>(
    norm: &LayerNorm<B>,
    epsilon: f64,
    input: Tensor<B, D>,
) -> Tensor<B, D> {
    normalize(Norm::Layer, input, [Some(&norm.gamma), norm.beta.as_ref()], epsilon)
}

impl<B: VkilnBackend> Fused<LayerNorm<B>> {
    /// As [`LayerNorm::forward`].
    pub fn forward<const D: usize>(&self, input: Tensor<B, D>) -> Tensor<B, D> {
        layer_norm(self, self.epsilon, input)
    }
}

impl<B: VkilnBackend> Fused<RmsNorm<B>> {
    /// As [`RmsNorm::forward`].
    pub fn forward<const D: usize>(&self, input: Tensor<B, D>) -> Tensor<B, D> {
        let RmsNorm { gamma, epsilon } = &**self;
        normalize(Norm::Rms, input, [Some(gamma), None], *epsilon)
    }
}

impl<B: VkilnBackend> Fused<GroupNorm<B>> {
    /// As [`GroupNorm::forward`].
    pub fn forward<const D: usize>(&self, input: Tensor<B, D>) -> Tensor<B, D> {
        let GroupNorm { gamma, beta, num_groups, epsilon, affine, .. } = &**self;
        normalize(
            Norm::Group(*num_groups),
            input,
            [gamma, beta].map(|given| given.as_ref().filter(|_| *affine)),
            *epsilon,
        )
    }
}

impl<B: VkilnBackend> Fused<BatchNorm<B>> {
    /// As [`BatchNorm::forward`].
    pub fn forward<const D: usize>(&self, input: Tensor<B, D>) -> Tensor<B, D> {
        let (BatchNorm { gamma, beta, running_mean, running_var, momentum, epsilon }, device) =
            (&**self, input.device());
        let (x, running) = (value(input.clone()), [running_mean, running_var]);
        if !B::ad_enabled(&device) {
            let here = |tensor: Tensor<B, 1>| value(tensor.to_device(&device));
            let (norm, affine) = (
                Norm::Batch(running.map(RunningState::value).map(here)),
                [gamma, beta].map(|given| Some(here(given.val()))),
            );
            let call = Call { norm, epsilon: *epsilon, input: x, affine };
            return leaf(call.input.derive(call.input.shape(), |_| call.result()));
        }
        let both = x.tensor().and_then(|x| x.batch_statistics());
        let statistics = [both.clone().map(|both| both.0), both.clone().map(|both| both.1)];
        let statistics =
            statistics.map(|one| VkilnTensor::new(&device, DType::F32, [x.size(1)].into(), one));
        let moved = |i: usize| -> Tensor<B, 1> {
            let old = running[i].value_sync().to_device(&device);
            (old * (1.0 - momentum) + leaf(statistics[i].clone()) * *momentum).detach()
        };
        let (moved, is_empty) = ([moved(0), moved(1)], x.dims().contains(&0));
        // A pass that fails, or has no elements, leaves the running statistics as they were.
        if !is_empty && moved.iter().all(|new| value(new.clone()).is_sound()) {
            running.into_iter().zip(moved).for_each(|(running, new)| running.update(new));
        }
        normalize(Norm::Batch(statistics), input, [Some(gamma), Some(beta)], *epsilon)
    }
}
