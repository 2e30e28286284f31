//! Operators with gradients of their own, alone and under `Autodiff`.

use std::fmt;
use std::sync::Arc;

use burn_autodiff::Autodiff;
use burn_autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn_autodiff::grads::Gradients;
use burn_autodiff::ops::{Backward, Ops, OpsKind};
use burn_backend::tensor::FloatTensor;
use burn_backend::{
    AutodiffBackend, Backend, DType, Element, Shape, TensorMetadata, TensorPrimitive,
};
use burn_tensor::Tensor;
use vkiln::Result;

use crate::{Vkiln, VkilnDevice, VkilnTensor};

/// [`Vkiln`], alone or in `Autodiff`: the backends on which this crate's modules run.
pub trait VkilnBackend: Runs {}

impl<B: Runs> VkilnBackend for B {}

/// From the gradient by a result, and which arguments want one, to theirs. `None` stands for zeros.
pub trait Pullback<const N: usize>:
    Fn(&vkiln::Tensor, [bool; N]) -> Result<[Option<vkiln::Tensor>; N]> + Send + Sync + 'static
{
}

impl<const N: usize, F> Pullback<N> for F where
    F: Fn(&vkiln::Tensor, [bool; N]) -> Result<[Option<vkiln::Tensor>; N]> + Send + Sync + 'static
{
}

pub trait Runs:
    Backend<Device = VkilnDevice, IntTensorPrimitive = VkilnTensor, BoolTensorPrimitive = VkilnTensor>
{
    fn leaf(value: VkilnTensor) -> FloatTensor<Self>;

    fn value(tensor: FloatTensor<Self>) -> VkilnTensor;

    /// `forward` is told whether its pullback will be kept.
    fn run<const N: usize, P: Pullback<N>>(
        arguments: [FloatTensor<Self>; N],
        forward: impl FnOnce([VkilnTensor; N], bool) -> (VkilnTensor, P),
    ) -> FloatTensor<Self>;
}

pub fn primitive<B: Backend, const D: usize>(tensor: Tensor<B, D>) -> FloatTensor<B> {
    tensor.into_primitive().tensor()
}

pub fn tensor<B: Backend, const D: usize>(primitive: FloatTensor<B>) -> Tensor<B, D> {
    Tensor::from_primitive(TensorPrimitive::Float(primitive))
}

/// Without its gradient's history.
#[cfg(feature = "nn")]
pub fn value<B: Runs, const D: usize>(tensor: Tensor<B, D>) -> VkilnTensor {
    B::value(primitive(tensor))
}

/// A tensor with no history.
pub fn leaf<B: Runs, const D: usize>(value: VkilnTensor) -> Tensor<B, D> {
    tensor(B::leaf(value))
}

impl<F: Element, I: Element> Runs for Vkiln<F, I> {
    fn leaf(value: VkilnTensor) -> VkilnTensor {
        value
    }

    fn value(tensor: VkilnTensor) -> VkilnTensor {
        tensor
    }

    fn run<const N: usize, P>(
        arguments: [VkilnTensor; N],
        forward: impl FnOnce([VkilnTensor; N], bool) -> (VkilnTensor, P),
    ) -> VkilnTensor {
        forward(arguments, false).0
    }
}

impl<F: Element, I: Element, C: CheckpointStrategy> Runs for Autodiff<Vkiln<F, I>, C> {
    fn leaf(value: VkilnTensor) -> FloatTensor<Self> {
        Self::from_inner(value)
    }

    fn value(tensor: FloatTensor<Self>) -> VkilnTensor {
        tensor.primitive
    }

    fn run<const N: usize, P: Pullback<N>>(
        arguments: [FloatTensor<Self>; N],
        forward: impl FnOnce([VkilnTensor; N], bool) -> (VkilnTensor, P),
    ) -> FloatTensor<Self> {
        let nodes = arguments.each_ref().map(|argument| argument.node.clone());
        let values = arguments.each_ref().map(|argument| argument.primitive.clone());
        match Backward::<Vkiln<F, I>, N>::prepare::<C>(Step, nodes).compute_bound().stateful() {
            OpsKind::UnTracked(node) => node.finish(forward(values, false).0),
            OpsKind::Tracked(node) => {
                let forms = values.each_ref().map(|value| (value.dtype(), value.shape()));
                let (result, pullback) = forward(values, true);
                let saved = Saved { pullback: Arc::new(pullback), forms, dtype: result.dtype() };
                node.finish(saved, result)
            }
        }
    }
}

#[derive(Debug)]
struct Step;

#[derive(Clone)]
struct Saved<const N: usize> {
    pullback: Arc<dyn Pullback<N>>,
    /// Those of the arguments.
    forms: [(DType, Shape); N],
    /// The result's. A later operation on two types may give its gradient the other.
    dtype: DType,
}

impl<const N: usize> fmt::Debug for Saved<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.forms.fmt(f)
    }
}

impl<F: Element, I: Element, const N: usize> Backward<Vkiln<F, I>, N> for Step {
    type State = Saved<N>;

    fn backward(self, ops: Ops<Saved<N>, N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let (by_result, wanted) = (
            gradients.consume::<Vkiln<F, I>>(&ops.node).cast(ops.state.dtype),
            ops.parents.each_ref().map(Option::is_some),
        );
        let (found, device) = (
            by_result.tensor().and_then(|gradient| (ops.state.pullback)(&gradient, wanted)),
            by_result.device(),
        );
        for (index, (parent, (dtype, shape))) in ops.parents.iter().zip(ops.state.forms).enumerate()
        {
            let Some(parent) = parent else { continue };
            let gradient = match found
                .as_ref()
                .map(|all| all[index].clone())
                .map_err(Clone::clone)
                .transpose()
            {
                Some(gradient) => VkilnTensor::new(device, dtype, shape, gradient),
                None => VkilnTensor::constant(device, dtype, shape, 0.0),
            };
            gradients.register::<Vkiln<F, I>>(parent.id, gradient);
        }
    }
}
