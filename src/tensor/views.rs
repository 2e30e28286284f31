//! Views: the same storage under another layout, at no cost on the device.

use std::ops::RangeBounds;

use super::{Dims, Layout, Tensor, broadcast_shapes, check_len, check_shape, resolve_axis};
use crate::runtime::bounds;
use crate::{Error, Result};

impl Tensor {
    /// A view with another shape. It is an error if strides cannot express it; see
    /// [`reshape`](Self::reshape).
    pub fn view(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let shape = shape.as_ref();
        check_len("view", shape, self.len())?;
        let layout = self.layout.reshaped(shape).ok_or_else(|| {
            let (old, strides) = (self.shape(), self.strides());
            Error::invalid(
                "view",
                format!("{old:?} with strides {strides:?} has no view as {shape:?}; use `reshape`"),
            )
        })?;
        Ok(self.with_layout(layout))
    }

    /// A view whose `i`-th axis is this tensor's `axes[i]`.
    pub fn permute(&self, axes: impl AsRef<[isize]>) -> Result<Tensor> {
        let axes = axes.as_ref();
        let order =
            axes.iter().map(|&axis| self.axis("permute", axis)).collect::<Result<Dims>>()?;
        if order.len() != self.rank() || !(0..self.rank()).all(|axis| order.contains(&axis)) {
            let reason = format!("{axes:?} must name each axis of {:?} once", self.shape());
            return Err(Error::invalid("permute", reason));
        }
        Ok(self.with_axes(&order))
    }

    /// A view with the given axes alone, in their order, at index 0 of the others.
    pub(crate) fn with_axes(&self, order: &[usize]) -> Tensor {
        let pick = |dims: &[usize]| order.iter().map(|&axis| dims[axis]).collect();
        self.with_layout(Layout {
            shape: pick(self.shape()),
            strides: pick(self.strides()),
            offset: self.offset(),
        })
    }

    /// A view with two axes swapped.
    pub fn transpose(&self, a: isize, b: isize) -> Result<Tensor> {
        let (a, b) = (self.axis("transpose", a)?, self.axis("transpose", b)?);
        let mut layout = self.layout.clone();
        layout.shape.swap(a, b);
        layout.strides.swap(a, b);
        Ok(self.with_layout(layout))
    }

    /// A view with the last two axes swapped.
    pub fn t(&self) -> Result<Tensor> {
        self.transpose(-2, -1)
    }

    /// A view of a range of one axis.
    pub fn slice(&self, axis: isize, range: impl RangeBounds<usize>) -> Result<Tensor> {
        let axis = self.axis("slice", axis)?;
        let (start, end) = bounds(range, self.shape()[axis]).map_err(|e| {
            Error::invalid("slice", format!("{e}, axis {axis} of {:?}", self.shape()))
        })?;
        let mut layout = self.layout.clone();
        layout.shape[axis] = end - start;
        layout.offset += start * layout.strides[axis];
        Ok(self.with_layout(layout))
    }

    /// A view without `axis`, whose size must be 1.
    pub fn squeeze(&self, axis: isize) -> Result<Tensor> {
        let (axis, mut layout) = (self.axis("squeeze", axis)?, self.layout.clone());
        if layout.shape.remove(axis) != 1 {
            let reason = format!("axis {axis} of {:?} does not have size 1", self.shape());
            return Err(Error::invalid("squeeze", reason));
        }
        layout.strides.remove(axis);
        Ok(self.with_layout(layout))
    }

    /// A view with a new axis of size 1, at position `axis` of the result.
    pub fn unsqueeze(&self, axis: isize) -> Result<Tensor> {
        let position = resolve_axis(axis, self.rank() + 1).ok_or_else(|| {
            Error::invalid(
                "unsqueeze",
                format!("{:?} has no place for an axis {axis}", self.shape()),
            )
        })?;
        let mut layout = self.layout.clone();
        layout.shape.insert(position, 1);
        layout.strides.insert(position, 1);
        check_shape(&layout.shape).map_err(|reason| Error::unsupported("unsqueeze", reason))?;
        Ok(self.with_layout(layout))
    }

    /// A view that repeats this tensor along new leading axes and along those of size 1.
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let shape = shape.as_ref();
        if broadcast_shapes(self.shape(), shape).is_none_or(|both| both[..] != *shape) {
            let reason = format!("{:?} does not broadcast to {shape:?}", self.shape());
            return Err(Error::invalid("broadcast_to", reason));
        }
        check_shape(shape).map_err(|reason| Error::unsupported("broadcast_to", reason))?;
        let strides =
            (0..shape.len()).rev().map(|back| self.layout.broadcast_stride(back)).collect();
        Ok(self.with_layout(Layout { shape: shape.into(), strides, offset: self.offset() }))
    }
}
