//! Computes a value that was put off, as one [`Expr`].
//!
//! The steps behind it are fused. One of them may have another owner, such as
//! the record for a backward pass. If it reads no more memory than its result would take, it is
//! fused all the same, and computed again if that owner asks. Otherwise it is stored first.

use std::sync::Arc;

use burn_backend::{DType, Scalar, TensorMetadata};
use smallvec::SmallVec;
use vkiln::{Expr, Result, Tensor};

use super::fusion::{MAX_STEPS, Step};
use super::{State, VkilnTensor};
use crate::dtype::{self, number};

/// A tensor behind the one that is being computed.
struct Part {
    tensor: VkilnTensor,
    expr: Expr,
    /// Its owners outside of the expression.
    other_owners: usize,
    is_step: bool,
    /// The memory that it stands for, if it is no step.
    elements: usize,
    /// A bit for each part that it reads from memory.
    inputs: u64,
}

/// Each part comes after those that it is computed from.
#[derive(Default)]
struct Parts(SmallVec<[Part; 2 * MAX_STEPS as usize]>);

impl Parts {
    fn expr_of(&mut self, step: &Step) -> Result<(Expr, u64)> {
        let (mut operands, mut inputs) = (SmallVec::<[Expr; 3]>::new(), 0);
        for argument in &step.arguments {
            let part = self.visit(argument)?;
            part.other_owners = part.other_owners.saturating_sub(1);
            inputs |= part.inputs;
            operands.push(part.expr.clone());
        }
        Ok(((step.build)(&operands), inputs))
    }

    fn visit(&mut self, tensor: &VkilnTensor) -> Result<&mut Part> {
        let other_owners = Arc::strong_count(&tensor.0);
        if other_owners > 1
            && let Some(known) =
                self.0.iter().position(|part| Arc::ptr_eq(&part.tensor.0, &tensor.0))
        {
            return Ok(&mut self.0[known]);
        }
        let state = tensor.0.state.lock();
        let (is_step, mut elements) = (matches!(*state, State::Step(_)), 0);
        let (expr, inputs) = match &*state {
            State::Step(step) => self.expr_of(step)?,
            State::Constant(value) => (typed(*value, tensor.dtype())?, 0),
            _ => {
                drop(state);
                let value = tensor.tensor()?;
                let axes = value.shape().iter().zip(value.strides());
                elements = axes.filter(|axis| *axis.1 > 0).map(|axis| axis.0).product();
                (value.into(), 1 << (self.0.len() % 64))
            }
        };
        let (tensor, index) = (tensor.clone(), self.0.len());
        self.0.push(Part { tensor, expr, other_owners, is_step, elements, inputs });
        Ok(&mut self.0[index])
    }

    /// The first step that somebody else will need, and that is cheaper to read than to repeat.
    fn worth_storing(&self) -> Option<VkilnTensor> {
        let is_costly = |part: &&Part| {
            let inputs =
                self.0.iter().enumerate().filter(|(i, _)| part.inputs >> (i % 64) & 1 == 1);
            let read: usize = inputs.map(|(_, input)| input.elements).sum();
            read > part.tensor.0.shape.num_elements() / 2 * 3 + 1
        };
        let mut shared = self.0.iter().filter(|part| part.is_step && part.other_owners > 0);
        shared.find(is_costly).map(|part| part.tensor.clone())
    }
}

fn typed(value: Scalar, dtype: DType) -> Result<Expr> {
    Ok(Expr::from(number(value)).cast(dtype::stored(dtype)?))
}

impl Step {
    pub(super) fn evaluate(self, shape: &[usize]) -> Result<Tensor> {
        let expr = loop {
            let mut parts = Parts::default();
            let (expr, _) = parts.expr_of(&self)?;
            let Some(shared) = parts.worth_storing() else { break expr };
            drop((parts, expr));
            shared.tensor()?;
        };
        // With the arguments gone, an input that nobody else has can take the result.
        drop(self);
        let value = expr.into_tensor()?;
        // It is smaller if only a constant had the whole shape.
        if value.shape() == shape { Ok(value) } else { value.broadcast_to(shape) }
    }
}
