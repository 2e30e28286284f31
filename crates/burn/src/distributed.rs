//! Burn's data-parallel training, with a thread for each device.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{Arc, Barrier};

use burn_backend::distributed::{
    self, CollectiveTensor, DistributedBackend, DistributedConfig, DistributedParams,
    ReduceOperation, TensorRef,
};
use burn_backend::{DeviceId, Element};
use parking_lot::Mutex;

use crate::{Vkiln, VkilnDevice, VkilnTensor};

/// For each backend whose server runs, where its replicas meet after a backward pass.
///
/// Burn's server forgets all registrations when the last replica ends a pass, also those for the next pass.
/// A replica that had gone ahead would then wait for ever.
static PASS_ENDS: Mutex<BTreeMap<TypeId, Arc<Barrier>>> = Mutex::new(BTreeMap::new());

impl<F: Element, I: Element> DistributedBackend for Vkiln<F, I> {
    fn start_communication_server(devices: &[VkilnDevice], config: DistributedConfig) {
        let mut ends = PASS_ENDS.lock();
        ends.entry(TypeId::of::<Self>()).or_insert_with(|| Barrier::new(devices.len()).into());
        distributed::start_distributed_sync_server::<Self>(devices, config);
    }

    fn close_communication_server(_: &VkilnDevice) {
        let mut ends = PASS_ENDS.lock();
        ends.remove(&TypeId::of::<Self>());
        distributed::close_distributed_sync_server::<Self>();
    }

    #[expect(unsafe_code)]
    fn submit_gradient_sync(gradient: TensorRef<Self>, parameter: DistributedParams) {
        let Some(client) = distributed::get_distributed_sync_client::<Self>() else { return };
        // SAFETY: Burn's backward pass lends the gradient until it ends, for the server to replace it
        // through this pointer. The server does not have it yet.
        let place = unsafe { &mut *gradient.0 };
        *place = place.clone().submitted();
        client.submit_gradient_sync(gradient, parameter);
    }

    fn submit_sync_collective(device: &VkilnDevice) {
        let end = PASS_ENDS.lock().get(&TypeId::of::<Self>()).cloned();
        if let Some(client) = distributed::get_distributed_sync_client::<Self>() {
            client.submit_sync_collective(device.clone());
        }
        if let Some(end) = end {
            end.wait();
        }
    }

    fn all_reduce(
        tensor: VkilnTensor,
        operation: ReduceOperation,
        devices: Vec<DeviceId>,
    ) -> CollectiveTensor<Self> {
        CollectiveTensor::new(tensor.all_reduce(operation, devices))
    }

    /// Each result waits for the other devices when it is first needed.
    fn sync_collective(_: &VkilnDevice) {}
}
