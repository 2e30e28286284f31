//! Split-K: several workgroups each sum a range of K for the same outputs, and a second kernel adds
//! up their partial results.
//!
//! It has two uses. A GEMM with few tiles and a long K gets enough workgroups to fill the device.
//! And no workgroup's loop grows with K beyond a bound. The partial results are `f32` and are added
//! in a fixed order, without atomics, so every run gives the same bits. The epilogue runs once, in
//! the second kernel.

use crate::Result;
use crate::ops::epilogue::Finish;
use crate::ops::window::pixel_pitch;
use crate::ops::{local_size, type_code};
use crate::runtime::{Grid, WORK_PER_BYTE, kernels};
use crate::tensor::{DType, Tensor};

/// The GEMMs always split a longer K. That keeps a workgroup short on any device, and within the 65,535
/// loop iterations after which lavapipe silently stops.
pub(crate) const MAX_K_PER_SPLIT: usize = 16_384;

/// Computes `target` in `splits` ranges of K. `launch` gets the output and the epilogue for its
/// kernel, which writes one result for each split, one after another.
///
/// Without a split these are `target` and `finish`. Otherwise the output is a temporary, which
/// [`reduce_split_k`] then adds up.
pub(in crate::ops) fn with_split_k(
    name: &str,
    (target, channel_stride): (&Tensor, usize),
    finish: &Finish,
    splits: usize,
    launch: impl FnOnce(&Tensor, &Finish) -> Result<()>,
) -> Result<()> {
    if splits == 1 {
        return launch(target, finish);
    }
    let partial = Tensor::allocate(name, target.context(), &[splits, target.len()], DType::F32)?;
    launch(&partial, &Finish::default())?;
    reduce_split_k(&partial, (target, channel_stride), finish)
}

/// Adds up `partial`, which is `[splits, target.len()]` of `f32`, into `target` through `finish`.
///
/// Each split lies in memory as `target` does, but for the gaps of a slice of an image's channels. The
/// bias's channels are `channel_stride` apart there.
pub(in crate::ops) fn reduce_split_k(
    partial: &Tensor,
    (target, channel_stride): (&Tensor, usize),
    finish: &Finish,
) -> Result<()> {
    /// The most splits that one invocation adds up. More go through a parallel reduction first.
    const MAX_SERIAL_SPLITS: usize = 256;
    let (context, count) = (target.context(), target.len());
    if partial.shape()[0] > MAX_SERIAL_SPLITS {
        let summed = partial.sum(0)?.view([1, count])?;
        return reduce_split_k(&summed, (target, channel_stride), finish);
    }
    let gaps = (target.layout().span() > count).then(|| pixel_pitch(target)).flatten();
    let [row, pitch] = gaps.map_or([count; 2], |pitch| [target.shape()[1], pitch]);
    let width = if row % 4 == 0 && pitch % 4 == 0 && target.is_aligned(4) { 4 } else { 1 };
    let grid = Grid::linear("split_k_reduce", count / width, local_size(context))
        .with_work((partial.span().len + target.span().len) * WORK_PER_BYTE);
    kernels::SplitKReduce {
        output_type: type_code(target.dtype()),
        width: width as u32,
        has_gaps: gaps.is_some(),
        epilogue: finish.constants,
        partial: partial.input(),
        target: target.overwritten(),
        bias: finish.bias(),
        residual: finish.residual(),
        count: count as u32,
        splits: partial.shape()[0] as u32,
        channels: finish.bias.as_ref().map_or(1, Tensor::len) as u32,
        channel_stride: channel_stride as u32,
        row: row as u32,
        pitch: pitch as u32,
        fault: finish.fault(),
    }
    .launch(context, grid)
}
