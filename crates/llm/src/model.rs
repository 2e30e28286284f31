//! The decoder itself.

use std::fmt;

use vkiln::{
    Activation, AttentionOptions, Context, DType, Epilogue, GatedWeights, KvCache, LinearOptions,
    PackedWeights, Positions, QkvWeights, Result, Rope, Tensor,
};

use crate::Config;

pub(crate) struct Linear {
    pub weights: PackedWeights,
    pub bias: Option<Tensor>,
}

pub(crate) struct Layer {
    /// Before attention, and before the feed-forward block.
    pub norms: [Tensor; 2],
    pub qkv: QkvWeights,
    pub output: Linear,
    pub gated: GatedWeights,
    pub down: Linear,
}

/// A model's weights on a device. It never changes, and any number of [`Session`](crate::Session)s may share it.
pub struct Model {
    pub(crate) config: Config,
    pub(crate) context: Context,
    pub(crate) dtype: DType,
    pub(crate) rope: Rope,
    pub(crate) embedding: PackedWeights,
    pub(crate) layers: Vec<Layer>,
    pub(crate) norm: Tensor,
    pub(crate) output: PackedWeights,
}

impl Model {
    /// Its sizes.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The device that holds the weights.
    pub fn context(&self) -> &Context {
        &self.context
    }

    fn normed<'a>(&self, weight: &'a Tensor) -> LinearOptions<'a> {
        LinearOptions::new().rms_norm(weight, self.config.epsilon).operands(self.dtype)
    }

    /// The residual stream after the last layer, for `[sequences, tokens]` that follow `starts` tokens in the `caches`.
    pub(crate) fn forward(
        &self,
        tokens: &Tensor,
        starts: &Tensor,
        caches: &[KvCache],
    ) -> Result<Tensor> {
        let (config, [sequences, count]) = (&self.config, [0, 1].map(|axis| tokens.shape()[axis]));
        let (positions, capacity) =
            (Positions::new(starts, count, &self.rope)?, caches[0].capacity());
        let window = config.window.filter(|&window| window < capacity);
        let mask = window.map(|window| positions.sliding_window(window, capacity)).transpose()?;
        let added = |stream: &Tensor, input: &Tensor, linear: &Linear| {
            let sum = Epilogue::new().bias(linear.bias.as_ref()).residual(stream);
            input.linear(&linear.weights, LinearOptions::new().epilogue(sum).output(DType::F32))
        };
        let mut stream = self.embedding.columns(tokens, DType::F32)?;
        for (index, (layer, cache)) in self.layers.iter().zip(caches).enumerate() {
            let queries =
                cache.project(&stream, &layer.qkv, self.normed(&layer.norms[0]), &positions)?;
            let visible = AttentionOptions::new()
                .mask(mask.as_ref().filter(|_| !config.full_layers.contains(&index)));
            let heads = cache.attend(&queries, &positions, visible)?.transpose(1, 2)?;
            stream = added(
                &stream,
                &heads.reshape([sequences, count, config.heads * config.head_dim])?,
                &layer.output,
            )?;
            let swiglu =
                self.normed(&layer.norms[1]).epilogue(Epilogue::new().activation(Activation::Silu));
            stream = added(
                &stream,
                &stream.gated_linear(&layer.gated, swiglu.output(self.dtype))?,
                &layer.down,
            )?;
        }
        Ok(stream)
    }

    /// In `f32`, for any rows of the residual stream.
    pub(crate) fn logits(&self, stream: &Tensor) -> Result<Tensor> {
        stream.linear(&self.output, self.normed(&self.norm))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Model({} with {} layers in {})",
            self.config.architecture, self.config.layers, self.dtype
        )
    }
}
