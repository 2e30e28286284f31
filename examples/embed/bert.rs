//! A BERT encoder with mean pooling, written in vkiln's operators.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;
use vkiln::{Axes, DType, Tensor, label};

use crate::weights::Weights;

/// Batches are padded to a multiple of this, so that matmul reads the scores in whole vectors.
const PAD_TO: usize = 8;

/// What the encoder needs of config.json.
#[derive(Deserialize)]
pub struct Config {
    model_type: String,
    hidden_act: String,
    vocab_size: usize,
    type_vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    layer_norm_eps: f32,
    pub max_position_embeddings: usize,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let config: Self = serde_json::from_slice(&fs::read(path)?)?;
        let Self { model_type, hidden_act, hidden_size, num_attention_heads: heads, .. } = &config;
        ensure!(
            model_type == "bert" && hidden_act == "gelu",
            "the model is {model_type:?} with {hidden_act:?}, and must be \"bert\" with \"gelu\""
        );
        ensure!(
            *hidden_size > 0 && hidden_size.is_multiple_of(*heads),
            "a hidden size of {hidden_size} does not divide into {heads} heads"
        );
        ensure!(config.max_position_embeddings > 2, "the model has no room for a word");
        Ok(config)
    }
}

struct Linear {
    /// `[outputs, inputs]`, as PyTorch stores it.
    weight: Tensor,
    bias: Tensor,
}

impl Linear {
    fn load(weights: &Weights, name: &str, inputs: usize, outputs: usize) -> Result<Self> {
        Ok(Self {
            weight: weights.get(&format!("{name}.weight"), &[outputs, inputs])?,
            bias: weights.get(&format!("{name}.bias"), &[outputs])?,
        })
    }

    fn forward(&self, x: &Tensor) -> vkiln::Result<Tensor> {
        x.matmul(&self.weight.t()?)?.add(&self.bias)
    }
}

struct Norm {
    weight: Tensor,
    bias: Tensor,
    epsilon: f32,
}

impl Norm {
    fn load(weights: &Weights, name: &str, config: &Config) -> Result<Self> {
        let get = |part| weights.get(&format!("{name}.LayerNorm.{part}"), &[config.hidden_size]);
        Ok(Self { weight: get("weight")?, bias: get("bias")?, epsilon: config.layer_norm_eps })
    }

    fn forward(&self, x: &Tensor) -> vkiln::Result<Tensor> {
        x.layer_norm(
            -1,
            vkiln::NormOptions::new(self.epsilon).weight(&self.weight).bias(&self.bias),
        )
    }
}

struct Layer {
    heads: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    merge: Linear,
    attention_norm: Norm,
    up: Linear,
    down: Linear,
    output_norm: Norm,
}

impl Layer {
    fn load(weights: &Weights, index: usize, config: &Config) -> Result<Self> {
        let (hidden, wide) = (config.hidden_size, config.intermediate_size);
        let name = |part| format!("encoder.layer.{index}.{part}");
        let linear = |part, inputs, outputs| Linear::load(weights, &name(part), inputs, outputs);
        Ok(Self {
            heads: config.num_attention_heads,
            query: linear("attention.self.query", hidden, hidden)?,
            key: linear("attention.self.key", hidden, hidden)?,
            value: linear("attention.self.value", hidden, hidden)?,
            merge: linear("attention.output.dense", hidden, hidden)?,
            attention_norm: Norm::load(weights, &name("attention.output"), config)?,
            up: linear("intermediate.dense", hidden, wide)?,
            down: linear("output.dense", wide, hidden)?,
            output_norm: Norm::load(weights, &name("output"), config)?,
        })
    }

