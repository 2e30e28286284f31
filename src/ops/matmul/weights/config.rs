//! The tile configurations of `matmul_weights.comp`, and the choice among them.

use super::K_STEP;
use super::fragment_layout::FragmentLayouts;
use crate::ops::allows_matrix_subgroups;
use crate::ops::gemm::{MAX_K_PER_SPLIT, compiles_slowly};
use crate::ops::tuning::{Candidate, Name};
use crate::runtime::Context;

/// The kernel's constants and arguments of these names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Config {
    /// A subgroup's tiles along M. Each is one fragment high.
    pub tiles_m: u32,
    /// A subgroup's tiles along N. Each is one panel of the packed weights wide.
    pub tiles_n: u32,
    /// A workgroup's subgroups along M.
    pub subgroups_m: u32,
    /// A workgroup's subgroups along N.
    pub subgroups_n: u32,
    /// The subgroups that split K within a workgroup. Above 1, those along M and N are 1.
    pub subgroups_k: u32,
    /// How many fragments along K the weights are loaded ahead: 2 or 4.
    pub prefetch_stages: u32,
    /// Whether the input goes through shared memory. `subgroups_m` and `subgroups_k` are then 1.
    pub shared_input: bool,
    /// How many times a subgroup computes its tiles, each time further along N.
    pub passes_n: u32,
}

/// `None` stands for the general kernels, which tuning checks the others against.
impl Candidate for Option<Config> {
    fn name(self) -> Name {
        let Some(config) = self else { return Name::new("general") };
        Name::new("weights")
            .with_list("tiles", [config.tiles_m, config.tiles_n])
            .with_list("subgroups", [config.subgroups_m, config.subgroups_n, config.subgroups_k])
            .with("prefetch_stages", config.prefetch_stages)
            .with("shared_input", config.shared_input)
            .with("passes_n", config.passes_n)
    }
}

/// One subgroup, which every device can run.
const ONE_SUBGROUP: Config = Config {
    tiles_m: 1,
    tiles_n: 1,
    subgroups_m: 1,
    subgroups_n: 1,
    subgroups_k: 1,
    prefetch_stages: 4,
    shared_input: false,
    passes_n: 1,
};
/// Each configuration costs a pipeline, so there are only a few for a model's lengths to meet.
/// Without shared input, a subgroup stops at 2 × 2 tiles: more leaves no registers to prefetch
/// into.
const SMALL: Config = Config { subgroups_k: 6, ..ONE_SUBGROUP };
const MEDIUM: Config = Config { tiles_m: 2, tiles_n: 2, subgroups_k: 4, ..ONE_SUBGROUP };
/// Twice as many of these are resident at once.
const MEDIUM_PAIR: Config = Config { subgroups_k: 2, ..MEDIUM };
/// For a long K, where they leave each compute unit one workgroup and `SMALL` would not.
const TALL: [Config; 2] =
    [Config { tiles_m: 2, subgroups_k: 8, ..SMALL }, Config { tiles_m: 3, ..SMALL }];
const TALL_FROM_K: usize = 768;
const LARGE: Config = Config {
    tiles_m: 2,
    tiles_n: 2,
    subgroups_m: 2,
    subgroups_n: 2,
    prefetch_stages: 2,
    ..ONE_SUBGROUP
};
/// Those with shared input, each with its relative speed and the least K at which it pays.
/// The wide ones are for results that they cover in fewer or fuller waves of workgroups.
const SHARING: [(Config, f32, usize); 6] = [
    (Config::sharing(4, 1, 12), 350.0, 0),
    (Config::sharing(6, 1, 4), 350.0, 0),
    (Config::sharing(4, 2, 4), 430.0, 384),
    (Config { prefetch_stages: 4, ..Config::sharing(4, 1, 8) }, 310.0, 512),
    (Config::sharing(8, 1, 8), 410.0, 512),
    (Config::sharing(9, 1, 8), 370.0, 512),
];
/// The size of result, in workgroups of `MEDIUM` for each compute unit, from which each kind is the
/// fastest.
const MEDIUM_FROM: f32 = 0.51;
const MEDIUM_PAIR_FROM: f32 = 2.01;
const LARGE_FROM: f32 = 4.01;
const SHARING_FROM: f32 = 7.755;
/// A workgroup's start takes as long as this much of K. More passes mean fewer starts.
const START_COST: usize = 128;
/// A layer norm in a kernel of its own takes as long as this much of K.
const NORM_COST: usize = 256;
const MAX_PASSES: usize = 4;
/// The shared arrays that a configuration does not use still have one element each.
const UNUSED_SHARED_BYTES: usize = 64;

/// A result's size, as [`MEDIUM_FROM`] counts it.
fn size(context: &Context, layouts: &FragmentLayouts, result: [usize; 2]) -> f32 {
    MEDIUM.workgroups(layouts, result) as f32 / context.description().compute_units as f32
}

fn fastest(timed: impl Iterator<Item = (Config, f32)>) -> Option<(Config, f32)> {
    timed.min_by(|a, b| a.1.total_cmp(&b.1))
}

impl Config {
    pub const fn sharing(tiles_m: u32, tiles_n: u32, subgroups_n: u32) -> Self {
        Self {
            tiles_m,
            tiles_n,
            subgroups_n,
            prefetch_stages: 2,
            shared_input: true,
            ..ONE_SUBGROUP
        }
    }

    pub fn subgroups(self) -> u32 {
        self.subgroups_m * self.subgroups_n * self.subgroups_k
    }

    /// The rows and columns of a workgroup.
    pub fn tile(self, layouts: &FragmentLayouts) -> [usize; 2] {
        let panels = self.subgroups_n * self.passes_n * self.tiles_n;
        [
            (self.subgroups_m * self.tiles_m) as usize * layouts.side,
            panels as usize * layouts.panel_n(),
        ]
    }

