//! ResNet-18, trained by gradient descent with momentum.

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

#[derive(Module, Debug)]
struct Normed<B: Backend> {
    conv: Conv2d<B>,
    norm: BatchNorm<B>,
}

impl<B: Backend> Normed<B> {
    fn new(channels: [usize; 2], kernel: usize, stride: usize, device: &B::Device) -> Self {
        let pad = kernel / 2;
        let conv =
            Conv2dConfig::new(channels, [kernel; 2]).with_stride([stride; 2]).with_bias(false);
        let conv = conv.with_padding(PaddingConfig2d::Explicit(pad, pad, pad, pad)).init(device);
        Self { conv, norm: BatchNormConfig::new(channels[1]).init(device) }
    }

    fn forward(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        self.norm.forward(self.conv.forward(x))
    }
}

#[derive(Module, Debug)]
struct Block<B: Backend> {
    first: Normed<B>,
    second: Normed<B>,
    shortcut: Option<Normed<B>>,
}

impl<B: Backend> Block<B> {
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
struct Model<B: Backend> {
    stem: Normed<B>,
    blocks: Vec<Block<B>>,
    head: Linear<B>,
}

impl<B: Backend> Model<B> {
    fn forward(&self, images: Tensor<B, 4>) -> Tensor<B, 2> {
        let x = max_pool2d(relu(self.stem.forward(images)), [3; 2], [2; 2], [1; 2], [1; 2], false);
        let x = self.blocks.iter().fold(x, |x, block| block.forward(x));
        self.head.forward(adaptive_avg_pool2d(x, [1, 1]).flatten(1, 3))
    }
}

pub fn training<B: AutodiffBackend>(device: &B::Device) -> Step<B::InnerBackend> {
    let (widths, mut random) = ([64, 64, 64, 128, 128, 256, 256, 512, 512], Random::new());
    let model = Model::<B> {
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
