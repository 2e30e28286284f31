//! Which axes a reduction takes away.

use std::ops::RangeFull;

use smallvec::SmallVec;

use crate::tensor::{Dims, Tensor};
use crate::{Error, Result};

/// The axes to reduce: one such as `-1`, several such as `[0, 2]`, or `..` for all.
///
/// They are left out of the result, unless wrapped in [`Axes::keep`].
#[derive(Clone, Debug)]
pub struct Axes {
    /// `None` for all.
    axes: Option<SmallVec<[isize; 4]>>,
    keep: bool,
}

impl Axes {
    /// The same axes, but kept in the result with size 1, so that it broadcasts against the input.
    pub fn keep(axes: impl Into<Axes>) -> Self {
        Self { keep: true, ..axes.into() }
    }

    /// Those of `tensor`'s axes for which `is_reduced` holds.
    pub(in crate::ops) fn matching(tensor: &Tensor, is_reduced: impl Fn(usize) -> bool) -> Self {
        let axes = (0..tensor.rank()).filter(|&axis| is_reduced(axis)).map(|axis| axis as isize);
        Self { axes: Some(axes.collect()), keep: false }
    }

    /// The result's shape, given the axes that stay.
    pub(super) fn result_shape(&self, tensor: &Tensor, kept: &[usize]) -> Dims {
        let size =
            |(axis, &size)| if kept.contains(&axis) { Some(size) } else { self.keep.then_some(1) };
        tensor.shape().iter().enumerate().filter_map(size).collect()
    }

    /// The axes of `tensor` that stay, and those that are reduced, each in rising order.
    pub(super) fn partition(&self, name: &str, tensor: &Tensor) -> Result<(Dims, Dims)> {
        let Some(axes) = &self.axes else { return Ok((Dims::new(), (0..tensor.rank()).collect())) };
        let named = axes.iter().map(|&axis| tensor.axis(name, axis)).collect::<Result<Dims>>()?;
        let (kept, reduced): (Dims, Dims) =
            (0..tensor.rank()).partition(|axis| !named.contains(axis));
        if reduced.len() < named.len() {
            return Err(Error::invalid(
                name,
                format!("{axes:?} names an axis of {:?} twice", tensor.shape()),
            ));
        }
        Ok((kept, reduced))
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self { axes: None, keep: false }
    }
}

impl From<&[isize]> for Axes {
    fn from(axes: &[isize]) -> Self {
        Self { axes: Some(axes.into()), keep: false }
    }
}

impl<const N: usize> From<[isize; N]> for Axes {
    fn from(axes: [isize; N]) -> Self {
        axes[..].into()
    }
}

impl From<isize> for Axes {
    fn from(axis: isize) -> Self {
        [axis].into()
    }
}
