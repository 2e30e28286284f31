//! Attention without a gradient. `Autodiff` composes its own.

use burn_backend::Backend;
use burn_backend::ops::AttentionModuleOptions;
use burn_backend::ops::attention::attention_fallback;
use vkiln::AttentionOptions;

use crate::VkilnTensor;
use crate::tensor::optional;

/// `mask` is true for the keys that are hidden.
pub fn attention<B>(
    [queries, keys, values]: [VkilnTensor; 3],
    mask: Option<VkilnTensor>,
    bias: Option<VkilnTensor>,
    options: AttentionModuleOptions,
) -> VkilnTensor
where
    B: Backend<FloatTensorPrimitive = VkilnTensor, BoolTensorPrimitive = VkilnTensor>,
{
    let [keys, values] = [keys, values].map(|operand| operand.cast_like(&queries));
    let bias = bias.map(|bias| bias.f32_or_like(&queries));
    // The fused kernel does not cap its scores.
    if options.softcap.is_some() {
        return attention_fallback::<B>(queries, keys, values, mask, bias, options);
    }
    queries.derive(queries.shape_with(3, values.size(3)), |queries| {
        let mask = match (optional(&mask)?, optional(&bias)?) {
            (Some(hidden), Some(bias)) => Some(hidden.select(f32::NEG_INFINITY, &bias)?),
            (Some(hidden), None) => Some(hidden.not()?),
            (None, bias) => bias,
        };
        let plain = AttentionOptions::new().mask(mask.as_ref()).causal(options.is_causal);
        let scaled = options.scale.map_or(plain, |scale| plain.scale(scale as f32));
        queries.attention(&keys.tensor()?, &values.tensor()?, scaled)
    })
}
