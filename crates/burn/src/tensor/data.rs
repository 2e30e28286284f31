//! To and from the host, and between devices.

use std::pin::Pin;

use burn_backend::{BoolStore, DType, ExecutionError, TensorData, TensorMetadata, bf16, f16};
use vkiln::{Element, Result, Tensor};

use super::VkilnTensor;
use crate::VkilnDevice;
use crate::backend::execution_error;
use crate::dtype;

type Reading = Pin<Box<dyn Future<Output = Result<TensorData>> + Send>>;

/// How the host holds elements of `dtype`. Burn has booleans of four bytes too.
fn on_host(dtype: DType) -> Result<vkiln::DType> {
    match dtype {
        DType::Bool(BoolStore::U8) => Ok(vkiln::DType::U8),
        DType::Bool(BoolStore::U32) => Ok(vkiln::DType::U32),
        _ => dtype::stored(dtype),
    }
}

/// Items of their own type, since Burn needs their alignment.
fn read<T: Element + burn_backend::Element>(tensor: &Tensor) -> Result<Reading> {
    let (items, shape) = (tensor.to_vec_async::<T>()?, tensor.shape().to_vec());
    Ok(Box::pin(async { Ok(TensorData::new(items.await?, shape)) }))
}

impl VkilnTensor {
    pub(crate) fn from_data(data: TensorData, device: &VkilnDevice) -> Self {
        Self::make(device, data.dtype, data.shape.clone(), |context, shape, _| {
            Tensor::from_bytes(context, data.as_bytes(), shape, on_host(data.dtype)?)
        })
    }

    /// The copy starts now, and not when the future is first polled.
    pub(crate) fn into_data(
        self,
    ) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send {
        use vkiln::DType::*;
        let dtype = self.dtype();
        let reading =
            self.tensor().and_then(|x| x.cast(on_host(dtype)?)).and_then(|x| match x.dtype() {
                F16 => read::<f16>(&x),
                BF16 => read::<bf16>(&x),
                I64 => read::<i64>(&x),
                I32 => read::<i32>(&x),
                U32 => read::<u32>(&x),
                I8 => read::<i8>(&x),
                U8 => read::<u8>(&x),
                Bool => read::<bool>(&x),
                _ => read::<f32>(&x),
            });
        async move {
            let data = reading.map_err(execution_error)?.await.map_err(execution_error)?;
            Ok(TensorData { dtype, ..data })
        }
    }

    pub(crate) fn moved_to(self, device: &VkilnDevice) -> Self {
        if self.device() == device {
            return self;
        }
        Self::make(device, self.dtype(), self.shape(), |context, _, _| {
            self.tensor()?.to_context(context)
        })
    }
}
