//! Attention's kernels: which one runs when, and its launch.

use super::coopmat_tile::CoopmatTile;
use super::lengths::DeviceLengths;
use super::problem::{Problem, Sizes, strides};
use super::split::{MAX_UNSPLIT_KEYS, SplitKv};
use super::{MaskExtents, NAME, NanRows};
use crate::Result;
use crate::ops::gemm::{MATRIX_UNIT_SPEEDUP, matrix_units};
use crate::ops::matmul::FragmentLayouts;
use crate::ops::tuning::{Candidate, Name};
use crate::ops::{local_size, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Arg, Grid};
use crate::tensor::{DType, Tensor};
use crate::vk::{Features, MatrixShape};

/// The workgroup size of the tiled kernel, and of the decode kernel with several rows.
const SMALL_THREADS: usize = 128;
/// The most rows that one workgroup of the decode kernel takes; half that with few registers.
const DECODE_BLOCK_ROWS: usize = 4;
/// With more rows than this for each KV head, the decode kernel would read the cache too often.
pub(super) const DECODE_MAX_ROWS: usize = 16;
/// Up to so many elements of keys for each compute unit, it is fastest if each head reads them again.
const SHORT_DECODE_ELEMENTS: usize = 1 << 17;
const DECODE_MAX_HEAD_DIM: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kernel {
    /// `attention_tiled.comp`, which runs anywhere.
    Tiled,
    /// `attention_decode.comp`, for one query or a few. A workgroup takes `block_rows` rows, and
    /// `team` of its `threads` share a key.
    Decode { block_rows: usize, threads: usize, team: usize },
    /// `attention_coopmat.comp`, for 16-bit types on matrix units.
    Coopmat { fragment: MatrixShape, tile: CoopmatTile },
}

impl Candidate for Kernel {
    fn name(self) -> Name {
        match self {
            Self::Tiled => Name::new("tiled"),
            Self::Decode { block_rows, threads, team } => Name::new("decode")
                .with("block_rows", block_rows)
                .with_list("threads", [threads, team]),
            Self::Coopmat { tile, .. } => tile.name(),
        }
    }
}

impl Kernel {
    fn decode(problem @ Problem { sizes, .. }: &Problem, most_rows: usize) -> Option<Self> {
        let short = problem.context().description().is_short_of_registers();
        let block_rows =
            sizes.rows().next_power_of_two().min((most_rows >> u32::from(short)).max(1));
        let fits = sizes.rows() <= DECODE_MAX_ROWS
            && sizes.head_dim.max(sizes.v_head_dim) <= DECODE_MAX_HEAD_DIM;
        // The columns of each member. The compiler that needs rolled loops spills eight that are not 16-bit vectors.
        let is_packed = sizes.dtype != DType::F32 && problem.is_aligned(4);
        let columns = if problem.context().description().rolled_k && !is_packed { 4 } else { 8 };
        let team =
            sizes.head_dim.max(sizes.v_head_dim).div_ceil(columns).next_power_of_two().max(8);
        let threads =
            if block_rows > 1 { SMALL_THREADS } else { local_size(problem.context()) as usize };
        fits.then_some(Self::Decode { block_rows, threads, team })
    }

    /// The kernels on matrix units, the default first.
    fn coopmat(problem: &Problem) -> impl Iterator<Item = Self> {
        let found = matrix_units(problem.context(), problem.sizes.dtype);
        found.into_iter().flat_map(move |both @ (fragment, _)| {
            CoopmatTile::all(problem, both).map(move |tile| Self::Coopmat { fragment, tile })
        })
    }

