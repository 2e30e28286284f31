//! A decoder's sizes and options, whichever file they come from.

use vkiln::RopeScaling;

/// Far above any model's, and low enough that no product of two overflows.
const MAX_SIZE: usize = 1 << 24;
const MAX_LAYERS: usize = 1024;

/// The shape of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The architecture, as its file names it.
    pub architecture: String,
    /// The number of layers.
    pub layers: usize,
    /// The width of the residual stream.
    pub width: usize,
    /// The width inside a feed-forward block.
    pub hidden: usize,
    /// The heads of the queries.
    pub heads: usize,
    /// The heads of the keys and of the values.
    pub kv_heads: usize,
    /// The elements of a head.
    pub head_dim: usize,
    /// The number of tokens.
    pub vocabulary: usize,
    /// The most tokens of a sequence.
    pub context_len: usize,
    pub(crate) epsilon: f32,
    pub(crate) rotary_dim: usize,
    pub(crate) rope_base: f64,
    pub(crate) rope_scaling: RopeScaling,
    pub(crate) interleaved: bool,
    /// The tokens that attention sees, in all layers but the `full_layers`.
    pub(crate) window: Option<usize>,
    pub(crate) full_layers: Vec<usize>,
    /// Whether the embedding is the output's weights too.
    pub(crate) is_tied: bool,
}

impl Config {
    /// An error if a sequence of so many `tokens` does not fit the context.
    pub fn check_len(&self, tokens: usize) -> crate::Result<()> {
        let limit = self.context_len;
        if tokens > limit { Err(crate::Error::ContextFull { tokens, limit }) } else { Ok(()) }
    }

    pub(crate) fn has_head_norms(&self) -> bool {
        self.architecture == "qwen3"
    }

    /// Itself, or what makes no sense.
    pub(crate) fn checked(self) -> Result<Self, String> {
        let sizes = [
            ("layers", self.layers, MAX_LAYERS),
            ("elements in its width", self.width, MAX_SIZE),
            ("elements in a feed-forward block", self.hidden, MAX_SIZE),
            ("heads", self.heads, MAX_LAYERS),
            ("KV heads", self.kv_heads, self.heads),
            ("elements in a head", self.head_dim, 4096),
            ("rotated elements in a head", self.rotary_dim, self.head_dim),
            ("tokens", self.vocabulary, MAX_SIZE),
            // Positions are exact in f32 so far.
            ("tokens of context", self.context_len, MAX_SIZE),
            ("tokens in its sliding window", self.window.unwrap_or(1), usize::MAX),
        ];
        if let Some((what, size, most)) =
            sizes.into_iter().find(|&(_, size, most)| !(1..=most).contains(&size))
        {
            return Err(format!("a model cannot have {size} {what}, only 1 to {most}"));
        } else if !self.heads.is_multiple_of(self.kv_heads) {
            return Err(format!(
                "its {} KV heads do not divide its {} heads",
                self.kv_heads, self.heads
            ));
        } else if !(0.0..1.0).contains(&self.epsilon) {
            return Err(format!("its norms cannot have an epsilon of {}", self.epsilon));
        }
        Ok(self)
    }
}

/// YaRN's usual factor on the cosines and sines.
pub(crate) fn yarn_magnitude(factor: f64) -> f64 {
    1.0 + 0.1 * factor.max(1.0).ln()
}
