//! Direct convolution: the kernels that take any convolution, and serve best where groups have few
//! channels.

use super::data_pass::DataPass;
use super::geometry::{Direction, Geometry};
use super::split_k::{Parallelism, SplitK};
use super::weight_pass::WeightPass;
use crate::Result;
use crate::ops::divisor::Divisor;
use crate::ops::epilogue::Finish;
use crate::ops::gemm::with_split_k;
use crate::ops::type_code;
use crate::ops::window::{axes_block, has_channel_vectors, pixel_pitch, strides_of};
use crate::runtime::{Arg, Grid, kernels};
use crate::tensor::Tensor;

const THREADS: usize = 128;
/// A longer K is split, which keeps an invocation well within lavapipe's 65,535 loop iterations.
const MAX_K: usize = 8192;
/// About how many invocations keep a compute unit busy.
const FULL_UNIT: usize = 1 << 10;
/// With this many filters, the implicit GEMM takes over on any device.
const FEW_FILTERS: usize = 16;
/// A multiply-add here costs about this many of a tiled matmul's, for the loads beside it.
const COST: u64 = 4;

/// How many of `count` channels one invocation takes.
fn tile_channels(count: usize) -> usize {
    count.next_power_of_two().min(4)
}

/// The outputs of one invocation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tile {
    pub images: usize,
    pub filters: usize,
}

impl Tile {
    pub fn choose(pass: &DataPass) -> Self {
        let filters = tile_channels(pass.geometry.group_channels(pass.direction)[1]);
        let full = pass.source.context().description().filling(FULL_UNIT);
        let plenty = pass.geometry.batch >= 4 && pass.target().len() / (4 * filters) >= full;
        Self { images: if plenty { 4 } else { 1 }, filters }
    }

    pub fn candidates(pass: &DataPass) -> impl Iterator<Item = Self> {
        let (batch, count) = (pass.geometry.batch, pass.geometry.group_channels(pass.direction)[1]);
        let usual = tile_channels(count);
        [(1, usual), (4, usual), (1, 8), (4, 8)]
            .into_iter()
            .filter(move |&(images, filters)| images <= batch && filters <= count.max(usual))
            .map(|(images, filters)| Self { images, filters })
    }
}

/// The weights as dense `[taps.., channels read, group, channels written]`, in aligned memory.
pub(super) fn packed_weights(pass: &DataPass) -> Result<Tensor> {
    let Geometry { groups, filters, .. } = *pass.geometry;
    let [_, channels, d, h, w] = pass.geometry.weight_shape();
    let grouped = pass.weights.view([groups, filters, channels, d, h, w])?;
    let packed = grouped.with_axes(match pass.direction {
        Direction::Forward => &[3, 4, 5, 2, 0, 1],
        Direction::Backward => &[3, 4, 5, 1, 0, 2],
    });
    if packed.is_contiguous() && packed.is_aligned(8) { Ok(packed) } else { packed.duplicate() }
}

