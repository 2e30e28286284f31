//! Launches `quantized_gemv.comp`, and chooses its workgroups.

use super::Quantized;
use super::layout::BLOCK_LEN;
use crate::ops::epilogue::Finish;
use crate::ops::gemm::in_whole_runs;
use crate::ops::tuning::{Candidate, Name, run_best};
use crate::ops::{local_size, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Tensor};
use crate::{Features, Result};

const NAME: &str = "quantized_gemv";
const MAX_VECTORS: usize = 8;
/// A workgroup goes through all of K, so a longer one is left to the GEMM, which splits it.
const MAX_K: usize = 1 << 15;
/// The vectors of codes that an invocation prefetches; half as many with few registers.
const PREFETCHED: usize = 8;
/// More shared memory would leave a compute unit too few workgroups.
const MAX_SHARED_BYTES: usize = 24 << 10;
/// What the module with dot products needs.
const FOR_FIXED_POINT: Features = Features::INTEGER_DOT_PRODUCT
    .union(Features::SUBGROUPS)
    .union(Features::STORAGE_8)
    .union(Features::STORAGE_16);

/// What becomes of each two sums.
#[derive(Clone, Copy)]
pub(in crate::ops) enum Pairing<'a> {
    Stored,
    /// The first is activated, and multiplies the second.
    Gated,
    Qkv(&'a Heads<'a>),
}

/// Where queries, keys and values go. The target is that of all the queries.
pub(in crate::ops) struct Heads<'a> {
    /// The column of the weights' first, and the queries' columns.
    pub first_column: usize,
    pub query_columns: usize,
    /// `[2, rows, pairs]` of `f32`, contiguous, and whether a pair is two neighbours.
    pub angles: Option<(&'a Tensor, bool)>,
    /// An `i32` for each sequence, contiguous.
    pub starts: &'a Tensor,
    /// `[sequences, heads, capacity, head_dim]` with equal strides, and each head contiguous.
    pub caches: [&'a Tensor; 2],
}

/// The shader's constants of these names.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Config {
    threads: usize,
    threads_k: usize,
    pairs: usize,
    steps: usize,
}

impl Candidate for Config {
    fn name(self) -> Name {
        Name::new("gemv")
            .with_list("threads", [self.threads, self.threads_k])
            .with("pairs", self.pairs)
            .with("steps", self.steps)
    }
}

