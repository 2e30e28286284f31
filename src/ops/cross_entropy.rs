//! Cross-entropy from logits, and its gradient.

use super::reduce::Reduction;
use super::{Axes, Expr, check_float};
use crate::tensor::DType::{self, F32};
use crate::tensor::Tensor;
use crate::{Error, Result};

const NAME: &str = "cross_entropy";

/// The options of [`Tensor::cross_entropy`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct CrossEntropyOptions {
    ignored: Option<i64>,
    smoothing: f32,
}

impl CrossEntropyOptions {
    /// No target is ignored, and none is smoothed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Rows with this target, such as −100 for padding, have no loss and no gradient.
    pub fn ignore_index(self, target: impl Into<Option<i64>>) -> Self {
        Self { ignored: target.into(), ..self }
    }

    /// Spreads this share of each target evenly over all classes.
    pub fn label_smoothing(self, share: f32) -> Self {
        Self { smoothing: share, ..self }
    }
}

/// The logits' rows, with a last axis of one element for each.
struct Rows {
    /// Out of range wherever the target is, unless that is ignored.
    classes: Tensor,
    is_ignored: Option<Expr>,
    /// The logarithm of the softmax is `logit - maximum - log_sum`, which keeps the digits of large logits.
    maximum: Tensor,
    log_sum: Tensor,
}

impl Rows {
    fn of(logits: &Tensor, targets: &Tensor, options: CrossEntropyOptions) -> Result<Self> {
        check_float(NAME, logits)?;
        logits.context().check_same(targets.context(), NAME)?;
        let fits = |&(&count, rows): &(&usize, &[usize])| count > 0 && rows == targets.shape();
        let is_index = [DType::I64, DType::I32, DType::U32].contains(&targets.dtype());
        let Some((&count, _)) = logits.shape().split_last().filter(|split| fits(split) && is_index)
        else {
            let reason = format!(
                "it takes logits [.., classes] and targets [..] in i64, i32 or u32, and got {logits:?} and {targets:?}"
            );
            return Err(Error::invalid(NAME, reason));
        };
        if !(0.0..=1.0).contains(&options.smoothing) {
            return Err(Error::invalid(
                NAME,
                format!("the label smoothing {} is not from 0 to 1", options.smoothing),
            ));
        }
        let targets = targets.unsqueeze(-1)?.expr().cast(DType::I64);
        let is_ignored = options.ignored.map(|ignored| targets.eq(ignored));
        // An index below zero would count from the end.
        let classes = targets.lt(0).select(count as i64, &targets);
        let classes =
            is_ignored.iter().fold(classes, |classes, is_ignored| is_ignored.select(0, classes));
        let (maximum, log_sum) =
            Reduction::softmax(NAME, true).statistics_of(logits, &Axes::keep(-1))?;
        Ok(Self { classes: classes.eval()?, is_ignored, maximum, log_sum })
    }

    fn unless_ignored(&self, value: Expr) -> Expr {
        self.is_ignored.iter().fold(value, |value, is_ignored| is_ignored.select(0.0, value))
    }
}

/// The loss for classification.
impl Tensor {
    /// Each row's `-log_softmax(self)[target]`, as `f32`, with no softmax in memory.
    ///
    /// The logits are `[.., classes]`, and `targets` are `[..]` of `i64`, `i32` or `u32`. One that is no class is
    /// a [fault](crate::Error::Kernel), unless it is ignored.
    ///
    /// ```
    /// use vkiln::{CrossEntropyOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let logits = Tensor::from_slice(&context, &[0.0f32, 50.0, 0.0, 50.0], [2, 2])?;
    /// let targets = Tensor::from_slice(&context, &[1, 0], [2])?;
    /// let losses = logits.cross_entropy(&targets, CrossEntropyOptions::new())?;
    /// assert_eq!(losses.round()?.to_vec::<f32>()?, [0.0, 50.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn cross_entropy(&self, targets: &Tensor, options: CrossEntropyOptions) -> Result<Tensor> {
        let (rows, share) = (Rows::of(self, targets, options)?, options.smoothing);
        let mut below =
            rows.maximum.expr() - self.gather_elements(-1, &rows.classes)?.expr().cast(F32);
        if share > 0.0 {
            let mean = Reduction::moments(NAME, F32, 0).statistics_of(self, &Axes::keep(-1))?.0;
            below = below * (1.0 - share) + (rows.maximum.expr() - mean) * share;
        }
        rows.unless_ignored(below + &rows.log_sum).eval()?.squeeze(-1)
    }

    /// The gradient by the `logits` of their [`cross_entropy`](Self::cross_entropy), in their type. `self` is
    /// that by the losses, and is broadcast to their shape.
    pub fn cross_entropy_gradient(
        &self,
        logits: &Tensor,
        targets: &Tensor,
        options: CrossEntropyOptions,
    ) -> Result<Tensor> {
        check_float(NAME, self)?;
        let by_loss = self.broadcast_to(targets.shape())?.unsqueeze(-1)?.expr().cast(F32);
        let (rows, count) =
            (Rows::of(logits, targets, options)?, logits.shape()[logits.rank() - 1]);
        let all = Tensor::arange(logits.context(), 0, count as i64, 1, DType::I32)?;
        // The look-up faults on a target that is no class.
        let classes =
            all.gather(0, &rows.classes.view([targets.len()])?)?.view(rows.classes.shape())?;
        let even = options.smoothing / count as f32;
        let wanted = all.expr().eq(&classes).select(1.0 - options.smoothing + even, even);
        let softmax = (logits.expr().cast(F32) - &rows.maximum - &rows.log_sum).exp();
        rows.unless_ignored((softmax - wanted) * by_loss).cast(logits.dtype()).eval()
    }
}
