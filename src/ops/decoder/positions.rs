//! Where a step's tokens go in their sequences. All layers share what follows from that.

use super::Rope;
use crate::ops::index::check_index_type;
use crate::tensor::DType::{F32, I32, I64};
use crate::tensor::{MAX_ELEMENTS, Tensor};
use crate::{Error, Result};

const NAME: &str = "Positions";

/// The places of one step's tokens, with RoPE's angles for them. The device computes these, so a
/// [`Graph`](crate::Graph) that makes them serves every step.
#[derive(Clone, Debug)]
pub struct Positions {
    /// By sequence, as `i32`: the tokens before the step, and after it.
    pub(super) starts: Tensor,
    pub(super) lengths: Tensor,
    pub(super) tokens: usize,
    /// The cosines and the sines as `[2, sequences × tokens, pairs]`, and whether a pair is two neighbours.
    pub(super) angles: Option<(Tensor, bool)>,
}

impl Positions {
    /// So many `tokens` for each sequence, from its entry in `starts` on. That has one axis, of `i64`,
    /// `i32` or `u32`.
    pub fn new<'a>(
        starts: &Tensor,
        tokens: usize,
        rope: impl Into<Option<&'a Rope>>,
    ) -> Result<Self> {
        check_index_type(NAME, "starts", starts)?;
        if starts.rank() != 1 || starts.is_empty() || !(1..=MAX_ELEMENTS / 2).contains(&tokens) {
            return Err(Error::invalid(
                NAME,
                format!(
                    "a step has sequences along one axis and tokens, and not {starts:?} and {tokens}"
                ),
            ));
        }
        // No cache is so long, so a start that is cut here stays out of range.
        let start =
            starts.expr().cast(I64).clamp(-1, (i32::MAX as usize - tokens) as i64).cast(I32);
        let angles = |rope: &Rope| {
            let (context, pairs) = (starts.context(), rope.frequencies.len());
            let mut position = starts.reshape([starts.len(), 1, 1])?.expr().cast(F32);
            if tokens > 1 {
                position =
                    position + Tensor::arange(context, 0, tokens as i64, 1, F32)?.unsqueeze(1)?;
            }
            let angle = position * &rope.frequencies;
            let table = Tensor::allocate(NAME, context, &[2, starts.len(), tokens, pairs], F32)?;
            for (half, values) in [angle.cos(), angle.sin()].into_iter().enumerate() {
                (values * rope.magnitude)
                    .eval_into(&table.stepped(0, half..half + 1, 1).squeeze(0)?)?;
            }
            Ok::<_, Error>((table.view([2, starts.len() * tokens, pairs])?, rope.interleaved))
        };
        let (lengths, angles) =
            ((&start + tokens as i64).eval()?, rope.into().map(angles).transpose()?);
        Ok(Self { starts: start.eval()?, lengths, tokens, angles })
    }

    /// Each sequence's tokens after the step, as `i32`.
    pub fn lengths(&self) -> &Tensor {
        &self.lengths
    }

    /// A mask for [`KvCache::attend`](super::KvCache::attend) by which each token sees only itself and the
    /// `window − 1` before it, in a cache of this `capacity`.
    pub fn sliding_window(&self, window: usize, capacity: usize) -> Result<Tensor> {
        let indices = |len: usize| Tensor::arange(self.starts.context(), 0, len as i64, 1, I32);
        let queries = self.starts.reshape([self.starts.len(), 1, 1, 1])?.expr()
            + indices(self.tokens)?.unsqueeze(1)?;
        (queries - indices(capacity)?).lt(window.min(i32::MAX as usize) as i64).eval()
    }

    /// An error unless `heads` is `[sequences, any, tokens, any]`.
    pub(super) fn check(&self, name: &str, heads: &Tensor) -> Result<()> {
        let (sequences, tokens) = (self.starts.len(), self.tokens);
        match *heads.shape() {
            [a, _, b, _] if [a, b] == [sequences, tokens] => {
                heads.context().check_same(self.starts.context(), name)
            }
            _ => Err(Error::invalid(
                name,
                format!(
                    "{heads:?} is not [{sequences} sequences, heads, {tokens} tokens, head_dim]"
                ),
            )),
        }
    }
}
