//! Convolution whose operands skip shared memory, on the devices whose fragment layout is known.

mod config;
mod layout;

use std::sync::Arc;

pub(super) use config::Config;
use layout::Layouts;

use super::data_pass::DataPass;
use super::geometry::{Direction, Geometry};
use crate::Result;
use crate::ops::divisor::Divisor;
use crate::ops::epilogue::Finish;
use crate::ops::gemm::{MATRIX_UNIT_SPEEDUP, MAX_K_PER_SPLIT, Sizes, in_whole_runs};
use crate::ops::type_code;
use crate::ops::window::{Axis, has_channel_vectors, pixel_pitch};
use crate::runtime::{Context, Grid, kernels};
use crate::tensor::{DType, Tensor};

/// The elements of one load.
const RUN: usize = 8;

/// A pass that the kernel takes.
pub(super) struct Problem<'a> {
    context: &'a Context,
    layouts: Arc<Layouts>,
    sizes: Sizes,
}

impl<'a> Problem<'a> {
    pub fn of(pass: &'a DataPass) -> Result<Option<Self>> {
        let geometry @ Geometry { groups, channels, filters, axes: [z, ..], .. } = *pass.geometry;
        let (context, dtype) = (pass.source.context(), pass.source.dtype());
        let k = geometry.taps().saturating_mul(channels);
        let takes = pass.direction == Direction::Forward
            && groups == 1
            && is_pointwise(&z)
            && z.image == 1
            && channels.is_multiple_of(RUN)
            && k <= MAX_K_PER_SPLIT
            && pass.target().channels_last;
        let layouts = if takes { Layouts::of(context, dtype)? } else { None };
        let sizes = Sizes { dtype, batches: 1, m: geometry.windows(), n: filters, k };
        Ok(layouts.map(|layouts| Self { context, layouts, sizes }))
    }

    /// `target` is channels-last, and may have gaps between its pixels.
    pub fn launch(
        &self,
        pass: &DataPass,
        config: Config,
        target: &Tensor,
        finish: &Finish,
    ) -> Result<()> {
        let (Sizes { dtype, m, n, k, .. }, layouts) = (self.sizes, &*self.layouts);
        let (Geometry { channels, axes: [_, y, x], .. }, fragments) =
            (*pass.geometry, &layouts.fragments);
        let dense =
            |image: &Tensor| in_whole_runs(pass.name, &image.with_axes(&[0, 2, 3, 4, 1]), RUN);
        let (source, pitch) = match pixel_pitch(&pass.source) {
            Some(pitch) if has_channel_vectors(&pass.source, RUN) => (pass.source.clone(), pitch),
            _ => (dense(&pass.source)?, channels),
        };
        let weights = dense(&pass.weights)?;
        let both = |of: fn(&Axis) -> usize| [of(&x) as u32, of(&y) as u32];
        let ([rows, columns], tile) = (self.workgroups(config), self.tile(config));
        let work = (rows * columns * tile[0] * tile[1]) as u64 * k as u64 / MATRIX_UNIT_SPEEDUP;
        let threads = config.subgroups() * self.context.matrix_lanes();
        let grid = Grid::of_workgroups("conv_registers", [rows * columns, 1, 1], threads);
        kernels::ConvRegisters {
            bf16: dtype == DType::BF16,
            fragment_m: fragments.side as u32,
            fragment_n: fragments.side as u32,
            fragment_k: fragments.side as u32,
            tiles_m: config.tiles[0],
            tiles_n: config.tiles[1],
            subgroups_m: config.subgroups[0],
            subgroups_n: config.subgroups[1],
            subgroups_k: config.subgroups[2],
            prefetch_stages: config.prefetch_stages,
            output_type: type_code(target.dtype()),
            output_vectors: has_channel_vectors(target, 4),
            pointwise: is_pointwise(&x) && is_pointwise(&y),
            whole_blocks: self.has_whole_blocks(config),
            x_height: fragments.input.height,
            sums_height: fragments.sums.height,
            x_order: fragments.input.order,
            sums_order: fragments.sums.order,
            x_columns: fragments.input.columns,
            sums_columns: fragments.sums.columns,
            x_column_bits: fragments.input.column_bits,
            sums_column_bits: fragments.sums.column_bits,
            x_set_bits: fragments.input.set_bits,
            sums_set_bits: fragments.sums.set_bits,
            w_rows: layouts.rows,
            w_element_rows: layouts.element_rows,
            w_element_places: layouts.element_places,
            w_fours_bits: layouts.fours_bits,
            w_ones_bits: layouts.ones_bits,
            w_run_bits: layouts.run_bits,
            w_place_bits: layouts.place_bits,
            stride: both(|axis| axis.stride),
            padding: both(|axis| axis.padding),
            dilation: both(|axis| axis.dilation),
            taps_x: x.taps as u32,
            epilogue: finish.constants,
            x: source.input(),
            weights: weights.input(),
            c: target.overwritten(),
            bias: finish.bias(),
            residual: finish.residual(),
            fault: finish.fault(),
            m: m as u32,
            n: n as u32,
            k_runs: (k / RUN) as u32,
            pitch: (pitch / RUN) as u32,
            output_pitch: pixel_pitch(target).unwrap_or(n) as u32,
            input_size: both(|axis| axis.image),
            channel_runs: Divisor::words(channels / RUN),
            output_width: Divisor::words(x.windows),
            output_height: Divisor::words(y.windows),
            columns: Divisor::words(columns),
        }
        .launch(self.context, grid.with_work(work))
    }
}

/// Whether each window is the one element in its own place.
pub(super) fn is_pointwise(axis: &Axis) -> bool {
    axis.taps == 1
        && axis.padding == 0
        && axis.windows == axis.image
        && (axis.stride == 1 || axis.image == 1)
}
