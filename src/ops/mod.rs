//! Operators, as methods of `Tensor`. Each family has a file or a folder.

mod adamw;
mod attention;
mod conv;
mod copy;
mod cross_entropy;
mod decoder;
mod detection;
#[cfg(test)]
mod difference;
mod divisor;
mod elementwise;
mod epilogue;
mod fill;
mod fourier;
mod gemm;
mod grid_sample;
mod host;
mod index;
mod integer;
mod matmul;
#[cfg(all(test, feature = "engine"))]
mod mixed_tests;
mod norm;
mod order;
mod pool;
mod quantized;
mod random;
mod rebind;
#[cfg(feature = "engine")]
mod recurrent;
mod reduce;
mod resize;
mod rope;
mod row_threads;
mod scan;
mod sort;
#[cfg(feature = "engine")]
mod squeeze_excite;
mod strided;
mod transpose;
mod tuning;
mod window;

pub use adamw::{AdamW, AdamWParameter};
pub use attention::{AttentionGradients, AttentionOptions};
#[cfg(feature = "engine")]
pub(crate) use attention::{MaskExtents, NanRows};
#[cfg(feature = "engine")]
pub(crate) use conv::CHANNEL_RUN;
pub use conv::{ConvOptions, DeformConvGradients, Deformation};
pub use cross_entropy::CrossEntropyOptions;
pub use decoder::{
    GatedWeights, KvCache, LinearOptions, Positions, QkvWeights, Rope, RopeScaling, Sampling,
};
pub use detection::{NmsOptions, RoiAlignOptions};
pub use elementwise::{Expr, Operand, Scalar};
pub use epilogue::{Activation, Epilogue};
pub use fourier::FourierOptions;
#[cfg(feature = "field")]
pub(crate) use gemm::{MATRIX_UNIT_SPEEDUP, compiles_slowly, matrix_units};
pub use grid_sample::GridSampleOptions;
pub use index::{Combine, PadMode};
pub use integer::IntegerOptions;
#[cfg(feature = "field")]
pub(crate) use matmul::FragmentLayouts;
pub use matmul::PackedWeights;
pub use norm::{NormGradients, NormOptions};
pub use pool::PoolOptions;
pub use quantized::{AffineBlocks, GgufType, Quantization};
pub use random::Generator;
#[cfg(feature = "engine")]
pub(crate) use recurrent::Recurrent;
pub use reduce::Axes;
pub use resize::{Coordinates, ResizeOptions, Rounding};
#[cfg(feature = "engine")]
pub(crate) use rope::{Angles, RopeJob, rope};
pub use scan::ScanOptions;
pub use sort::SortOrder;
#[cfg(feature = "engine")]
pub(crate) use squeeze_excite::Excitation;
#[cfg(feature = "engine")]
pub use tuning::session::KernelChoice;
#[cfg(feature = "engine")]
pub(crate) use tuning::session::Session as TuningSession;
pub use window::PerAxis;

use crate::runtime::kernels::codes;
use crate::runtime::{Arg, Context, overflow_message};
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

// `difference` is the example of docs/new-operators.md, and no part of the library. This keeps its
// generated struct from counting as dead code outside the tests.
const _: () = _ = crate::runtime::kernels::Difference::launch;

/// The workgroup size of kernels that do not choose their own.
pub(crate) fn local_size(context: &Context) -> u32 {
    if allows_local_size(context, 256) { 256 } else { 128 }
}

pub(crate) fn allows_local_size(context: &Context, invocations: u32) -> bool {
    let limits = context.limits();
    invocations <= limits.max_invocations.min(limits.max_local_size[0])
        && invocations <= limits.max_subgroups.saturating_mul(limits.subgroup_size)
}

/// Whether a kernel on cooperative matrices can have this many subgroups in a workgroup.
pub(crate) fn allows_matrix_subgroups(context: &Context, subgroups: u32) -> bool {
    subgroups <= context.limits().max_subgroups
        && allows_local_size(context, subgroups * context.matrix_lanes())
}

/// How shaders name a type.
pub(crate) fn type_code(dtype: DType) -> u32 {
    match dtype {
        DType::F32 => codes::TYPE_F32,
        DType::F16 => codes::TYPE_F16,
        DType::BF16 => codes::TYPE_BF16,
        DType::I64 => codes::TYPE_I64,
        DType::I8 => codes::TYPE_I8,
        DType::I32 => codes::TYPE_I32,
        DType::U32 => codes::TYPE_U32,
        DType::U8 | DType::Bool => codes::TYPE_U8,
    }
}

/// The code for moving a type's bits untouched, which also lets types of one size share a pipeline.
fn raw_type_code(dtype: DType) -> u32 {
    match dtype.size() {
        1 => codes::TYPE_U8,
        2 => codes::TYPE_U16,
        4 => codes::TYPE_U32,
        _ => codes::TYPE_I64,
    }
}

/// Whether a kernel that rounds its results to `dtype` has to report those that overflow.
fn checks_overflow(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16) && overflow_message().is_some()
}

/// The `fault` of a kernel that includes `overflow.glsl`.
fn overflow_word<'a>(checks: bool) -> Arg<'a> {
    if checks { Arg::OverflowWord } else { Arg::Unused }
}

fn check_float(operation: &str, tensor: &Tensor) -> Result<()> {
    if tensor.dtype().is_float() {
        return Ok(());
    }
    Err(Error::invalid(operation, format!("it takes floats, and got {tensor:?}; cast it first")))
}

/// An error unless the two have one type and one Context.
fn check_alike(operation: &str, a: &Tensor, b: &Tensor) -> Result<()> {
    if a.dtype() != b.dtype() {
        return Err(Error::invalid(
            operation,
            format!("types differ: {a:?} and {b:?}; cast one first"),
        ));
    }
    a.context().check_same(b.context(), operation)
}
