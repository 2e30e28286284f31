//! Multi-head attention.

use burn_backend::{Backend, DType, TensorMetadata};
use burn_nn::Linear;
use burn_nn::attention::{self as stock, MultiHeadAttention, generate_autoregressive_mask};
use burn_tensor::{Bool, Tensor};
use vkiln::{AttentionOptions, Generator, Result};

use super::Fused;
use crate::differentiable::{primitive, tensor};
use crate::tensor::optional;
use crate::{VkilnBackend, VkilnTensor};

/// The keys that each query does not see.
#[derive(Clone, Debug)]
pub(super) struct Masks<B: Backend> {
    pub pad: Option<Tensor<B, 2, Bool>>,
    pub attn: Option<Tensor<B, 3, Bool>>,
    pub causal: bool,
}

impl<B: Backend> Masks<B> {
    pub const NONE: Self = Self { pad: None, attn: None, causal: false };
}

/// As [burn-nn's](stock::MhaInput), whose fields are private.
#[derive(Clone, Debug)]
#[must_use]
pub struct MhaInput<B: Backend> {
    pub(super) qkv: [Tensor<B, 3>; 3],
    pub(super) masks: Masks<B>,
}

impl<B: Backend> MhaInput<B> {
    /// Each is `[batch, tokens, d_model]`.
    pub fn new(query: Tensor<B, 3>, key: Tensor<B, 3>, value: Tensor<B, 3>) -> Self {
        Self { qkv: [query, key, value], masks: Masks::NONE }
    }

    /// With `tensor` as the query, the key and the value.
    pub fn self_attn(tensor: Tensor<B, 3>) -> Self {
        Self::new(tensor.clone(), tensor.clone(), tensor)
    }

    /// Hides the keys for which `[batch, keys]` is true.
    pub fn mask_pad(mut self, mask: Tensor<B, 2, Bool>) -> Self {
        self.masks.pad = Some(mask);
        self
    }

    /// Hides the keys for which `[batch, queries, keys]` is true.
    pub fn mask_attn(mut self, mask: Tensor<B, 3, Bool>) -> Self {
        self.masks.attn = Some(mask);
        self
    }

    /// Hides the keys after each query, with no mask in memory. The last query sees all.
    pub fn causal(mut self) -> Self {
        self.masks.causal = true;
        self
    }

    fn into_stock(self) -> stock::MhaInput<B> {
        let Self { qkv: [query, key, value], masks: Masks { pad, attn, causal } } = self;
        let ([batch, queries, _], keys) = (query.dims(), key.dims()[1]);
        let later =
            causal.then(|| generate_autoregressive_mask(batch, keys.max(queries), &key.device()));
        let later = later.map(|mask| {
            mask.narrow(1, keys.saturating_sub(queries), queries).narrow(
                2,
                queries.saturating_sub(keys),
                keys,
            )
        });
        let input = pad
            .into_iter()
            .fold(stock::MhaInput::new(query, key, value), stock::MhaInput::mask_pad);
        attn.into_iter()
            .chain(later)
            .reduce(Tensor::bool_or)
            .into_iter()
            .fold(input, stock::MhaInput::mask_attn)
    }
}

/// As [burn-nn's](stock::MhaOutput), without the weights, which are never in memory.
#[derive(Clone, Debug)]
pub struct MhaOutput<B: Backend> {
    /// `[batch, queries, d_model]`.
    pub context: Tensor<B, 3>,
}

impl<B: VkilnBackend> Fused<MultiHeadAttention<B>> {
    /// As [`MultiHeadAttention::forward`], but for two things in which it follows PyTorch: dropout is of the weights
    /// and not of the scores, and a query that sees no key attends to nothing.
    pub fn forward(&self, input: MhaInput<B>) -> MhaOutput<B> {
        MhaOutput { context: attend(self, input) }
    }
}

pub(super) fn attend<B: VkilnBackend>(
    mha: &MultiHeadAttention<B>,
    input: MhaInput<B>,
) -> Tensor<B, 3> {
    if mha.quiet_softmax {
        return mha.forward(input.into_stock()).context;
    }
    let MhaInput { qkv: [query, key, value], masks: Masks { pad, attn, causal } } = input;
    let (shape, device) = (query.dims(), query.device());
    let heads = |linear: &Linear<B>, x: Tensor<B, 3>| {
        let [batch, tokens, _] = x.dims();
        primitive(linear.forward(x).reshape([batch, tokens, mha.n_heads, mha.d_k]).swap_dims(1, 2))
    };
    let hidden =
        [pad.map(|pad| pad.unsqueeze_dims::<4>(&[1, 2])), attn.map(|attn| attn.unsqueeze_dim(1))];
    let visible = hidden
        .into_iter()
        .flatten()
        .reduce(Tensor::bool_or)
        .map(|hidden| hidden.bool_not().into_primitive());
    let dropout = if B::ad_enabled(&device) { mha.dropout.prob as f32 } else { 0.0 };
    let dropout_key = (dropout > 0.0).then(|| {
        VkilnTensor::make(&device, DType::U32, [4].into(), |context, _, _| {
            device.draw(context, Generator::key)
        })
    });
    let qkv = [heads(&mha.query, query), heads(&mha.key, key), heads(&mha.value, value)];
    let context: Tensor<B, 4> = tensor(B::run(qkv, |[q, k, v], _| {
        let [k, v] = [k, v].map(|operand| operand.cast_like(&q));
        let call = Call { qkv: [q, k, v], visible, causal, dropout, dropout_key };
        let result = call.qkv[0].derive(call.qkv[0].shape(), |_| {
            call.with(|[q, k, v], options| q.attention(k, v, options))
        });
        let kept = result.clone();
        (result, move |gradient: &vkiln::Tensor, _| {
            let by = call
                .with(|qkv, options| gradient.attention_gradients(qkv, &kept.tensor()?, options))?;
            Ok([by.queries, by.keys, by.values].map(Some))
        })
    }));
    mha.output.forward(context.swap_dims(1, 2).reshape(shape))
}

/// One call of attention.
struct Call {
    qkv: [VkilnTensor; 3],
    visible: Option<VkilnTensor>,
    causal: bool,
    dropout: f32,
    dropout_key: Option<VkilnTensor>,
}

impl Call {
    fn with<T>(
        &self,
        operator: impl FnOnce([&vkiln::Tensor; 3], AttentionOptions) -> Result<T>,
    ) -> Result<T> {
        let ([q, k, v], mask, key) =
            (&self.qkv, optional(&self.visible)?, optional(&self.dropout_key)?);
        let options = AttentionOptions::new().mask(mask.as_ref()).causal(self.causal);
        operator(
            [&q.tensor()?, &k.tensor()?, &v.tensor()?],
            key.iter().fold(options, |options, key| options.dropout(self.dropout, key)),
        )
    }
}
