//! The tiles of `attention_coopmat.comp`, within a device's registers and shared memory.

use super::problem::{Problem, Sizes};
use super::split::SPLIT_STEP;
use crate::ops::allows_matrix_subgroups;
use crate::ops::tuning::Name;
use crate::runtime::kernels::codes;
use crate::vk::{Features, MatrixShape, MatrixUnits};

const MAX_HEAD_DIM: usize = 256;
/// The queries for each compute unit from which a subgroup can take twice as many.
const MANY_QUERIES: usize = 256;
/// Each pass over a part of the values computes the scores again, so there are no narrower ones.
const MIN_V_COLUMNS: usize = 32;

/// What one workgroup holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CoopmatTile {
    pub subgroups: u32,
    /// The fragments of queries that each subgroup has.
    pub q_fragments: u32,
    /// The fragments of keys in one tile.
    pub key_fragments: u32,
    /// Whether the queries stay in shared memory, and not in registers.
    pub q_in_shared: bool,
    /// The columns of the values that one dispatch takes.
    pub v_columns: usize,
}

impl CoopmatTile {
    pub fn name(self) -> Name {
        Name::new("coopmat")
            .with("subgroups", self.subgroups)
            .with("q_fragments", self.q_fragments)
            .with("key_fragments", self.key_fragments)
            .with("q_in_shared", self.q_in_shared)
            .with("v_columns", self.v_columns)
    }

    /// The tiles that suit the device, the default first. Some may come twice.
    pub fn all(
        problem: &Problem,
        both @ (fragment, units): (MatrixShape, &MatrixUnits),
    ) -> impl Iterator<Item = Self> {
        let sizes @ &Sizes { head_dim, v_head_dim, .. } = &problem.sizes;
        let usual = Self {
            subgroups: units.subgroups(),
            q_fragments: 1,
            key_fragments: 2,
            q_in_shared: false,
            v_columns: v_head_dim,
        };
        let (long, short) =
            (Self { key_fragments: 4, ..usual }, Self { key_fragments: 1, ..usual });
        // Twice the queries for each subgroup halves the reads of shared memory, and the workgroups.
        let doubled = |tile| Self { q_fragments: 2, ..tile };
        let many = problem.context().description().filling(MANY_QUERIES);
        let many_queries = sizes.batch * sizes.heads * sizes.q_len >= many;
        let (head_dims, unmasked) = (head_dim + v_head_dim, sizes.mask == codes::MASK_NONE);
        let best = if head_dims <= 64 && sizes.key_padding_mask {
            // Small encoders (head_dim ≤ 32) have few key tiles, so use longer ones.
            if many_queries && sizes.rows() > 64 { doubled(long) } else { long }
        } else if head_dims <= 128
            && unmasked
            && many_queries
            && sizes.rows().min(sizes.kv_len) > 256
        {
            doubled(usual)
        } else {
            usual
        };

        let takes = fragment.n == fragment.k
            && problem.context().features().contains(Features::SUBGROUPS)
            && problem.is_aligned(8)
            && head_dim.max(v_head_dim) <= MAX_HEAD_DIM;
        let suits = move |tile: &Self| takes && tile.suits(problem, both);
        // Where registers are short, the queries leave them first, and then some of the sums.
        let narrower = |&columns: &usize| {
            (columns > MIN_V_COLUMNS).then(|| (columns / 2).next_multiple_of(MIN_V_COLUMNS))
        };
        let frugal = std::iter::successors(Some(v_head_dim), narrower).flat_map(move |v_columns| {
            let shared = Self { q_in_shared: true, ..short };
            [usual, short, shared, Self { subgroups: shared.subgroups / 2, ..shared }]
                .map(|tile| Self { v_columns, ..tile })
        });
        let default = [best].into_iter().chain(frugal).find(suits);
        let others = [usual, long, Self { subgroups: 2 * long.subgroups, ..long }]
            .into_iter()
            .chain([usual, long].map(doubled).into_iter().filter(move |_| head_dims <= 128));
        default.into_iter().chain(others.filter(suits))
    }

    fn suits(&self, problem: &Problem, (fragment, units): (MatrixShape, &MatrixUnits)) -> bool {
        let (context, head_dims) = (problem.context(), [problem.sizes.head_dim, self.v_columns]);
        let (subgroups, tile_keys) = (self.subgroups, self.key_fragments * fragment.n);
        // In bytes, as the shader's `shared` arrays are declared.
        let [k_pitch, v_pitch] =
            head_dims.map(|dim| 2 * (dim as u32).next_multiple_of(fragment.n) + 16);
        let (tiles, queries) = (tile_keys * (k_pitch + v_pitch), subgroups * fragment.m * k_pitch);
        let staged = if self.q_in_shared { tiles + queries } else { tiles.max(queries) };
        let softmax_bytes = if context.features().contains(Features::MATRIX_OPERATIONS) {
            4 * fragment.m * fragment.n * (subgroups + 1)
        } else if self.suits_softmax_in_shared(problem, fragment, units) {
            subgroups * fragment.m * (6 * tile_keys + 36)
        } else {
            return false;
        };
        SPLIT_STEP.is_multiple_of(tile_keys as usize)
            && allows_matrix_subgroups(context, subgroups)
            && staged + softmax_bytes + 4 * tile_keys <= context.limits().max_shared_memory
    }

    /// Whether a row's keys divide among its invocations, and the kernel should not spill.
    fn suits_softmax_in_shared(
        &self,
        problem: &Problem,
        fragment: MatrixShape,
        units: &MatrixUnits,
    ) -> bool {
        let (context, lanes) = (problem.context(), units.subgroup_size);
        lanes.is_multiple_of(fragment.m)
            && (self.key_fragments * fragment.n).is_multiple_of(8 * lanes / fragment.m)
            && self.registers(problem, units) <= context.description().registers
    }

    /// About how many registers an invocation needs.
    fn registers(&self, problem: &Problem, units: &MatrixUnits) -> u32 {
        let [a, b, sums] = units.fragment_registers();
        let [qk_steps, v_steps] = [problem.sizes.head_dim, self.v_columns]
            .map(|dim| (dim as u32).div_ceil(units.usual_shape[1]));
        let tile = self.key_fragments * (qk_steps + v_steps) * units.packed_registers()[1];
        let queries_and_prefetch = match self.q_in_shared {
            true => a,
            false => self.q_fragments * qk_steps * a + tile.div_ceil(self.subgroups),
        };
        // The compiler that needs rolled loops loads all fragments of V before it multiplies any.
        let values = b * if problem.context().description().rolled_k { v_steps } else { 1 };
        let accumulators = self.q_fragments * (v_steps + self.key_fragments) * sums;
        queries_and_prefetch + values + accumulators + units.other_registers
    }
}
