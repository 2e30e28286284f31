//! Gathers and scatters.

use burn_backend::tensor::IndexingUpdateOp;
use burn_backend::{IntDType, Shape, TensorMetadata};
use vkiln::{Combine, DType, Result, Tensor};

use super::VkilnTensor;

impl VkilnTensor {
    pub(crate) fn indices(&self) -> Result<Tensor> {
        let indices = self.tensor()?;
        if indices.dtype().size() < 4 { indices.cast(DType::I32) } else { Ok(indices) }
    }

    pub(crate) fn gather(self, dim: usize, indices: Self) -> Self {
        self.derive(indices.shape(), |x| x.gather_elements(dim as isize, &indices.indices()?))
    }

    pub(crate) fn select(self, dim: usize, indices: Self) -> Self {
        let shape = self.shape_with(dim, indices.size(0));
        self.derive(shape, |x| x.gather(dim as isize, &indices.indices()?))
    }

    pub(crate) fn gather_nd(self, indices: Self) -> Self {
        let (&depth, batch) = indices.dims().split_last().unwrap_or((&0, &[]));
        let shape = Shape::from_iter(batch.iter().chain(self.dims().iter().skip(depth)));
        // Burn has no tensors without axes.
        let shape = if shape.is_empty() { [1].into() } else { shape };
        self.derive(shape.clone(), |x| x.gather_nd(0, &indices.indices()?)?.reshape(shape))
    }

    fn scatter(
        self,
        [indices, values]: [Self; 2],
        scatter: impl FnOnce(&Tensor, &Tensor, &Tensor) -> Result<()>,
    ) -> Self {
        // First, so that arguments that were put off let go of this tensor.
        let (indices, values) = (indices.indices(), values.cast_like(&self).tensor());
        self.update(|x| scatter(x, &indices?, &values?))
    }

    /// For `bool` the sum is an or.
    pub(crate) fn scatter_add(self, dim: usize, indices: Self, values: Self) -> Self {
        self.scatter([indices, values], |x, indices, values| {
            x.scatter_elements_assign(dim as isize, indices, values, Combine::Add)
        })
    }

    pub(crate) fn select_add(self, dim: usize, indices: Self, values: Self) -> Self {
        self.scatter([indices, values], |x, indices, values| {
            x.scatter_assign(dim as isize, indices, values, Combine::Add)
        })
    }

    pub(crate) fn scatter_nd(self, indices: Self, values: Self, update: IndexingUpdateOp) -> Self {
        let combine = match update {
            IndexingUpdateOp::Assign => Combine::Replace,
            IndexingUpdateOp::Add => Combine::Add,
            IndexingUpdateOp::Mul => Combine::Mul,
            IndexingUpdateOp::Min => Combine::Min,
            IndexingUpdateOp::Max => Combine::Max,
        };
        self.scatter([indices, values], |x, indices, values| {
            let is_one = indices.shape() == [x.rank()];
            let values = if is_one { values.reshape([])? } else { values.clone() };
            x.scatter_nd_assign(0, indices, &values, combine)
        })
    }

    pub(crate) fn argwhere(self, dtype: IntDType) -> Self {
        self.derive_as(dtype, [0, self.rank()], Tensor::nonzero)
    }
}
