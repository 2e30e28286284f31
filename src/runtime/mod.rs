//! The Context and what it runs: memory, kernels, ordering and profiling.

mod batches;
mod buffer;
mod cleanup;
mod config;
mod context;
mod core;
mod global;
mod hazard;
mod health;
mod image;
#[cfg(test)]
pub(crate) mod journal;
mod kernel;
mod lane;
mod memory;
mod operation;
mod params;
mod pinned;
mod profile;
mod recording;
mod spirv;
mod timeline;
pub(crate) mod transfer;

pub use buffer::Buffer;
pub(crate) use buffer::bounds;
pub use config::ContextConfig;
pub use context::Context;
pub use global::{available, context};
pub use image::{Image, Sampler};
pub(crate) use kernel::{Arg, Argument, Grid, kernels, sealed};
pub use kernel::{Constant, Dispatch, Kernel, KernelBuilder, Resource};
pub use memory::MemoryStats;
pub(crate) use memory::{Span, Storage};
pub(crate) use operation::WORK_PER_BYTE;
pub use params::Params;
pub use pinned::PinnedBuffer;
pub use profile::{KernelTotal, LabelGuard, Profile, ProfileEntry, label};
