//! The tensor that Burn holds: a value on the device, one that is yet to be computed, or an error.

mod backlog;
#[cfg(feature = "distributed")]
mod collective;
mod data;
mod evaluation;
mod fusion;
mod index;
mod layout;
mod quantized;
mod random;
mod reduce;
mod unrounded;

use std::fmt;
use std::sync::{Arc, OnceLock};

use burn_backend::{DType, Distribution, Scalar, Shape, TensorMetadata};
use parking_lot::Mutex;
use vkiln::{Context, Error, Result, Tensor};

pub(crate) use backlog::Backlog;
pub use quantized::VkilnQuantized;

use crate::{VkilnDevice, dtype};

/// The primitive of float, int and bool tensors. [`into_vkiln`](crate::into_vkiln) gives its value.
#[derive(Clone)]
pub struct VkilnTensor(Arc<Node>);

struct Node {
    device: VkilnDevice,
    dtype: DType,
    shape: Shape,
    /// Whether code outside Burn has its memory, and may write to it. Reads are then not put off.
    is_exposed: bool,
    /// A node is locked before those that it is computed from, and never after.
    state: Mutex<State>,
    /// The same value in `f32`, where [`unrounded`] keeps one.
    unrounded: OnceLock<unrounded::Unrounded>,
}

enum State {
    Done(Result<Tensor>),
    /// One number throughout.
    Constant(Scalar),
    /// Random numbers for which there was no memory yet.
    Undrawn(Distribution),
    Step(fusion::Step),
    /// The sum of a tensor over axes. Burn asks for one at a time, and this collects them.
    Sum(VkilnTensor, reduce::AxisList),
    /// The floats of packed weights, which a matmul does without.
    Dequantized(Box<VkilnQuantized>),
    /// A gradient on its way to an all-reduce by Burn's server.
    #[cfg(feature = "distributed")]
    Submitted(Result<Tensor>),
    /// The result of an all-reduce for this rank.
    #[cfg(feature = "distributed")]
    Reduced(Arc<crate::all_reduce::AllReduce>, usize),
}

impl VkilnTensor {
    fn with_state(device: &VkilnDevice, dtype: DType, shape: Shape, state: State) -> Self {
        let (device, state) = (device.clone(), Mutex::new(state));
        Self(Arc::new(Node {
            device,
            dtype,
            shape,
            is_exposed: false,
            state,
            unrounded: OnceLock::new(),
        }))
    }

    /// `value` as `dtype`. Burn goes on asking a failed tensor for its shape, and gets `shape`.
    pub(crate) fn new(
        device: &VkilnDevice,
        dtype: DType,
        shape: Shape,
        value: Result<Tensor>,
    ) -> Self {
        let value = value.and_then(|tensor| tensor.cast(dtype::stored(dtype)?));
        let shape = value.as_ref().map_or(shape, |tensor| tensor.shape().iter().collect());
        let value = value.inspect_err(|error| device.report(error));
        Self::with_state(device, dtype, shape, State::Done(value))
    }

    pub(crate) fn make(
        device: &VkilnDevice,
        dtype: impl Into<DType>,
        shape: Shape,
        make: impl FnOnce(&Context, &[usize], vkiln::DType) -> Result<Tensor>,
    ) -> Self {
        let dtype = dtype.into();
        let value = device.context().and_then(|c| make(&c, &shape, dtype::stored(dtype)?));
        Self::new(device, dtype, shape, value)
    }

    pub(crate) fn constant(
        device: &VkilnDevice,
        dtype: impl Into<DType>,
        shape: Shape,
        value: impl Into<Scalar>,
    ) -> Self {
        let dtype = dtype.into();
        match dtype::stored(dtype) {
            Ok(_) => Self::with_state(device, dtype, shape, State::Constant(value.into())),
            Err(error) => Self::new(device, dtype, shape, Err(error)),
        }
    }

    /// For a tensor that was just made.
    pub(crate) fn exposed(mut self, is_exposed: bool) -> Self {
        if let Some(node) = Arc::get_mut(&mut self.0) {
            node.is_exposed = is_exposed;
        }
        self
    }

    pub(crate) fn device(&self) -> &VkilnDevice {
        &self.0.device
    }

    pub(crate) fn dims(&self) -> &[usize] {
        &self.0.shape
    }

