//! Picking along an axis by indices.

use super::{local_size, raw_type_code};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE, kernels};
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// Indexing.
impl Tensor {
    /// Picks slices along `axis` by `indices`, whose shape takes that axis's place, as NumPy's
    /// `take`.
    ///
    /// Indices are `u32`, or `i32` that count from the end when negative. One that is out of range
    /// gives zeros, and an [`Error::Kernel`] from the next read-back or synchronisation.
    ///
    /// ```
    /// use vkiln::Tensor;
    ///
    /// let context = vkiln::context()?;
    /// let table = Tensor::from_slice(&context, &[0.0f32, 1.0, 10.0, 11.0, 20.0, 21.0], [3, 2])?;
    /// let rows = table.gather(0, &Tensor::from_slice(&context, &[-1, 0], [2])?)?;
    /// assert_eq!(rows.to_vec::<f32>()?, [20.0, 21.0, 0.0, 1.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn gather(&self, axis: isize, indices: &Tensor) -> Result<Tensor> {
        const NAME: &str = "gather";
        let (axis, context) = (self.axis(NAME, axis)?, self.context());
        context.check_same(indices.context(), NAME)?;
        if !matches!(indices.dtype(), DType::I32 | DType::U32) {
            return Err(Error::invalid(
                NAME,
                format!("indices are i32 or u32, and got {indices:?}"),
            ));
        }
        let (before, after) = (&self.shape()[..axis], &self.shape()[axis + 1..]);
        let target = Tensor::allocate(
            NAME,
            context,
            &[before, indices.shape(), after].concat(),
            self.dtype(),
        )?;
        let (source, indices) = (self.contiguous()?, indices.contiguous()?);
        let work = 2 * target.span().len * WORK_PER_BYTE;
        kernels::Gather {
            element_type: raw_type_code(self.dtype()),
            signed_indices: indices.dtype() == DType::I32,
            source: source.input(),
            indices: indices.input(),
            target: target.output(),
            fault: Arg::FaultWord,
            count: target.len() as u32,
            picks: indices.len() as u32,
            len: self.shape()[axis] as u32,
            inner: after.iter().product::<usize>() as u32,
        }
        .launch(context, Grid::linear(NAME, target.len(), local_size(context)).with_work(work))?;
        Ok(target)
    }
}
