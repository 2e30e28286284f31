//! Keeps a norm's statistics from overflowing `f16`.
//!
//! Under `Autodiff`, Burn composes a norm from a square, a mean, an epsilon and a root. The root fits `f16`, but the
//! steps before it do not once an element is 256 from the mean. Nor does the sum behind a long row's mean. So an `f16`
//! square or sum also has its value in `f32`, which those steps and their gradients read.

use std::sync::Arc;

use burn_backend::{DType, Scalar, TensorMetadata};

use super::{State, VkilnTensor};

/// The `f32` value beside an `f16` one.
#[derive(Clone)]
pub(super) struct Unrounded {
    value: VkilnTensor,
    /// Whether it comes from a sum, and so is smaller than the terms.
    is_total: bool,
}

impl Unrounded {
    fn map(self, operator: impl FnOnce(VkilnTensor) -> VkilnTensor) -> Self {
        Self { value: operator(self.value), ..self }
    }

    /// The value as `f16`, with this beside it.
    fn rounded(self) -> VkilnTensor {
        self.value.clone().cast_beside(DType::F16).beside(self)
    }
}

impl VkilnTensor {
    fn unrounded(&self) -> Option<Unrounded> {
        self.0.unrounded.get().cloned()
    }

    fn beside(self, unrounded: Unrounded) -> Self {
        let _ = self.0.unrounded.set(unrounded);
        self
    }

    pub(crate) fn product(self, other: Self) -> Self {
        if self.dtype() == DType::F16 && Arc::ptr_eq(&self.0, &other.0) {
            drop(other);
            let value = self.cast_beside(DType::F32).map(|x| x * x);
            return Unrounded { value, is_total: false }.rounded();
        }
        self.zip(other, |a, b| a.mul(b))
    }

    /// This `f32` sum as `f16`, with itself beside it.
    pub(super) fn rounded_total(self) -> Self {
        Unrounded { value: self, is_total: true }.rounded()
    }

    /// As `f32`, and unrounded if that is kept.
    pub(super) fn widened(self) -> Self {
        self.unrounded().map_or_else(|| self.cast_beside(DType::F32), |wide| wide.value)
    }

    /// For a step between a square or a sum and the root.
    pub(crate) fn staying_wide(self, operator: impl FnOnce(Self) -> Self) -> Self {
        let Some(wide) = self.unrounded() else { return operator(self) };
        drop(self);
        wide.map(operator).rounded()
    }

    /// For a sum or a mean.
    pub(crate) fn totalled(self, operator: impl FnOnce(Self) -> Self) -> Self {
        let Some(wide) = self.unrounded() else { return operator(self) };
        drop(self);
        operator(wide.value).rounded_total()
    }

    /// For a view. One of a value that is stored shares its memory, and does not depend on the unrounded one.
    pub(crate) fn viewed(self, view: impl Fn(Self) -> Self) -> Self {
        match self.unrounded() {
            Some(wide) if matches!(*self.0.state.lock(), State::Done(_)) => {
                view(self).beside(wide.map(&view))
            }
            _ => self.staying_wide(view),
        }
    }

    /// A batch norm scales its variance on the way to the running one. Adam scales its squares too, but stores them, so
    /// those must not keep a second value.
    pub(crate) fn times(self, factor: Scalar) -> Self {
        match self.0.unrounded.get().is_some_and(|wide| wide.is_total) {
            true => self.staying_wide(|x| x.scaled(factor)),
            false => self.scaled(factor),
        }
    }

    /// For a step whose result fits `f16` again.
    pub(crate) fn reading_wide(self, operator: impl FnOnce(Self) -> Self) -> Self {
        match self.unrounded() {
            Some(wide) => operator(wide.value).cast_beside(DType::F16),
            None => operator(self),
        }
    }

    pub(crate) fn quotient(self, divisor: Self) -> Self {
        let divisor = divisor.unrounded().map_or(divisor, |wide| wide.value);
        self.zip(divisor, |a, b| a.div(b))
    }
}
