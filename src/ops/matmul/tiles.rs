//! Which kernel and which tile serve a product.
//!
//! Larger tiles reuse more of what they load, but only if there are enough of them to fill the
//! device. So each kernel takes its largest tile that the device allows and the product suits.

use super::Problem;
use crate::runtime::Context;
use crate::tensor::DType;
use crate::vk::{Limits, MatrixShape};

/// About as many workgroups as a large GPU has multiprocessors.
const ENOUGH_TILES: usize = 96;

/// Whether there are enough tiles, and no more than a third of them hangs over the edges.
fn suits(problem: &Problem, [rows, columns, _]: [u32; 3]) -> bool {
    let (rows, columns) = (rows as usize, columns as usize);
    let tiles = problem.m.div_ceil(rows) * problem.n.div_ceil(columns);
    let covered = tiles as u64 * (rows * columns) as u64;
    tiles * problem.batch[0] * problem.batch[1] >= ENOUGH_TILES
        && 2 * covered <= 3 * problem.m as u64 * problem.n as u64
}

fn allows(limits: &Limits, threads: u32, shared_bytes: u32) -> bool {
    threads <= limits.max_invocations.min(limits.max_local_size[0])
        && shared_bytes <= limits.max_shared_memory
}

/// The constants of `matmul_tiled.comp`.
#[derive(Clone, Copy)]
pub(super) struct Tiled {
    /// Rows, columns and depth.
    pub tile: [u32; 3],
    /// The rows and columns of one invocation.
    pub own: [u32; 2],
}

impl Tiled {
    const LARGE: Self = Self { tile: [128, 64, 16], own: [8, 8] };
    /// Within the least limits that Vulkan allows.
    const SMALL: Self = Self { tile: [64, 64, 8], own: [8, 4] };

    pub fn threads(self) -> u32 {
        self.tile[0] / self.own[0] * (self.tile[1] / self.own[1])
    }

    pub fn choose(context: &Context, problem: &Problem) -> Self {
        let [rows, columns, depth] = Self::LARGE.tile;
        let shared_bytes = 2 * depth * (rows + columns + 8) * 4;
        let large = allows(context.limits(), Self::LARGE.threads(), shared_bytes)
            && suits(problem, Self::LARGE.tile);
        if large { Self::LARGE } else { Self::SMALL }
    }
}

/// The constants of `matmul_coopmat.comp`.
#[derive(Clone, Copy)]
pub(super) struct Cooperative {
    /// Rows, columns and depth.
    pub tile: [u32; 3],
    pub fragment: MatrixShape,
    /// The fragments of one subgroup, down and across.
    pub own: [u32; 2],
    pub threads: u32,
}

/// A subgroup's fragments, down and across, largest first. A workgroup has two by two subgroups.
const OWN_FRAGMENTS: [[u32; 2]; 3] = [[4, 4], [4, 2], [2, 2]];
/// Fragments in one step of the depth, an even number. With 16 in each, a step reads whole cache
/// lines, which is worth more than a second stage of shared memory or a wider tile.
const SLICES: [u32; 2] = [4, 2];

impl Cooperative {
    /// `None` if the product is not `f16`, or the device has no fragments that the kernel can use.
    pub fn choose(context: &Context, problem: &Problem) -> Option<Self> {
        if problem.a.tensor.dtype() != DType::F16 {
            return None;
        }
        let fragment = best_fragment(context.matrix_shapes())?;
        let mut allowed = OWN_FRAGMENTS.into_iter().filter_map(|own| {
            SLICES
                .into_iter()
                .find_map(|slices| Self::lay_out(own, slices, fragment, context.limits()))
        });
        let mut choice = allowed.next()?;
        while !suits(problem, choice.tile)
            && let Some(smaller) = allowed.next()
        {
            choice = smaller;
        }
        Some(choice)
    }

    /// The tile that these fragments make, if that keeps to its limits and divides evenly.
    fn lay_out(own: [u32; 2], slices: u32, fragment: MatrixShape, limits: &Limits) -> Option<Self> {
        let (rows, columns) = (2 * own[0] * fragment.m, 2 * own[1] * fragment.n);
        let (depth, count) = (slices * fragment.k, 4);
        let threads = count * limits.subgroup_size;
        // Each line has a spare vector, and an operand's lines may run either way.
        let padding = 8 * (rows.max(depth) + columns.max(depth));
        let shared_bytes = 2 * ((rows + columns) * depth + padding);
        let even = [rows, columns].iter().all(|side| (side * depth / 8) % threads == 0);
        let holds_results = count * fragment.m * fragment.n * 4 <= 2 * (rows + columns) * depth;
        (even && holds_results && allows(limits, threads, shared_bytes)).then_some(Self {
            tile: [rows, columns, depth],
            fragment,
            own,
            threads,
        })
    }
}

/// The largest shape, up to 16 a side, that is made of whole vectors; or else the smallest larger
/// one.
fn best_fragment(shapes: &[MatrixShape]) -> Option<MatrixShape> {
    let whole = shapes.iter().copied().filter(|s| [s.m, s.n, s.k].iter().all(|side| side % 8 == 0));
    whole.min_by_key(|s| [s.m, s.n, s.k].iter().map(|side| side.abs_diff(16)).sum::<u32>())
}
