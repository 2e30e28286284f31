//! Quantised tensors: integers of 8 or 4 bits, and a scale for all or for each block.
//!
//! A block is a run of elements in row-major order, as in Burn's calibration.

mod storage;

use burn_backend::quantization::{QuantLevel, QuantScheme, QuantStore, QuantValue, QuantizedBytes};
use burn_backend::{
    DType, ExecutionError, FloatDType, QTensorPrimitive, Shape, TensorData, TensorMetadata,
};
use storage::Stored;
use vkiln::DType::{F32, I8};
use vkiln::{Axes, Error, PackedWeights, Result, Tensor};

use super::{State, VkilnTensor};
use crate::VkilnDevice;

/// The primitive of quantised tensors.
#[derive(Clone, Debug)]
pub struct VkilnQuantized {
    stored: Stored,
    /// How the stored axes are permuted. Before those, `shape` may have more of one element.
    axes: Vec<usize>,
    shape: Shape,
    scheme: QuantScheme,
}

/// The blocks of a tensor, and the elements of each.
fn blocks(scheme: &QuantScheme, shape: &Shape) -> Result<[usize; 2]> {
    VkilnQuantized::check(scheme)?;
    let len = shape.num_elements();
    match scheme.level {
        QuantLevel::Tensor => Ok([1, len]),
        QuantLevel::Block(size) => match size.num_elements() {
            size if size > 0 && len.is_multiple_of(size) => Ok([len / size, size]),
            size => Err(Error::other(format!("quantize: {shape} is no whole blocks of {size}"))),
        },
    }
}

fn unpack(data: TensorData, scheme: QuantScheme) -> Result<(Vec<i8>, Vec<f32>)> {
    let (len, [count, _]) = (data.num_elements(), blocks(&scheme, &data.shape)?);
    let value_bytes = match scheme.store {
        QuantStore::PackedU32(0) if scheme.value.size_bits() < 8 => {
            4 * (len * scheme.value.size_bits()).div_ceil(32)
        }
        QuantStore::Native | QuantStore::PackedU32(0) => len,
        store => return Err(Error::other(format!("from_data: {store:?} is not supported"))),
    };
    let Some(scales) = data
        .bytes
        .get(value_bytes..)
        .and_then(|rest| rest.get(rest.len().checked_sub(4 * count)?..))
    else {
        let (bytes, shape) = (data.bytes.len(), &data.shape);
        return Err(Error::other(format!("from_data: {bytes} bytes are too few for {shape}")));
    };
    // Without whatever pads the values.
    let bytes = burn_backend::Bytes::from_bytes_vec([&data.bytes[..value_bytes], scales].concat());
    let (values, parameters) = QuantizedBytes { bytes, scheme, num_elements: len }.into_vec_i8();
    Ok((values, parameters.scales))
}

impl VkilnQuantized {
    pub(crate) fn check(scheme: &QuantScheme) -> Result<()> {
        use QuantValue::*;
        match scheme.value {
            Q8F | Q8S | Q4F | Q4S | Q2F | Q2S => Ok(()),
            other => {
                Err(Error::other(format!("vkiln quantises to integers, and not to {other:?}")))
            }
        }
    }

    fn new(values: VkilnTensor, scales: VkilnTensor, scheme: &QuantScheme) -> Self {
        let (axes, shape) = (Vec::from_iter(0..values.rank()), values.shape());
        let scheme = scheme.with_store(QuantStore::Native);
        Self { stored: Stored::new(values, scales, &scheme), axes, shape, scheme }
    }

    /// A tensor of the stored shape, arranged as this one is.
    fn arranged(&self, stored: VkilnTensor) -> VkilnTensor {
        if self.axes.is_sorted() { stored } else { stored.permute(&self.axes) }
            .reshape(self.shape())
    }

