//! The backend's type.

use std::marker::PhantomData;

use burn_backend::ops::{
    QTensorOps, TransactionOps, TransactionPrimitive, TransactionPrimitiveData,
};
use burn_backend::{
    Backend, BackendTypes, DType, DTypeUsage, DTypeUsageSet, Element, ExecutionError, TensorData,
};

use crate::{VkilnDevice, VkilnQuantized, VkilnTensor, dtype};

/// The backend. `F` is `f32`, `f16` or `bf16`, and `I` is `i32` or `i64`.
///
/// Burn fixes a device's default types when it is first used, so give each device one `F` and `I`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vkiln<F = f32, I = i32>(PhantomData<(F, I)>);

impl<F: Element, I: Element> BackendTypes for Vkiln<F, I> {
    type Device = VkilnDevice;
    type FloatTensorPrimitive = VkilnTensor;
    type FloatElem = F;
    type IntTensorPrimitive = VkilnTensor;
    type IntElem = I;
    type BoolTensorPrimitive = VkilnTensor;
    type BoolElem = bool;
    type QuantizedTensorPrimitive = VkilnQuantized;
}

impl<F: Element, I: Element> Backend for Vkiln<F, I> {
    fn name(device: &VkilnDevice) -> String {
        match device.context() {
            Ok(context) => format!("vkiln<{}>", context.adapter().name()),
            Err(_) => "vkiln".into(),
        }
    }

    fn seed(device: &VkilnDevice, seed: u64) {
        device.seed(seed);
    }

    fn sync(device: &VkilnDevice) -> Result<(), ExecutionError> {
        device.synchronize().map_err(execution_error)
    }

    fn memory_cleanup(device: &VkilnDevice) {
        if let Err(error) = device.context().and_then(|context| context.release_cache()) {
            device.report(&error);
        }
    }

    fn dtype_usage(device: &VkilnDevice, dtype: DType) -> DTypeUsageSet {
        let has_matrices = |context: vkiln::Context| {
            context.features().contains(vkiln::Features::COOPERATIVE_MATRIX)
        };
        match (dtype, dtype::stored(dtype)) {
            (DType::QFloat(scheme), _) if VkilnQuantized::check(&scheme).is_ok() => {
                DTypeUsage::general()
            }
            (DType::F16, _) if device.context().is_ok_and(has_matrices) => DTypeUsageSet::all(),
            (_, Ok(_)) => DTypeUsage::general(),
            (_, Err(_)) => DTypeUsageSet::empty(),
        }
    }

    fn device_count(type_id: u16) -> usize {
        VkilnDevice::count(type_id)
    }
}

pub(crate) fn execution_error(error: vkiln::Error) -> ExecutionError {
    ExecutionError::WithContext { reason: error.to_string() }
}

async fn all_of(
    reads: Vec<impl Future<Output = Result<TensorData, ExecutionError>>>,
) -> Result<Vec<TensorData>, ExecutionError> {
    let mut all = Vec::with_capacity(reads.len());
    for read in reads {
        all.push(read.await?);
    }
    Ok(all)
}

impl<F: Element, I: Element> TransactionOps<Self> for Vkiln<F, I> {
    /// Starts all copies before it waits for the first.
    fn tr_execute(
        reads: TransactionPrimitive<Self>,
    ) -> impl Future<Output = Result<TransactionPrimitiveData, ExecutionError>> + Send {
        let [floats, ints, bools] = [reads.read_floats, reads.read_ints, reads.read_bools]
            .map(|tensors| Vec::from_iter(tensors.into_iter().map(VkilnTensor::into_data)));
        let quantized = Vec::from_iter(reads.read_qfloats.into_iter().map(Self::q_into_data));
        async {
            Ok(TransactionPrimitiveData {
                read_floats: all_of(floats).await?,
                read_qfloats: all_of(quantized).await?,
                read_ints: all_of(ints).await?,
                read_bools: all_of(bools).await?,
            })
        }
    }
}
