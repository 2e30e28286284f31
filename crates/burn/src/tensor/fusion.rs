//! Element-wise operations, which are put off so that they can run together.

use std::any::TypeId;
use std::sync::Arc;

use burn_backend::{BoolDType, DType, Scalar, TensorMetadata};
use smallvec::SmallVec;
use vkiln::Expr;

use super::{State, VkilnTensor, broadcast};
use crate::dtype::{self, number};

/// What one dispatch holds. It also bounds the depth of the recursion, and the memory that is kept.
pub(super) const MAX_STEPS: u32 = 16;

type Build = dyn Fn(&[Expr]) -> Expr + Send + Sync;

/// A closure for two operands.
pub(crate) trait Binary: Fn(&Expr, &Expr) -> Expr + Send + Sync + 'static {}
impl<F: Fn(&Expr, &Expr) -> Expr + Send + Sync + 'static> Binary for F {}

pub(super) struct Step {
    pub build: Box<Build>,
    /// Tells one operation from another.
    kind: TypeId,
    pub arguments: SmallVec<[VkilnTensor; 3]>,
    /// At most this many operations are put off, with this one.
    steps: u32,
}

impl Step {
    /// The tensor that this will compute. Until now `steps` has counted this operation alone.
    fn defer(mut self, dtype: DType) -> VkilnTensor {
        let (arguments, cost) = (&self.arguments, self.steps);
        let (mut shape, mut counts, mut has_tensor) = (arguments[0].shape(), [0; 3], false);
        for (count, argument) in counts.iter_mut().zip(arguments) {
            if !argument.dims().iter().eq(shape.iter()) {
                shape = broadcast(&shape, argument.dims());
            }
            let steps = argument.steps();
            (*count, has_tensor) = (steps.unwrap_or(1), has_tensor || steps.is_some());
        }
        if !has_tensor {
            if let Err(error) = arguments[0].tensor() {
                return VkilnTensor::new(arguments[0].device(), dtype, shape, Err(error));
            }
            counts[0] = 0;
        }
        for (i, argument) in arguments.iter().enumerate() {
            if arguments[..i].iter().any(|earlier| Arc::ptr_eq(&earlier.0, &argument.0)) {
                counts[i] = 0;
            } else if counts[i] > 1 && argument.0.shape.num_elements() < shape.num_elements() {
                // Its steps would run again for each element that it is spread over.
                argument.store();
                counts[i] = 0;
            }
        }
        while cost + counts.iter().sum::<u32>() > MAX_STEPS.max(cost) {
            let longest = (0..counts.len()).max_by_key(|&i| counts[i]).unwrap_or(0);
            counts[longest] = arguments[longest].shorten();
        }
        let device = arguments[0].device().clone();
        let is_urgent = arguments.iter().any(|argument| argument.0.is_exposed);
        self.steps += counts.iter().sum::<u32>();
        VkilnTensor::with_state(&device, dtype, shape, State::Step(self)).scheduled(is_urgent)
    }
}

impl VkilnTensor {
    /// `None` for a constant.
    fn steps(&self) -> Option<u32> {
        match &*self.0.state.lock() {
            State::Step(step) => Some(step.steps),
            State::Constant(_) => None,
            _ => Some(0),
        }
    }

    /// Computes the value now. An error stays with the tensor, for whatever uses it.
    pub(super) fn store(&self) {
        let _ = self.tensor();
    }

    /// Stores this or one of the last steps before it, and returns how many are still put off.
    ///
    /// The choice goes by the kind of operation, so a loop is cut at the same point of each turn, and
    /// needs few pipelines.
    fn shorten(&self) -> u32 {
        let (mut chain, mut next) = (SmallVec::<[_; 8]>::new(), Some(self.clone()));
        while let Some(tensor) = next.take().filter(|_| chain.len() < chain.inline_size()) {
            let State::Step(Step { kind, steps, ref arguments, .. }) = *tensor.0.state.lock()
            else {
                break;
            };
            // What has other owners, or is one of two branches, is no place for a cut of our choice.
            let mut pending = arguments.iter().filter(|argument| argument.steps() != Some(0));
            next = pending
                .next()
                .filter(|one| Arc::strong_count(&one.0) == 1 && pending.next().is_none())
                .cloned();
            chain.push((tensor.clone(), kind, steps));
        }
        let Some(cut) = (0..chain.len()).min_by_key(|&i| chain[i].1) else {
            self.store();
            return 0;
        };
        chain.truncate(cut + 1);
        let (stored, saved) = (&chain[cut].0, chain[cut].2);
        stored.store();
        for (tensor, ..) in &chain[..cut] {
            if let State::Step(step) = &mut *tensor.0.state.lock() {
                step.steps = step.steps.saturating_sub(saved).max(1);
            }
        }
        self.steps().unwrap_or(0)
    }

