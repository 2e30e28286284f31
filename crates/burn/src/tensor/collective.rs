//! The tensor that an all-reduce will give.

use std::time::Duration;

use burn_backend::distributed::ReduceOperation;
use burn_backend::{Device, DeviceId, TensorMetadata};
use vkiln::Error;

use super::{State, VkilnTensor};
use crate::all_reduce::AllReduce;

/// How long a result waits for the other devices.
pub(super) const TIMEOUT: Duration = Duration::from_secs(600);

impl VkilnTensor {
    pub(crate) fn all_reduce(self, operation: ReduceOperation, devices: Vec<DeviceId>) -> Self {
        let (device, dtype, shape) = (self.device().clone(), self.dtype(), self.shape());
        let value = if self.0.is_exposed { self.into_exclusive() } else { self.tensor() };
        match AllReduce::join(device.to_id(), devices, (value, operation == ReduceOperation::Mean))
        {
            Some((all, rank)) => Self::with_state(&device, dtype, shape, State::Reduced(all, rank)),
            None => {
                let error = format!("all_reduce: the tensor's {device:?} is not among the devices");
                Self::new(&device, dtype, shape, Err(Error::other(error)))
            }
        }
    }
}