impl Config {
    fn workgroups(self, n: usize) -> usize {
        n.div_ceil(2 * self.pairs * self.threads / self.threads_k)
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

impl Quantized {
    pub(in crate::ops) fn has_gemv(&self, rows: usize) -> bool {
        (1..=MAX_VECTORS).contains(&rows) && self.len <= MAX_K && !self.is_transposed
    }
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

    /// The configuration with the most steps that fit, if any does.
    fn config(&self, threads: usize, threads_k: usize, pairs: usize) -> Option<Config> {
        let (context, Quantized { format, len, .. }) = (self.rows.context(), self.weights);
        let prefetched = PREFETCHED >> u32::from(context.description().is_short_of_registers());
        let shared_bytes =
            MAX_SHARED_BYTES.min(context.limits().max_shared_memory as usize) - 8 * threads;
        let step_bytes = self.vectors() * threads_k * if self.fixed_point { 80 } else { 144 };
        let steps = (prefetched / (2 * pairs * format.code_planes()))
            .max(1)
            .min(len.div_ceil(BLOCK_LEN * threads_k))
            .min(shared_bytes / step_bytes);
        let fits = steps > 0 && (self.vectors() * pairs..=threads).contains(&threads_k);
        fits.then_some(Config { threads, threads_k, pairs, steps })
    }

    /// Few invocations along K share the staged input among the most columns. More are taken only to
    /// fill the device.
    fn choose(&self) -> Config {
        let (context, [k, n]) = (self.rows.context(), self.weights.shape());
        let (threads, blocks) = (local_size(context) as usize, k.div_ceil(BLOCK_LEN));
        let (usual, description) = (blocks.next_power_of_two().clamp(8, 32), context.description());
        let fills =
            |config: &Config, per_unit| config.workgroups(n) >= description.filling(per_unit);
        let has_registers = self.vectors() <= 2
            && self.weights.format.code_planes() == 1
            && !description.is_short_of_registers();
        let wide =
            self.config(threads, usual, 2).filter(|config| has_registers && fills(config, 4));
        let longer = [8, 16, 32, 64, 128]
            .into_iter()
            .filter(|&threads_k| threads_k == 8 || threads_k / 2 < blocks);
        let mut best = Config { threads, threads_k: 8, pairs: 1, steps: 1 };
        for config in longer.filter_map(|threads_k| self.config(threads, threads_k, 1)) {
            best = config;
            if config.threads_k >= usual && fills(&config, 1) {
                break;
            }
        }
        wide.unwrap_or(best)
    }

    fn candidates(&self) -> Vec<Config> {
        let most = local_size(self.rows.context()) as usize;
        let shapes = [(128, 8, 1), (128, 32, 1), (128, 128, 2), (most, 32, 2), (most, 64, 1)];
        shapes
            .into_iter()
            .filter_map(|(threads, threads_k, pairs)| self.config(threads, threads_k, pairs))
            .collect()
    }

    /// Computes into the tensor that `start` gives, with its epilogue.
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

    /// Computes a part of a `target`, which tuning could not compare.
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
        let plain = kernels::QuantizedGemv {
            input_type: type_code(rows.dtype()),
            output_type: type_code(target.dtype()),
            vectors: self.vectors() as u32,
            threads_k: config.threads_k as u32,
            pairs: config.pairs as u32,
            steps: config.steps as u32,
            normalizes: norm.is_some(),
            norm_type: type_code(norm_weight.map_or(DType::F32, Tensor::dtype)),
            pairing: codes::PAIRS_STORED,
            fixed_point: self.fixed_point,
            rolled_k: rows.context().description().rolled_k,
            heads: [2, 0, 0, 2, 2, 0],
            epilogue: finish.constants,
            format: weights.format.constants(),
            x: rows.input(),
            norm_weight: norm_weight.map_or(Arg::Unused, Tensor::input),
            weights: weights.lines.input(),
            bias: finish.bias(),
            residual: finish.residual(),
            angles: Arg::Unused,
            starts: Arg::Unused,
            c: target.overwritten(),
            keys: Arg::Unused,
            values: Arg::Unused,
            fault: finish.fault(),
            m: m as u32,
            n: n as u32,
            k: k as u32,
            pitch: weights.pitch(),
            group_shift: weights.format.group_shift(),
            epsilon: norm.as_ref().map_or(0.0, |norm| norm.1),
            tokens: 1,
            capacity: 0,
            cache_strides: [0; 2],
        };
        match self.pairing {
            Pairing::Stored => plain,
            Pairing::Gated => kernels::QuantizedGemv { pairing: codes::PAIRS_GATED, ..plain },
            Pairing::Qkv(heads) => heads.routing(plain),
        }
        .launch(rows.context(), grid)
    }
}

impl<'a> Heads<'a> {
    fn routing(&self, plain: kernels::QuantizedGemv<'a>) -> kernels::QuantizedGemv<'a> {
        let Self { first_column, query_columns, angles, starts, caches: [keys, values] } = *self;
        let [sequences, heads, capacity, head_dim] = std::array::from_fn(|axis| keys.shape()[axis]);
        let (rotary_dim, key_columns) =
            (angles.map_or(0, |angles| 2 * angles.0.shape()[2]), heads * head_dim);
        let interleaved = angles.is_some_and(|angles| angles.1).into();
        // What it does not write is left out, so that no barrier parts it from the other weights' dispatch.
        let (end, first_value) = (first_column + plain.n as usize, query_columns + key_columns);
        let only_if = |is_written: bool, target| if is_written { target } else { Arg::Unused };
        kernels::QuantizedGemv {
            pairing: codes::PAIRS_QKV,
            heads: [head_dim, rotary_dim, interleaved, query_columns, key_columns, first_column]
                .map(|n| n as u32),
            angles: angles.map_or(Arg::Unused, |angles| angles.0.input()),
            starts: starts.input(),
            c: only_if(first_column == 0, plain.c),
            keys: only_if(first_column < first_value && end > query_columns, keys.output()),
            values: only_if(end > first_value, values.output()),
            fault: only_if(end > query_columns, Arg::FaultWord),
            tokens: plain.m / sequences as u32,
            capacity: capacity as u32,
            cache_strides: [0, 1].map(|axis| keys.strides()[axis] as u32),
            ..plain
        }
    }
}
