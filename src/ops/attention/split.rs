//! Split-KV, also called flash decoding. Where the rows alone make too few workgroups to fill the
//! device, as in decode, several share a row's keys, and a second dispatch merges their results.

use super::kernel::{DECODE_MAX_ROWS, Kernel};
use super::problem::{Problem, Sizes, strides};
use super::{NAME, NanRows};
use crate::ops::{local_size, type_code};
use crate::runtime::kernels;
use crate::runtime::{Arg, Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Tensor};
use crate::{AdapterKind, Result};

/// The keys of a split are a multiple of this, and so of every kernel's tile.
pub(super) const SPLIT_STEP: usize = 128;
/// So few keys are never split, since they would not pay for the merge.
pub(super) const MAX_UNSPLIT_KEYS: usize = 256;
const MERGE_TEAM: usize = 16;
const MANY_QUERIES: usize = 256;
/// The loop iterations that a split may cost an invocation, well within lavapipe's 65,535.
const MAX_ITERATIONS: usize = 16_384;
/// The workgroups that fill a software device, on which even idle ones take time.
const SOFTWARE_WORKGROUPS: usize = 32;

/// The fewest keys that pay for a split of their own.
pub(super) fn min_split_keys(sizes: &Sizes) -> usize {
    let is_decode = sizes.rows() <= DECODE_MAX_ROWS && sizes.kv_len > MAX_UNSPLIT_KEYS;
    if is_decode { SPLIT_STEP } else { MAX_UNSPLIT_KEYS }
}

#[derive(Clone, Copy)]
pub(super) struct SplitKv {
    pub splits: usize,
    /// With lengths on the device, this is the most that a split takes.
    pub keys_per_split: usize,
}

impl SplitKv {
    /// For a `kernel` whose rows make this many `workgroups`.
    ///
    /// With lengths on the device, there are enough splits to fill the device, and more only if the
    /// capacity would make one too long. `attention_lengths.comp` divides the filled part among them, and those
    /// left without keys return at once. So one grid serves every length. A capacity of up to
    /// [`MAX_UNSPLIT_KEYS`] is never split.
    pub fn plan(problem: &Problem, kernel: Kernel, workgroups: usize) -> Self {
        let Sizes { q_len, kv_len, head_dim, v_head_dim, lengths_on_device, .. } = problem.sizes;
        // The workgroups that fill a compute unit, and an invocation's iterations for SPLIT_STEP keys.
        let (per_unit, iterations) = match kernel {
            Kernel::Tiled => (2, 2 * v_head_dim.div_ceil(128) * (head_dim / 16 + 10)),
            Kernel::Decode { block_rows, threads, team } => {
                (1024 / threads, SPLIT_STEP.div_ceil(4 * threads / team) * block_rows * 8)
            }
            Kernel::Coopmat { .. } => (4, 16),
        };
        // The partial results of a prompt are many, and merging them costs more than a fuller device gains.
        let per_unit = if q_len >= MANY_QUERIES { 1 } else { per_unit };
        let mut enough = problem.context().description().filling(per_unit);
        if lengths_on_device && problem.context().adapter().kind() == AdapterKind::Software {
            enough = SOFTWARE_WORKGROUPS;
        }
        let filling = (enough / workgroups).max(1);
        let keys_per_split = (kv_len.div_ceil(filling).max(min_split_keys(&problem.sizes)))
            .next_multiple_of(SPLIT_STEP)
            .min((MAX_ITERATIONS / iterations).max(1) * SPLIT_STEP);
        let needed = kv_len.div_ceil(keys_per_split);
        Self {
            splits: match lengths_on_device && kv_len > MAX_UNSPLIT_KEYS {
                true => needed.max(filling),
                false => needed,
            },
            keys_per_split,
        }
    }

    /// Room for the splits' partial results, which lie as `ops/attention/attention.glsl` says.
    pub fn allocate_partials(self, problem: &Problem) -> Result<Tensor> {
        let Sizes { batch, heads, q_len, v_head_dim, .. } = problem.sizes;
        let shape = [self.splits, batch * heads * q_len, v_head_dim.div_ceil(4) + 1, 4];
        Tensor::allocate(NAME, problem.context(), &shape, DType::F32)
    }

    /// Combines the `partials` into `target`.
    pub fn merge(
        self,
        problem: &Problem,
        device_lengths: Option<&Tensor>,
        partials: &Tensor,
        target: &Tensor,
    ) -> Result<()> {
        let Sizes { dtype, batch, heads, q_len, v_head_dim, .. } = problem.sizes;
        let (context, rows) = (problem.context(), batch * heads * q_len);
        // Few results would each wait for one split after another, so a team shares those out.
        let vectors = rows * v_head_dim.div_ceil(4);
        let has_team =
            vectors * MERGE_TEAM <= context.description().filling(1024) && self.splits > 4;
        let team = if has_team { MERGE_TEAM } else { 1 };
        let grid = Grid::linear("attention_merge", vectors * team, local_size(context));
        kernels::AttentionMerge {
            element_type: type_code(dtype),
            team: team as u32,
            loads_in_flight: if has_team { 3 } else { 8 },
            masked_is_nan: problem.nan_rows == NanRows::Kept,
            guards_nan: problem.nan_rows == NanRows::Zero,
            lengths_on_device: device_lengths.is_some(),
            partials: partials.input(),
            device_lengths: device_lengths.map_or(Arg::Unused, Tensor::input),
            result: target.output(),
            splits: self.splits as u32,
            rows: rows as u32,
            heads: heads as u32,
            q_len: q_len as u32,
            v_head_dim: v_head_dim as u32,
            result_strides: strides(target),
        }
        .launch(context, grid.with_work(partials.span().len * WORK_PER_BYTE))
    }
}
