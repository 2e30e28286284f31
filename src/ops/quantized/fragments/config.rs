//! The tile configurations of `quantized_fragments.comp`, and the choice among them.

use super::{FragmentGemm, Layouts};
use crate::ops::allows_matrix_subgroups;
use crate::ops::quantized::layout::BLOCK_LEN;
use crate::ops::tuning::{Candidate, Name};

/// The kernel's constants of these names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Config {
    /// A subgroup's fragments along M and N.
    pub reg_tile: [u32; 2],
    /// A workgroup's subgroups along N, and those that split K.
    pub subgroups_n: u32,
    pub subgroups_k: u32,
    pub input_stages: u32,
    pub prefetches: bool,
    pub packs_input: bool,
}

impl Candidate for Config {
    fn name(self) -> Name {
        Name::new("fragments")
            .with_list("reg_tile", self.reg_tile)
            .with_list("subgroups", [self.subgroups_n, self.subgroups_k])
            .with("input_stages", self.input_stages)
            .with("prefetches", self.prefetches)
            .with("packs_input", self.packs_input)
    }
}

/// One subgroup, which every device can run.
const ONE_SUBGROUP: Config = Config {
    reg_tile: [1, 1],
    subgroups_n: 1,
    subgroups_k: 1,
    input_stages: 4,
    prefetches: true,
    packs_input: true,
};
/// For few rows or little work, where the dispatch that packs would cost more than it saves.
const SMALL: Config = Config { reg_tile: [1, 2], packs_input: false, ..ONE_SUBGROUP };
const MEDIUM: Config = Config { reg_tile: [2, 2], ..SMALL };
/// A wider tile leaves no registers for the weights.
const LARGE: Config = Config { reg_tile: [4, 2], subgroups_n: 4, input_stages: 2, ..ONE_SUBGROUP };
const LARGE_SPLIT: [Config; 2] = [
    Config { subgroups_n: 2, subgroups_k: 2, ..LARGE },
    Config { subgroups_n: 2, subgroups_k: 4, ..LARGE },
];
/// With many waves of workgroups, a third on each compute unit hides more than a prefetch does.
const HUGE: Config = Config { prefetches: false, ..LARGE };
/// The subgroups that a compute unit holds, of a small configuration and of a large one.
const RESIDENT_SMALL: usize = 16;
const RESIDENT_LARGE: usize = 8;

impl Config {
    pub fn subgroups(self) -> u32 {
        self.subgroups_n * self.subgroups_k
    }

    /// The rows and columns of a workgroup.
    pub fn tile(self, layouts: &Layouts) -> [usize; 2] {
        [self.reg_tile[0], self.reg_tile[1] * self.subgroups_n]
            .map(|fragments| fragments as usize * layouts.side)
    }

    pub fn workgroups(self, layouts: &Layouts, [m, n]: [usize; 2]) -> usize {
        let [rows, columns] = self.tile(layouts);
        m.div_ceil(rows) * n.div_ceil(columns)
    }
}

impl FragmentGemm<'_> {
    /// `config` as this device and these sizes can run it, if they can.
    fn fitted(&self, config: Config) -> Option<Config> {
        let (context, Layouts { side, height, input, .. }) = (self.rows.context(), self.layouts);
        let subgroups = config.subgroups();
        let strip_bytes = 4 * side * (config.reg_tile[1] as usize * side + 8);
        let fits = allows_matrix_subgroups(context, subgroups)
            && subgroups as usize * strip_bytes <= context.limits().max_shared_memory as usize;
        fits.then_some(Config {
            input_stages: config.input_stages.clamp(8 / height as u32, (BLOCK_LEN / height) as u32),
            packs_input: config.packs_input
                || input.is_none()
                || !self.weights.len.is_multiple_of(BLOCK_LEN),
            ..config
        })
    }

    /// `config` with K split evenly among enough subgroups to fill the device.
    fn filling(&self, config: Config) -> Config {
        let ([m, n, k], description) = (self.sizes(), self.rows.context().description());
        let (steps, tiles) =
            (k.div_ceil(self.layouts.step()), config.workgroups(&self.layouts, [m, n]));
        // The wide codes of floats, and the sums of a larger tile, leave registers for fewer.
        let is_heavy = self.weights.format.is_float() || config.reg_tile[0] > 1;
        let most = if is_heavy { RESIDENT_LARGE } else { RESIDENT_SMALL };
        let wanted = 1 << (description.filling(most) / tiles).clamp(4, most).ilog2();
        let own_steps = steps.div_ceil(wanted);
        let input_stages =
            if own_steps > 2 && wanted < RESIDENT_SMALL && !is_heavy { 8 } else { 4 };
        Config {
            subgroups_k: steps.div_ceil(own_steps) as u32,
            input_stages,
            prefetches: own_steps > 1,
            ..config
        }
    }

    pub(super) fn choose(&self) -> Config {
        let ([m, n, k], layouts) = (self.sizes(), &self.layouts);
        let units = self.rows.context().description().compute_units as usize;
        let takes = |config: Config, waves: usize| {
            let steps = config.workgroups(layouts, [m, n]) * k.div_ceil(layouts.step());
            m <= config.tile(layouts)[0] || steps <= waves * RESIDENT_SMALL * units
        };
        let large_subgroups = Config { subgroups_n: 1, ..LARGE }.workgroups(layouts, [m, n]);
        let wanted = match (2 * large_subgroups).div_ceil(RESIDENT_LARGE * units) {
            _ if takes(SMALL, 1) => self.filling(SMALL),
            _ if takes(MEDIUM, 2) => self.filling(MEDIUM),
            ..=1 => LARGE_SPLIT[1],
            2 => LARGE,
            3 | 4 => LARGE_SPLIT[0],
            _ => HUGE,
        };
        self.fitted(wanted).unwrap_or(ONE_SUBGROUP)
    }

    pub(super) fn candidates(&self) -> Vec<Config> {
        let all = [ONE_SUBGROUP, self.filling(SMALL), self.filling(MEDIUM), LARGE, HUGE];
        all.into_iter().chain(LARGE_SPLIT).filter_map(|config| self.fitted(config)).collect()
    }
}
