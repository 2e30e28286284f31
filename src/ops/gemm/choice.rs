//! Chooses a GEMM's tile, and its split-K factor.
//!
//! Larger tiles reuse more of what they load, but pay only if there are enough of them to fill the
//! device. Split-K makes more workgroups, at the price of a second kernel. The default is the plan
//! that a simple cost model finds fastest for the device's compute units, among the tiles that fit its
//! registers. The speeds were measured on one GPU, and only their ratios matter.

use std::iter::successors;

use super::{MATRIX_UNIT_SPEEDUP, MAX_K_PER_SPLIT, Tiling, matrix_units};
use crate::ops::tuning::Name;
use crate::runtime::{Context, Grid};
use crate::tensor::DType;
use crate::vk::AdapterKind;

/// The microseconds that a workgroup takes outside its main loop, and that launching the split-K
/// reduction does.
const START_TIME: f32 = 1.5;
const REDUCE_TIME: f32 = 3.0;
/// Split-K's partial sums that one compute unit writes and reads back per microsecond.
const REDUCE_RATE: f32 = 2273.0;
/// Each split has at least this many steps of the main loop.
const MIN_STEPS: usize = 2;
/// The most splits that are made only to fill the device.
const MAX_SPLITS: usize = 256;

/// How a tile performs: the GFLOP/s of a full compute unit, and the microseconds of a lone step.
pub(crate) type Speed = (f32, f32);

/// A lone step waits for its loads. For the two larger tiles, which get the long K, its time is for operands
/// that are not all in the cache.
const PLAIN: [(Tiling, Speed); 3] = [
    (Tiling::PORTABLE, (272.7, 0.35)),
    (Tiling::plain([128, 64, 16], [8, 8]), (325.8, 0.9)),
    (Tiling::plain([32, 32, 16], [4, 4]), (181.8, 0.4)),
];
/// Tiles on cooperative matrices, by a subgroup's fragments along M and N.
const FRAGMENTS: [([u32; 2], Speed); 5] = [
    ([4, 4], (2310.6, 0.65)),
    ([4, 2], (1780.3, 0.5)),
    ([2, 2], (1439.4, 0.4)),
    ([1, 2], (1022.7, 0.3)),
    ([1, 1], (757.6, 0.25)),
];

/// `batches` GEMMs of `m × k` by `k × n`. No size is 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub dtype: DType,
    pub batches: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Plan {
    pub tiling: Tiling,
    /// The split-K factor; 1 for none. Rounding to whole steps may give fewer splits.
    pub splits: usize,
}

/// A software device takes many seconds to compile a kernel with many fragments, and gains nothing
/// by it.
pub(crate) fn compiles_slowly(context: &Context) -> bool {
    context.adapter().kind() == AdapterKind::Software
}

impl Sizes {
    fn tiles(&self, tiling: &Tiling) -> usize {
        self.m.div_ceil(tiling.tile[0] as usize) * self.n.div_ceil(tiling.tile[1] as usize)
    }

    fn fewest_splits(&self) -> usize {
        self.k.div_ceil(MAX_K_PER_SPLIT)
    }

    /// Hands `visit` the tilings on cooperative matrices that fit, or else the plain ones.
    fn for_each_tiling(&self, context: &Context, mut visit: impl FnMut(Tiling, Speed)) {
        let mut found = false;
        if let Some(both @ (fragment, units)) = matrix_units(context, self.dtype) {
            // A step of four fragments of 16 reads whole cache lines.
            let long_k = self.k > 2 * fragment.k as usize && !compiles_slowly(context);
            let k_fragments: &[u32] = if long_k { &[4, 2] } else { &[2, 4] };
            for (reg_tile, speed) in FRAGMENTS {
                let tiling = |&count: &u32| {
                    Tiling::of_fragments(both, units.gemm_subgroups, reg_tile, count)
                };
                if let Some(tiling) =
                    k_fragments.iter().map(tiling).find(|tiling| tiling.suits(context))
                {
                    found = true;
                    visit(tiling, speed);
                }
            }
        }
        let plain = PLAIN.into_iter().filter(|(tiling, _)| !found && tiling.suits(context));
        plain.for_each(|(tiling, speed)| visit(tiling, speed));
    }

