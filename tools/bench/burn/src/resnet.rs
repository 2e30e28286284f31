//! ResNet-18, trained by gradient descent with momentum.

use burn::module::{AutodiffModule, ModuleDisplay};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::optim::momentum::MomentumConfig;
use burn::optim::{GradientsParams, Optimizer, SgdConfig};
use burn::prelude::*;
use burn::tensor::activation::relu;
use burn::tensor::backend::AutodiffBackend;
use burn::tensor::module::{adaptive_avg_pool2d, max_pool2d};

use crate::Step;
use crate::data::Random;

const BATCH: usize = 32;
const SIDE: usize = 224;
const CLASSES: usize = 1000;

/// burn-nn's batch norm, or a backend's own.
pub trait Norm<B: Backend>: Module<B> + ModuleDisplay {
    fn new(channels: usize, device: &B::Device) -> Self;
    fn apply(&self, x: Tensor<B, 4>) -> Tensor<B, 4>;
}

impl<B: Backend> Norm<B> for BatchNorm<B> {
    fn new(channels: usize, device: &B::Device) -> Self {
        BatchNormConfig::new(channels).init(device)
    }

    fn apply(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        self.forward(x)
    }
}

#[derive(Module, Debug)]
struct Normed<B: Backend, N> {
    conv: Conv2d<B>,
    norm: N,
}

impl<B: Backend, N: Norm<B>> Normed<B, N> {
    fn new(channels: [usize; 2], kernel: usize, stride: usize, device: &B::Device) -> Self {
        let pad = kernel / 2;
        let conv =
            Conv2dConfig::new(channels, [kernel; 2]).with_stride([stride; 2]).with_bias(false);
        let conv = conv.with_padding(PaddingConfig2d::Explicit(pad, pad, pad, pad)).init(device);
        Self { conv, norm: N::new(channels[1], device) }
    }

    fn forward(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        self.norm.apply(self.conv.forward(x))
    }
}

#[derive(Module, Debug)]
struct Block<B: Backend, N> {
    first: Normed<B, N>,
    second: Normed<B, N>,
    shortcut: Option<Normed<B, N>>,
}

impl<B: Backend, N: Norm<B>> Block<B, N> {
    fn new([from, to]: [usize; 2], device: &B::Device) -> Self {
        let stride = to / from;
        Self {
            first: Normed::new([from, to], 3, stride, device),
            second: Normed::new([to, to], 3, 1, device),
            shortcut: (stride > 1).then(|| Normed::new([from, to], 1, stride, device)),
        }
    }

    fn forward(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        let y = self.second.forward(relu(self.first.forward(x.clone())));
        relu(y + self.shortcut.iter().fold(x, |x, shortcut| shortcut.forward(x)))
    }
}

#[derive(Module, Debug)]
struct Model<B: Backend, N> {
    stem: Normed<B, N>,
    blocks: Vec<Block<B, N>>,
    head: Linear<B>,
}

impl<B: Backend, N: Norm<B>> Model<B, N> {
    fn forward(&self, images: Tensor<B, 4>) -> Tensor<B, 2> {
        let x = max_pool2d(relu(self.stem.forward(images)), [3; 2], [2; 2], [1; 2], [1; 2], false);
        let x = self.blocks.iter().fold(x, |x, block| block.forward(x));
        self.head.forward(adaptive_avg_pool2d(x, [1, 1]).flatten(1, 3))
    }
}

pub fn training<B, N>(device: &B::Device) -> Step<B::InnerBackend>
where
    B: AutodiffBackend,
    N: Norm<B> + AutodiffModule<B, InnerModule: ModuleDisplay> + 'static,
{
    let (widths, mut random) = ([64, 64, 64, 128, 128, 256, 256, 512, 512], Random::new());
    let model = Model::<B, N> {
        stem: Normed::new([3, 64], 7, 2, device),
        blocks: widths.windows(2).map(|pair| Block::new([pair[0], pair[1]], device)).collect(),
        head: LinearConfig::new(512, CLASSES).init(device),
    };
    let mut model = Some(model.map(&mut random));
    let images = random.floats([BATCH, 3, SIDE, SIDE], 1.0, device);
    let labels = random.below([BATCH], CLASSES, device);
    let mut descent = SgdConfig::new().with_momentum(Some(MomentumConfig::new())).init();
    let entropy = CrossEntropyLossConfig::new().init(device);
    Box::new(move || {
        let old = model.take().expect("each step puts one back");
        let loss = entropy.forward(old.forward(images.clone()), labels.clone());
        let gradients = GradientsParams::from_grads(loss.backward(), &old);
        model = Some(descent.step(1e-3, old, gradients));
        loss.inner()
    })
}
