//! Depthwise convolution, and others whose outputs read only a few channels. These kernels keep a
//! patch of the image in registers.

mod plan;
mod tiles;

use plan::Plan;
pub(super) use tiles::{Tile, Tiles};

use super::data_pass::DataPass;
use super::direct::packed_weights;
use super::geometry::{Direction, Geometry};
use super::split_k::{Parallelism, SplitK};
use super::weight_pass::WeightPass;
use crate::Result;
use crate::ops::epilogue::Finish;
use crate::ops::gemm::with_split_k;
use crate::ops::type_code;
use crate::ops::window::{strides_of, vector_width_along};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE, kernels};
use crate::tensor::Tensor;

const THREADS: u32 = 128;
/// From this many outputs on, a dispatch that puts the weights in runs pays for itself.
const WORTH_PACKING: usize = 1 << 20;

/// Fills in the fields that `ops/conv/depthwise.glsl` gives both kernels.
macro_rules! kernel {
    ($kernel:ident, $tile:expr, $plan:expr, { $($fields:tt)* }) => {
        kernels::$kernel {
            channels: $tile.channels as u32,
            source_width: $plan.source_width,
            tile_width: $plan.tile_width,
            tile: $plan.tile,
            taps: $plan.taps,
            ragged: $plan.ragged,
            stride: $plan.stride,
            upsample: $plan.upsample,
            lead: $plan.lead,
            plan: Arg::Block(bytemuck::bytes_of(&$plan.shader)),
            $($fields)*
        }
    };
}

/// The work of a pass over two images.
fn work(plan: &Plan, [source, tiled]: [&Tensor; 2]) -> u64 {
    let steps = (plan.tiles as u64 * tiled.shape()[1] as u64).saturating_mul(plan.blocks as u64);
    let bytes = (source.len() as u64 + tiled.len() as u64) * source.dtype().size() as u64;
    steps.saturating_mul(2 * plan.multiply_adds()).max(bytes * WORK_PER_BYTE)
}

pub(super) fn data(pass: &DataPass, tile: Tile, target: &Tensor, finish: &Finish) -> Result<()> {
    let DataPass { geometry, direction, ref source, .. } = *pass;
    let Geometry { groups, filters, axes, .. } = *geometry;
    let plan = Plan::new(geometry, direction, tile, [source, target]);

    let in_runs = |weights| {
        tile.channels > 1 && vector_width_along(weights, 0, tile.channels) == tile.channels
    };
    let packs = tile.channels > 1 && target.len() >= WORTH_PACKING && !in_runs(&pass.weights);
    let packed = packs.then(|| packed_weights(pass)).transpose()?;
    let weights = packed.map_or_else(|| pass.weights.clone(), |w| w.with_axes(&[4, 3, 0, 1, 2]));
    let [by_filter, by_channel, mut by_taps @ ..] = strides_of(&weights);
    let (mut by_group, mut weight_start) = ([by_filter, by_channel], 0);
    if direction == Direction::Backward {
        by_group.reverse();
        for (stride, axis) in by_taps.iter_mut().zip(&axes) {
            weight_start += (axis.taps as u32 - 1) * *stride;
            *stride = stride.wrapping_neg();
        }
    }
    let group_stride = if groups > 1 { filters as u32 * by_filter } else { 0 };
    let [z, y, x] = by_taps;

    let count = plan.tiles * (target.shape()[1] / tile.channels);
    let grid = Grid::linear("conv_depthwise", count, THREADS);
    kernel!(ConvDepthwise, tile, plan, {
        input_type: type_code(source.dtype()),
        output_type: type_code(target.dtype()),
        weight_width: if in_runs(&weights) { tile.channels as u32 } else { 1 },
        epilogue: finish.constants,
        source: source.input(),
        weights: weights.input(),
        target: target.overwritten(),
        bias: finish.bias(),
        residual: finish.residual(),
        fault: finish.fault(),
        source_strides: strides_of(source),
        weight_start,
        weight_strides: [group_stride, by_group[0], by_group[1], z, y, x],
        count: count as u32,
        channels_last: pass.target().channels_last.into(),
    })
    .launch(source.context(), grid.with_work(work(&plan, [source, target])))
}

pub(super) fn weights(
    pass: &WeightPass,
    tile: Tile,
    parallelism: Parallelism,
    target: &Tensor,
) -> Result<()> {
    /// In channels-last, neighbouring invocations together read this many bytes. More would leave
    /// fewer to share a job, and so need more splits of K.
    const SIDE_BY_SIDE: usize = 64;
    /// The fewest and the most tiles of one invocation. With fewer, the final reduction dominates.
    const STEPS: [usize; 2] = [2, 512];

    let WeightPass { name, geometry, ref image, ref features } = *pass;
    let plan = Plan::new(geometry, Direction::Forward, tile, [image, features]);
    let jobs = plan.blocks * (features.shape()[1] / tile.channels);
    let channels_last = pass.target().channels_last;
    let side_by_side =
        channels_last.then_some(SIDE_BY_SIDE / (tile.channels * image.dtype().size()));
    let split_k = SplitK::new(jobs, plan.tiles, side_by_side, parallelism, STEPS);
    let grid = split_k.grid("conv_depthwise_weight").with_work(work(&plan, [image, features]));
    with_split_k(
        name,
        (target, target.strides()[1]),
        &Finish::default(),
        split_k.splits,
        |target, _| {
            kernel!(ConvDepthwiseWeight, tile, plan, {
                input_type: type_code(image.dtype()),
                output_type: type_code(target.dtype()),
                image: image.input(),
                gradient: features.input(),
                target: target.output(),
                image_strides: strides_of(image),
                gradient_strides: strides_of(features),
                k: plan.tiles as u32,
                k_per_split: split_k.k_per_split as u32,
                threads_k: split_k.threads_k as u32,
                channels_last: channels_last.into(),
            })
            .launch(image.context(), grid)
        },
    )
}