    /// The first of these that fits:
    ///
    /// 1. The decode kernel, for one query: with few keys, or up to [`DECODE_BLOCK_ROWS`] heads for each KV head.
    /// 2. Cooperative matrices. They take a decode step with more heads too, which are packed into rows.
    /// 3. The decode kernel, for up to [`DECODE_MAX_ROWS`] rows.
    /// 4. The tiled kernel.
    pub fn choose(problem @ Problem { sizes, .. }: &Problem) -> Self {
        let elements = [sizes.batch, sizes.heads, sizes.kv_len, sizes.head_dim];
        // Among capacities that are split, a step's time must not depend on the capacity.
        let is_short = (!sizes.lengths_on_device || sizes.kv_len <= MAX_UNSPLIT_KEYS)
            && elements.into_iter().fold(1, usize::saturating_mul)
                <= problem.context().description().filling(SHORT_DECODE_ELEMENTS);
        // Two rows halve the reads of a large cache, and four leave too few registers to hide them.
        let rows = if is_short || sizes.head_dim < 128 { 1 } else { 2 };
        let suits = sizes.q_len == 1 && (is_short || sizes.rows() <= DECODE_BLOCK_ROWS);
        (Self::decode(problem, rows).filter(|_| suits))
            .or_else(|| Self::coopmat(problem).next())
            .or_else(|| Self::decode(problem, DECODE_BLOCK_ROWS))
            .unwrap_or(Self::Tiled)
    }

    /// The kernels that tuning tries.
    pub fn candidates(problem: &Problem) -> Vec<Self> {
        let mut kernels = vec![Self::Tiled];
        let decode =
            [DECODE_BLOCK_ROWS, 1].into_iter().filter_map(|rows| Self::decode(problem, rows));
        for kernel in decode.chain(Self::coopmat(problem)) {
            kernels.extend((!kernels.contains(&kernel)).then_some(kernel));
        }
        kernels
    }

    /// The rows of a workgroup.
    fn block_rows(self) -> usize {
        match self {
            Self::Tiled => 32,
            Self::Decode { block_rows, .. } => block_rows,
            Self::Coopmat { fragment, tile } => {
                (fragment.m * tile.subgroups * tile.q_fragments) as usize
            }
        }
    }

