//! Fences, and the pool that recycles them.

use std::sync::Arc;
use std::time::Duration;

use ash::vk;

use super::{Device, failed};
use crate::Result;

/// Signalled when one submission has finished.
pub(crate) struct Fence {
    device: Arc<Device>,
    pub(super) raw: vk::Fence,
}

impl Fence {
    pub fn is_signalled(&self) -> Result<bool> {
        #[cfg(test)]
        if self.device.faults.late_fences.load(std::sync::atomic::Ordering::Relaxed) {
            return Ok(false);
        }
        // SAFETY: the fence is alive.
        unsafe { self.device.raw.get_fence_status(self.raw) }.map_err(failed("vkGetFenceStatus"))
    }

    /// Waits for a fence that was submitted. On a lost device this returns too.
    pub fn wait(&self) -> Result<()> {
        #[cfg(test)]
        self.device.faults.fence_waits.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.wait_for(u64::MAX).map_err(failed("vkWaitForFences"))
    }

    /// Sleeps until a fence that was submitted signals, or `timeout` has passed.
    pub fn sleep(&self, timeout: Duration) -> Result<()> {
        let failed = failed("vkWaitForFences");
        #[cfg(test)]
        self.device.faults.at(super::faults::Site::FenceSleep).map_err(&failed)?;
        match self.wait_for(u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX)) {
            Ok(()) | Err(vk::Result::TIMEOUT) => Ok(()),
            Err(result) => Err(failed(result)),
        }
    }

    fn wait_for(&self, nanos: u64) -> Result<(), vk::Result> {
        // SAFETY: the fence is alive, and its pool resets none that is borrowed.
        unsafe { self.device.raw.wait_for_fences(&[self.raw], true, nanos) }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: by the module's contract its submission has finished.
        unsafe { self.device.raw.destroy_fence(self.raw, None) };
    }
}

/// Hands out unsignalled fences, making one when none is free.
pub(crate) struct FencePool {
    device: Arc<Device>,
    free: Vec<Fence>,
}

impl FencePool {
    pub fn new(device: &Arc<Device>) -> Self {
        Self { device: device.clone(), free: Vec::new() }
    }

    pub fn take(&mut self) -> Result<Fence> {
        if let Some(fence) = self.free.pop() {
            return Ok(fence);
        }
        // SAFETY: the device is alive.
        let raw = unsafe { self.device.raw.create_fence(&Default::default(), None) };
        Ok(Fence { device: self.device.clone(), raw: raw.map_err(failed("vkCreateFence"))? })
    }

    /// Takes back a fence that has signalled, unless a sleeper still has it.
    pub fn recycle(&mut self, fence: Arc<Fence>) -> Result<()> {
        let Some(fence) = Arc::into_inner(fence) else { return Ok(()) };
        // SAFETY: the fence is ours alone, and its submission has finished.
        unsafe { self.device.raw.reset_fences(&[fence.raw]) }.map_err(failed("vkResetFences"))?;
        self.free.push(fence);
        Ok(())
    }
}
