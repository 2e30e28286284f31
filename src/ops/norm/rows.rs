//! Normalises each row by its own statistics: in a single pass if it fits in registers, and
//! otherwise in two.

use super::apply::Apply;
use super::options::{Operands, optional};
use crate::Result;
use crate::ops::reduce::Reduction;
use crate::ops::row_threads::{MAX_THREAD_STRIDE, MIN_COALESCED_THREADS};
use crate::ops::tuning::{Candidate, Name, run_best};
use crate::ops::{allows_local_size, checks_overflow, overflow_word, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Tensor};

/// How many vec4s an invocation may hold. Each number is a separate pipeline.
const SIZE_CLASSES: [usize; 6] = [1, 2, 3, 4, 6, 8];
/// The longest row that is staged in shared memory.
const MAX_STAGED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kernel {
    /// A reduction, and then a pass that applies its results.
    TwoPass,
    /// Each of a row's invocations holds `items` vec4s.
    InRegisters { threads: u32, threads_per_row: usize, thread_stride: usize, items: usize },
    /// Very short rows, one an invocation, staged in shared memory.
    Staged,
}

impl Candidate for Kernel {
    fn name(self) -> Name {
        match self {
            Self::TwoPass => Name::new("two_pass"),
            Self::InRegisters { threads, threads_per_row, thread_stride, items } => {
                Name::new("in_registers")
                    .with("threads", threads)
                    .with("threads_per_row", threads_per_row)
                    .with("thread_stride", thread_stride)
                    .with("items", items)
            }
            Self::Staged => Name::new("staged"),
        }
    }
}

/// The rows along the middle axis of a contiguous `[outer, len, inner]`.
pub(super) struct Rows {
    pub source: Tensor,
    pub len: usize,
    pub inner: usize,
    pub operands: Operands,
}

impl Rows {
    pub fn normalize(&self) -> Result<Tensor> {
        let Self { source, len, inner, operands } = self;
        if source.is_empty() {
            return self.allocate();
        }
        let problem = || {
            Name::new(operands.name)
                .with("dtype", source.dtype())
                .with("elements", source.len())
                .with("len", len)
                .with("inner", inner)
                .with("affine", operands.affine().count())
                .with("residual", operands.residual.is_some())
                .with("vectorized", self.is_vectorized())
        };
        let in_registers = || {
            [(4, 128, 512), (8, 128, 512), (8, 128, 1024)]
                .into_iter()
                .find_map(|(items, least, most)| self.in_registers(items, least, most))
        };
        let usual = self.staged().or_else(in_registers).unwrap_or(Kernel::TwoPass);
        run_best(
            source.context(),
            problem,
            usual,
            || self.kernels(),
            |kernel| match kernel {
                Kernel::TwoPass => self.two_pass(),
                Kernel::InRegisters { threads, threads_per_row, thread_stride, items } => {
                    self.single_pass(threads, threads_per_row, thread_stride, items, false)
                }
                Kernel::Staged => self.single_pass(128, 1, 1, len.div_ceil(4), true),
            },
        )
    }

    fn kernels(&self) -> Vec<Kernel> {
        let shapes = [(1, 256), (2, 128), (2, 256), (4, 128), (4, 256), (8, 128), (8, 256)];
        let in_registers =
            shapes.into_iter().filter_map(|(items, least)| self.in_registers(items, least, 1024));
        let mut kernels = vec![Kernel::TwoPass];
        for kernel in in_registers.chain(self.staged()) {
            kernels.extend((!kernels.contains(&kernel)).then_some(kernel));
        }
        kernels
    }

    fn is_vectorized(&self) -> bool {
        let mut inputs =
            self.operands.affine().chain(&self.operands.residual).chain([&self.source]);
        self.inner == 1 && self.len.is_multiple_of(4) && inputs.all(|input| input.is_aligned(4))
    }

    fn staged(&self) -> Option<Kernel> {
        (self.inner == 1 && self.len <= MAX_STAGED && !self.is_vectorized())
            .then_some(Kernel::Staged)
    }

