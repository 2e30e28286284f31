//! Chooses between the two kernels for training, and launches their passes.

use super::super::problem::{Problem, Sizes, starts_aligned, strides};
use super::super::{AttentionOptions, NAME};
use crate::ops::gemm::{MATRIX_UNIT_SPEEDUP, matrix_units};
use crate::ops::{allows_matrix_subgroups, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Arg, Grid};
use crate::tensor::{DType, Tensor};
use crate::vk::{Features, MatrixShape};
use crate::{Error, Result};

/// As in the shaders.
const TILE_TOKENS: usize = 64;
const SLICE_COLUMNS: usize = 64;
const TILED_THREADS: u32 = 128;
const TILED_BLOCK_TOKENS: usize = 32;
const SUBGROUP_COUNT: u32 = 4;
/// With more, a subgroup's operands and sums do not fit its registers.
const MAX_COOPMAT_HEAD_DIM: usize = 128;
/// The other side's tokens times their columns in one dispatch, which keeps an invocation within lavapipe's
/// 65,535 loop rounds.
const ELEMENTS_AT_ONCE: usize = 1 << 17;

pub(in crate::ops::attention) struct Training<'a> {
    problem: &'a Problem,
    dropout: Option<(f32, Tensor)>,
    /// `None` for the tiled kernel.
    fragment: Option<MatrixShape>,
}

/// What a pass reads beside the problem.
#[derive(Clone, Copy, Default)]
struct Reads<'a> {
    gradient: Option<&'a Tensor>,
    /// In the place of the values.
    result: Option<&'a Tensor>,
    statistics: Option<&'a Tensor>,
}

impl<'a> Training<'a> {
    pub fn new(problem: &'a Problem, options: &AttentionOptions) -> Result<Self> {
        if problem.device_lengths.is_some() {
            return Err(Error::unsupported(
                NAME,
                "lengths on the device, with dropout or in a backward pass",
            ));
        }
        let dropout = options
            .dropout
            .map(|(probability, key)| key.contiguous().map(|key| (probability, key)));
        Ok(Self { problem, dropout: dropout.transpose()?, fragment: Self::fragment(problem) })
    }

    pub fn result(&self) -> Result<Tensor> {
        let Sizes { q_len, kv_len, v_head_dim, dtype, .. } = self.problem.sizes;
        let statistics = self.statistics(Reads::default())?;
        let result = self.allocate([q_len, v_head_dim], kv_len, false)?;
        self.pass(
            codes::TRAINING_RESULT,
            Reads { statistics: Some(&statistics), ..Reads::default() },
            [None, Some(&result)],
        )?;
        result.cast(dtype)
    }

    /// By the queries, the keys and the values, each for the whole batch and for every query head.
    pub fn gradients(&self, gradient: &Tensor, result: &Tensor) -> Result<[Tensor; 3]> {
        let Sizes { batch, q_len, kv_len, head_dim, v_head_dim, gqa_group, .. } =
            self.problem.sizes;
        let reads = Reads { gradient: Some(gradient), ..Reads::default() };
        let statistics = self.statistics(Reads { result: Some(result), ..reads })?;
        let reads = Reads { statistics: Some(&statistics), ..reads };
        let is_summed = gqa_group > 1 || self.problem.qkv[1..].iter().any(|x| x.shape()[0] < batch);
        let queries = self.allocate([q_len, head_dim], kv_len, false)?;
        let keys = self.allocate([kv_len, head_dim], q_len, is_summed)?;
        let values = self.allocate([kv_len, v_head_dim], q_len, is_summed)?;
        // Both sums beside both products spill on Intel's GPUs, and with long heads on AMD's matrix units.
        let is_crowded = if self.fragment.is_some() {
            head_dim > SLICE_COLUMNS
        } else {
            self.problem.context().description().rolled_k
        };
        if is_crowded {
            self.pass(codes::TRAINING_KEYS, reads, [Some(&keys), None])?;
        }
        self.pass(codes::TRAINING_KEYS, reads, [(!is_crowded).then_some(&keys), Some(&values)])?;
        self.pass(codes::TRAINING_QUERIES, reads, [Some(&queries), None])?;
        Ok([queries, keys, values])
    }

