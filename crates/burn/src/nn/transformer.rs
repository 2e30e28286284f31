//! The transformer's encoder.

use burn_backend::Backend;
use burn_nn::transformer::TransformerEncoder;
use burn_tensor::{Bool, Tensor};

use super::attention::{Masks, attend};
use super::norm::layer_norm;
use super::{Fused, MhaInput};
use crate::VkilnBackend;

/// As [burn-nn's](burn_nn::transformer::TransformerEncoderInput), whose fields are private.
#[derive(Clone, Debug)]
#[must_use]
pub struct TransformerEncoderInput<B: Backend> {
    tensor: Tensor<B, 3>,
    masks: Masks<B>,
}

impl<B: Backend> TransformerEncoderInput<B> {
    /// `tensor` is `[batch, tokens, d_model]`.
    pub fn new(tensor: Tensor<B, 3>) -> Self {
        Self { tensor, masks: Masks::NONE }
    }

    /// As [`MhaInput::mask_pad`].
    pub fn mask_pad(mut self, mask: Tensor<B, 2, Bool>) -> Self {
        self.masks.pad = Some(mask);
        self
    }

    /// As [`MhaInput::mask_attn`].
    pub fn mask_attn(mut self, mask: Tensor<B, 3, Bool>) -> Self {
        self.masks.attn = Some(mask);
        self
    }

    /// As [`MhaInput::causal`].
    pub fn causal(mut self) -> Self {
        self.masks.causal = true;
        self
    }
}

impl<B: VkilnBackend> Fused<TransformerEncoder<B>> {
    /// As [`TransformerEncoder::forward`], with fused attention and layer norms.
    pub fn forward(&self, input: TransformerEncoderInput<B>) -> Tensor<B, 3> {
        self.layers.iter().fold(input.tensor, |x, layer| {
            let attention = |x| {
                layer.dropout.forward(attend(
                    &layer.mha,
                    MhaInput { masks: input.masks.clone(), ..MhaInput::self_attn(x) },
                ))
            };
            let feed_forward = |x| layer.dropout.forward(layer.pwff.forward(x));
            let norm = |norm, x| layer_norm(norm, self.epsilon, x);
            if layer.norm_first {
                // burn-nn's records have the two norms in this order.
                let x = x.clone() + attention(norm(&layer.norm_2, x));
                x.clone() + feed_forward(norm(&layer.norm_1, x))
            } else {
                let x = norm(&layer.norm_1, x.clone() + attention(x));
                norm(&layer.norm_2, x.clone() + feed_forward(x))
            }
        })
    }
}
