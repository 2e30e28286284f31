//! What flows between nodes while a model runs.

use super::array::Array;
use crate::tensor::{DType, Dims};
use crate::{Expr, PackedWeights, Result, Tensor};

#[derive(Clone)]
pub(crate) enum Value {
    /// Known without the device: a shape, or something computed from shapes and constants.
    Host(Array),
    Device(Tensor),
    /// One of the model's small constants, which is in both places.
    Constant(Array, Tensor),
    /// A constant that only matmuls read, as their right side after any `transB`.
    Packed(Stored, PackedWeights),
    /// Element-wise steps that have not run yet.
    Pending(Expr, DType, Dims),
}

/// How the model has a matrix that is packed.
#[derive(Clone, Copy)]
pub(crate) struct Stored {
    pub shape: [usize; 2],
    pub transposed: bool,
}

impl Stored {
    pub fn unpack(self, weights: &PackedWeights) -> Result<Tensor> {
        let matrix = weights.to_tensor()?;
        if self.transposed { matrix.t() } else { Ok(matrix) }
    }
}

impl Value {
    /// The result of an element-wise operator, or the mistake that `expr` holds.
    pub fn pending(expr: Expr) -> Result<Self> {
        let (dtype, shape) = (expr.dtype()?, Dims::from_slice(expr.shape()?));
        Ok(Self::Pending(expr, dtype, shape))
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Host(array) | Self::Constant(array, _) => array.shape(),
            Self::Packed(stored, _) => &stored.shape,
            Self::Device(tensor) => tensor.shape(),
            Self::Pending(_, _, shape) => shape,
        }
    }

    /// The type where it is now.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Host(array) => array.dtype(),
            Self::Device(tensor) | Self::Constant(_, tensor) => tensor.dtype(),
            Self::Packed(_, weights) => weights.dtype(),
            Self::Pending(_, dtype, _) => *dtype,
        }
    }

    /// The elements, if the host has them.
    pub fn known(&self) -> Option<&Array> {
        match self {
            Self::Host(array) | Self::Constant(array, _) => Some(array),
            Self::Device(_) | Self::Packed(..) | Self::Pending(..) => None,
        }
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Host(array)
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Device(tensor)
    }
}
