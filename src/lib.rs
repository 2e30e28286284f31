//! A Vulkan compute runtime for ML frameworks: CUDA's way of working, on any GPU, with nothing to
//! install but a driver.
//!
//! ```
//! use vkiln::Tensor;
//!
//! let context = vkiln::context()?;
//! let a = Tensor::from_slice(&context, &[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
//! let b = a.matmul(&a.t()?)?.sub(10.0)?.relu()?;
//! assert_eq!(b.to_vec::<f32>()?, [0.0, 1.0, 1.0, 15.0]);
//! # Ok::<(), vkiln::Error>(())
//! ```
//!
//! Calls record work and return. vkiln batches it, places the barriers, and waits only where a
//! result is read.
//!
//! | To | Use |
//! |---|---|
//! | Pick a device | [`context()`], [`Adapter`], [`Context`], [`ContextConfig`] |
//! | Hold data | [`Buffer`], [`PinnedBuffer`], [`Image`], [`Tensor`] |
//! | Compute | the methods of [`Tensor`], fused as an [`Expr`], or your own shader as a [`Kernel`] |
//! | Multiply by quantised weights, and decode | [`PackedWeights`], [`Tensor::linear`], [`KvCache`], [`Rope`], [`Sampling`] |
//! | Overlap work and wait for it | [`Stream`], [`Event`], [`GpuFuture`], [`Readback`] |
//! | Record once and replay | [`Graph`] |
//! | Run an ONNX model | the module `engine` |
//! | Train and run a neural field | the module `field` |
//! | Encode images as JPEG | the module `jpeg` |
//! | Save a file whole or not at all | [`file`](mod@file) |
//! | Share a device with other Vulkan code | [`interop`] |
//! | See where time and memory go | [`Context::start_profiling`], [`Context::memory_stats`] |
#![deny(unsafe_code)]

#[cfg(feature = "engine")]
pub mod engine;
mod error;
#[cfg(feature = "field")]
pub mod field;
pub mod file;
#[cfg(feature = "jpeg")]
pub mod jpeg;
mod ops;
mod runtime;
mod tensor;
#[cfg(test)]
mod tests;
mod vk;

pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use ops::{
    Activation, AttentionOptions, Axes, Epilogue, Generator, NormOptions, Operand, PackedWeights,
};
pub use ops::{AdamW, AdamWParameter, AttentionGradients, CrossEntropyOptions, NormGradients};
pub use ops::{AffineBlocks, GgufType, IntegerOptions, Quantization};
pub use ops::{Combine, Coordinates, PadMode, ResizeOptions, Rounding};
pub use ops::{ConvOptions, PerAxis, PoolOptions};
pub use ops::{DeformConvGradients, Deformation, NmsOptions, RoiAlignOptions};
pub use ops::{Expr, FourierOptions, GridSampleOptions, Scalar};
pub use ops::{
    GatedWeights, KvCache, LinearOptions, Positions, QkvWeights, Rope, RopeScaling, Sampling,
};
pub use ops::{ScanOptions, SortOrder};
pub use runtime::{
    Buffer, Constant, Context, ContextConfig, DeviceValue, Dispatch, Event, GpuFuture, Graph,
    Image, Kernel, KernelBuilder, KernelTotal, LabelGuard, MemoryStats, Params, PinnedBuffer,
    Profile, ProfileEntry, Promise, Readback, Resource, Sampler, ScopeGuard, Stream, StreamKind,
    available, context, interop, label,
};
pub use tensor::{DType, Element, Tensor};
pub use vk::{
    Adapter, AdapterKind, AddressMode, Architecture, Description, Features, Filter, Format, Limits,
    MatrixShape,
};

/// Runs the manual's code as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/streams.md")]
#[doc = include_str!("../docs/profiling.md")]
#[doc = include_str!("../docs/quantised-weights.md")]
#[doc = include_str!("../docs/training.md")]
#[cfg_attr(feature = "engine", doc = include_str!("../docs/engine.md"))]
#[cfg_attr(feature = "field", doc = include_str!("../docs/fields.md"))]
#[cfg_attr(feature = "jpeg", doc = include_str!("../docs/jpeg.md"))]
struct Manual;

// On an item of its own, so that its `include_bytes!` paths start at the page's folder.
#[cfg(doctest)]
#[doc = include_str!("../docs/kernels.md")]
struct KernelsPage;