    /// The value, which is computed now if it has been put off.
    pub(crate) fn tensor(&self) -> Result<Tensor> {
        let (node, mut state) = (&*self.0, self.0.state.lock());
        // These may be parameters, which have to outlive a pass that runs out of memory.
        let again = match &*state {
            State::Done(value) => return value.clone(),
            State::Constant(value) => Some(State::Constant(*value)),
            State::Undrawn(distribution) => Some(State::Undrawn(*distribution)),
            State::Dequantized(source) => Some(State::Dequantized(source.clone())),
            _ => None,
        };
        let compute = |state| match state {
            State::Done(value) => value,
            State::Constant(value) => {
                let (context, value) = (node.device.context()?, dtype::number(value));
                Tensor::full_as(&context, &node.shape, value, dtype::stored(node.dtype)?)
            }
            State::Undrawn(from) => random::draw(&node.device, node.dtype, &node.shape, from),
            State::Step(step) => step.evaluate(&node.shape),
            State::Sum(terms, axes) => reduce::sum(&terms.tensor()?, &axes, node.dtype),
            State::Dequantized(source) => source.floats(node.dtype).tensor(),
            #[cfg(feature = "distributed")]
            State::Submitted(value) => value,
            #[cfg(feature = "distributed")]
            State::Reduced(all, rank) => all.take(rank, collective::TIMEOUT),
        };
        let value = compute(std::mem::replace(&mut *state, State::Done(Err(Error::Abandoned))));
        let lacks_memory = matches!(value, Err(Error::OutOfMemory { .. }));
        *state = again.filter(|_| lacks_memory).unwrap_or_else(|| State::Done(value.clone()));
        value.inspect_err(|error| node.device.report(error))
    }

    /// Whether it has a value, with no fault behind it. If not, `sync` will say why.
    #[cfg(feature = "nn")]
    pub(crate) fn is_sound(&self) -> bool {
        let checked = self.tensor().and_then(|tensor| tensor.check_faults());
        checked.inspect_err(|error| self.device().report(error)).is_ok()
    }

    /// The value, in memory that nothing else has.
    pub(crate) fn into_exclusive(self) -> Result<Tensor> {
        let tensor = self.tensor()?;
        drop(self);
        if tensor.is_exclusive() { Ok(tensor) } else { tensor.duplicate() }
    }

    /// The result of `operator` on this tensor's value, with the same type.
    pub(crate) fn derive(
        &self,
        shape: impl Into<Shape>,
        operator: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Self {
        self.derive_as(self.dtype(), shape, operator)
    }

    pub(crate) fn derive_as(
        &self,
        dtype: impl Into<DType>,
        shape: impl Into<Shape>,
        operator: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Self {
        let value = self.tensor().and_then(|tensor| operator(&tensor));
        Self::new(self.device(), dtype.into(), shape.into(), value)
    }

    /// The same for an operator that gives values and their indices.
    pub(crate) fn derive_with_indices(
        &self,
        indices: impl Into<DType>,
        shape: Shape,
        operator: impl FnOnce(&Tensor) -> Result<(Tensor, Tensor)>,
    ) -> (Self, Self) {
        let both = self.tensor().and_then(|tensor| operator(&tensor));
        let values = both.clone().map(|both| both.0);
        (
            Self::new(self.device(), self.dtype(), shape.clone(), values),
            Self::new(self.device(), indices.into(), shape, both.map(|both| both.1)),
        )
    }

    /// Changes the value in place if this is its only owner, and otherwise a copy.
    pub(crate) fn update(self, change: impl FnOnce(&Tensor) -> Result<()>) -> Self {
        let (device, dtype, shape) = (self.device().clone(), self.dtype(), self.shape());
        let value = self.into_exclusive().and_then(|tensor| change(&tensor).map(|()| tensor));
        Self::new(&device, dtype, shape, value)
    }

    /// The shape with another size along `dim`.
    pub(crate) fn shape_with(&self, dim: usize, size: usize) -> Shape {
        self.dims().iter().enumerate().map(|(i, &own)| if i == dim { size } else { own }).collect()
    }

    /// The size along `dim`. If there is no such axis, the operator will say so.
    pub(crate) fn size(&self, dim: usize) -> usize {
        self.dims().get(dim).copied().unwrap_or(1)
    }
}

/// The value of an argument that may be left out.
pub(crate) fn optional(argument: &Option<VkilnTensor>) -> Result<Option<Tensor>> {
    argument.as_ref().map(VkilnTensor::tensor).transpose()
}

/// NumPy's rule. Sizes that do not match give the first's, and an error when they are used.
pub(crate) fn broadcast(a: &[usize], b: &[usize]) -> Shape {
    let at = |dims: &[usize], back: usize| dims.len().checked_sub(back + 1).map_or(1, |i| dims[i]);
    let size = |back| if at(a, back) == 1 { at(b, back) } else { at(a, back) };
    (0..a.len().max(b.len())).rev().map(size).collect()
}

impl TensorMetadata for VkilnTensor {
    fn dtype(&self) -> DType {
        self.0.dtype
    }

    fn shape(&self) -> Shape {
        // Faster than `clone`, which goes item by item.
        Shape::new_raw(smallvec::SmallVec::from_slice(self.dims()))
    }

    fn rank(&self) -> usize {
        self.dims().len()
    }
}

impl fmt::Debug for VkilnTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VkilnTensor<{}>{:?}", self.dtype().name(), self.dims())
    }
}
