//! Flash attention's backward pass, and its forward pass with dropout.
//!
//! shaders/ops/attention/training.glsl has the method.

mod passes;

pub(super) use passes::Training;

use super::problem::{self, Problem, by_rows, split};
use super::{AttentionOptions, NAME};
use crate::ops::check_alike;
use crate::tensor::Tensor;
use crate::{Error, Result};

/// What [`Tensor::attention_gradients`] gives. Each has the shape and the type of its operand.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttentionGradients {
    /// By the queries.
    pub queries: Tensor,
    /// By the keys.
    pub keys: Tensor,
    /// By the values.
    pub values: Tensor,
}

/// The gradient of attention.
impl Tensor {
    /// The backward pass of [`attention`](Self::attention), where `self` is the gradient by its `result`.
    ///
    /// It computes the scores again and stores none, so its memory is linear in the tokens. The sums are
    /// in `f32`, in an order that is the same from run to run. A mask gets no gradient, and the keys and
    /// values that it hides have to be finite. Lengths on the device are not supported.
    ///
    /// ```
    /// use vkiln::{AttentionOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let (ones, causal) = (Tensor::full(&context, [2, 1], 1.0f32)?, AttentionOptions::new().causal(true));
    /// let result = ones.attention(&ones, &ones, causal)?;
    /// let gradients = ones.attention_gradients([&ones, &ones, &ones], &result, causal)?;
    /// assert_eq!(gradients.values.mul(2)?.round()?.to_vec::<f32>()?, [3.0, 1.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn attention_gradients(
        &self,
        qkv @ [q, k, v]: [&Tensor; 3],
        result: &Tensor,
        options: AttentionOptions,
    ) -> Result<AttentionGradients> {
        let shape = problem::check(qkv, &options)?;
        for (role, given) in [("gradient", self), ("result", result)] {
            check_alike(NAME, q, given)?;
            if given.shape() != &shape[..] {
                let reason = format!("the {role} is {given:?}, and has to be {:?}", &shape[..]);
                return Err(Error::invalid(NAME, reason));
            }
        }
        let zeros = |like: &Tensor| Tensor::zeros(like.context(), like.shape(), like.dtype());
        if shape.contains(&0) || v.is_empty() {
            return Ok(AttentionGradients {
                queries: zeros(q)?,
                keys: zeros(k)?,
                values: zeros(v)?,
            });
        }
        let (problem, batch) = (Problem::new(qkv, &options)?, split(q.shape()).0);
        let all = Training::new(&problem, &options)?
            .gradients(&by_rows(self, batch)?, &by_rows(result, batch)?)?;
        // Each has a part for every query head and every entry of the batch.
        let summed = |parts: &Tensor, operand: &Tensor| {
            if operand.is_empty() {
                return zeros(operand);
            } else if parts.len() == operand.len() {
                return parts.cast(operand.dtype())?.view(operand.shape());
            }
            let (own_batch, [heads, tokens, columns]) = split(operand.shape());
            let parts = parts.view([
                problem.sizes.batch,
                heads,
                problem.sizes.heads / heads,
                tokens,
                columns,
            ])?;
            let by_head = if parts.shape()[2] == 1 { parts.squeeze(2)? } else { parts.sum(2)? };
            let [from, to] =
                [batch, own_batch].map(|batch| [batch, &[heads, tokens, columns]].concat());
            by_head.view(from)?.summed_to(&to)?.cast(operand.dtype())?.view(operand.shape())
        };
        Ok(AttentionGradients {
            queries: summed(&all[0], q)?,
            keys: summed(&all[1], k)?,
            values: summed(&all[2], v)?,
        })
    }
}
