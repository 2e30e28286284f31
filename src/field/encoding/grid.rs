//! Launches a grid's kernels.

use super::levels::Levels;
use super::{Adjoints, Batch, Encoded};
use crate::field::config::{self, HashFunction, Interpolation};
use crate::field::feature_major::{self, aligned, optional, pitch};
use crate::field::random::Pcg32;
use crate::field::sums::Sums;
use crate::ops::{compiles_slowly, local_size, type_code};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE, kernels};
use crate::{Context, DType, Features, Result, Tensor};

/// The seed of the hash `Rng`, and of stochastic interpolation.
const SEED: u64 = 1337;
/// An access to a random entry moves this many bytes.
const SECTOR: u64 = 32;
/// Copies of small levels pay for their own dispatch from this many rows on.
const COPYING_ROWS: usize = 4096;
/// The most levels that one invocation loops over, which keeps it within lavapipe's iteration
/// limit.
const MAX_LEVELS_PER_LAUNCH: u32 = 32;
/// A level whose table is larger than this mostly misses a compute unit's cache.
const CACHED_BYTES: u64 = 512 << 10;

/// The finest levels of a grid, which a network's kernel encodes for itself.
pub(in crate::field) struct FusedLevels<'a> {
    pub settings: &'a config::Grid,
    pub axes: u32,
    pub points: &'a Tensor,
    pub levels: &'a Tensor,
    pub table: Tensor,
    /// Their time, in multiply-adds.
    pub work: u64,
}

pub(super) struct GridEncoder {
    pub settings: config::Grid,
    axes: usize,
    levels: Levels,
    table_of_levels: Tensor,
    jumps: Option<Tensor>,
}

/// Fills in the fields that `field/grid.glsl` gives a kernel.
macro_rules! grid_kernel {
    ($kernel:ident, $grid:expr, $batch:expr, $features:expr, { $($own:tt)* }) => {
        kernels::$kernel {
            axes: $grid.axes as u32,
            features: $grid.settings.n_features_per_level,
            blend: $grid.settings.interpolation.code(),
            hash: $grid.settings.hash.code(),
            fixed_point: $grid.settings.fixed_point_pos,
            has_direction: $batch.direction.is_some(),
            feature_type: type_code($features),
            points: $batch.points.input(),
            direction: optional($batch.direction),
            levels: $grid.table_of_levels.input(),
            jumps: optional($grid.jumps.as_ref()),
            rows: $batch.rows() as u32,
            inputs: $batch.points.shape()[1] as u32,
            first_axis: $batch.first_axis as u32,
            $($own)*
        }
    };
}

impl GridEncoder {
    pub fn new(
        context: &Context,
        settings: &config::Grid,
        axes: usize,
        levels: Levels,
    ) -> Result<Self> {
        let upload = |words: Vec<u32>| Tensor::from_slice(context, &words, [words.len()]);
        let draws = settings.hash == HashFunction::Rng || settings.stochastic_interpolation;
        let jumps = draws.then(|| upload(Pcg32::new(SEED).jump_table())).transpose()?;
        let table_of_levels = upload(levels.words())?;
        Ok(Self { settings: settings.clone(), axes, levels, table_of_levels, jumps })
    }

    pub fn features(&self) -> usize {
        self.settings.n_features_per_level as usize
    }

    pub fn n_params(&self) -> usize {
        self.levels.entries as usize * self.features()
    }

    /// Uniform within ±1e-4, in the order in which tiny-cuda-nn's threads draw.
    pub fn initialise(&self, generator: &mut Pcg32, params: &mut [f32]) {
        let (threads, mut own) =
            (params.len().div_ceil(4).next_multiple_of(128), generator.clone());
        for draw in 0..4 * threads {
            let value = own.uniform().mul_add(2e-4, -1e-4);
            params
                .get_mut(draw / 4 + draw % 4 * threads)
                .into_iter()
                .for_each(|param| *param = value);
        }
        generator.skip(params.len());
    }

    /// The corners of a cell along one axis.
    fn sides(&self) -> usize {
        if self.settings.interpolation == Interpolation::Nearest { 1 } else { 2 }
    }

