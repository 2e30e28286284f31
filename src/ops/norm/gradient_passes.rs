//! The two kernels for the norms' gradients. Both take contiguous matrices.

use super::options::{Operands, optional};
use crate::Result;
use crate::ops::{local_size, type_code};
use crate::runtime::kernels;
use crate::runtime::{Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Tensor};

/// A longer row is shared out among workgroups, by operators that are composed.
pub(super) const MAX_ROW_LEN: usize = 1 << 16;
/// The vectors of a row that an invocation takes, unless the row is longer than its workgroup's.
const VECTORS_A_THREAD: usize = 4;
/// As in `affine_gradient.comp`.
const AFFINE_THREADS: u32 = 128;
const AFFINE_VECTORS: usize = 16;
const ROWS_PER_PART: std::ops::RangeInclusive<usize> = 32..=1 << 15;

/// A norm's input or a softmax's result, and the gradient by the result.
pub(super) struct Matrices {
    pub source: Tensor,
    pub gradient: Tensor,
}

impl Matrices {
    pub fn new(source: &Tensor, gradient: &Tensor, columns: usize) -> Result<Self> {
        let matrix = |tensor: &Tensor| tensor.contiguous()?.view([tensor.len() / columns, columns]);
        Ok(Self { source: matrix(source)?, gradient: matrix(gradient)? })
    }

    fn sizes(&self) -> (usize, usize) {
        (self.source.shape()[0], self.source.shape()[1])
    }

    /// The elements of a vector, if the tensors by column are these `others`.
    fn width<'a>(&'a self, others: impl IntoIterator<Item = &'a Tensor>) -> usize {
        let mut all = others.into_iter().chain([&self.source, &self.gradient]);
        if self.sizes().1.is_multiple_of(4) && all.all(|tensor| tensor.is_aligned(4)) {
            4
        } else {
            1
        }
    }

    fn grid(&self, name: &'static str, workgroups: [usize; 2], threads: u32) -> Grid {
        let bytes = 3 * self.source.len() as u64 * self.source.dtype().size() as u64;
        Grid::of_workgroups(name, [workgroups[0], workgroups[1], 1], threads)
            .with_work(bytes * WORK_PER_BYTE)
    }

    /// The gradient by the input, and a norm's `[2, rows]` of means and reciprocal deviations.
    pub fn by_row(&self, operands: &Operands) -> Result<(Tensor, Tensor)> {
        let ((rows, len), context) = (self.sizes(), self.source.context());
        let target = Tensor::allocate(operands.name, context, &[rows, len], self.gradient.dtype())?;
        let statistics = Tensor::allocate(operands.name, context, &[2, rows], DType::F32)?;
        let (width, threads) = (self.width(&operands.weight), local_size(context));
        let vectors = len / width;
        let threads_per_row = vectors
            .div_ceil(VECTORS_A_THREAD)
            .max(vectors.min(8))
            .next_power_of_two()
            .min(threads as usize);
        kernels::RowGradient {
            vectorized: width > 1,
            source_type: type_code(self.source.dtype()),
            gradient_type: type_code(self.gradient.dtype()),
            norm: operands.code,
            has_weight: operands.weight.is_some(),
            weight_type: operands.affine_type(),
            source: self.source.input(),
            gradient: self.gradient.input(),
            weight: optional(&operands.weight),
            target: target.output(),
            statistics: statistics.output(),
            rows: rows as u32,
            len: len as u32,
            threads_per_row: threads_per_row as u32,
            epsilon: operands.epsilon,
        }
        .launch(
            context,
            self.grid(
                operands.name,
                [rows.div_ceil(threads as usize / threads_per_row), 1],
                threads,
            ),
        )?;
        Ok((target, statistics))
    }

    /// The gradients by a weight and by a bias for each column, in `f32`. The `means` and the reciprocal
    /// deviations, `scales`, are contiguous `f32`: one for each row, or each column.
    pub fn affine(&self, [means, scales]: [&Tensor; 2], by_column: bool) -> Result<[Tensor; 2]> {
        const NAME: &str = "affine_gradient";
        let ((rows, columns), context) = (self.sizes(), self.source.context());
        let width = self.width([means, scales].into_iter().filter(|_| by_column));
        let strips = (columns / width).div_ceil(AFFINE_VECTORS);
        let wanted = rows.div_ceil(context.description().filling(16).div_ceil(strips));
        let rows_per_part = wanted.clamp(*ROWS_PER_PART.start(), *ROWS_PER_PART.end());
        let parts = rows.div_ceil(rows_per_part);
        let target = Tensor::allocate(NAME, context, &[parts, 2, columns], DType::F32)?;
        kernels::AffineGradient {
            vectorized: width > 1,
            source_type: type_code(self.source.dtype()),
            gradient_type: type_code(self.gradient.dtype()),
            by_column,
            source: self.source.input(),
            gradient: self.gradient.input(),
            means: means.input(),
            scales: scales.input(),
            target: target.output(),
            rows: rows as u32,
            columns: columns as u32,
            rows_per_part: rows_per_part as u32,
        }
        .launch(context, self.grid(NAME, [strips, parts], AFFINE_THREADS))?;
        halves(&if parts == 1 { target.squeeze(0)? } else { target.sum(0)? })
    }
}

/// The two rows of a matrix.
pub(super) fn halves(both: &Tensor) -> Result<[Tensor; 2]> {
    Ok([both.slice(0, ..1)?.squeeze(0)?, both.slice(0, 1..)?.squeeze(0)?])
}