    /// The tiling with its fastest split-K factor, and the microseconds that this should take.
    pub fn best_split(
        &self,
        context: &Context,
        tiling: Tiling,
        (rate, latency): Speed,
        may_split: bool,
    ) -> (Plan, f32) {
        let units = context.description().compute_units as f32;
        let tiles = self.tiles(&tiling) as f32 * self.batches as f32;
        let steps = self.k.div_ceil(tiling.tile[2] as usize);
        let flops = 2.0 * tiling.tile.iter().product::<u32>() as f32;
        let step_time = flops / (rate * 1e3);
        let outputs = self.batches as f32 * self.m as f32 * self.n as f32;
        let time = |splits: usize| {
            let waves = (tiles * splits as f32 / units).ceil();
            let main_loop = (steps.div_ceil(splits) as f32 + 1.0) * latency.max(waves * step_time);
            let reducing = REDUCE_TIME + splits as f32 * outputs / (REDUCE_RATE * units);
            START_TIME + main_loop + if splits > 1 { reducing } else { 0.0 }
        };
        let fewest = self.fewest_splits();
        let most = if may_split { MAX_SPLITS.min(steps / MIN_STEPS) } else { fewest };
        let doubled = successors(Some(2 * fewest), |splits| splits.checked_mul(2))
            .take_while(|&splits| tiles * (splits as f32) < 4.0 * units);
        // A power of two may leave the last wave nearly empty. These fill one wave, or two.
        let filling = [1.0, 2.0].map(|waves| (waves * units / tiles) as usize);
        let mut best = (fewest, time(fewest));
        for splits in doubled.chain(filling).filter(|&splits| splits > fewest && splits <= most) {
            let found = time(splits);
            best = if found < best.1 { (splits, found) } else { best };
        }
        (Plan { tiling, splits: best.0 }, best.1)
    }
}

impl Plan {
    /// The name of `kernel` with this plan in the tuning file.
    pub fn name(&self, kernel: &'static str) -> Name {
        let Tiling { tile, reg_tile, threads, fragment } = self.tiling;
        Name::new(kernel)
            .with_list("tile", tile)
            .with_list("reg_tile", reg_tile)
            .with("threads", threads)
            .with("coopmat", fragment.is_some())
            .with("split_k", self.splits)
    }

    /// The plan that splits K only as far as [`MAX_K_PER_SPLIT`] demands.
    pub fn least_split(tiling: Tiling, sizes: &Sizes) -> Self {
        Self { tiling, splits: sizes.fewest_splits() }
    }

    /// The default. Without `may_split`, K is split only if it is too long for one workgroup.
    pub fn choose(context: &Context, sizes: &Sizes, may_split: bool) -> Self {
        Self::choose_with(context, sizes, may_split, |_| 1.0)
    }

    /// The same for a kernel on which each tiling takes `slowdown` times as long as usual.
    pub fn choose_with(
        context: &Context,
        sizes: &Sizes,
        may_split: bool,
        slowdown: fn(&Tiling) -> f32,
    ) -> Self {
        let mut best = (Self::least_split(Tiling::PORTABLE, sizes), f32::INFINITY);
        sizes.for_each_tiling(context, |tiling, speed| {
            let large = tiling.fragment.is_some() && tiling.reg_tile[0] > 2;
            let speed = (speed.0 / slowdown(&tiling), speed.1);
            let found = sizes.best_split(context, tiling, speed, may_split);
            if found.1 < best.1 && !(large && compiles_slowly(context)) {
                best = found;
            }
        });
        best.0
    }

    /// The plans to tune among, the portable one first.
    pub fn candidates(context: &Context, sizes: &Sizes, may_split: bool) -> Vec<Self> {
        let mut plans = vec![Self::least_split(Tiling::PORTABLE, sizes)];
        sizes.for_each_tiling(context, |tiling, speed| {
            let best = sizes.best_split(context, tiling, speed, may_split).0;
            let more =
                (best.splits > 1 && may_split).then_some(Self { splits: 2 * best.splits, ..best });
            for plan in [Self::least_split(tiling, sizes), best].into_iter().chain(more) {
                plans.extend((!plans.contains(&plan)).then_some(plan));
            }
        });
        plans
    }

    /// The K of one split, in whole steps, and the number of splits that this gives.
    pub fn split_k(&self, k: usize) -> (usize, usize) {
        let k_per_split = k.div_ceil(self.splits).next_multiple_of(self.tiling.tile[2] as usize);
        (k_per_split, k.div_ceil(k_per_split))
    }

    pub fn grid(&self, name: &'static str, sizes: &Sizes) -> Grid {
        let (tiles, [rows, columns, _]) = (sizes.tiles(&self.tiling), self.tiling.tile);
        // A tile that hangs over an edge takes as long as a whole one.
        let factors = [tiles, sizes.batches, (rows * columns) as usize, sizes.k];
        let work = factors.iter().fold(1u64, |work, &factor| work.saturating_mul(factor as u64));
        let speedup = if self.tiling.fragment.is_some() { MATRIX_UNIT_SPEEDUP } else { 1 };
        let workgroups = [tiles, sizes.batches, self.split_k(sizes.k).1];
        Grid::of_workgroups(name, workgroups, self.tiling.threads).with_work(work / speedup)
    }
}
