//! One dispatch of `reduce.comp`: how its rows are divided among invocations and workgroups.

use super::Reduction;
use super::route::memory_order;
use crate::Result;
use crate::ops::row_threads::{MAX_THREAD_STRIDE, MIN_COALESCED_THREADS};
use crate::ops::tuning::{Candidate, Name};
use crate::ops::{allows_local_size, local_size, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Context, Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Tensor};

/// An invocation makes no more loads than this, so that its running sum stays accurate.
const MAX_LOADS: usize = 256;
/// A row that takes at most this many iterations is not split, as a second dispatch would cost
/// more.
const MAX_UNSPLIT_ITERATIONS: usize = 4;
/// An unaligned row is loaded as vec4s from this length on. A shorter one would waste too much of
/// the vec4s at its ends.
const MIN_UNALIGNED_LEN: usize = 16;

/// `count` rows of `len` elements, indexed by two axes, `[count / inner, inner]`. Strides count
/// elements, or partial states after the first pass.
#[derive(Clone, Copy)]
pub(super) struct Rows {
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
    /// The vector loads that an invocation has in flight. With scalar loads it has twice as many.
    unroll: usize,
    /// The loop iterations of an invocation, if there is enough work to fill the device.
    iterations: usize,
    /// Long rows are split into chunks until there are about this many invocations.
    target_invocations: usize,
}

impl Candidate for Plan {
    fn name(self) -> Name {
        Name::new("reduce")
            .with("threads", self.threads)
            .with("unroll", self.unroll)
            .with("iterations", self.iterations)
            .with("invocations", self.target_invocations)
    }
}

impl Plan {
    pub fn usual(context: &Context) -> Self {
        let target_invocations = context.description().filling(1 << 12);
        Self { threads: local_size(context), unroll: 4, iterations: 2, target_invocations }
    }

    /// For a pass whose invocations end with several costly merges, which more loads have to pay for.
    pub fn with_longer_chunks(self) -> Self {
        Self { target_invocations: self.target_invocations / 4, ..self }
    }

    pub fn all(context: &Context) -> Vec<Self> {
        let usual @ Self { target_invocations: target, .. } = Self::usual(context);
        let mut plans = vec![
            usual,
            Self { iterations: 1, target_invocations: 2 * target, ..usual },
            Self { iterations: 4, target_invocations: target / 2, ..usual },
            Self { iterations: 8, target_invocations: 4 * target, ..usual },
            Self { unroll: 2, iterations: 4, target_invocations: 2 * target, ..usual },
            Self { unroll: 8, iterations: 1, ..usual },
            Self { threads: 512, target_invocations: 2 * target, ..usual },
        ];
        plans.retain(|plan| allows_local_size(context, plan.threads));
        plans
    }

    /// `dtype` is the type of the elements. If it `has_states`, `source` holds partial states
    /// instead.
    pub fn pass(self, source: &Tensor, rows: Rows, dtype: DType, has_states: bool) -> Pass<'_> {
        let Rows { count, inner, outer_stride, inner_stride, len, stride } = rows;
        let aligns =
            |sizes: &[usize]| source.is_aligned(4) && sizes.iter().all(|size| size % 4 == 0);
        let (reads, row_groups, loads) = if has_states {
            (codes::READ_STATE, count, len)
        } else if dtype == DType::I64 {
            (codes::READ_ELEMENT, count, len)
        } else if stride == 1 && aligns(&[outer_stride, inner_stride]) {
            (codes::READ_ALONG_ROW, count, len.div_ceil(4))
        } else if stride == 1 && len >= MIN_UNALIGNED_LEN {
            (codes::READ_ALONG_ROW, count, (len + 3).div_ceil(4))
        } else if inner_stride == 1 && aligns(&[inner, outer_stride, stride]) {
            (codes::READ_ACROSS_ROWS, count / 4, len)
        } else {
            (codes::READ_ELEMENT, count, len)
        };
        let thread_stride = match memory_order(inner_stride) > memory_order(stride) {
            true if reads == codes::READ_ACROSS_ROWS => inner / 4,
            true => inner,
            false => 1,
        };
        let thread_stride = thread_stride.next_power_of_two().min(MAX_THREAD_STRIDE);
        let unroll = if reads == codes::READ_ELEMENT { 2 * self.unroll } else { self.unroll };

        let iterations =
            (row_groups * loads / (unroll * self.target_invocations)).clamp(1, self.iterations);
        // More iterations mean fewer invocations a row. Keep enough for coalesced loads.
        let least =
            if thread_stride == 1 { loads.div_ceil(unroll).min(MIN_COALESCED_THREADS) } else { 1 };
        let threads_per_row = loads.div_ceil(unroll * iterations).max(least).next_power_of_two();
        let threads_per_row = threads_per_row.min(self.threads as usize / thread_stride);

        let per_iteration = threads_per_row * unroll;
        let wanted = if loads <= per_iteration * MAX_UNSPLIT_ITERATIONS {
            1
        } else {
            self.target_invocations / (row_groups * threads_per_row).max(1)
        };
        let chunk = loads
            .div_ceil(wanted.max(1))
            .clamp(1, threads_per_row * MAX_LOADS)
            .next_multiple_of(per_iteration);
        let (threads, chunks) = (self.threads, loads.div_ceil(chunk).max(1));
        Pass {
            source,
            rows,
            dtype,
            reads,
            threads,
            row_groups,
            threads_per_row,
            thread_stride,
            unroll,
            loads,
            chunk,
            chunks,
        }
    }
}

pub(super) struct Pass<'a> {
    source: &'a Tensor,
    rows: Rows,
    dtype: DType,
    reads: u32,
    threads: u32,
    /// The rows, or a quarter of them if each invocation reads four at once.
    row_groups: usize,
    threads_per_row: usize,
    thread_stride: usize,
    unroll: usize,
    loads: usize,
    chunk: usize,
    pub chunks: usize,
}

impl Pass<'_> {
    /// `total` is the number of elements behind each result of the whole reduction.
    pub fn launch(&self, reduction: Reduction, total: usize, target: &Tensor) -> Result<()> {
        let Rows { count, inner, outer_stride, inner_stride, len, stride } = self.rows;
        let bytes = if self.reads == codes::READ_STATE { 16 } else { self.dtype.size() };
        let work = count as u64 * (len as u64 + 1) * bytes as u64 * WORK_PER_BYTE;
        let groups = [
            self.row_groups.div_ceil(self.threads as usize / self.threads_per_row),
            self.chunks,
            1,
        ];
        let mask = |on| if on { u32::MAX } else { 0 };
        kernels::Reduce {
            reduction: reduction.code,
            input_type: type_code(self.dtype),
            output_type: type_code(reduction.dtype),
            reads: self.reads,
            unroll: self.unroll as u32,
            source: self.source.input(),
            target: target.output(),
            rows: count as u32,
            inner: inner as u32,
            outer_stride: outer_stride as u32,
            inner_stride: inner_stride as u32,
            len: len as u32,
            stride: stride as u32,
            loads: self.loads as u32,
            chunk: self.chunk as u32,
            threads_per_row: self.threads_per_row as u32,
            thread_stride: self.thread_stride as u32,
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