    /// The time for which each row visits `levels` levels, in multiply-adds.
    fn work(&self, batch: &Batch, levels: usize) -> u64 {
        let accesses = batch.rows() as u64 * (levels * self.sides().pow(self.axes as u32)) as u64;
        accesses * SECTOR * WORK_PER_BYTE
    }

    /// The dispatch grid in which `threads_per_row` invocations share `rows_per_thread` rows. Its y
    /// is `height`, and each row visits `levels` levels in all.
    fn grid(
        &self,
        name: &'static str,
        batch: &Batch,
        [threads_per_row, rows_per_thread, height, levels]: [usize; 4],
    ) -> Grid {
        let (rows, threads) = (batch.rows(), local_size(batch.context()));
        let workgroups = rows.div_ceil(threads as usize / threads_per_row * rows_per_thread);
        Grid::of_workgroups(name, [workgroups, height, 1], threads)
            .with_work(self.work(batch, levels))
    }

    /// Encodes the coarse levels in `f16`, and leaves the others to a network's kernel. `None` if it
    /// can take none, or would gain nothing.
    pub fn encode_coarse<'a>(&'a self, batch: &Batch<'a>) -> Result<Option<Encoded<'a>>> {
        let (settings, all) = (&self.settings, &self.levels.all);
        let (entry_bytes, mut total) = ((self.features() * DType::F16.size()) as u64, 0);
        // The kernel reads all its levels at once, so they have to fit the device's cache together.
        let room = batch.context().description().l2_bytes() / 5 * 3;
        let finest = all.iter().rev().take(MAX_LEVELS_PER_LAUNCH as usize);
        let fits = |&bytes: &u64| {
            total += bytes;
            bytes > CACHED_BYTES && total <= room
        };
        let fine = finest.map(|level| level.entries * entry_bytes).take_while(fits).count();
        let coarse = all.len() - fine;
        if fine == 0 || self.sides() == 1 || settings.hash == HashFunction::Rng {
            return Ok(None);
        }
        let (table, shape) = (aligned(&batch.params)?, [coarse * self.features(), batch.rows()]);
        let stored = feature_major::allocate(batch.context(), shape, DType::F16)?;
        if coarse > 0 {
            self.encode(&Batch { params: table.clone(), ..*batch }, &stored)?;
        }
        let (points, levels, work) = (batch.points, &self.table_of_levels, self.work(batch, fine));
        let fused = FusedLevels { settings, axes: self.axes as u32, points, levels, table, work };
        Ok(Some(Encoded { stored, fused: Some(fused) }))
    }

    /// Encodes as many of the first levels as `target` has room for.
    pub fn encode(&self, batch: &Batch, target: &Tensor) -> Result<()> {
        let (context, table, count) =
            (batch.context(), aligned(&batch.params)?, target.shape()[0] / self.features());
        let shuffles = Features::SUBGROUPS
            | Features::FULL_SUBGROUPS
            | Features::STORAGE_8
            | Features::STORAGE_16;
        let pairs = self.sides() == 2
            && context.features().contains(shuffles)
            && context.limits().subgroup_size > 1;
        // A cell of four axes has enough corners to keep many loads in flight by itself.
        let rows_per_thread = match self.axes {
            4.. => 1,
            _ if compiles_slowly(context) => 2,
            _ => 4,
        };
        let grid = self.grid(
            "grid_encode",
            batch,
            [1 + usize::from(pairs), rows_per_thread, count, count],
        );
        grid_kernel!(GridEncode, self, batch, target.dtype(), {
            table_type: type_code(table.dtype()),
            rows_per_thread: rows_per_thread as u32,
            pairs,
            table: table.input(),
            target: target.output(),
            pitch: pitch(Some(target)),
        })
        .launch(context, grid)
    }

