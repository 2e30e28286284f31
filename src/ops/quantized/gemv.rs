//! Launches `quantized_gemv.comp`, and chooses its workgroups.

use super::Quantized;
use super::layout::BLOCK_LEN;
use super::pairing::Pairing;
use crate::ops::epilogue::Finish;
use crate::ops::gemm::in_whole_runs;
use crate::ops::tuning::{Candidate, Name, run_best};
use crate::ops::{allows_local_size, local_size, type_code};
use crate::runtime::kernels;
use crate::runtime::{Arg, Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Tensor};
use crate::{Features, Result};

const NAME: &str = "quantized_gemv";
pub(super) const MAX_VECTORS: usize = 8;
/// The vectors of codes that an invocation prefetches; half as many with few registers.
const PREFETCHED: usize = 8;
/// The runs of eight elements that an invocation may stage at once, likewise.
const STAGED_RUNS: usize = 8;
/// More shared memory would leave a compute unit too few workgroups.
const MAX_SHARED_BYTES: usize = 40 << 10;
/// The invocations that a compute unit holds, of a kernel with one pair for each team.
const RESIDENT: usize = 1024;
/// Two pairs halve that, and the reads of shared memory. They pay once an invocation has so many blocks.
const TWO_PAIRS_FROM_BLOCKS: usize = 16;
/// Within it, the loops of an invocation stay below lavapipe's 65,535 iterations.
const MAX_STEPS_IN_ALL: usize = 1024;
/// What the module with dot products needs.
const FOR_FIXED_POINT: Features = Features::INTEGER_DOT_PRODUCT
    .union(Features::SUBGROUPS)
    .union(Features::STORAGE_8)
    .union(Features::STORAGE_16);

/// The shader's constants of these names, and the passes that the grid leaves to a workgroup.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Config {
    threads: usize,
    threads_k: usize,
    pairs: usize,
    steps: usize,
    chunk: usize,
    passes: usize,
}

impl Candidate for Config {
    fn name(self) -> Name {
        Name::new("gemv")
            .with_list("threads", [self.threads, self.threads_k])
            .with("pairs", self.pairs)
            .with("steps", self.steps)
            .with("passes", self.passes)
    }
}

impl Config {
    fn workgroups(self, n: usize) -> usize {
        n.div_ceil(2 * self.pairs * self.passes * self.threads / self.threads_k)
    }
}

/// A few rows, with an optional RMS norm, times quantised weights.
pub(in crate::ops) struct Gemv<'a> {
    weights: &'a Quantized,
    rows: Tensor,
    norm: Option<(Tensor, f32)>,
    fixed_point: bool,
    pairing: Pairing<'a>,
}

impl<'a> Gemv<'a> {
    /// `norm` is a weight of K floats and an epsilon. The rows may lose digits if `operands` has 16 bits.
    pub fn new(
        weights: &'a Quantized,
        rows: &Tensor,
        norm: Option<(&Tensor, f32)>,
        operands: DType,
        pairing: Pairing<'a>,
    ) -> Result<Self> {
        let norm = norm.map(|(weight, epsilon)| {
            in_whole_runs(NAME, weight, 4).map(|weight| (weight, epsilon))
        });
        let fixed_point = operands != DType::F32
            && !weights.format.is_float()
            && rows.context().features().contains(FOR_FIXED_POINT);
        Ok(Self {
            weights,
            rows: in_whole_runs(NAME, rows, 4)?,
            norm: norm.transpose()?,
            fixed_point,
            pairing,
        })
    }

    fn vectors(&self) -> usize {
        self.rows.shape()[0].next_power_of_two()
    }

    /// The configuration with the longest chunk that fits, if any does.
    fn config(&self, threads: usize, threads_k: usize, pairs: usize) -> Option<Config> {
        let (context, Quantized { format, len, .. }) = (self.rows.context(), self.weights);
        let (description, n) = (context.description(), self.weights.shape()[1]);
        let halved = |count: usize| count >> u32::from(description.is_short_of_registers());
        let shared_bytes = MAX_SHARED_BYTES
            .min(context.limits().max_shared_memory as usize)
            .checked_sub(8 * threads)?;
        let staged_blocks =
            (shared_bytes / self.vectors() / if self.fixed_point { 80 } else { 144 })
                .min((halved(STAGED_RUNS) / self.vectors()).max(1) * threads / 4);
        let (all_steps, staged_steps) =
            (len.div_ceil(BLOCK_LEN * threads_k), staged_blocks / threads_k);
        let steps = (halved(PREFETCHED) / (2 * pairs * format.code_planes())).clamp(1, 2);
        let steps = steps.min(all_steps).min(staged_steps);
        let fits = steps > 0
            && (self.vectors() * pairs..=threads).contains(&threads_k)
            && allows_local_size(context, threads as u32);
        fits.then(|| {
            let is_whole = all_steps <= staged_steps;
            let chunk = threads_k * if is_whole { all_steps } else { staged_steps / steps * steps };
            let config = Config { threads, threads_k, pairs, steps, chunk, passes: 1 };
            let resident = description.compute_units as usize * (RESIDENT / pairs / threads).max(1);
            let most = if is_whole { MAX_STEPS_IN_ALL / (all_steps + 8) } else { 1 };
            Config { passes: config.workgroups(n).div_ceil(resident).min(most).max(1), ..config }
        })
    }

