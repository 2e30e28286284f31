//! Tensors on the host: weights, attributes, and the results of shape arithmetic.

use std::fmt;
use std::sync::Arc;

use half::{bf16, f16};

use super::bytes::Bytes;
use crate::runtime::transfer;
use crate::tensor::{DType, Dims, check_shape};
use crate::{Context, Error, Result, Tensor};

const NAME: &str = "a constant";

/// Elements in row-major order and the host's byte order. Clones share them.
#[derive(Clone, PartialEq)]
pub(crate) struct Array {
    dtype: DType,
    shape: Dims,
    bytes: Arc<Bytes>,
}

impl Array {
    pub fn new(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        Self::sharing(dtype, shape, Arc::new(bytes.into()))
    }

    pub fn sharing(dtype: DType, shape: &[usize], bytes: Arc<Bytes>) -> Result<Self> {
        Self { dtype, shape: Dims::new(), bytes }.reshaped(shape)
    }

    /// Floats are rounded to `dtype`, and truncated if it is an integer type.
    pub fn from_floats(
        dtype: DType,
        shape: &[usize],
        items: impl IntoIterator<Item = f64>,
    ) -> Result<Self> {
        let mut bytes = Vec::new();
        for item in items {
            match dtype {
                DType::F32 => bytes.extend((item as f32).to_ne_bytes()),
                DType::F16 => bytes.extend(f16::from_f64(item).to_ne_bytes()),
                DType::BF16 => bytes.extend(bf16::from_f64(item).to_ne_bytes()),
                DType::Bool => bytes.push((item != 0.0).into()),
                _ => push_integer(&mut bytes, dtype, item as i64),
            }
        }
        Self::new(dtype, shape, bytes)
    }

    /// Integers wrap if `dtype` is narrower.
    pub fn from_ints(
        dtype: DType,
        shape: &[usize],
        items: impl IntoIterator<Item = i64>,
    ) -> Result<Self> {
        if dtype.is_float() {
            return Self::from_floats(dtype, shape, items.into_iter().map(|item| item as f64));
        }
        let mut bytes = Vec::new();
        items.into_iter().for_each(|item| push_integer(&mut bytes, dtype, item));
        Self::new(dtype, shape, bytes)
    }

    /// Waits for the tensor.
    pub fn download(tensor: &Tensor) -> Result<Self> {
        let dense = tensor.contiguous()?;
        let bytes = Bytes::try_zeroed(dense.span().len);
        let mut bytes = bytes.map_err(|error| Error::driver("allocating host memory", error))?;
        transfer::download(dense.span(), &mut bytes)?;
        Self::sharing(tensor.dtype(), tensor.shape(), Arc::new(bytes))
    }

    pub fn upload(&self, context: &Context) -> Result<Tensor> {
        Tensor::from_bytes(context, &self.bytes, &self.shape, self.dtype)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// The same elements under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        check_shape(shape).map_err(|reason| Error::unsupported(NAME, reason))?;
        let (wanted, found) =
            (shape.iter().product::<usize>() * self.dtype.size(), self.bytes.len());
        if wanted != found {
            let reason =
                format!("{}{shape:?} takes {wanted} bytes, and there are {found}", self.dtype);
            return Err(Error::invalid(NAME, reason));
        }
        Ok(Self { shape: shape.into(), ..self.clone() })
    }

    fn raw<T: bytemuck::Pod>(&self, index: usize) -> T {
        bytemuck::pod_read_unaligned(&self.bytes[index * size_of::<T>()..][..size_of::<T>()])
    }

    /// An element as an integer. Floats truncate.
    pub fn int(&self, index: usize) -> i64 {
        match self.dtype {
            DType::I64 => self.raw(index),
            DType::I32 => self.raw::<i32>(index).into(),
            DType::U32 => self.raw::<u32>(index).into(),
            DType::I8 => self.raw::<i8>(index).into(),
            DType::U8 => self.raw::<u8>(index).into(),
            DType::Bool => (self.raw::<u8>(index) != 0).into(),
            DType::F32 | DType::F16 | DType::BF16 => self.float(index) as i64,
        }
    }

    pub fn float(&self, index: usize) -> f64 {
        match self.dtype {
            DType::F32 => self.raw::<f32>(index).into(),
            DType::F16 => self.raw::<f16>(index).into(),
            DType::BF16 => self.raw::<bf16>(index).into(),
            _ => self.int(index) as f64,
        }
    }

    pub fn ints(&self) -> impl ExactSizeIterator<Item = i64> + '_ {
        (0..self.len()).map(|index| self.int(index))
    }

    pub fn floats(&self) -> impl ExactSizeIterator<Item = f64> + '_ {
        (0..self.len()).map(|index| self.float(index))
    }

    /// The element, if there is just one.
    pub fn single(&self) -> Option<f64> {
        (self.len() == 1).then(|| self.float(0))
    }

    /// Floats as another float type. They are rounded, and may overflow.
    pub fn converted(&self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self.clone();
        }
        let (mut bytes, mut end) = (Bytes::zeroed(self.len() * dtype.size()), 0);
        let target = &mut *bytes;
        let mut push = |item: &[u8]| {
            target[end..end + item.len()].copy_from_slice(item);
            end += item.len();
        };
        self.for_each_f32(|item| match dtype {
            DType::F16 => push(&f16::from_f32(item).to_ne_bytes()),
            DType::BF16 => push(&bf16::from_f32(item).to_ne_bytes()),
            _ => push(&item.to_ne_bytes()),
        });
        Self { dtype, shape: self.shape.clone(), bytes: Arc::new(bytes) }
    }

    /// The greatest magnitude among the finite elements, and the root mean square of those that
    /// are not zero.
    pub fn finite_magnitudes(&self) -> (f64, f64) {
        let (mut peak, mut squares, mut count) = (0.0f32, 0.0, 0usize);
        self.for_each_f32(|item| {
            if item.is_finite() {
                peak = peak.max(item.abs());
                squares += f64::from(item) * f64::from(item);
                count += usize::from(item != 0.0);
            }
        });
        (peak.into(), (squares / count.max(1) as f64).sqrt())
    }

    /// Weights go through this, so the type is looked at once.
    fn for_each_f32(&self, mut visit: impl FnMut(f32)) {
        match self.dtype {
            DType::F32 => {
                self.bytes.as_chunks().0.iter().for_each(|&item| visit(f32::from_ne_bytes(item)))
            }
            _ => self.floats().for_each(|item| visit(item as f32)),
        }
    }
}

/// Turns little-endian elements into the host's order, or back.
pub(crate) fn swap_little_endian(bytes: &mut [u8], dtype: DType) {
    if cfg!(target_endian = "big") {
        bytes.chunks_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
}

fn push_integer(bytes: &mut Vec<u8>, dtype: DType, item: i64) {
    match dtype.size() {
        8 => bytes.extend(item.to_ne_bytes()),
        4 => bytes.extend((item as u32).to_ne_bytes()),
        _ => bytes.push(if dtype == DType::Bool { (item != 0).into() } else { item as u8 }),
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array<{}>{:?}", self.dtype, self.shape())
    }
}