    fn statistics(&self, reads: Reads) -> Result<Tensor> {
        let Sizes { batch, heads, q_len, .. } = self.problem.sizes;
        let statistics =
            Tensor::allocate(NAME, self.problem.context(), &[batch, heads, q_len, 4], DType::F32)?;
        self.pass(codes::TRAINING_STATISTICS, reads, [Some(&statistics), None]).map(|()| statistics)
    }

    fn tokens_at_once(&self) -> usize {
        let sizes = &self.problem.sizes;
        (ELEMENTS_AT_ONCE / sizes.head_dim.max(sizes.v_head_dim).max(SLICE_COLUMNS))
            .next_multiple_of(TILE_TOKENS)
    }

    /// For a sum over so many `others`, in the order of the queries' memory. It is `f32` if more is added to it.
    fn allocate(
        &self,
        [tokens, columns]: [usize; 2],
        others: usize,
        is_summed: bool,
    ) -> Result<Tensor> {
        let (Sizes { batch, heads, dtype, .. }, context) =
            (self.problem.sizes, self.problem.context());
        let dtype = if is_summed || others > self.tokens_at_once() { DType::F32 } else { dtype };
        match self.problem.tokens_first {
            true => Tensor::allocate(NAME, context, &[batch, tokens, heads, columns], dtype)?
                .transpose(1, 2),
            false => Tensor::allocate(NAME, context, &[batch, heads, tokens, columns], dtype),
        }
    }

    /// The fragments, if the kernel on matrix units takes the problem. `by_rows` has aligned its rows.
    fn fragment(problem: &Problem) -> Option<MatrixShape> {
        let (Sizes { dtype, head_dim, v_head_dim, .. }, context) =
            (problem.sizes, problem.context());
        let shape = matrix_units(context, dtype)?.0;
        let side = shape.m as usize;
        // The tiles, each subgroup's two products and its terms, and the statistics.
        let sums = if head_dim > SLICE_COLUMNS { 1 } else { 2 };
        let shared_bytes = 2 * TILE_TOKENS * (2 * head_dim + 16)
            + SUBGROUP_COUNT as usize * side * (8 * side + sums * (2 * side + 16))
            + 16 * TILE_TOKENS;
        let fits = [shape.n, shape.k] == [shape.m; 2]
            && [8, 16].contains(&side)
            && context.features().contains(Features::SUBGROUPS)
            && side * side / 8 <= context.matrix_lanes() as usize
            && head_dim == v_head_dim
            && head_dim.is_multiple_of(side)
            && head_dim <= MAX_COOPMAT_HEAD_DIM
            && shared_bytes <= context.limits().max_shared_memory as usize
            && allows_matrix_subgroups(context, SUBGROUP_COUNT);
        fits.then_some(shape)
    }