    /// An element-wise operation of about `cost` steps, whose result has the type `dtype`.
    pub(crate) fn fuse<const N: usize, B>(
        arguments: [Self; N],
        dtype: DType,
        cost: u32,
        build: B,
    ) -> Self
    where
        B: Fn(&[Expr; N]) -> Expr + Send + Sync + 'static,
    {
        // Rounding after each operation makes results the same however they are fused.
        let rounded =
            dtype::stored(dtype).ok().filter(|stored| stored.is_float() && stored.size() < 4);
        let build = move |operands: &[Expr]| {
            let expr = build(operands.try_into().expect("there is an operand for each argument"));
            if let Some(dtype) = rounded { expr.cast(dtype) } else { expr }
        };
        let mut list = SmallVec::new();
        arguments.into_iter().for_each(|argument| list.push(argument));
        Step { build: Box::new(build), kind: TypeId::of::<B>(), arguments: list, steps: cost }
            .defer(dtype)
    }

    /// Computes this now if it `is_urgent`, and otherwise by the next synchronisation.
    pub(super) fn scheduled(self, is_urgent: bool) -> Self {
        if is_urgent {
            self.store()
        } else {
            self.device().backlog().add(&self)
        }
        self
    }

    pub(crate) fn map(self, build: impl Fn(&Expr) -> Expr + Send + Sync + 'static) -> Self {
        let dtype = self.dtype();
        Self::fuse([self], dtype, 1, move |[x]| build(x))
    }

    /// Floats of two types meet in `f32`, and the result has this one's.
    pub(crate) fn zip(self, other: Self, build: impl Binary) -> Self {
        let dtype = self.dtype();
        if self.is_other_float(&other) {
            let both = [self, other].map(Self::widened);
            return Self::fuse(both, DType::F32, 1, move |[a, b]| build(a, b)).cast_beside(dtype);
        }
        Self::fuse([self, other], dtype, 1, move |[a, b]| build(a, b))
    }

    pub(crate) fn with(self, other: Scalar, build: impl Binary) -> Self {
        self.map(move |x| build(x, &number(other).into()))
    }

    pub(crate) fn test(self, other: Self, dtype: BoolDType, test: impl Binary) -> Self {
        let both = match self.is_other_float(&other) {
            true => [self, other].map(|x| x.cast_beside(DType::F32)),
            false => [self, other],
        };
        Self::fuse(both, dtype.into(), 1, move |[a, b]| test(a, b))
    }

    pub(crate) fn test_with(self, other: Scalar, dtype: BoolDType, test: impl Binary) -> Self {
        let is_beyond = dtype::saturated(other, self.dtype()).is_some();
        let x = if is_beyond { self.cast(DType::I64) } else { self };
        Self::fuse([x], dtype.into(), 1, move |[x]| test(x, &number(other).into()))
    }

    pub(crate) fn cast(self, dtype: impl Into<DType>) -> Self {
        self.cast_costing(dtype.into(), 1)
    }

    fn is_other_float(&self, other: &Self) -> bool {
        self.dtype() != other.dtype() && self.dtype().is_float() && other.dtype().is_float()
    }

    /// A later operand, in the float type of an operation's `first`.
    pub(crate) fn cast_like(self, first: &Self) -> Self {
        if self.is_other_float(first) { self.cast_beside(first.dtype()) } else { self }
    }

    /// A norm's weight or bias, or attention's, which may stay in `f32` beside any `input`.
    pub(crate) fn f32_or_like(self, input: &Self) -> Self {
        if self.dtype() == DType::F32 { self } else { self.cast_like(input) }
    }

    /// A cast between floats, before or after another operation. Their registers are all `f32`, so it is no step.
    pub(super) fn cast_beside(self, dtype: DType) -> Self {
        self.cast_costing(dtype, 0)
    }

    fn cast_costing(self, dtype: DType, cost: u32) -> Self {
        match dtype::stored(dtype) {
            _ if dtype == self.dtype() => self,
            Ok(stored) => Self::fuse([self], dtype, cost, move |[x]| x.cast(stored)),
            Err(error) => Self::new(self.device(), dtype, self.shape(), Err(error)),
        }
    }

    /// The product with a number. That of ones, with which Burn starts a mean's gradient, is a constant.
    pub(crate) fn scaled(self, factor: Scalar) -> Self {
        let is_ones = matches!(*self.0.state.lock(), State::Constant(Scalar::Float(1.0)));
        match is_ones {
            // In `f32`, as the multiplication would have it.
            true => Self::constant(self.device(), self.dtype(), self.shape(), factor.elem::<f32>()),
            false => self.with(factor, |a, b| a.mul(b)),
        }
    }

    /// `value` where `mask` is true.
    pub(crate) fn mask_where(self, mask: Self, value: Self) -> Self {
        let (dtype, value) = (self.dtype(), value.cast_like(&self));
        Self::fuse([self, mask, value], dtype, 1, |[x, mask, value]| mask.select(value, x))
    }

    pub(crate) fn mask_fill(self, mask: Self, value: Scalar) -> Self {
        let dtype = self.dtype();
        Self::fuse([self, mask], dtype, 1, move |[x, mask]| mask.select(number(value), x))
    }
}