    /// The values, the scales and their scheme. Permuted blocks are no runs, so each value then gets its
    /// own scale, and none changes.
    fn parts(&self) -> (VkilnTensor, VkilnTensor, QuantScheme) {
        let ((values, scales), shape) = (self.stored.parts(), &self.stored.shape);
        if self.axes.is_sorted() || self.scheme.level == QuantLevel::Tensor {
            return (self.arranged(values), scales, self.scheme);
        }
        let each = scales.derive(shape.clone(), |x| {
            x.broadcast_to(blocks(&self.scheme, shape)?)?.reshape(&shape[..])
        });
        let scales = self.arranged(each).reshape([shape.num_elements(), 1].into());
        (self.arranged(values), scales, self.scheme.with_level(QuantLevel::block([1])))
    }

    /// Its last two axes as the right side of a matmul, if it is stored so.
    fn weights(&self) -> Option<Result<PackedWeights>> {
        self.stored.weights(!self.axes.is_sorted())
    }

    pub(crate) fn from_data(data: TensorData, device: &VkilnDevice) -> Self {
        let shape = data.shape.clone();
        let (scheme, parts) = match data.dtype {
            DType::QFloat(scheme) => (scheme, unpack(data, scheme)),
            other => {
                let reason = format!("from_data: {} is not quantised", other.name());
                (Self::default_scheme(), Err(Error::other(reason)))
            }
        };
        let parts = || parts.as_ref().map_err(Error::clone);
        let values = VkilnTensor::make(device, DType::I8, shape, |context, shape, _| {
            Tensor::from_slice(context, &parts()?.0, shape)
        });
        let scales = VkilnTensor::make(device, DType::F32, [1, 1].into(), |context, _, _| {
            Tensor::from_slice(context, &parts()?.1, [parts()?.1.len(), 1])
        });
        Self::new(values, scales, &scheme)
    }

    pub(crate) fn into_data(
        self,
    ) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send {
        let (values, scales, scheme) = self.parts();
        let (values, scales) = (values.into_data(), scales.into_data());
        async move {
            let (values, scales) = (values.await?, Vec::from_iter(scales.await?.iter::<f32>()));
            let bytes = Vec::from_iter(values.iter::<i8>());
            Ok(TensorData::quantized(bytes, values.shape, scheme, &scales))
        }
    }

    pub(crate) fn quantize(tensor: VkilnTensor, scheme: &QuantScheme, scales: VkilnTensor) -> Self {
        let (blocks, (low, high)) = (blocks(scheme, &tensor.shape()), scheme.value.range());
        let scales = scales.derive_as(DType::F32, [1, 1], |scales| {
            // A block of zeros has a scale of 0.
            scales
                .reshape([blocks.clone()?[0], 1])?
                .expr()
                .cast(F32)
                .maximum(f32::MIN_POSITIVE)
                .eval()
        });
        let values = tensor.derive_as(DType::I8, tensor.shape(), |x| {
            let exact = x.reshape(blocks?)?.expr().cast(F32).div(scales.tensor()?);
            // Halves go away from zero.
            let rounded = exact.trunc() + ((&exact - exact.trunc()) * 2.0).trunc();
            let value = exact.abs().gt(high - low).select(&exact, rounded).clamp(low, high);
            value.cast(I8).eval()?.reshape(x.shape())
        });
        Self::new(values, scales, scheme)
    }

    /// With the scales at which each block's largest element just fits.
    pub(crate) fn fitted(tensor: VkilnTensor, scheme: &QuantScheme) -> Self {
        let (low, high) = scheme.value.range();
        let scales = tensor.derive_as(DType::F32, [1, 1], |x| {
            let largest = x.reshape(blocks(scheme, &tensor.shape())?)?.abs()?.max(Axes::keep(1))?;
            largest.expr().cast(F32).mul(2.0).div(high - low).eval()
        });
        Self::quantize(tensor, scheme, scales)
    }

