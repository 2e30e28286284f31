//! The Context and what it runs: memory, kernels, ordering and profiling.

mod buffer;
mod config;
mod context;
mod core;
mod current;
mod event;
mod fault;
mod future;
mod global;
mod graph;
mod image;
pub mod interop;
mod kernel;
mod memory;
mod params;
mod pinned;
mod profile;
mod readback;
pub(crate) mod schedule;
mod spirv;
mod stream;

pub use buffer::Buffer;
pub(crate) use buffer::bounds;
pub use config::ContextConfig;
pub use context::Context;
pub use current::ScopeGuard;
pub use event::Event;
pub(crate) use fault::{checking_overflow, overflow_message};
pub use future::{DeviceValue, GpuFuture, Promise};
pub use global::{available, context};
#[cfg(feature = "engine")]
pub(crate) use graph::Capture;
pub use graph::Graph;
#[cfg(feature = "engine")]
pub(crate) use graph::PipelineSet;
pub(crate) use graph::REPLAY_WITH;
pub use image::{Image, Sampler};
pub(crate) use kernel::{AddressBlock, Arg, Argument, Grid, compiling_inline, kernels, sealed};
pub use kernel::{Constant, Dispatch, Kernel, KernelBuilder, Resource};
pub use memory::MemoryStats;
#[cfg(any(test, feature = "engine"))]
pub(crate) use memory::{Budget, with_budget};
pub(crate) use memory::{Span, Storage, transfer, without_budget};
pub use params::Params;
pub use pinned::PinnedBuffer;
pub use profile::{KernelTotal, LabelGuard, Profile, ProfileEntry, label};
pub use readback::Readback;
pub(crate) use schedule::operation::WORK_PER_BYTE;
pub use stream::{Stream, StreamKind};
