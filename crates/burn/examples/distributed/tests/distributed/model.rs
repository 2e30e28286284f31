//! A small classifier and its data, which are the same in every thread and process.

use std::ops::Range;

use burn::module::{ModuleMapper, ModuleVisitor, Param, ParamId};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{LayerNormConfig, Linear, LinearConfig};
use burn::optim::GradientsParams;
use burn::prelude::*;
use burn_vkiln::nn::InitFused;
use burn_vkiln::vkiln::{Adapter, Context, ContextConfig};
use burn_vkiln::{Vkiln, VkilnDevice};

pub type B = burn::backend::Autodiff<Vkiln>;
pub type Model = (Linear<B>, burn_vkiln::nn::Fused<burn::nn::LayerNorm<B>>);

const WIDTH: usize = 5;

pub fn device(config: ContextConfig) -> VkilnDevice {
    VkilnDevice::from_context(&Context::new(&Adapter::preferred().unwrap(), config).unwrap())
}

pub fn devices<const N: usize>() -> [VkilnDevice; N] {
    std::array::from_fn(|_| device(ContextConfig::default()))
}

fn wave(places: Range<usize>, device: &VkilnDevice) -> Tensor<B, 1> {
    Tensor::from_floats(&Vec::from_iter(places.map(|i| (i as f32 * 1.7).sin()))[..], device)
}

/// Numbers the parameters, and gives them fixed values.
struct Start {
    count: usize,
    is_distributed: bool,
}

impl ModuleMapper<B> for Start {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        self.count += 1;
        let (old, id) = (param.val(), self.count as u64);
        let places = self.count..self.count + old.shape().num_elements();
        let new = wave(places, &old.device()).reshape(old.dims()).detach().require_grad();
        let new = if self.is_distributed { new.set_distributed(id.into()) } else { new };
        Param::initialized(ParamId::from(id), new)
    }
}

pub fn model(device: &VkilnDevice, is_distributed: bool) -> Model {
    let linear = LinearConfig::new(WIDTH, WIDTH).init(device);
    let norm = LayerNormConfig::new(WIDTH).init_fused(device);
    (linear, norm).map(&mut Start { count: 0, is_distributed })
}

/// Of the mean loss over these samples. Each layer is used twice, so its gradient has two terms.
pub fn gradients(model: &Model, samples: Range<usize>) -> GradientsParams {
    let ((linear, norm), device) = (model, model.0.weight.device());
    let x = wave(samples.start * WIDTH..samples.end * WIDTH, &device);
    let x = x.reshape([samples.len(), WIDTH]);
    let targets = Vec::from_iter(samples.map(|sample| (sample % WIDTH) as i32));
    let logits = (0..2).fold(x, |x, _| norm.forward(linear.forward(x)));
    let entropy = CrossEntropyLossConfig::new().init_fused(&device);
    let loss = entropy.forward(logits, Tensor::from_ints(&targets[..], &device));
    GradientsParams::from_grads(loss.backward(), model)
}

struct Numbers(Vec<f32>, Option<GradientsParams>);

impl ModuleVisitor<B> for Numbers {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
        let tensor = match &self.1 {
            Some(gradients) => gradients.get::<Vkiln, D>(param.id).unwrap(),
            None => param.val().inner(),
        };
        self.0.extend(tensor.into_data().iter::<f32>());
    }
}

/// All elements of `gradients`, or without those, of the parameters.
pub fn numbers(model: &Model, gradients: Option<GradientsParams>) -> Vec<f32> {
    let mut numbers = Numbers(Vec::new(), gradients);
    model.visit(&mut numbers);
    numbers.0
}

#[track_caller]
pub fn assert_near(found: &[f32], expected: &[f32]) {
    assert_eq!((found.len(), expected.len()), (WIDTH * (WIDTH + 3), WIDTH * (WIDTH + 3)));
    for (a, b) in found.iter().zip(expected) {
        assert!((a - b).abs() <= 2e-5 * b.abs().max(1.0), "{found:?}, expected {expected:?}");
    }
}
