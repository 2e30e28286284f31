//! The tile configurations of `conv_registers.comp`, and the choice among them.

use super::Problem;
use crate::ops::allows_matrix_subgroups;
use crate::ops::gemm::{Sizes, compiles_slowly};
use crate::ops::tuning::Name;

/// The kernel's constants of these names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::ops::conv) struct Config {
    /// A subgroup's tiles along M and N. Each is one fragment of pixels by one panel of filters.
    pub(super) tiles: [u32; 2],
    /// A workgroup's subgroups along M, N and K.
    pub(super) subgroups: [u32; 3],
    /// The blocks of K whose loads are in flight together.
    pub(super) prefetch_stages: u32,
}

/// Those that split K, from the one with the most subgroups for a result to the one with the fewest.
const TINY_AND_LONG: Config = Config::new([1, 1], [1, 1, 16], 2);
const TINY: Config = Config::new([1, 1], [1, 1, 8], 2);
const SMALL: Config = Config::new([2, 1], [1, 1, 4], 2);
const MEDIUM: Config = Config::new([2, 1], [1, 1, 2], 2);
/// Those that do not. With many subgroups on each compute unit, registers are worth more than a prefetch.
const LARGE: Config = Config::new([2, 1], [4, 1, 1], 2);
const HUGE: Config = Config::new([2, 1], [4, 1, 1], 1);
/// For a long K. They are as fast as the tiled kernel's largest tile, and may fill its last wave better.
const WIDE: [Config; 2] = [Config::new([3, 2], [2, 2, 1], 1), Config::new([3, 2], [4, 1, 1], 1)];
const WIDE_K: usize = 512;
/// The utilisation from which they beat the smaller ones.
const WIDE_UTILISATION: f32 = 0.7;
/// Only tuning picks these. Within a model each further pipeline costs microseconds, to fetch its code.
const OTHERS: [Config; 4] = [
    Config::new([2, 1], [1, 1, 8], 2),
    Config::new([1, 1], [4, 1, 1], 1),
    Config::new([4, 1], [1, 1, 4], 2),
    Config::new([2, 2], [2, 1, 2], 2),
];

/// The side of the tiled kernel's largest tile. It wins once those nearly fill the device, unless its
/// loop is too short to pay for its start.
const TILED_SIDE: usize = 128;
const TILED_FILL: f32 = 0.75;
const TILED_K: usize = 256;
/// A K that is not worth splitting or prefetching.
const SHORT_K: usize = 64;

impl Config {
    pub const fn new(tiles: [u32; 2], subgroups: [u32; 3], prefetch_stages: u32) -> Self {
        Self { tiles, subgroups, prefetch_stages }
    }

    pub fn name(self) -> Name {
        Name::new("registers")
            .with_list("tiles", self.tiles)
            .with_list("subgroups", self.subgroups)
            .with("prefetch_stages", self.prefetch_stages)
    }

    pub(super) fn subgroups(self) -> u32 {
        self.subgroups.iter().product()
    }
}

impl Problem<'_> {
    /// The pixels and the filters of a workgroup.
    pub(super) fn tile(&self, config: Config) -> [usize; 2] {
        let sides = [self.layouts.fragments.side, self.layouts.fragments.panel_n()];
        [0, 1].map(|i| (config.tiles[i] * config.subgroups[i]) as usize * sides[i])
    }

    /// Along M and N.
    pub(super) fn workgroups(&self, config: Config) -> [usize; 2] {
        let [rows, columns] = self.tile(config);
        [self.sizes.m.div_ceil(rows), self.sizes.n.div_ceil(columns)]
    }

    /// Only where the loop has no stages and no splits, since another value is another pipeline.
    pub(super) fn has_whole_blocks(&self, config: Config) -> bool {
        let is_plain = config.prefetch_stages * config.subgroups[2] == 1;
        is_plain && self.sizes.k.is_multiple_of(self.layouts.fragments.block_k())
    }

    pub fn fits(&self, config: Config) -> bool {
        let ([rows, columns], splits) = (self.tile(config), config.subgroups[2] as usize);
        let shared_bytes = if splits > 1 { splits * rows * columns * size_of::<f32>() } else { 0 };
        allows_matrix_subgroups(self.context, config.subgroups())
            && shared_bytes <= self.context.limits().max_shared_memory as usize
    }

    pub fn candidates(&self) -> Vec<Config> {
        let all =
            [TINY, HUGE, TINY_AND_LONG, SMALL, MEDIUM, LARGE].into_iter().chain(WIDE).chain(OTHERS);
        let most = if compiles_slowly(self.context) { 2 } else { usize::MAX };
        all.filter(|&config| self.fits(config)).take(most).collect()
    }

    /// The share of the device's time that goes to results, with tiles that run in pairs on a compute unit.
    fn utilisation(&self, [rows, columns]: [usize; 2]) -> f32 {
        let (Sizes { m, n, .. }, units) =
            (self.sizes, self.context.description().compute_units as usize);
        let waves = (m.div_ceil(rows) * n.div_ceil(columns)).div_ceil(units);
        let waves = if waves > 1 { waves.next_multiple_of(2) } else { 1 };
        (m * n) as f32 / (waves * units * rows * columns) as f32
    }

    /// The default; `None` if the tiled kernel should be faster. The bounds were measured on one GPU.
    pub fn choose(&self, has_residual: bool) -> Option<Config> {
        let Sizes { m, n, k, .. } = self.sizes;
        let per_unit =
            |tiles: usize| tiles as f32 / self.context.description().compute_units as f32;
        // The tiled kernel reads a residual in whole cache lines.
        let is_large = per_unit(m.div_ceil(TILED_SIDE) * n.div_ceil(TILED_SIDE)) >= TILED_FILL
            && n >= TILED_SIDE
            && k >= if has_residual { SHORT_K } else { TILED_K };
        if compiles_slowly(self.context) {
            return None;
        }
        let rival = if is_large { self.utilisation([TILED_SIDE; 2]) } else { WIDE_UTILISATION };
        // Of two that are equal, `max_by` takes the last.
        let wide = WIDE.into_iter().rev().filter(|&config| k >= WIDE_K && self.fits(config));
        let wide = wide.map(|config| (config, self.utilisation(self.tile(config))));
        let wide = wide.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|best| best.1 > rival);
        if wide.is_some() || is_large {
            return wide.map(|best| best.0);
        }
        let config = match per_unit(self.workgroups(SMALL).iter().product()) {
            _ if k <= SHORT_K => HUGE,
            ..0.45 if k >= 2048 => TINY_AND_LONG,
            ..0.7 => TINY,
            ..2.4 => SMALL,
            ..5.0 => MEDIUM,
            ..9.0 => LARGE,
            _ => HUGE,
        };
        [config, SMALL].into_iter().find(|&config| self.fits(config))
    }
}
