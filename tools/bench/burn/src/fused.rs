//! The training cases on burn-vkiln's fused modules.

use burn::backend::Autodiff;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::transformer::{TransformerEncoder, TransformerEncoderConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::FloatDType;
use burn_vkiln::nn::{Fused, FusedAdamW, InitFused, TransformerEncoderInput, autocast};
use burn_vkiln::{Vkiln, VkilnBackend};

use crate::data::Random;
use crate::transformer::{BATCH, HEADS, LAYERS, TOKENS, WIDTH, WORDS};
use crate::{Step, resnet};

type Trained = Autodiff<Vkiln>;

pub fn case(name: &str) -> Option<Step<Vkiln>> {
    Some(match name {
        "train-transformer" => transformer([BATCH, TOKENS, WIDTH, HEADS, LAYERS], FloatDType::F32),
        "train-transformer-large" => transformer([8, 1024, 768, 12, 12], FloatDType::BF16),
        "train-resnet18" => resnet::training::<Trained, Fused<BatchNorm<_>>>(&Default::default()),
        _ => return None,
    })
}

impl<B: VkilnBackend> resnet::Norm<B> for Fused<BatchNorm<B>> {
    fn new(channels: usize, device: &B::Device) -> Self {
        BatchNormConfig::new(channels).init_fused(device)
    }

    fn apply(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        self.forward(x)
    }
}

#[derive(Module, Debug)]
struct Model<B: Backend> {
    words: Embedding<B>,
    places: Embedding<B>,
    layers: Fused<TransformerEncoder<B>>,
    head: Linear<B>,
}

fn transformer([batch, len, width, heads, layers]: [usize; 5], dtype: FloatDType) -> Step<Vkiln> {
    let (device, mut random) = (&Default::default(), Random::new());
    let model = Model::<Trained> {
        words: EmbeddingConfig::new(WORDS, width).init(device),
        places: EmbeddingConfig::new(len, width).init(device),
        layers: TransformerEncoderConfig::new(width, 4 * width, heads, layers)
            .with_dropout(0.0)
            .init_fused(device),
        head: LinearConfig::new(width, WORDS).init(device),
    };
    let mut model = Some(model.map(&mut random));
    let tokens = random.below([batch, len], WORDS, device);
    let targets = random.below([batch * len], WORDS, device);
    // Without decay it is Adam.
    let mut adam = FusedAdamW::new(&AdamWConfig::new().with_weight_decay(0.0));
    let entropy = CrossEntropyLossConfig::new().init_fused(device);
    Box::new(move || {
        let old = model.take().expect("each step puts one back");
        let logits = {
            let Model { words, places, layers, head } = autocast(&old, dtype);
            let x = words.forward(tokens.clone()) + places.weight.val().unsqueeze();
            head.forward(layers.forward(TransformerEncoderInput::new(x).causal()))
        };
        let loss = entropy.forward(logits.flatten(0, 1), targets.clone());
        let gradients = GradientsParams::from_grads(loss.backward(), &old);
        model = Some(adam.step(1e-3, old, gradients));
        loss.inner()
    })
}
