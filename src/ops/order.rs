//! Results that stay channels-last if their inputs are, as those of convolutions do.

use super::window::is_channels_last;
use crate::tensor::{Dims, Tensor};

/// An order of the axes in memory, outermost first.
pub(super) struct Order {
    pub axes: Dims,
    /// The inverse permutation: each axis's index in `axes`.
    pub inverse: Dims,
}

impl Order {
    /// Channels-last if one of `inputs`, all `[N, C, ...]` of one rank, is so and the others may
    /// as well be. Otherwise row-major.
    pub fn like(inputs: &[&Tensor]) -> Self {
        let rank = inputs[0].rank();
        let is_last = rank > 2
            && inputs.iter().any(|x| is_channels_last(x) && !x.is_contiguous())
            && inputs.iter().all(|x| is_channels_last(x) || x.shape()[1] <= 1);
        if is_last { Self::channels_last(rank) } else { Self::row_major(rank) }
    }

    pub fn channels_last(rank: usize) -> Self {
        let mut order = Self::row_major(rank);
        order.axes[1..].rotate_left(1);
        order.inverse[1..].rotate_right(1);
        order
    }

    pub fn row_major(rank: usize) -> Self {
        Self { axes: (0..rank).collect(), inverse: (0..rank).collect() }
    }

    /// A value for each axis, put in this order.
    pub fn arrange(&self, values: &[usize]) -> Dims {
        self.axes.iter().map(|&axis| values[axis]).collect()
    }

    /// A view of `tensor` with its axes in this order.
    pub fn view(&self, tensor: &Tensor) -> Tensor {
        tensor.with_axes(&self.axes)
    }

    /// The inverse of [`view`](Self::view).
    pub fn restore(&self, tensor: &Tensor) -> Tensor {
        tensor.with_axes(&self.inverse)
    }
}

#[cfg(feature = "engine")]
impl Tensor {
    /// An image of `[N, C, ...]` with unspecified values, and its channels innermost.
    pub(crate) fn allocate_channels_last(
        name: &str,
        context: &crate::Context,
        shape: &[usize],
        dtype: crate::DType,
    ) -> crate::Result<Self> {
        let order = Order::channels_last(shape.len());
        Ok(order.restore(&Self::allocate(name, context, &order.arrange(shape), dtype)?))
    }
}