pub(super) fn data(pass: &DataPass, tile: Tile, target: &Tensor, finish: &Finish) -> Result<()> {
    let DataPass { name, geometry, direction, ref source, .. } = *pass;
    let (Geometry { batch, groups, axes, .. }, shape) = (*geometry, pass.target());
    let [channels, filters] = geometry.group_channels(direction);
    let transposed = direction == Direction::Backward;
    let taps: usize =
        axes.iter().map(|a| if transposed { a.overlap() } else { a.taps.min(a.image) }).product();
    let channels_per_split = channels.clamp(1, MAX_K);
    let taps_per_split = MAX_K / channels_per_split;
    let splits =
        [channels.div_ceil(channels_per_split), taps.div_ceil(taps_per_split)].map(|n| n.max(1));

    let tiles = filters.div_ceil(tile.filters);
    let positions: usize = shape.shape[2..].iter().product();
    let count = batch.div_ceil(tile.images) * groups * tiles * positions;
    let work = ((count * tile.images * tile.filters) as u64 * COST)
        .saturating_mul((taps * channels).max(1) as u64);
    let grid = Grid::linear("conv_direct", count, THREADS as u32).with_work(work);
    let in_vectors = channels % 4 == 0 && has_channel_vectors(source, 4);
    // Few filters are read as they are, since neighbouring invocations then share each load.
    let weights_along_k = in_vectors
        && !transposed
        && groups == 1
        && filters < FEW_FILTERS
        && pixel_pitch(&pass.weights) == Some(channels)
        && pass.weights.is_aligned(4);
    let weights = if weights_along_k { pass.weights.clone() } else { packed_weights(pass)? };
    let block = axes_block(name, &axes)?;
    with_split_k(
        name,
        (target, target.strides()[1]),
        finish,
        splits[0] * splits[1],
        |target, finish| {
            kernels::ConvDirect {
                input_type: type_code(source.dtype()),
                output_type: type_code(target.dtype()),
                tile_images: tile.images as u32,
                tile_filters: tile.filters as u32,
                step: if in_vectors { 4 } else { 1 },
                filter_vectors: filters % 4 == 0 && (!shape.channels_last || target.is_aligned(4)),
                transposed,
                weights_along_k,
                epilogue: finish.constants,
                source: source.input(),
                weights: weights.input(),
                target: target.overwritten(),
                bias: finish.bias(),
                residual: finish.residual(),
                axes: Arg::Block(&block),
                fault: finish.fault(),
                source_strides: strides_of(source),
                count: count as u32,
                batch: batch as u32,
                groups: groups as u32,
                channels: channels as u32,
                filters: filters as u32,
                channels_last: shape.channels_last.into(),
                channels_per_split: channels_per_split as u32,
                taps_per_split: taps_per_split as u32,
                tiles: Divisor::words(tiles),
            }
            .launch(source.context(), Grid { extent: [count, splits[0], splits[1]], ..grid })
        },
    )
}

pub(super) fn weights(pass: &WeightPass, parallelism: Parallelism, target: &Tensor) -> Result<()> {
    /// Neighbours in memory are read by up to this many invocations side by side.
    const SIDE_BY_SIDE: usize = 32;
    /// With less of K than this, an invocation would spend most of its time on the final reduction.
    const MIN_K: usize = 32;

    let WeightPass { name, geometry, ref image, ref features } = *pass;
    let (Geometry { groups, channels, filters, axes, .. }, shape) = (*geometry, pass.target());
    let (tile, k) = ([filters, channels].map(tile_channels), geometry.windows());
    let jobs = geometry.taps() * groups * filters.div_ceil(tile[0]) * channels.div_ceil(tile[1]);
    let side_by_side = shape.channels_last.then_some(SIDE_BY_SIDE);
    let split_k = SplitK::new(jobs, k, side_by_side, parallelism, [MIN_K, MAX_K]);
    let work = (jobs as u64 * k as u64).saturating_mul((tile[0] * tile[1] + 8) as u64 * COST);
    let grid = split_k.grid("conv_direct_weight");
    let block = axes_block(name, &axes)?;
    with_split_k(
        name,
        (target, target.strides()[1]),
        &Finish::default(),
        split_k.splits,
        |target, _| {
            kernels::ConvDirectWeight {
                input_type: type_code(image.dtype()),
                output_type: type_code(target.dtype()),
                tile_filters: tile[0] as u32,
                tile_channels: tile[1] as u32,
                filter_vectors: filters % 4 == 0 && has_channel_vectors(features, 4),
                channel_vectors: channels % 4 == 0 && has_channel_vectors(image, 4),
                image: image.input(),
                gradient: features.input(),
                target: target.output(),
                axes: Arg::Block(&block),
                image_strides: strides_of(image),
                gradient_strides: strides_of(features),
                groups: groups as u32,
                channels: channels as u32,
                filters: filters as u32,
                channels_last: shape.channels_last.into(),
                k: k as u32,
                k_per_split: split_k.k_per_split as u32,
                threads_k: split_k.threads_k as u32,
            }
            .launch(image.context(), grid.with_work(work))
        },
    )
}
