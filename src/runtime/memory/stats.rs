//! What the allocator holds.

use std::sync::atomic::Ordering::Relaxed;

use crate::Result;
use crate::runtime::Context;

/// A Context's memory at one moment. Sizes are in bytes, rounded up to whole blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Device memory in live buffers, tensors and images.
    pub in_use: u64,
    /// Device memory that is free and kept for reuse.
    pub cached: u64,
    /// The most that `in_use` and `cached` have been together.
    pub peak: u64,
    /// The most that they may be together.
    pub limit: u64,
    /// Host memory in pinned and staging buffers, live or cached.
    pub host: u64,
    /// How many buffers and images the driver has been asked for. A steady loop leaves it
    /// unchanged.
    pub driver_allocations: u64,
    /// The live `VkDeviceMemory` objects, from which all of the above is cut.
    pub driver_blocks: usize,
    /// The size of those objects together.
    pub driver_bytes: u64,
}

impl Context {
    /// What this Context's allocator holds.
    pub fn memory_stats(&self) -> MemoryStats {
        let (core, memory) = (self.core(), &self.core().memory);
        let (driver_blocks, driver_bytes) = memory.allocator().blocks();
        MemoryStats {
            in_use: memory.in_use(core),
            cached: memory.cached(core),
            peak: memory.peak_device_bytes.load(Relaxed),
            limit: memory.limit,
            host: memory.host.held.load(Relaxed),
            driver_allocations: memory.allocator().requests(),
            driver_blocks,
            driver_bytes,
        }
    }

    /// The bytes up to the limit that are not in use. Other programs may hold some of them.
    #[cfg(feature = "jpeg")]
    pub(crate) fn spare_memory(&self) -> u64 {
        let memory = &self.core().memory;
        memory.limit.saturating_sub(memory.in_use(self.core()))
    }

    /// Has cached memory go back to the driver as the work that last used it finishes.
    #[cfg(feature = "engine")]
    pub(crate) fn trim_cache(&self) {
        self.core().memory.trim(self.core());
    }

    /// Gives cached memory back to the driver, waiting for the work that last used it.
    ///
    /// An allocation that does not fit does this by itself. After this call, the cache's budget no
    /// longer counts earlier peaks of live memory.
    pub fn release_cache(&self) -> Result<()> {
        let memory = &self.core().memory;
        memory.device.forget_peak();
        memory.host.forget_peak();
        memory.release(self.core())
    }
}