    /// Few invocations along K share the staged input among the most columns. More are taken only to
    /// fill the device.
    fn choose(&self) -> Config {
        let (context, [k, n]) = (self.rows.context(), self.weights.shape());
        let (description, blocks) = (context.description(), k.div_ceil(BLOCK_LEN));
        let half_resident = description.filling(RESIDENT / 2);
        let has_registers = self.vectors() <= 2
            && self.weights.format.code_planes() == 1
            && !description.is_short_of_registers();
        // The teams of so many `pairs` that fill the device, within what K gives them to do.
        let team = |pairs: usize| {
            let filling = (half_resident * 2 * pairs / n).next_power_of_two();
            filling.clamp(32, 128).min(blocks.next_power_of_two()).max(8)
        };
        let is_large = has_registers && blocks * n >= TWO_PAIRS_FROM_BLOCKS * half_resident;
        // With few columns, one workgroup on each compute unit stages a long input least often.
        let long = self.config(RESIDENT, team(2), 1).filter(|_| team(2) > 32);
        let wide = long.or_else(|| self.config(8 * team(2), team(2), 2)).filter(|_| is_large);
        // A small matrix has too little for a large workgroup to stage.
        let threads = if blocks <= 64 && blocks * n < 2 * half_resident {
            128
        } else {
            local_size(context) as usize
        };
        let mut teams =
            std::iter::successors(Some(team(1)), |&team| (team > 8).then_some(team / 2));
        let least = Config { threads, threads_k: 8, pairs: 1, steps: 1, chunk: 8, passes: 1 };
        wide.or_else(|| teams.find_map(|team| self.config(threads, team, 1))).unwrap_or(least)
    }

    fn candidates(&self) -> Vec<Config> {
        let shapes = [(128, 8, 1), (128, 32, 1), (256, 32, 2), (256, 64, 1), (512, 64, 2)];
        shapes
            .into_iter()
            .filter_map(|(threads, threads_k, pairs)| self.config(threads, threads_k, pairs))
            .collect()
    }

    pub fn run(&self, start: impl Fn() -> Result<(Tensor, Finish)>) -> Result<Tensor> {
        let [k, n] = self.weights.shape();
        let problem = || {
            let name = Name::new(NAME)
                .with("dtype", self.rows.dtype())
                .with_list("mnk", [self.vectors(), n, k]);
            self.weights
                .format
                .named(name)
                .with("norm", self.norm.is_some())
                .with("fixed_point", self.fixed_point)
        };
        run_best(
            self.rows.context(),
            problem,
            self.choose(),
            || self.candidates(),
            |config| {
                let (target, finish) = start()?;
                self.launch(config, &target, &finish).map(|()| target)
            },
        )
    }

    pub fn run_into(&self, target: &Tensor, finish: &Finish) -> Result<()> {
        self.launch(self.choose(), target, finish)
    }

    fn launch(&self, config: Config, target: &Tensor, finish: &Finish) -> Result<()> {
        let (Self { weights, rows, norm, .. }, [k, n]) = (self, self.weights.shape());
        let (m, norm_weight) = (rows.shape()[0], norm.as_ref().map(|norm| &norm.0));
        let work =
            weights.lines.span().len * WORK_PER_BYTE + (self.vectors() * n) as u64 * k as u64;
        let grid = Grid::of_workgroups(NAME, [config.workgroups(n), 1, 1], config.threads as u32)
            .with_work(work);
        let routes = self.pairing.routes([m, n], target, finish);
        kernels::QuantizedGemv {
            input_type: type_code(rows.dtype()),
            output_type: type_code(target.dtype()),
            vectors: self.vectors() as u32,
            threads_k: config.threads_k as u32,
            pairs: config.pairs as u32,
            steps: config.steps as u32,
            chunk: config.chunk as u32,
            normalizes: norm.is_some(),
            norm_type: type_code(norm_weight.map_or(DType::F32, Tensor::dtype)),
            pairing: routes.pairing,
            fixed_point: self.fixed_point,
            rolled_k: rows.context().description().rolled_k,
            heads: routes.heads,
            epilogue: finish.constants,
            format: weights.format.constants(),
            x: rows.input(),
            norm_weight: norm_weight.map_or(Arg::Unused, Tensor::input),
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
            epsilon: norm.as_ref().map_or(0.0, |norm| norm.1),
            tokens: routes.tokens,
            capacity: routes.capacity,
            cache_strides: routes.cache_strides,
        }
        .launch(rows.context(), grid)
    }
}
