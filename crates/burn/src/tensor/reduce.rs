//! Reductions, scans and sorting.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use burn_backend::{DType, TensorMetadata};
use smallvec::SmallVec;
use vkiln::{Axes, Result, SortOrder, Tensor};

use super::{Node, State, VkilnTensor};

pub(super) type AxisList = SmallVec<[isize; 4]>;
type Reduction = fn(&Tensor, Axes) -> Result<Tensor>;

thread_local! {
    /// The one sum that a thread puts off. Each keeps its terms, which may be far larger than it is.
    static LATEST_SUM: Cell<Weak<Node>> = const { Cell::new(Weak::new()) };
}

pub(super) fn sum(terms: &Tensor, axes: &[isize], dtype: DType) -> Result<Tensor> {
    match dtype {
        DType::F32 => terms.sum_f32(Axes::keep(axes)),
        _ => terms.sum(Axes::keep(axes))?.cast(terms.dtype()),
    }
}

fn order(descending: bool) -> SortOrder {
    if descending { SortOrder::Descending } else { SortOrder::Ascending }
}

impl VkilnTensor {
    /// Over `dim`, which stays with a size of 1, or over everything.
    pub(crate) fn reduce_as(
        &self,
        dtype: impl Into<DType>,
        dim: Option<usize>,
        reduction: Reduction,
    ) -> Self {
        match dim {
            Some(dim) => self.derive_as(dtype, self.shape_with(dim, 1), |x| {
                reduction(x, Axes::keep(dim as isize))
            }),
            None => self.derive_as(dtype, [1], |x| reduction(x, (..).into())?.view([1])),
        }
    }

    pub(crate) fn reduce(self, dim: Option<usize>, reduction: Reduction) -> Self {
        let dtype = self.dtype();
        self.reduce_as(dtype, dim, reduction)
    }

    pub(crate) fn sum_dim(self, dim: usize) -> Self {
        match self.dtype() {
            _ if self.dims().get(dim) == Some(&1) && !self.0.is_exposed => self,
            DType::F16 => self.sum_dim_as(dim, DType::F32).rounded_total(),
            dtype => self.sum_dim_as(dim, dtype),
        }
    }

    /// It is put off, because a broadcast's gradient is a sum over one axis after another.
    fn sum_dim_as(self, dim: usize, dtype: DType) -> Self {
        let (terms, mut axes) = match &*self.0.state.lock() {
            State::Sum(terms, axes) if Arc::strong_count(&self.0) == 1 => {
                (terms.clone(), axes.clone())
            }
            _ => (self.clone(), AxisList::new()),
        };
        // So that no chain of sums and steps grows without end.
        let (device, shape) = (self.device().clone(), self.shape_with(dim, 1));
        drop(self);
        terms.store();
        axes.push(dim as isize);
        let is_urgent = terms.0.is_exposed;
        let sum = Self::with_state(&device, dtype, shape, State::Sum(terms, axes));
        let earlier = LATEST_SUM.try_with(|latest| latest.replace(Arc::downgrade(&sum.0)));
        if let Some(earlier) = earlier.ok().and_then(|node| node.upgrade()) {
            Self(earlier).store();
        }
        sum.scheduled(is_urgent)
    }

    pub(crate) fn along(self, dim: usize, operator: fn(&Tensor, isize) -> Result<Tensor>) -> Self {
        self.derive(self.shape(), |x| operator(x, dim as isize))
    }

    pub(crate) fn sort(
        &self,
        dim: usize,
        descending: bool,
        indices: impl Into<DType>,
    ) -> (Self, Self) {
        self.derive_with_indices(indices, self.shape(), |x| x.sort(dim as isize, order(descending)))
    }

    pub(crate) fn argsort(&self, dim: usize, descending: bool, indices: impl Into<DType>) -> Self {
        self.derive_as(indices, self.shape(), |x| x.argsort(dim as isize, order(descending)))
    }

    pub(crate) fn top_k(&self, dim: usize, k: usize, indices: impl Into<DType>) -> (Self, Self) {
        let shape = self.shape_with(dim, k);
        self.derive_with_indices(indices, shape, |x| x.top_k(k, dim as isize, order(true)))
    }
}
