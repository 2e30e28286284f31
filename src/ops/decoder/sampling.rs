//! Picks each sequence's next token on the device.

use crate::ops::check_float;
use crate::tensor::DType::F32;
use crate::{Error, Generator, Result, ScanOptions, SortOrder, Tensor};

const NAME: &str = "sample";

/// How [`Generator::sample`] picks a token. The default is greedy: the first of the likeliest.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    temperature: f32,
    top_k: usize,
    top_p: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.0, top_k: 0, top_p: 1.0 }
    }
}

impl Sampling {
    /// Greedy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Draws from `softmax(logits / temperature)`. 0 is greedy.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Keeps only so many of the likeliest tokens. 0 keeps all.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Of those, keeps only the fewest whose probabilities add up to this share. 1 keeps all.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p, ..self }
    }

    /// An error unless the temperature is finite and not negative, and top-p is from 0 to 1.
    pub fn check(self) -> Result<()> {
        let Self { temperature, top_p, .. } = self;
        match (0.0..f32::INFINITY).contains(&temperature) && (0.0..=1.0).contains(&top_p) {
            true => Ok(()),
            false => Err(Error::invalid(
                NAME,
                format!(
                    "a temperature is 0 or more and top-p from 0 to 1, and not {temperature} and {top_p}"
                ),
            )),
        }
    }
}

/// Sampling.
impl Generator {
    /// A token for each row of `logits`, as an `i32` index into their last axis. A logit of −∞ is never
    /// picked. A row with NaN or +∞, or with nothing but −∞, gives −1.
    ///
    /// ```
    /// use vkiln::{Generator, Sampling, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let logits = Tensor::from_slice(&context, &[0.0f32, 9.0, 1.0], [3])?;
    /// let token = Generator::new(&context, 7)?.sample(&logits, Sampling::new().temperature(0.8).top_p(0.9))?;
    /// assert_eq!(token.item::<i32>()?, 1);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn sample(&self, logits: &Tensor, how: Sampling) -> Result<Tensor> {
        check_float(NAME, logits).and(how.check())?;
        let Some(&vocabulary @ 1..) = logits.shape().last() else {
            return Err(Error::invalid(NAME, format!("{logits:?} has no tokens to pick from")));
        };
        let (Sampling { temperature, top_k, top_p }, greatest) = (how, logits.max(-1)?);
        let kept = if top_k == 0 { vocabulary } else { top_k.min(vocabulary) };
        // From the greatest, so that a small temperature cannot overflow.
        let scaled = |logits: &Tensor| {
            Ok::<_, Error>(
                (logits.expr().cast(F32) - greatest.unsqueeze(-1)?.expr().cast(F32)) / temperature,
            )
        };
        let token = if temperature < f32::MIN_POSITIVE || kept == 1 {
            logits.argmax(-1)?
        } else if kept == vocabulary && top_p == 1.0 {
            self.draw_index(scaled(logits)?)?
        } else {
            let (sorted, tokens) = logits.top_k(kept, -1, SortOrder::Descending)?;
            let mut scores = scaled(&sorted)?;
            if top_p < 1.0 {
                let before =
                    scores.eval()?.softmax(-1)?.cumsum(ScanOptions::along(-1).exclusive(true))?;
                scores = before
                    .expr()
                    .lt(top_p.max(f32::MIN_POSITIVE))
                    .select(scores, f32::NEG_INFINITY);
            }
            tokens.gather_elements(-1, &self.draw_index(scores)?.unsqueeze(-1)?)?.squeeze(-1)?
        };
        greatest.expr().is_finite().select(token, -1).eval()
    }

    /// The Gumbel-max trick: the greatest of the scores plus noise is a draw from their softmax.
    fn draw_index(&self, scores: crate::Expr) -> Result<Tensor> {
        // Above 0, so that the noise is finite.
        let uniform = self.uniform(scores.shape()?, F32)?.expr().maximum(0.5f64.powi(25));
        (scores - (-uniform.log()).log()).eval()?.argmax(-1)
    }
}
