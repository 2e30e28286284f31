//! Kernels, built in or the user's, and the one launcher that dispatches them.

mod arg;
mod builtin;
mod caches;
mod compiler;
mod disk_cache;
mod dispatch;
#[cfg(feature = "shaderc")]
mod glsl;
mod grid;
mod indirect;
mod launch;
mod memo;
mod module;
mod pipelines;
mod subgroups;
mod tuned;
mod user;

pub use arg::Resource;
pub(crate) use arg::{AddressBlock, Arg, Argument, sealed};
pub(crate) use builtin::kernels;
pub(crate) use caches::Caches;
pub(crate) use compiler::compiling_inline;
pub use dispatch::Dispatch;
pub(crate) use grid::Grid;
pub(crate) use module::MAX_PUSH_BYTES;
pub(crate) use pipelines::{PipelineRef, RecentPipelines};
pub(crate) use tuned::TunedChoices;
pub use user::{Constant, Kernel, KernelBuilder};
