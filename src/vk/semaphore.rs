//! Timeline semaphores.

use std::sync::Arc;
use std::time::Duration;

use ash::vk::{self, Handle};
use parking_lot::RwLock;

use super::{Device, failed};
use crate::Result;

/// The longest that a wait keeps the host's signals out.
const LOCKED_WAIT: Duration = Duration::from_millis(20);

/// The handle of a timeline semaphore that someone else keeps alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SemaphoreId(pub(super) vk::Semaphore);

impl SemaphoreId {
    pub fn from_handle(handle: u64) -> Self {
        Self(Handle::from_raw(handle))
    }

    pub fn handle(self) -> u64 {
        self.0.as_raw()
    }
}

/// A counter that the device raises as work finishes.
pub(crate) struct Semaphore {
    device: Arc<Device>,
    raw: vk::Semaphore,
}

impl Semaphore {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let mut timeline =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
        // SAFETY: timeline semaphores are part of the baseline.
        let raw = unsafe { device.raw.create_semaphore(&info, None) };
        Ok(Self { device: device.clone(), raw: raw.map_err(failed("vkCreateSemaphore"))? })
    }

    pub fn id(&self) -> SemaphoreId {
        SemaphoreId(self.raw)
    }

    pub fn value(&self) -> Result<u64> {
        let failed = failed("vkGetSemaphoreCounterValue");
        #[cfg(test)]
        self.device.faults.at(super::faults::Site::Poll).map_err(&failed)?;
        let _watching = self.device.host_signals.as_ref().map(RwLock::read);
        // SAFETY: the semaphore is alive.
        unsafe { self.device.raw.get_semaphore_counter_value(self.raw) }.map_err(failed)
    }

    /// Sleeps until the counter reaches `value`, and says whether it did. It may give up early.
    pub fn wait(&self, value: u64, timeout: Duration) -> Result<bool> {
        let (semaphores, values) = ([self.raw], [value]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        let watching = self.device.host_signals.as_ref().map(RwLock::read);
        let timeout = if watching.is_some() { timeout.min(LOCKED_WAIT) } else { timeout };
        let nanos = u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX);
        // SAFETY: the semaphore is alive.
        match unsafe { self.device.raw.wait_semaphores(&info, nanos) } {
            Ok(()) => Ok(true),
            Err(vk::Result::TIMEOUT) => Ok(false),
            Err(result) => Err(failed("vkWaitSemaphores")(result)),
        }
    }

    /// Raises the counter from the host, for a semaphore that no queue signals.
    pub fn signal(&self, value: u64) -> Result<()> {
        let info = vk::SemaphoreSignalInfo::default().semaphore(self.raw).value(value);
        let _signalling = self.device.host_signals.as_ref().map(RwLock::write);
        // SAFETY: the semaphore is alive, and callers signal rising values.
        unsafe { self.device.raw.signal_semaphore(&info) }.map_err(failed("vkSignalSemaphore"))
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        // SAFETY: by the module's contract no submitted work refers to it.
        unsafe { self.device.raw.destroy_semaphore(self.raw, None) };
    }
}
