//! Views, and copies that only rearrange.

use std::ops::Range;

use burn_backend::{Shape, Slice, TensorMetadata};
use vkiln::{Error, Result, Tensor};

use super::{State, VkilnTensor};

fn signed(axes: &[usize]) -> smallvec::SmallVec<[isize; 8]> {
    axes.iter().map(|&axis| axis as isize).collect()
}

/// The range from the lowest index that `slice` takes, whichever way it runs.
fn range_of(slice: &Slice, size: usize) -> Range<usize> {
    let Range { start, end } = slice.to_range(size);
    let (end, distance) = (end.max(start), slice.step.unsigned_abs().max(1));
    let skipped = if slice.step < 0 { (end - start).saturating_sub(1) % distance } else { 0 };
    start + skipped..end
}

/// The view of the elements that `slices` take, in rising order.
fn rising(tensor: &Tensor, slices: &[Slice]) -> Result<Tensor> {
    let mut axes = slices.iter().zip(tensor.shape()).zip(0..);
    axes.try_fold(tensor.clone(), |view, ((slice, &size), axis)| {
        view.slice_step(axis, range_of(slice, size), slice.step.saturating_abs())
    })
}

/// Flips the axes along which `slices` run backwards.
fn directed(tensor: Tensor, slices: &[Slice]) -> Result<Tensor> {
    let falling = slices.iter().zip(0..).filter(|(slice, _)| slice.step < 0);
    match Vec::from_iter(falling.map(|(_, axis)| axis)) {
        axes if axes.is_empty() => Ok(tensor),
        axes => tensor.flip(axes),
    }
}

impl VkilnTensor {
    /// For an operator whose result may share this tensor's memory.
    fn view(&self, shape: Shape, view: impl FnOnce(&Tensor) -> Result<Tensor>) -> Self {
        self.derive(shape, view).exposed(self.0.is_exposed)
    }

    pub(crate) fn reshape(self, shape: Shape) -> Self {
        if self.dims() == &shape[..] {
            return self;
        }
        if let State::Constant(value) = *self.0.state.lock()
            && shape.num_elements() == self.0.shape.num_elements()
        {
            return Self::constant(self.device(), self.dtype(), shape, value);
        }
        self.view(shape.clone(), |x| x.reshape(&shape))
    }

    pub(crate) fn permute(self, axes: &[usize]) -> Self {
        self.view(axes.iter().map(|&axis| self.size(axis)).collect(), |x| x.permute(signed(axes)))
    }

    pub(crate) fn swap_dims(self, a: usize, b: usize) -> Self {
        let shape = self.shape().swapped(a, b).unwrap_or_else(|_| self.shape());
        self.view(shape, |x| x.transpose(a as isize, b as isize))
    }

    pub(crate) fn expand(self, shape: Shape) -> Self {
        self.view(shape.clone(), |x| x.broadcast_to(&shape))
    }

    pub(crate) fn flip(self, axes: &[usize]) -> Self {
        self.view(self.shape(), |x| x.flip(signed(axes)))
    }

    pub(crate) fn unfold(self, dim: usize, size: usize, step: usize) -> Self {
        let windows = self.size(dim).checked_sub(size).map_or(0, |last| last / step.max(1) + 1);
        let mut shape = self.shape_with(dim, windows);
        shape.push(size);
        self.view(shape.clone(), |x| match windows {
            0 => Tensor::empty(x.context(), &shape, x.dtype()),
            _ => x.unfold(dim as isize, size, step),
        })
    }

    pub(crate) fn slice(self, slices: &[Slice]) -> Self {
        let size = |(dim, &size)| slices.get(dim).map_or(size, |s: &Slice| s.output_size(size));
        let shape = self.dims().iter().enumerate().map(size).collect();
        self.view(shape, |x| directed(rising(x, slices)?, slices))
    }

    pub(crate) fn slice_assign(self, slices: &[Slice], value: Self) -> Self {
        // First, so that a value that was put off lets go of this tensor.
        let value = value.cast_like(&self).tensor();
        self.update(|x| rising(x, slices)?.copy_from(&directed(value?, slices)?))
    }

    pub(crate) fn repeat_dim(self, dim: usize, times: usize) -> Self {
        let shape = self.shape_with(dim, self.size(dim).saturating_mul(times));
        if self.size(dim) == 1 {
            return self.expand(shape);
        }
        let repeats = Vec::from_iter((0..self.rank()).map(|i| if i == dim { times } else { 1 }));
        self.view(shape, |x| x.tile(repeats))
    }

    pub(crate) fn cat(parts: Vec<Self>, dim: usize) -> Self {
        let Some(first) = parts.first() else {
            let error = Err(Error::other("cat: there are no tensors"));
            return Self::new(&Default::default(), burn_backend::DType::F32, [0].into(), error);
        };
        let shape = first.shape_with(dim, parts.iter().map(|part| part.size(dim)).sum());
        first.view(shape, |_| {
            let parts = parts.iter().map(|part| part.clone().cast_like(first).tensor());
            Tensor::concat(&parts.collect::<Result<Vec<_>>>()?, dim as isize)
        })
    }
}