    /// The single-pass kernel with up to `items` vec4s an invocation, if a workgroup of `least` to
    /// `most` invocations can hold a row that way.
    fn in_registers(&self, items: usize, least: usize, most: usize) -> Option<Kernel> {
        let vectors = self.len.div_ceil(4);
        let fewest = if self.inner == 1 { vectors.min(MIN_COALESCED_THREADS) } else { 1 };
        let threads_per_row = vectors.div_ceil(items).max(fewest).next_power_of_two();
        let side = self.inner.next_power_of_two();
        let thread_stride =
            side.min((256 / threads_per_row).clamp(MIN_COALESCED_THREADS, MAX_THREAD_STRIDE));
        let threads =
            threads_per_row.checked_mul(thread_stride).filter(|&needed| needed <= most)?.max(least)
                as u32;
        let items = SIZE_CLASSES.into_iter().find(|class| class * threads_per_row >= vectors)?;
        allows_local_size(self.source.context(), threads).then_some(Kernel::InRegisters {
            threads,
            threads_per_row,
            thread_stride,
            items,
        })
    }

    fn allocate(&self) -> Result<Tensor> {
        let source = &self.source;
        Tensor::allocate(self.operands.name, source.context(), source.shape(), self.operands.output)
    }

    fn single_pass(
        &self,
        threads: u32,
        threads_per_row: usize,
        thread_stride: usize,
        items: usize,
        staged: bool,
    ) -> Result<Tensor> {
        let Self { source, len, inner, operands } = self;
        let (target, rows) = (self.allocate()?, source.len() / len);
        let work = 3 * source.len() as u64 * source.dtype().size() as u64 * WORK_PER_BYTE;
        let groups = [rows.div_ceil(threads as usize / threads_per_row), 1, 1];
        let detects_overflow = checks_overflow(operands.output);
        // Latency is then all that counts.
        let is_one_wave = groups[0] <= source.context().description().filling(2);
        kernels::Normalize {
            norm: operands.code,
            element_type: type_code(source.dtype()),
            output_type: type_code(operands.output),
            detects_overflow,
            masked_is_nan: operands.masked_is_nan,
            affine_type: operands.affine_type(),
            items: items as u32,
            vectorized: self.is_vectorized(),
            staged,
            has_residual: operands.residual.is_some(),
            has_weight: operands.weight.is_some(),
            has_bias: operands.bias.is_some(),
            prefetches_affine: operands.weight.is_some() && items <= 4 && is_one_wave,
            source: source.input(),
            residual: optional(&operands.residual),
            weight: optional(&operands.weight),
            bias: optional(&operands.bias),
            target: target.output(),
            fault: overflow_word(detects_overflow),
            rows: rows as u32,
            len: *len as u32,
            inner: *inner as u32,
            threads_per_row: threads_per_row as u32,
            thread_stride: thread_stride as u32,
            epsilon: operands.epsilon,
        }
        .launch(
            source.context(),
            Grid::of_workgroups(operands.name, groups, threads).with_work(work),
        )?;
        Ok(target)
    }

    fn two_pass(&self) -> Result<Tensor> {
        let &Self { len, inner, ref operands, .. } = self;
        let (name, outer) = (operands.name, self.source.len() / (len * inner));
        let source = operands.with_residual(&self.source)?.view([outer, len, inner])?;
        let reduction = match operands.code {
            codes::NORM_SOFTMAX => Reduction::softmax(name, false),
            codes::NORM_LOG_SOFTMAX => Reduction::softmax(name, true),
            _ => Reduction::moments(name, DType::F32, 0),
        };
        let statistics = reduction.statistics_of(&source, &1.into())?;
        let (source, statistic_strides) = match inner {
            1 => (source.view([1, outer, len])?, [0, 1, 0]),
            _ => (source, [inner, 0, 1]),
        };
        let pass =
            Apply { source, statistics, statistic_strides, group: 1, affine_strides: [0, 0, 1] };
        pass.apply(operands)?.view(self.source.shape())
    }
}
