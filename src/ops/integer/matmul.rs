//! Brings an integer matmul's operands into the form that the kernel takes.

use super::{IntegerGemm, IntegerOptions};
use crate::tensor::broadcast_shapes;
use crate::{Error, Result, Tensor};

const NAME: &str = "matmul_int8";

/// Integer matrix multiplication.
impl Tensor {
    /// [`matmul`](Self::matmul) of `u8` or `i8` by either, with exact sums in `i32`, which wrap.
    ///
    /// `weights` is copied first unless K is its innermost axis in memory, as in `weight.t()?`.
    ///
    /// ```
    /// use vkiln::{IntegerOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let x = Tensor::from_slice(&context, &[130u8, 125], [1, 2])?;
    /// let weights = Tensor::from_slice(&context, &[10i8, -1], [2, 1])?;
    /// let zero = Tensor::full(&context, [], 128u8)?;
    /// let sums = x.matmul_int8(&weights, IntegerOptions::new().zero_points(&zero, None))?;
    /// assert_eq!(sums.to_vec::<i32>()?, [23]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn matmul_int8(&self, weights: &Tensor, options: IntegerOptions) -> Result<Tensor> {
        options.check(NAME, [self, weights])?;
        let misfit = |what| {
            Error::invalid(NAME, format!("{what}: {:?} × {:?}", self.shape(), weights.shape()))
        };
        let a = if self.rank() == 1 { self.unsqueeze(0)? } else { self.clone() };
        let b = if weights.rank() == 1 { weights.unsqueeze(1)? } else { weights.clone() };
        let sides = a.shape().split_last_chunk().zip(b.shape().split_last_chunk());
        let ((a_batch, &[m, k]), (b_batch, &[inner, n])) =
            sides.ok_or_else(|| misfit("an operand has no axes"))?;
        if k != inner {
            return Err(misfit("inner sizes differ"));
        }
        let batch = broadcast_shapes(a_batch, b_batch)
            .ok_or_else(|| misfit("the batches do not broadcast"))?;
        let rows = (self.rank() > 1).then_some(m);
        let shape = Vec::from_iter(
            batch.iter().copied().chain(rows).chain((weights.rank() > 1).then_some(n)),
        );
        let target = Tensor::allocate(NAME, self.context(), &shape, options.result_type())?;
        if target.is_empty() {
            return Ok(target);
        }

        // One matrix of weights serves all rows of a batch at once.
        let is_shared = b_batch.iter().all(|&size| size == 1);
        let count = batch.iter().product();
        let (b_batch, groups) = if is_shared { (b_batch, 1) } else { (&batch[..], count) };
        let widened = |x: &Tensor, batch: &[usize], sides: [usize; 2]| {
            x.broadcast_to([batch, &sides].concat())
        };
        let a = widened(&a, &batch, [m, k])?.reshape([groups, count / groups * m, k])?;
        let a = if a.strides()[2] == 1 { a } else { a.contiguous()? };
        let b = widened(&b, b_batch, [k, n])?.transpose(-1, -2)?.contiguous()?;
        let by_line = |zero: Option<&Tensor>, batch: &[usize], sides| {
            zero.map(
                |zero| if zero.len() == 1 { Ok(zero.clone()) } else { widened(zero, batch, sides) },
            )
            .transpose()
        };
        let a_zero = by_line(options.zero_points[0], &batch, [m, 1])?;
        let b_zero = by_line(options.zero_points[1], b_batch, [1, n])?;
        let [row, group] = [1, 2].map(|back| a.layout().broadcast_stride(back));
        let gemm = IntegerGemm {
            name: NAME,
            a: &a,
            strides: [group, 1, 0, 0, row],
            b: &b,
            groups,
            m_n_channels: [a.shape()[1], n, k],
            axes: None,
        };
        gemm.run(&options.zero_points(a_zero.as_ref(), b_zero.as_ref()), &target).map(|()| target)
    }
}
