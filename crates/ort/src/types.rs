//! ONNX's numbers for element types, and tensors as ONNX Runtime describes them.

use ort_sys::ONNXTensorElementDataType::{self, *};
use vkiln::DType;

use crate::failure::{Failure, Result};

const DTYPES: [(ONNXTensorElementDataType, DType); 9] = [
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, DType::F32),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, DType::U8),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, DType::I8),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, DType::I32),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, DType::I64),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, DType::Bool),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, DType::F16),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32, DType::U32),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, DType::BF16),
];

pub const STRING: i32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING as i32;

pub fn dtype(number: i32) -> Result<DType> {
    let found = DTYPES.iter().find(|row| row.0 as i32 == number).map(|row| row.1);
    found.ok_or_else(|| {
        Failure::unsupported(format!("ONNX's element type {number} is not supported"))
    })
}

#[cfg(feature = "backend")]
pub fn dtype_of(element: ONNXTensorElementDataType) -> Result<DType> {
    dtype(element as i32).map_err(|_| Failure::unsupported(format!("{element:?} is not supported")))
}

pub fn element(dtype: DType) -> ONNXTensorElementDataType {
    DTYPES
        .iter()
        .find(|row| row.1 == dtype)
        .map_or(ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, |row| row.0)
}

/// A tensor's type and shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Form {
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl std::fmt::Display for Form {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

impl Form {
    pub fn new(dtype: DType, dims: &[i64]) -> Result<Self> {
        let shape = dims.iter().map(|&dim| usize::try_from(dim).ok()).collect::<Option<Vec<_>>>();
        let bytes = |shape: &Vec<usize>| {
            shape.iter().try_fold(dtype.size(), |all, &size| all.checked_mul(size))
        };
        match shape.filter(|shape| bytes(shape).is_some()) {
            Some(shape) => Ok(Self { dtype, shape }),
            None => Err(Failure::invalid(format!("no tensor has the shape {dims:?}"))),
        }
    }

    pub fn of(tensor: &vkiln::Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape().into() }
    }

    pub fn dims(&self) -> Vec<i64> {
        self.shape.iter().map(|&size| size as i64).collect()
    }

    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }
}