    fn pass(&self, pass: u32, reads: Reads, targets: [Option<&Tensor>; 2]) -> Result<()> {
        let (Problem { qkv: [q, k, v], mask, sizes, .. }, context) =
            (self.problem, self.problem.context());
        let (v, fragment) = (reads.result.unwrap_or(v), self.fragment);
        let operands = [Some(q), Some(k), Some(v), reads.gradient, mask.as_ref()];
        let table = operands.map(|operand| operand.map_or([0; 4], strides));
        let aligned = operands[..4]
            .iter()
            .flatten()
            .all(|x| x.shape()[3].is_multiple_of(4) && starts_aligned(x, 4));
        let (own, others) = if pass == codes::TRAINING_KEYS {
            (sizes.kv_len, sizes.q_len)
        } else {
            (sizes.q_len, sizes.kv_len)
        };
        let block_tokens =
            fragment.map_or(TILED_BLOCK_TOKENS, |shape| (SUBGROUP_COUNT * shape.m) as usize);
        let columns = targets.iter().flatten().map(|target| target.shape()[3]).max().unwrap_or(1);
        let workgroups = [
            own.div_ceil(block_tokens),
            sizes.batch * sizes.heads,
            columns.div_ceil(SLICE_COLUMNS),
        ];
        let (probability, key) =
            self.dropout.as_ref().map(|(probability, key)| (f64::from(*probability), key)).unzip();
        let (probability, output) = (probability.unwrap_or(0.0), targets[0].or(targets[1]));

        for first in (0..others).step_by(self.tokens_at_once()) {
            let end = others.min(first + self.tokens_at_once());
            let factors = [block_tokens, end - first, 2 * (sizes.head_dim + sizes.v_head_dim)];
            let work = factors
                .iter()
                .chain(&workgroups)
                .fold(1u64, |work, &factor| work.saturating_mul(factor as u64));
            /// Adds the fields that `ops/attention/training.glsl` gives both kernels.
            macro_rules! kernel {
                ($kernel:ident { $($fields:tt)* }) => {
                    kernels::$kernel {
                        pass,
                        head_dim: sizes.head_dim as u32,
                        v_head_dim: sizes.v_head_dim as u32,
                        gqa_group: sizes.gqa_group as u32,
                        mask_kind: sizes.mask,
                        mask_type: type_code(mask.as_ref().map_or(DType::F32, Tensor::dtype)),
                        causal: sizes.causal,
                        drops: key.is_some() && pass != codes::TRAINING_STATISTICS,
                        output_type: type_code(output.map_or(DType::F32, Tensor::dtype)),
                        continues: first > 0,
                        first_sum: targets[0].is_none().into(),
                        sums: if pass == codes::TRAINING_STATISTICS { 0 } else { targets.iter().flatten().count() as u32 },
                        aligned,
                        has_gradient: reads.gradient.is_some(),
                        q: q.input(),
                        k: k.input(),
                        v: v.input(),
                        gradient: reads.gradient.map_or(Arg::Unused, Tensor::input),
                        mask: mask.as_ref().map_or(Arg::Unused, Tensor::input),
                        statistics: reads.statistics.map_or(Arg::Unused, Tensor::input),
                        key: key.map_or(Arg::Unused, Tensor::input),
                        strides: Arg::Block(bytemuck::cast_slice(&table)),
                        first: targets[0].map_or(Arg::Unused, Tensor::output),
                        second: targets[1].map_or(Arg::Unused, Tensor::output),
                        heads: sizes.heads as u32,
                        q_len: sizes.q_len as u32,
                        kv_len: sizes.kv_len as u32,
                        first_other: first as u32,
                        end_other: end as u32,
                        causal_offset: self.problem.causal_offset,
                        scale: self.problem.scale,
                        drop_below: (probability * 2f64.powi(32)) as u32,
                        kept_scale: (1.0 - probability).recip() as f32,
                        tokens_first: self.problem.tokens_first.into(),
                        $($fields)*
                    }
                };
            }
            let grid = |name, threads, work| {
                Grid::of_workgroups(name, workgroups, threads).with_work(work)
            };
            match fragment {
                Some(MatrixShape { m, n, k: depth, .. }) => {
                    let threads = SUBGROUP_COUNT * context.matrix_lanes();
                    let bf16 = sizes.dtype == DType::BF16;
                    kernel!(AttentionTrainingCoopmat {
                        bf16,
                        fragment_m: m,
                        fragment_n: n,
                        fragment_k: depth
                    })
                    .launch(
                        context,
                        grid("attention_training_coopmat", threads, work / MATRIX_UNIT_SPEEDUP),
                    )?;
                }
                None => {
                    let (element_type, rolled_k) =
                        (type_code(sizes.dtype), context.description().rolled_k);
                    kernel!(AttentionTrainingTiled { element_type, rolled_k })
                        .launch(context, grid("attention_training_tiled", TILED_THREADS, work))?;
                }
            }
        }
        Ok(())
    }
}