    pub fn add_input_gradient(
        &self,
        batch: &Batch,
        adjoints: &Adjoints,
        target: &Tensor,
    ) -> Result<()> {
        if self.sides() == 1 {
            return Ok(());
        }
        let (table, all) = (aligned(&batch.params)?, self.settings.n_levels);
        (0..all).step_by(MAX_LEVELS_PER_LAUNCH as usize).try_for_each(|first| {
            let count = MAX_LEVELS_PER_LAUNCH.min(all - first);
            grid_kernel!(GridInputGradient, self, batch, adjoints.dtype(), {
                table_type: type_code(table.dtype()),
                has_values: adjoints.values.is_some(),
                table: table.input(),
                d_values: optional(adjoints.values.as_ref()),
                d_tangents: optional(adjoints.tangents.as_ref()),
                target: target.output(),
                first,
                count,
                pitches: adjoints.pitches(),
            })
            .launch(
                batch.context(),
                self.grid("grid_input_gradient", batch, [1, 1, 1, count as usize]),
            )
        })
    }

    pub fn add_table_gradient(&self, batch: &Batch, adjoints: &Adjoints, to: &Sums) -> Result<()> {
        let (context, count) = (batch.context(), self.levels.all.len());
        let atomic =
            !self.settings.reproducible && context.features().contains(Features::ATOMIC_ADD_F32);
        // All terms may meet in one entry, and their sum has to fit 63 bits.
        let precision_bits = 62 - batch.rows().next_power_of_two().ilog2() - self.axes as u32;
        let scatter = |finds_max, sums: Option<&Tensor>, largest: &Tensor| {
            let grid =
                self.grid("grid_scatter", batch, [self.sides() * self.features(), 1, count, count]);
            grid_kernel!(GridScatter, self, batch, adjoints.dtype(), {
                atomic,
                has_values: adjoints.values.is_some(),
                stochastic: self.settings.stochastic_interpolation,
                finds_max,
                has_copies: atomic && sums.is_some(),
                d_values: optional(adjoints.values.as_ref()),
                d_tangents: optional(adjoints.tangents.as_ref()),
                gradient: if atomic { to.gradient.output() } else { Arg::Unused },
                sums: sums.map_or(Arg::Unused, Tensor::output),
                largest: largest.output(),
                precision_bits,
                pitches: adjoints.pitches(),
            })
            .launch(context, grid)
        };
        if !atomic {
            let sums = Tensor::zeros(context, [self.n_params()], DType::I64)?;
            let largest = Tensor::zeros(context, [count], DType::U32)?;
            scatter(true, None, &largest)?;
            scatter(false, Some(&sums), &largest)?;
            return self.add_sums(&sums, Some(&largest), precision_bits, to);
        }
        if batch.rows() < COPYING_ROWS || self.levels.copied_entries == 0 {
            return scatter(false, None, &to.overflow);
        }
        let copied = self.levels.copied_entries as usize * self.features();
        let copies = Tensor::zeros(context, [copied], DType::F32)?;
        scatter(false, Some(&copies), &to.overflow)?;
        self.add_sums(&copies, None, 0, to)
    }

    /// Adds `sums` to the gradient. They are fixed-point if the levels' `largest` terms are given,
    /// and otherwise the copies of small levels.
    fn add_sums(
        &self,
        sums: &Tensor,
        largest: Option<&Tensor>,
        precision_bits: u32,
        to: &Sums,
    ) -> Result<()> {
        let (context, levels) = (sums.context(), self.levels.all.iter().enumerate());
        let summed = levels.filter(|(_, level)| largest.is_some() || level.copies > 1);
        let [entries, count] = summed
            .fold([0; 2], |most, (index, level)| [most[0].max(level.entries as usize), index + 1]);
        let grid = Grid {
            extent: [entries * self.features(), count, 1],
            ..Grid::linear("grid_sums", 0, local_size(context))
        };
        kernels::GridSums {
            integers: largest.is_some(),
            levels: self.table_of_levels.input(),
            sums: sums.input(),
            largest: optional(largest),
            gradient: to.gradient.output(),
            overflow: to.overflow.output(),
            features: self.settings.n_features_per_level,
            precision_bits,
        }
        .launch(context, grid.with_work(2 * sums.span().len * WORK_PER_BYTE))
    }
}
