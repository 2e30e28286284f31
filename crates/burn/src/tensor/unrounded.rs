//! Keeps a norm's statistics from overflowing `f16`.
//!
//! Under `Autodiff`, Burn composes a norm from a square, a mean, an epsilon and a root. The root fits `f16`, but the
//! steps before it do not once an element is 256 from the mean. Nor does the sum behind a long row's mean. So an `f16`
//! square or sum also has its value in `f32`, which those steps and their gradients read.

use std::sync::Arc;

use burn_backend::{DType, TensorMetadata};

use super::VkilnTensor;

impl VkilnTensor {
    pub(crate) fn product(self, other: Self) -> Self {
        if self.dtype() == DType::F16 && Arc::ptr_eq(&self.0, &other.0) {
            drop(other);
            return self.cast_beside(DType::F32).map(|x| x * x).rounded();
        }
        self.zip(other, |a, b| a.mul(b))
    }

    /// This `f32` value as `f16`, with itself beside it.
    pub(super) fn rounded(self) -> Self {
        let rounded = self.clone().cast_beside(DType::F16);
        let _ = rounded.0.unrounded.set(self);
        rounded
    }

    /// As `f32`, and unrounded if that is kept.
    pub(super) fn widened(self) -> Self {
        self.0.unrounded.get().cloned().unwrap_or_else(|| self.cast_beside(DType::F32))
    }

    /// For a view, a sum, or a step between that and the root.
    pub(crate) fn staying_wide(self, operator: impl FnOnce(Self) -> Self) -> Self {
        match self.0.unrounded.get().cloned() {
            Some(wide) => {
                drop(self);
                operator(wide).rounded()
            }
            None => operator(self),
        }
    }

    /// For a step whose result fits `f16` again.
    pub(crate) fn reading_wide(self, operator: impl FnOnce(Self) -> Self) -> Self {
        match self.0.unrounded.get().cloned() {
            Some(wide) => operator(wide).cast_beside(DType::F16),
            None => operator(self),
        }
    }

    pub(crate) fn quotient(self, divisor: Self) -> Self {
        let divisor = divisor.0.unrounded.get().cloned().unwrap_or(divisor);
        self.zip(divisor, |a, b| a.div(b))
    }
}
