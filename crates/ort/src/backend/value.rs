//! Tensors on the host, and their types.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::Arc;

use ort_sys::*;
use vkiln::engine::{Dim, Port};

use super::{get, get_mut, give, memory};
use crate::failure::{Failure, Result};
use crate::ffi;
use crate::types::{self, Form};

pub struct HostTensor {
    pub form: Form,
    dims: Vec<i64>,
    data: *mut u8,
    /// Whether `data` is from `calloc`, and not the caller's.
    is_owner: bool,
}

// SAFETY: only the elements change, and the C API leaves it to the caller to order that.
unsafe impl Send for HostTensor {}
// SAFETY: as above.
unsafe impl Sync for HostTensor {}

/// An I/O binding shares the tensors that it is given.
pub type Value = Arc<HostTensor>;

impl HostTensor {
    pub fn zeros(form: Form) -> Result<Value> {
        let data = unsafe { libc::calloc(form.bytes().max(1), 1) }.cast::<u8>();
        if data.is_null() {
            return Err(Failure::new(
                OrtErrorCode::ORT_FAIL,
                format!("the host has no room for {form}"),
            ));
        }
        Ok(Arc::new(Self { dims: form.dims(), form, data, is_owner: true }))
    }

    pub unsafe fn bytes(&self) -> &[u8] {
        ffi::items(self.data, self.form.bytes())
    }

    pub unsafe fn fill_from(&self, tensor: &vkiln::Tensor) -> Result<()> {
        Ok(tensor.read_bytes(ffi::items_mut(self.data, self.form.bytes()))?)
    }
}

impl Drop for HostTensor {
    fn drop(&mut self) {
        if self.is_owner {
            unsafe { libc::free(self.data.cast()) }
        }
    }
}

pub struct TensorType {
    element: ONNXTensorElementDataType,
    /// Each size, or −1 and its name. `None` if not even their number is known.
    dims: Option<Vec<(i64, CString)>>,
}

fn unnamed(sizes: &[i64]) -> Vec<(i64, CString)> {
    sizes.iter().map(|&size| (size, CString::default())).collect()
}

impl TensorType {
    pub fn of_port(port: &Port) -> Self {
        let dim = |dim: &Dim| match dim {
            &Dim::Fixed(size) => (size as i64, CString::default()),
            Dim::Dynamic(name) => (-1, ffi::c_string(name)),
            _ => (-1, CString::default()),
        };
        Self {
            element: types::element(port.dtype()),
            dims: port.shape().map(|dims| dims.iter().map(dim).collect()),
        }
    }

    fn of_tensor(tensor: &HostTensor) -> Self {
        Self { element: types::element(tensor.form.dtype), dims: Some(unnamed(&tensor.dims)) }
    }

    fn dims(&self) -> &[(i64, CString)] {
        self.dims.as_deref().unwrap_or_default()
    }
}

unsafe extern "system" fn has_shape(info: *const OrtTensorTypeAndShapeInfo) -> bool {
    get(info).is_ok_and(|info| info.dims.is_some())
}

