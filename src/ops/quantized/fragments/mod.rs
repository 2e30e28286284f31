//! Launches `quantized_fragments.comp`.

mod config;
mod layouts;
#[cfg(test)]
mod tests;

use config::Config;
pub(in crate::ops) use layouts::Layouts;

use super::Quantized;
use super::pairing::Pairing;
use crate::Result;
use crate::ops::epilogue::Finish;
use crate::ops::gemm::{MATRIX_UNIT_SPEEDUP, in_whole_runs};
use crate::ops::tuning::{Name, run_best};
use crate::ops::type_code;
use crate::runtime::Grid;
use crate::runtime::kernels::{self, codes};
use crate::tensor::Tensor;

const NAME: &str = "quantized_fragments";

/// `[M, K]` of `f16` times quantised weights, on matrix units.
pub(in crate::ops) struct FragmentGemm<'a> {
    pub(super) weights: &'a Quantized,
    pub(super) rows: Tensor,
    pub(super) layouts: Layouts,
    pub(super) pairing: Pairing<'a>,
}

impl FragmentGemm<'_> {
    /// `[M, N, K]`.
    fn sizes(&self) -> [usize; 3] {
        let [k, n] = self.weights.shape();
        [self.rows.shape()[0], n, k]
    }

    pub fn run(&self, start: impl Fn() -> Result<(Tensor, Finish)>) -> Result<Tensor> {
        let problem = || self.weights.format.named(Name::new(NAME).with_list("mnk", self.sizes()));
        let run = |config| {
            let (target, finish) = start()?;
            self.launch(config, &target, &finish).map(|()| target)
        };
        run_best(self.rows.context(), problem, self.choose(), || self.candidates(), run)
    }

    pub fn run_into(&self, target: &Tensor, finish: &Finish) -> Result<()> {
        self.launch(self.choose(), target, finish)
    }

    fn launch(&self, config: Config, target: &Tensor, finish: &Finish) -> Result<()> {
        let (Self { weights, rows, layouts, pairing }, [m, n, k]) = (self, self.sizes());
        let (context, side) = (rows.context(), layouts.side as u32);
        let input = match config.packs_input {
            true => layouts.pack(rows, weights.format.is_float()),
            false => in_whole_runs(NAME, rows, 8),
        }?;
        let (tile, workgroups) = (config.tile(layouts), config.workgroups(layouts, [m, n]));
        let work = workgroups as u64 * (tile[0] * tile[1]) as u64 * k as u64;
        let threads = config.subgroups() * context.matrix_lanes();
        let routes = pairing.routes([m, n], target, finish);
        kernels::QuantizedFragments {
            fragment_m: side,
            fragment_n: side,
            fragment_k: side,
            reg_tile_m: config.reg_tile[0],
            reg_tile_n: config.reg_tile[1],
            subgroups_n: config.subgroups_n,
            subgroups_k: config.subgroups_k,
            input_stages: config.input_stages,
            prefetches: config.prefetches,
            output_type: type_code(target.dtype()),
            pairing: routes.pairing,
            output_vectors: matches!(pairing, Pairing::Stored)
                && n % 4 == 0
                && finish.constants[0] & codes::ADDS_LATE_RESIDUAL == 0,
            packed_input: config.packs_input,
            ragged: !config.packs_input && k % layouts.step() != 0,
            height: layouts.height as u32,
            b_layout: layouts.weights,
            a_layout: layouts.input.unwrap_or_default(),
            heads: routes.heads,
            epilogue: finish.constants,
            format: weights.format.constants(),
            x: input.input(),
            weights: weights.lines.input(),
            bias: finish.bias(),
            residual: finish.residual(),
            angles: routes.angles,
            starts: routes.starts,
            c: routes.c,
            keys: routes.keys,
            values: routes.values,
            fault: routes.fault,
            m: m as u32,
            n: n as u32,
            k: k as u32,
            pitch: weights.pitch(),
            group_shift: weights.format.group_shift(),
            tokens: routes.tokens,
            capacity: routes.capacity,
            cache_strides: routes.cache_strides,
        }
        .launch(
            context,
            Grid::of_workgroups(NAME, [workgroups, 1, 1], threads)
                .with_work(work / MATRIX_UNIT_SPEEDUP),
        )
    }
}