    /// Packed weights stay as they are until something other than a matmul needs their floats.
    pub(crate) fn dequantize(self, dtype: FloatDType) -> VkilnTensor {
        if self.weights().is_none() || crate::dtype::stored(dtype.into()).is_err() {
            return self.floats(dtype.into());
        }
        let (device, shape) = (self.device().clone(), self.shape());
        VkilnTensor::with_state(&device, dtype.into(), shape, State::Dequantized(Box::new(self)))
    }

    pub(super) fn floats(&self, dtype: DType) -> VkilnTensor {
        let (values, scales) = self.stored.parts();
        self.arranged(values.derive_as(dtype, values.shape(), |x| {
            let blocks = x.reshape(blocks(&self.scheme, &values.shape())?)?;
            let exact = blocks.expr().cast(F32).mul(scales.tensor()?);
            exact.cast(crate::dtype::stored(dtype)?).eval()?.reshape(x.shape())
        }))
    }

    pub(crate) fn device(&self) -> &VkilnDevice {
        &self.stored.device
    }

    pub(crate) fn moved_to(self, device: &VkilnDevice) -> Self {
        if self.device() == device {
            return self;
        }
        let (values, scales) = self.stored.parts();
        Self {
            stored: Stored::new(values.moved_to(device), scales.moved_to(device), &self.scheme),
            ..self
        }
    }

    /// Blocks stay the same runs of elements.
    pub(crate) fn reshape(self, shape: Shape) -> Self {
        let own = &self.shape[self.shape.len() - self.axes.len()..];
        if shape.strip_suffix(own).is_some_and(|added| added.iter().all(|&size| size == 1)) {
            return Self { shape, ..self };
        }
        let (values, scales, scheme) = self.parts();
        Self::new(values.reshape(shape), scales, &scheme)
    }

    /// Moves nothing, and changes no value.
    pub(crate) fn permute(self, axes: &[usize]) -> Self {
        let (rank, added) = (self.shape.len(), self.shape.len() - self.axes.len());
        if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
            return self.rearranged(|x| x.permute(axes));
        } else if axes[added..].iter().any(|&axis| axis < added) {
            let (values, scales, scheme) = self.parts();
            return Self::new(values, scales, &scheme).permute(axes);
        }
        let shape = axes.iter().map(|&axis| self.shape[axis]).collect();
        Self {
            axes: axes[added..].iter().map(|&axis| self.axes[axis - added]).collect(),
            shape,
            ..self
        }
    }

    pub(crate) fn swap_dims(self, a: usize, b: usize) -> Self {
        let swapped = |axis| {
            if axis == a {
                b
            } else if axis == b {
                a
            } else {
                axis
            }
        };
        let axes = Vec::from_iter((0..self.shape.len()).map(swapped));
        self.permute(&axes)
    }

    /// Picks or moves elements. Blocks do not survive that, so those are quantised again.
    pub(crate) fn rearranged(self, operator: impl FnOnce(VkilnTensor) -> VkilnTensor) -> Self {
        let mut scheme = self.scheme;
        if scheme.level == QuantLevel::Tensor {
            let (values, scales, _) = self.parts();
            return Self::new(operator(values), scales, &scheme);
        }
        let result = operator(self.floats(DType::F32));
        if blocks(&scheme, &result.shape()).is_err() {
            scheme.level = QuantLevel::Tensor;
        }
        Self::fitted(result, &scheme)
    }
}

impl VkilnTensor {
    /// The quantised weights that this stands for, if its floats have not been needed.
    pub(crate) fn packed(&self) -> Option<Result<PackedWeights>> {
        if let State::Dequantized(source) = &*self.0.state.lock() { source.weights() } else { None }
    }
}

impl QTensorPrimitive for VkilnQuantized {
    fn scheme(&self) -> &QuantScheme {
        &self.scheme
    }

    fn default_scheme() -> QuantScheme {
        QuantScheme::default().with_store(QuantStore::Native)
    }
}

impl TensorMetadata for VkilnQuantized {
    fn dtype(&self) -> DType {
        DType::QFloat(self.scheme)
    }

    fn shape(&self) -> Shape {
        self.shape.clone()
    }
}