    /// The result, as `[batch, heads, q_len, v_head_dim]`.
    pub fn run(self, problem: &Problem, extents: &MaskExtents) -> Result<Tensor> {
        let Sizes { dtype, batch, heads, q_len, v_head_dim, .. } = problem.sizes;
        let (context, sizes) = (problem.context(), &problem.sizes);
        let order = if problem.tokens_first { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
        let stored = order.map(|axis| [batch, heads, q_len, v_head_dim][axis]);
        let target = Tensor::allocate(NAME, context, &stored, dtype)?.with_axes(&order);
        if let Self::Coopmat { tile, .. } = self
            && tile.v_columns < v_head_dim
        {
            for start in (0..v_head_dim).step_by(tile.v_columns) {
                let columns = start..v_head_dim.min(start + tile.v_columns);
                let part = self.run(&problem.with_value_columns(columns.clone())?, extents)?;
                target.slice(3, columns)?.copy_from(&part)?;
            }
            return Ok(target);
        }

        let [blocks, all_heads] =
            [sizes.rows().div_ceil(self.block_rows()), batch * heads / sizes.packed_heads()];
        let split = SplitKv::plan(problem, self, blocks * all_heads);
        let resolve = |lengths: &DeviceLengths| lengths.resolve(problem, split);
        let lengths = problem.device_lengths.as_ref().map(resolve).transpose()?;
        let mask = problem.mask.as_ref().filter(|_| self.skips_tiles(sizes));
        let extents = mask.map(|mask| extents.of(problem, mask)).transpose()?;
        let bounds = lengths.as_ref().or(extents.as_ref());
        let launch = |result| self.launch(problem, [blocks, all_heads], split, bounds, result);
        if split.splits == 1 {
            launch(&target)?;
        } else {
            let partials = split.allocate_partials(problem)?;
            launch(&partials)?;
            split.merge(problem, lengths.as_ref(), &partials, &target)?;
        }
        Ok(target)
    }

    fn skips_tiles(self, sizes: &Sizes) -> bool {
        sizes.mask_extents && matches!(self, Self::Coopmat { .. })
    }

    /// `bounds` are the lengths on the device, or the mask's extents.
    fn launch(
        self,
        problem: &Problem,
        [blocks, all_heads]: [usize; 2],
        SplitKv { splits, keys_per_split }: SplitKv,
        bounds: Option<&Tensor>,
        result: &Tensor,
    ) -> Result<()> {
        let (Problem { qkv: [q, k, v], mask, sizes, causal_offset, scale, .. }, context) =
            (problem, problem.context());
        let workgroups = [blocks, all_heads, splits];
        // The launcher cuts long work into parts as if all workgroups took equally long. With
        // lengths on the device, any of them may have a full split.
        let keys = if sizes.lengths_on_device { splits * keys_per_split } else { sizes.kv_len };
        let (rows, head_dims) = (self.block_rows().max(16), sizes.head_dim + sizes.v_head_dim);
        let factors = [blocks, all_heads, rows, keys, head_dims];
        let work = factors.iter().fold(1u64, |work, &factor| work.saturating_mul(factor as u64));
        let grid =
            |name, threads, work| Grid::of_workgroups(name, workgroups, threads).with_work(work);
        /// Adds the fields that `ops/attention/attention.glsl` gives every kernel.
        macro_rules! kernel {
            ($kernel:ident { $($fields:tt)* }) => {
                kernels::$kernel {
                    head_dim: sizes.head_dim as u32,
                    v_head_dim: sizes.v_head_dim as u32,
                    mask_kind: sizes.mask,
                    mask_type: type_code(mask.as_ref().map_or(DType::F32, Tensor::dtype)),
                    masked_is_nan: problem.nan_rows == NanRows::Kept,
                    guards_nan: problem.nan_rows == NanRows::Zero,
                    causal: sizes.causal,
                    split_kv: splits > 1,
                    lengths_on_device: sizes.lengths_on_device,
                    mask_extents: self.skips_tiles(sizes),
                    gqa_group: sizes.gqa_group as u32,
                    packed_heads: sizes.packed_heads() as u32,
                    q: q.input(),
                    k: k.input(),
                    v: v.input(),
                    mask: mask.as_ref().map_or(Arg::Unused, Tensor::input),
                    bounds: bounds.map_or(Arg::Unused, Tensor::input),
                    result: result.output(),
                    heads: sizes.heads as u32,
                    q_len: sizes.q_len as u32,
                    kv_len: sizes.kv_len as u32,
                    keys_per_split: keys_per_split as u32,
                    causal_offset: *causal_offset,
                    scale: *scale,
                    tokens_first: problem.tokens_first.into(),
                    q_strides: strides(q),
                    k_strides: strides(k),
                    v_strides: strides(v),
                    mask_strides: mask.as_ref().map_or([0; 4], strides),
                    $($fields)*
                }
            };
        }
        let (element_type, aligned) = (type_code(sizes.dtype), problem.is_aligned(4));
        let rolled_k = context.description().rolled_k;
        match self {
            Self::Tiled => {
                let thread_rows = self.block_rows() as u32 / 8;
                let grid = grid("attention_tiled", SMALL_THREADS as u32, work.saturating_mul(2));
                kernel!(AttentionTiled { element_type, aligned, rolled_k, thread_rows })
                    .launch(context, grid)
            }
            Self::Decode { block_rows, threads, team } => kernel!(AttentionDecode {
                element_type,
                aligned,
                team: team as u32,
                rows: block_rows as u32
            })
            .launch(context, grid("attention_decode", threads as u32, work)),
            Self::Coopmat { fragment, tile } => {
                let threads = tile.subgroups * context.matrix_lanes();
                let scales_first =
                    sizes.mask == codes::MASK_ADDITIVE || !(1e-20..1e20).contains(scale);
                let in_registers = context.features().contains(Features::MATRIX_OPERATIONS);
                let layouts = match in_registers {
                    true => FragmentLayouts::of(context, sizes.dtype)?,
                    false => None,
                };
                let (sums_height, sums_order) =
                    layouts.map_or((0, 0), |known| (known.sums.height, known.sums.order));
                kernel!(AttentionCoopmat {
                    bf16: sizes.dtype == DType::BF16,
                    fragment_m: fragment.m,
                    fragment_n: fragment.n,
                    fragment_k: fragment.k,
                    subgroup_count: tile.subgroups,
                    q_fragments: tile.q_fragments,
                    q_in_shared: tile.q_in_shared,
                    tile_keys: tile.key_fragments * fragment.n,
                    key_padding_mask: sizes.key_padding_mask,
                    scales_first,
                    sums_height,
                    sums_order,
                })
                .launch(context, grid("attention_coopmat", threads, work / MATRIX_UNIT_SPEEDUP))
            }
        }
    }
}