    /// `x` is `[batch, tokens, hidden]`; `is_token` is `[batch, tokens]`, and false at padding.
    fn attend(&self, x: &Tensor, is_token: &Tensor) -> vkiln::Result<Tensor> {
        let _label = label("attention");
        let [batch, tokens, hidden] = [0, 1, 2].map(|axis| x.shape()[axis]);
        let head_size = hidden / self.heads;
        // These are views: matmul reads each head through its strides.
        let by_head = |projection: &Linear| {
            projection.forward(x)?.view([batch, tokens, self.heads, head_size])?.transpose(1, 2)
        };
        // Scaling before the product keeps the scores further from f16's limit.
        let query = by_head(&self.query)?.div((head_size as f32).sqrt())?;
        let scores = query.matmul(&by_head(&self.key)?.t()?)?;
        let scores =
            scores.where_else(&is_token.view([batch, 1, 1, tokens])?, f32::NEG_INFINITY)?;
        let mixed = scores.softmax(-1)?.matmul(&by_head(&self.value)?)?;
        let merged = self.merge.forward(&mixed.transpose(1, 2)?.reshape(x.shape())?)?;
        self.attention_norm.forward(&merged.add(x)?)
    }

    fn feed_forward(&self, x: &Tensor) -> vkiln::Result<Tensor> {
        let _label = label("feed_forward");
        let change = self.down.forward(&self.up.forward(x)?.gelu()?)?;
        self.output_norm.forward(&change.add(x)?)
    }
}

/// The model, with its weights on the device.
pub struct Bert {
    words: Tensor,
    /// The position embeddings plus that of the first segment, to which a lone sentence belongs.
    positions: Tensor,
    norm: Norm,
    layers: Vec<Layer>,
}

impl Bert {
    pub fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let table = |name, rows| {
            weights
                .get(&format!("embeddings.{name}_embeddings.weight"), &[rows, config.hidden_size])
        };
        let first_segment = table("token_type", config.type_vocab_size)?.slice(0, ..1)?;
        Ok(Self {
            words: table("word", config.vocab_size)?,
            positions: table("position", config.max_position_embeddings)?.add(&first_segment)?,
            norm: Norm::load(weights, "embeddings", config)?,
            layers: (0..config.num_hidden_layers)
                .map(|index| Layer::load(weights, index, config))
                .collect::<Result<_>>()?,
        })
    }

    /// An `f32` row of unit length for each sentence of token ids, computed as one batch.
    pub fn embed(&self, sentences: &[Vec<u32>]) -> vkiln::Result<Tensor> {
        let (ids, is_token) = self.pad(sentences)?;
        let mut x = self.look_up(&ids)?;
        for (index, layer) in self.layers.iter().enumerate() {
            let _label = label(&format!("layer{index}"));
            x = layer.feed_forward(&layer.attend(&x, &is_token)?)?;
        }
        pool(&x, &is_token)
    }

    /// The ids as one `[batch, tokens]` tensor, and which of them are not padding.
    fn pad(&self, sentences: &[Vec<u32>]) -> vkiln::Result<(Tensor, Tensor)> {
        let longest = sentences.iter().map(Vec::len).max().unwrap_or(0);
        let tokens = longest.next_multiple_of(PAD_TO).min(self.positions.shape()[0]);
        let slots = sentences.iter().flat_map(|ids| (0..tokens).map(|i| ids.get(i).copied()));
        let (ids, is_token): (Vec<u32>, Vec<bool>) =
            slots.map(|slot| (slot.unwrap_or(0), slot.is_some())).unzip();
        let (context, shape) = (self.words.context(), [sentences.len(), tokens]);
        Ok((
            Tensor::from_slice(context, &ids, shape)?,
            Tensor::from_slice(context, &is_token, shape)?,
        ))
    }

    fn look_up(&self, ids: &Tensor) -> vkiln::Result<Tensor> {
        let _label = label("embeddings");
        let positions = self.positions.slice(0, ..ids.shape()[1])?;
        self.norm.forward(&self.words.gather(0, ids)?.add(&positions)?)
    }
}

/// The mean over each sentence's tokens, at unit length; so the sum does as well as the mean.
fn pool(x: &Tensor, is_token: &Tensor) -> vkiln::Result<Tensor> {
    let _label = label("pooling");
    let sum = x.cast(DType::F32)?.where_else(&is_token.unsqueeze(-1)?, 0.0)?.sum(1)?;
    sum.div(&sum.mul(&sum)?.sum(Axes::keep(-1))?.sqrt()?)
}
