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
    /// Quantised weights, or a constant that only matmuls read, as their right side.
    Packed(Stored, PackedWeights),
    /// Element-wise steps that have not run yet.
    Pending(Expr, DType, Dims),
}

/// How the model has a matrix that is packed.
#[derive(Clone, Copy)]
pub(crate) struct Stored {
    pub shape: [usize; 2],
    pub transposed: bool,
    /// The type that the floats of quantised weights would have.
    pub dequantised: Option<DType>,
}

impl Stored {
    pub fn unpack(self, weights: &PackedWeights) -> Result<Tensor> {
        let matrix = weights.to_tensor()?.cast(self.dequantised.unwrap_or(weights.dtype()))?;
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
            Self::Packed(stored, weights) => stored.dequantised.unwrap_or(weights.dtype()),
            Self::Pending(_, dtype, _) => *dtype,
        }
    }

    /// The weights, if they are packed floats.
    pub fn packed_floats(&self) -> Option<&PackedWeights> {
        match self {
            Self::Packed(Stored { dequantised: None, .. }, weights) => Some(weights),
            _ => None,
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
