//! The tensor that an all-reduce will give.

use std::time::Duration;

use burn_backend::distributed::ReduceOperation;
use burn_backend::{Device, DeviceId, TensorMetadata};
use vkiln::{Error, Result, Tensor};

use super::{State, VkilnTensor};
use crate::all_reduce::{AllReduce, Group};

/// How long a result waits for the other devices.
pub(super) const TIMEOUT: Duration = Duration::from_secs(600);

impl VkilnTensor {
    /// The value, in memory that no code outside Burn writes.
    fn into_term(self) -> Result<Tensor> {
        if self.0.is_exposed { self.into_exclusive() } else { self.tensor() }
    }

    /// The same value, in a tensor that only Burn's gradient server will have.
    pub(crate) fn submitted(self) -> Self {
        let (device, dtype, shape) = (self.device().clone(), self.dtype(), self.shape());
        Self::with_state(&device, dtype, shape, State::Submitted(self.into_term()))
    }

    pub(crate) fn all_reduce(self, operation: ReduceOperation, devices: Vec<DeviceId>) -> Self {
        let (device, dtype, shape) = (self.device().clone(), self.dtype(), self.shape());
        let is_servers = matches!(*self.0.state.lock(), State::Submitted(_));
        let term = (self.into_term(), operation == ReduceOperation::Mean);
        match AllReduce::join(device.to_id(), Group { devices, is_servers }, term) {
            Some((all, rank)) => Self::with_state(&device, dtype, shape, State::Reduced(all, rank)),
            None => {
                let error = format!("all_reduce: the tensor's {device:?} is not among the devices");
                Self::new(&device, dtype, shape, Err(Error::other(error)))
            }
        }
    }
}
