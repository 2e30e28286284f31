//! A small language model, trained with Adam.

use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::backend::AutodiffBackend;

use crate::Step;
use crate::data::Random;

pub const BATCH: usize = 32;
pub const TOKENS: usize = 128;
pub const WORDS: usize = 4096;
pub const WIDTH: usize = 256;
pub const HEADS: usize = 8;
pub const LAYERS: usize = 4;

#[derive(Module, Debug)]
struct Model<B: Backend> {
    words: Embedding<B>,
    places: Embedding<B>,
    layers: TransformerEncoder<B>,
    head: Linear<B>,
}

impl<B: Backend> Model<B> {
    fn forward(&self, tokens: Tensor<B, 2, Int>) -> Tensor<B, 2> {
        let device = tokens.device();
        let places = Tensor::arange(0..TOKENS as i64, &device).unsqueeze();
        let x = self.words.forward(tokens) + self.places.forward(places);
        let mask = generate_autoregressive_mask(BATCH, TOKENS, &device);
        let x = self.layers.forward(TransformerEncoderInput::new(x).mask_attn(mask));
        self.head.forward(x).flatten(0, 1)
    }
}

pub fn training<B: AutodiffBackend>(device: &B::Device) -> Step<B::InnerBackend> {
    // Without dropout, so that the backends' losses can be compared.
    let layers = TransformerEncoderConfig::new(WIDTH, 4 * WIDTH, HEADS, LAYERS).with_dropout(0.0);
    let mut random = Random::new();
    let model = Model::<B> {
        words: EmbeddingConfig::new(WORDS, WIDTH).init(device),
        places: EmbeddingConfig::new(TOKENS, WIDTH).init(device),
        layers: layers.init(device),
        head: LinearConfig::new(WIDTH, WORDS).init(device),
    }
    .map(&mut random);
    let tokens = random.below([BATCH, TOKENS], WORDS, device);
    let targets = random.below([BATCH * TOKENS], WORDS, device);
    let (mut adam, entropy) =
        (AdamConfig::new().init(), CrossEntropyLossConfig::new().init(device));
    let mut model = Some(model);
    Box::new(move || {
        let old = model.take().expect("each step puts one back");
        let loss = entropy.forward(old.forward(tokens.clone()), targets.clone());
        let gradients = GradientsParams::from_grads(loss.backward(), &old);
        model = Some(adam.step(1e-3, old, gradients));
        loss.inner()
    })
}
