//! One dispatch of the reduction kernel: how its lines are spread over the device.

use super::Reduction;
use super::route::depth_in_memory;
use crate::Result;
use crate::ops::team::{COALESCED, SIDE_BY_SIDE};
use crate::ops::{allows_local_size, local_size, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Context, Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Tensor};

/// A lane makes no more loads than this, so that its running sum stays accurate.
const MAX_LOADS: usize = 256;
/// A line that a team covers in this many rounds is done before another dispatch could start.
const QUICK_ROUNDS: usize = 4;
/// A shorter line would waste too much of the fours at its ends.
const MIN_ALONG: usize = 16;

/// Strided lines, along two axes. Strides count elements, or states after the first pass.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub count: usize,
    pub inner: usize,
    pub outer_stride: usize,
    pub inner_stride: usize,
    pub len: usize,
    pub stride: usize,
}

/// What tuning chooses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Plan {
    threads: u32,
    /// The vector loads that a lane has in flight. It has twice as many single ones.
    depth: usize,
    /// How many times a lane makes them, where there is work enough for the whole device.
    rounds: usize,
    /// Long lines are cut into chunks until there are about this many invocations.
    fill: usize,
}

impl Plan {
    pub fn usual(context: &Context) -> Self {
        Self { threads: local_size(context), depth: 4, rounds: 2, fill: 1 << 19 }
    }

    pub fn all(context: &Context) -> Vec<Self> {
        let usual = Self::usual(context);
        let mut plans = vec![
            usual,
            Self { rounds: 1, fill: 1 << 20, ..usual },
            Self { rounds: 4, fill: 1 << 18, ..usual },
            Self { rounds: 8, fill: 1 << 21, ..usual },
            Self { depth: 2, rounds: 4, fill: 1 << 20, ..usual },
            Self { depth: 8, rounds: 1, ..usual },
            Self { threads: 512, fill: 1 << 20, ..usual },
        ];
        plans.retain(|plan| allows_local_size(context, plan.threads));
        plans
    }

    /// `dtype` is that of the elements, which `source` holds unless it `has_states`.
    pub fn pass(self, source: &Tensor, lines: Lines, dtype: DType, has_states: bool) -> Pass<'_> {
        let Lines { count, inner, outer_stride, inner_stride, len, stride } = lines;
        let fours =
            |sizes: &[usize]| source.is_aligned(4) && sizes.iter().all(|size| size % 4 == 0);
        let (reads, teams, loads) = if has_states {
            (codes::READ_STATE, count, len)
        } else if dtype == DType::I64 {
            (codes::READ_ELEMENT, count, len)
        } else if stride == 1 && fours(&[outer_stride, inner_stride]) {
            (codes::READ_ALONG, count, len.div_ceil(4))
        } else if stride == 1 && len >= MIN_ALONG {
            (codes::READ_ALONG, count, (len + 3).div_ceil(4))
        } else if inner_stride == 1 && fours(&[inner, outer_stride, stride]) {
            (codes::READ_ACROSS, count / 4, len)
        } else {
            (codes::READ_ELEMENT, count, len)
        };
        let spacing = match depth_in_memory(inner_stride) > depth_in_memory(stride) {
            true if reads == codes::READ_ACROSS => inner / 4,
            true => inner,
            false => 1,
        };
        let spacing = spacing.next_power_of_two().min(SIDE_BY_SIDE);
        let depth = if reads == codes::READ_ELEMENT { 2 * self.depth } else { self.depth };

        let rounds = (teams * loads / (depth * self.fill)).clamp(1, self.rounds);
        // Further rounds must not leave so few lanes side by side that they waste cache lines.
        let least = if spacing == 1 { loads.div_ceil(depth).min(COALESCED) } else { 1 };
        let lanes = loads.div_ceil(depth * rounds).max(least).next_power_of_two();
        let lanes = lanes.min(self.threads as usize / spacing);

        let round = lanes * depth;
        let wanted =
            if loads <= round * QUICK_ROUNDS { 1 } else { self.fill / (teams * lanes).max(1) };
        let chunk =
            loads.div_ceil(wanted.max(1)).clamp(1, lanes * MAX_LOADS).next_multiple_of(round);
        let (threads, chunks) = (self.threads, loads.div_ceil(chunk).max(1));
        Pass {
            source,
            lines,
            dtype,
            reads,
            threads,
            teams,
            lanes,
            spacing,
            depth,
            loads,
            chunk,
            chunks,
        }
    }
}

pub(super) struct Pass<'a> {
    source: &'a Tensor,
    lines: Lines,
    dtype: DType,
    reads: u32,
    threads: u32,
    teams: usize,
    lanes: usize,
    spacing: usize,
    depth: usize,
    loads: usize,
    chunk: usize,
    pub chunks: usize,
}

impl Pass<'_> {
    /// `total` is the number of elements behind each result of the whole reduction.
    pub fn launch(&self, reduction: Reduction, total: usize, target: &Tensor) -> Result<()> {
        let Lines { count, inner, outer_stride, inner_stride, len, stride } = self.lines;
        let bytes = if self.reads == codes::READ_STATE { 16 } else { self.dtype.size() };
        let work = count as u64 * (len as u64 + 1) * bytes as u64 * WORK_PER_BYTE;
        let groups = [self.teams.div_ceil(self.threads as usize / self.lanes), self.chunks, 1];
        let mask = |on| if on { u32::MAX } else { 0 };
        kernels::Reduce {
            reduction: reduction.code,
            input_type: type_code(self.dtype),
            output_type: type_code(reduction.dtype),
            reads: self.reads,
            depth: self.depth as u32,
            source: self.source.input(),
            target: target.output(),
            lines: count as u32,
            inner: inner as u32,
            outer_stride: outer_stride as u32,
            inner_stride: inner_stride as u32,
            len: len as u32,
            stride: stride as u32,
            loads: self.loads as u32,
            chunk: self.chunk as u32,
            lanes: self.lanes as u32,
            spacing: self.spacing as u32,
            writes: reduction.writes,
            flip: mask(reduction.flip),
            from_end: mask(reduction.from_end),
            divisor: reduction.correction.map_or(1.0, |less| total.saturating_sub(less) as f32),
        }
        .launch(
            target.context(),
            Grid::of_workgroups(reduction.name, groups, self.threads).with_work(work),
        )
    }
}