pub fn set(api: &mut OrtApi) {
    handles! { api;
        OrtValue => Value, ReleaseValue;
        OrtTypeInfo => TensorType, ReleaseTypeInfo;
        OrtTensorTypeAndShapeInfo => TensorType, ReleaseTensorTypeAndShapeInfo;
    }
    api.TensorTypeAndShape_HasShape = has_shape;
    entries! { api;
        fn CreateTensorAsOrtValue(
            _: *mut OrtAllocator, dims: *const i64, rank: usize, element: ONNXTensorElementDataType,
            out: *mut *mut OrtValue,
        ) {
            *out = give(HostTensor::zeros(Form::new(types::dtype_of(element)?, ffi::items(dims, rank))?)?);
        }
        fn CreateTensorWithDataAsOrtValue(
            _: *const OrtMemoryInfo, data: *mut c_void, len: usize, dims: *const i64, rank: usize,
            element: ONNXTensorElementDataType, out: *mut *mut OrtValue,
        ) {
            let form = Form::new(types::dtype_of(element)?, ffi::items(dims, rank))?;
            if len < form.bytes() {
                return Err(Failure::invalid(format!("{len} bytes are too few for {form}")));
            }
            let (dims, data) = (form.dims(), data.cast());
            *out = give(Arc::new(HostTensor { form, dims, data, is_owner: false }));
        }
        fn IsTensor(_: *const OrtValue, out: *mut c_int) {
            *out = 1;
        }
        fn HasValue(_: *const OrtValue, out: *mut c_int) {
            *out = 1;
        }
        fn GetValueType(_: *const OrtValue, out: *mut ONNXType) {
            *out = ONNXType::ONNX_TYPE_TENSOR;
        }
        fn GetTensorMutableData(value: *mut OrtValue, out: *mut *mut c_void) {
            *out = get(value)?.data.cast();
        }
        fn GetTensorData(value: *const OrtValue, out: *mut *const c_void) {
            *out = get(value)?.data.cast();
        }
        fn GetTensorSizeInBytes(value: *const OrtValue, out: *mut usize) {
            *out = get(value)?.form.bytes();
        }
        fn GetTensorMemoryInfo(_: *const OrtValue, out: *mut *const OrtMemoryInfo) {
            *out = memory::host();
        }
        fn TensorAt(value: *mut OrtValue, index: *const i64, rank: usize, out: *mut *mut c_void) {
            let (tensor, index) = (get(value)?, ffi::items(index, rank));
            let axes = index.iter().zip(&tensor.dims);
            if rank != tensor.dims.len() || !axes.clone().all(|(at, &size)| (0..size).contains(at)) {
                return Err(Failure::invalid(format!("{index:?} is outside {}", tensor.form)));
            }
            let flat = axes.fold(0, |flat, (at, size)| flat * size + at) as usize;
            *out = tensor.data.add(flat * tensor.form.dtype.size()).cast();
        }
        fn GetTensorElementTypeAndShapeDataReference(
            value: *const OrtValue, element: *mut ONNXTensorElementDataType, dims: *mut *const i64,
            rank: *mut usize,
        ) {
            let tensor = get(value)?;
            *element = types::element(tensor.form.dtype);
            (*dims, *rank) = (tensor.dims.as_ptr(), tensor.dims.len());
        }
        fn GetTensorTypeAndShape(value: *const OrtValue, out: *mut *mut OrtTensorTypeAndShapeInfo) {
            *out = give(TensorType::of_tensor(get(value)?));
        }
        fn GetTypeInfo(value: *const OrtValue, out: *mut *mut OrtTypeInfo) {
            *out = give(TensorType::of_tensor(get(value)?));
        }

        fn CreateTensorTypeAndShapeInfo(out: *mut *mut OrtTensorTypeAndShapeInfo) {
            let element = ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
            *out = give(TensorType { element, dims: None });
        }
        fn SetTensorElementType(info: *mut OrtTensorTypeAndShapeInfo, element: ONNXTensorElementDataType) {
            get_mut(info)?.element = element;
        }
        fn SetDimensions(info: *mut OrtTensorTypeAndShapeInfo, sizes: *const i64, rank: usize) {
            get_mut(info)?.dims = Some(unnamed(ffi::items(sizes, rank)));
        }
        fn SetSymbolicDimensions(info: *mut OrtTensorTypeAndShapeInfo, names: *mut *const c_char, count: usize) {
            let dims = get_mut(info)?.dims.iter_mut().flatten().zip(ffi::items(names, count));
            dims.for_each(|(dim, &name)| dim.1 = ffi::c_string(&ffi::text(name)));
        }
        fn GetOnnxTypeFromTypeInfo(_: *const OrtTypeInfo, out: *mut ONNXType) {
            *out = ONNXType::ONNX_TYPE_TENSOR;
        }
        fn CastTypeInfoToTensorInfo(info: *const OrtTypeInfo, out: *mut *const OrtTensorTypeAndShapeInfo) {
            *out = info.cast();
        }
        fn GetTensorElementType(info: *const OrtTensorTypeAndShapeInfo, out: *mut ONNXTensorElementDataType) {
            *out = get(info)?.element;
        }
        fn GetDimensionsCount(info: *const OrtTensorTypeAndShapeInfo, out: *mut usize) {
            *out = get(info)?.dims().len();
        }
        fn GetDimensions(info: *const OrtTensorTypeAndShapeInfo, out: *mut i64, room: usize) {
            let dims = get(info)?.dims().iter().take(room).enumerate();
            dims.for_each(|(axis, dim)| out.add(axis).write(dim.0));
        }
        fn GetSymbolicDimensions(info: *const OrtTensorTypeAndShapeInfo, out: *mut *const c_char, room: usize) {
            let dims = get(info)?.dims().iter().take(room).enumerate();
            dims.for_each(|(axis, dim)| out.add(axis).write(dim.1.as_ptr()));
        }
        fn GetTensorShapeElementCount(info: *const OrtTensorTypeAndShapeInfo, out: *mut usize) {
            let times = |all: usize, dim: &(i64, _)| all.checked_mul(dim.0.try_into().ok()?);
            *out = get(info)?.dims().iter().try_fold(1, times).unwrap_or(usize::MAX);
        }
    }
}
