//! The frequencies of rotary position embedding (RoPE), and the rotation as an operator.

use std::f64::consts::TAU;

use super::Positions;
use crate::ops::check_float;
use crate::ops::rope::{Angles, RopeJob, rope};
use crate::{Context, Error, Result, Tensor};

const NAME: &str = "rope";

/// How a model stretches RoPE to a longer context than it was first trained for.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum RopeScaling {
    /// Not at all.
    #[default]
    None,
    /// Each frequency is divided by this.
    Linear(f64),
    /// Each frequency is divided by a factor of its own, as in GGUF's `rope_freqs`.
    Factors(Vec<f32>),
    /// Llama 3.1's: frequencies of fewer than `low` turns in the `original` context are divided by `factor`,
    /// those of more than `high` stay, and those between are blended.
    #[allow(missing_docs)]
    Llama3 { factor: f64, low: f64, high: f64, original: f64 },
    /// YaRN: likewise between `slow` and `fast` turns, but blended by their index. The cosines and sines
    /// are multiplied by `magnitude`, which is usually `1 + 0.1 · ln(factor)`.
    #[allow(missing_docs)]
    Yarn { factor: f64, slow: f64, fast: f64, original: f64, magnitude: f64 },
}

impl RopeScaling {
    /// The frequency of pair `index` among `pairs`.
    fn frequency(&self, base: f64, index: usize, pairs: usize) -> f64 {
        let plain = base.powf(-(index as f64) / pairs as f64);
        let blend = |kept: f64, factor: f64| plain * (kept + (1.0 - kept) / factor);
        match *self {
            Self::None => plain,
            Self::Linear(factor) => plain / factor,
            Self::Factors(ref all) if all.len() == pairs => plain / f64::from(all[index]),
            Self::Factors(_) => f64::NAN,
            Self::Llama3 { factor, low, high, original } => match original * plain / TAU {
                turns if turns <= low => blend(0.0, factor),
                turns if turns >= high => plain,
                turns => blend((turns - low) / (high - low), factor),
            },
            Self::Yarn { factor, slow, fast, original, .. } => {
                let index_of =
                    |turns: f64| pairs as f64 * (original / (turns * TAU)).ln() / base.ln();
                let (first, last) = (
                    index_of(fast).floor().max(0.0),
                    index_of(slow).ceil().min(2.0 * pairs as f64 - 1.0),
                );
                blend(
                    1.0 - ((index as f64 - first) / (last - first).max(1e-3)).clamp(0.0, 1.0),
                    factor,
                )
            }
        }
    }
}

/// Rotary position embedding: the angle by which each pair of a head's elements turns from token to token.
#[derive(Clone, Debug)]
pub struct Rope {
    pub(super) frequencies: Tensor,
    pub(super) magnitude: f64,
    pub(super) interleaved: bool,
}

impl Rope {
    /// Rotates the first `rotary_dim` elements of a head, pair `i` by `base^(−2i / rotary_dim)` radians a
    /// token, before `scaling`. A pair is one element from each half of those.
    pub fn new(
        context: &Context,
        rotary_dim: usize,
        base: f64,
        scaling: &RopeScaling,
    ) -> Result<Self> {
        /// Attention takes no larger heads.
        const MAX_DIM: usize = 4096;
        if !(2..=MAX_DIM).contains(&rotary_dim) || rotary_dim % 2 == 1 {
            return Err(Error::invalid(
                NAME,
                format!(
                    "it rotates an even number of elements up to {MAX_DIM}, and not {rotary_dim}"
                ),
            ));
        }
        let pairs = rotary_dim / 2;
        let frequencies =
            Vec::from_iter((0..pairs).map(|index| scaling.frequency(base, index, pairs) as f32));
        let magnitude =
            if let RopeScaling::Yarn { magnitude, .. } = *scaling { magnitude } else { 1.0 };
        if !(base > 0.0
            && magnitude.is_finite()
            && frequencies.iter().all(|f| (0.0..f32::INFINITY).contains(f)))
        {
            return Err(Error::invalid(
                NAME,
                format!("a base of {base} with {scaling:?} gives no {pairs} frequencies"),
            ));
        }
        Ok(Self {
            frequencies: Tensor::from_slice(context, &frequencies, [pairs])?,
            magnitude,
            interleaved: false,
        })
    }

    /// Makes each two neighbours a pair, as in GPT-J and in GGUF's Llama.
    #[must_use]
    pub fn interleaved(self, interleaved: bool) -> Self {
        Self { interleaved, ..self }
    }
}

/// Rotary position embedding.
impl Tensor {
    /// Rotates `[sequences, heads, tokens, head_dim]` by the [`Rope`] of the `positions`, in `f32`. Without
    /// one it is a copy. The result keeps the order of heads and tokens in memory.
    pub fn rope(&self, positions: &Positions) -> Result<Tensor> {
        let [result] = rotated([self], positions)?;
        Ok(result)
    }
}

/// [`Tensor::rope`] of several tensors, in one dispatch where they allow it.
pub(super) fn rotated<const N: usize>(
    inputs: [&Tensor; N],
    positions: &Positions,
) -> Result<[Tensor; N]> {
    let (mut jobs, mut results) = (Vec::new(), inputs.map(Tensor::clone));
    for (input, result) in inputs.into_iter().zip(&mut results) {
        check_float(NAME, input)?;
        positions.check(NAME, input)?;
        let Some((table, interleaved)) = &positions.angles else {
            *result = input.duplicate()?;
            continue;
        };
        let (shape, pairs) = (input.shape(), table.shape()[2]);
        let [cos, sin] = [0, 1]
            .map(|half| table.stepped(0, half..half + 1, 1).view([shape[0], 1, shape[2], pairs]));
        let angles = Angles::new(cos?, sin?, 2 * pairs, *interleaved)?;
        *result = angles.allocate_result(input, input.dtype())?;
        jobs.push(RopeJob {
            source: input.clone(),
            angles: Some(angles),
            target: result.clone(),
            start: None,
        });
    }
    rope(&mut jobs).map(|()| results)
}
