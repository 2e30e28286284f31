//! Puts any two views into the form that the matmul kernels read, copying only if strides cannot.

use super::split_batch;
use crate::Result;
use crate::tensor::{Dims, Tensor, collapse};

/// One side of a product, as `[batch.., rows, depth]`.
pub(super) struct Side {
    pub tensor: Tensor,
    /// Whether it is contiguous along its depth; otherwise it is along its rows.
    pub along_k: bool,
    /// The stride of the other axis.
    pub pitch: usize,
    pub batch_strides: [usize; 2],
}

impl Side {
    fn new(tensor: Tensor) -> Result<Self> {
        let (_, [rows, depth]) = split_batch(&tensor);
        let [row_stride, depth_stride] = [1, 0].map(|back| tensor.layout().broadcast_stride(back));
        let (along_k, pitch) = if depth_stride == 1 || (depth == 1 && row_stride != 1) {
            (true, row_stride)
        } else if row_stride == 1 || rows == 1 {
            (false, depth_stride)
        } else {
            return Self::new(tensor.duplicate()?);
        };
        Ok(Self { tensor, along_k, pitch, batch_strides: [0; 2] })
    }

    /// Whether every line starts and ends on a whole vector of `width` elements.
    pub fn is_aligned(&self, width: usize) -> bool {
        let line = split_batch(&self.tensor).1[usize::from(self.along_k)];
        let [outer, inner] = self.batch_strides;
        self.tensor.is_aligned(width)
            && [line, self.pitch, outer, inner].iter().all(|n| n % width == 0)
    }
}

/// `batch[0] × batch[1]` products of `m × k` by `k × n`, none of them empty.
pub(super) struct Problem {
    pub a: Side,
    pub b: Side,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: [usize; 2],
}

impl Problem {
    /// `a` is `[.., m, k]` and `b` is `[.., n, k]`; their leading axes broadcast to `batch`.
    pub fn new(a: Tensor, b: Tensor, batch: &[usize]) -> Result<Self> {
        let ([m, k], [n, _]) = (split_batch(&a).1, split_batch(&b).1);
        let batches: usize = batch.iter().product();
        // With one B for all, the batch is just more rows of A, which fills the tiles better.
        if batches > 1
            && b.len() == n * k
            && let Some(rows) = a.layout().reshaped(&[batches * m, k])
        {
            return Self::new(a.with_layout(rows), b, &[]);
        }

        let (mut a, mut b) = (Side::new(a)?, Side::new(b)?);
        let axes = collapse(batch, |axis| {
            [&a, &b].map(|side| side.tensor.layout().broadcast_stride(batch.len() + 1 - axis))
        });
        if axes.len() > 2 {
            let flatten = |side: Side, rows| {
                let shape: Dims = batch.iter().copied().chain([rows, k]).collect();
                side.tensor.broadcast_to(shape)?.reshape([batches, rows, k])
            };
            return Self::new(flatten(a, m)?, flatten(b, n)?, &[batches]);
        }
        let [outer, inner] = [1, 0].map(|i| axes.get(i).copied().unwrap_or((1, [0; 2])));
        (a.batch_strides, b.batch_strides) = ([outer.1[0], inner.1[0]], [outer.1[1], inner.1[1]]);
        Ok(Self { a, b, m, n, k, batch: [outer.0, inner.0] })
    }
}