    /// The workgroups of a result.
    pub fn workgroups(self, layouts: &FragmentLayouts, [m, n]: [usize; 2]) -> usize {
        let [rows, columns] = self.tile(layouts);
        m.div_ceil(rows) * n.div_ceil(columns)
    }

    /// Whether a workgroup has whole rows of `n` in its registers at once, so that it can normalise them.
    pub fn holds_rows(self, layouts: &FragmentLayouts, n: usize) -> bool {
        self.shared_input && self.passes_n == 1 && self.tile(layouts)[1] >= n
    }

    fn fits(self, context: &Context, layouts: &FragmentLayouts) -> bool {
        let [rows, columns] = self.tile(layouts);
        let shared_bytes = match self.subgroups_k {
            // The stages, and the totals of a norm.
            1 if self.shared_input => {
                rows * (2 * K_STEP * size_of::<u16>()
                    + (self.subgroups_n as usize + 2) * size_of::<f32>())
            }
            1 => 0,
            subgroups_k => subgroups_k as usize * rows * columns * size_of::<f32>(),
        };
        allows_matrix_subgroups(context, self.subgroups())
            && shared_bytes + UNUSED_SHARED_BYTES <= context.limits().max_shared_memory as usize
    }

    /// A workgroup of eight subgroups has its compute unit to itself, and gains nothing from more passes.
    fn max_passes(self, k: usize) -> u32 {
        if self.subgroups() == 8 { 1 } else { MAX_PASSES.min(MAX_K_PER_SPLIT / k) as u32 }
    }

    /// The work of the busiest compute unit. Workgroups of four subgroups run there in pairs, and
    /// one without a partner takes 1.7 times as long.
    fn load(self, context: &Context, layouts: &FragmentLayouts, [m, n, k]: [usize; 3]) -> f32 {
        let units = context.description().compute_units as usize;
        let waves = self.workgroups(layouts, [m, n]).div_ceil(units);
        let alone = if self.subgroups() <= 4 && waves % 2 == 1 { 0.7 } else { 0.0 };
        let [rows, columns] = Self { passes_n: 1, ..self }.tile(layouts);
        (waves as f32 + alone) * (rows * columns * (self.passes_n as usize * k + START_COST)) as f32
    }

    /// The configurations with shared input that fit, each with its time; none for a small matmul.
    fn timed_sharing(
        context: &Context,
        layouts: &FragmentLayouts,
        sizes: [usize; 3],
    ) -> impl Iterator<Item = (Self, f32)> {
        let [m, n, k] = sizes;
        let pays = size(context, layouts, [m, n]) >= SHARING_FROM && !compiles_slowly(context);
        let usable = SHARING
            .into_iter()
            .filter(move |(config, _, min_k)| pays && k >= *min_k && config.fits(context, layouts));
        usable.flat_map(move |(config, speed, _)| {
            (1..=config.max_passes(k))
                .map(move |passes_n| Self { passes_n, ..config })
                .map(move |config| (config, config.load(context, layouts, sizes) / speed))
        })
    }

    /// A configuration that can fuse the layer norm, if that beats the best one and a separate
    /// norm.
    pub fn for_whole_rows(
        context: &Context,
        layouts: &FragmentLayouts,
        sizes: [usize; 3],
    ) -> Option<Self> {
        let [_, n, k] = sizes;
        let timed = || Self::timed_sharing(context, layouts, sizes);
        let whole = |(config, _): &(Self, f32)| config.holds_rows(layouts, n);
        let ((config, time), (_, best)) = (fastest(timed().filter(whole))?, fastest(timed())?);
        (time <= best * (1.0 + NORM_COST as f32 / (k + START_COST) as f32)).then_some(config)
    }

    pub fn choose(context: &Context, layouts: &FragmentLayouts, sizes: [usize; 3]) -> Self {
        let ([m, n, k], units) = (sizes, context.description().compute_units as usize);
        let tall =
            TALL.into_iter().filter(|config| k >= TALL_FROM_K && config.fits(context, layouts));
        let one_wave = [SMALL]
            .into_iter()
            .chain(tall)
            .find(|config| config.workgroups(layouts, [m, n]) <= units);
        let wanted = one_wave.unwrap_or_else(|| match size(context, layouts, [m, n]) {
            LARGE_FROM.. => {
                fastest(Self::timed_sharing(context, layouts, sizes)).map_or(LARGE, |best| best.0)
            }
            MEDIUM_PAIR_FROM.. => MEDIUM_PAIR,
            MEDIUM_FROM.. => MEDIUM,
            _ => SMALL,
        });
        if wanted.fits(context, layouts) { wanted } else { ONE_SUBGROUP }
    }

    pub fn candidates(context: &Context, layouts: &FragmentLayouts, k: usize) -> Vec<Self> {
        let configs = [
            ONE_SUBGROUP,
            SMALL,
            Self { subgroups_k: 12, ..SMALL },
            Self { tiles_m: 1, ..MEDIUM },
            MEDIUM,
            MEDIUM_PAIR,
            LARGE,
            Self { passes_n: 3, ..LARGE },
            Self { tiles_m: 3, tiles_n: 1, prefetch_stages: 4, ..LARGE },
        ];
        let sharing = SHARING
            .iter()
            .flat_map(|&(config, ..)| [1, 3].map(|passes_n| Self { passes_n, ..config }));
        let usable = |config: &Self| {
            config.passes_n <= config.max_passes(k)
                && config.fits(context, layouts)
                && !(config.subgroups() == 8 && compiles_slowly(context))
        };
        configs.into_iter().chain(TALL).chain(sharing).filter(usable).collect()
    }
}
