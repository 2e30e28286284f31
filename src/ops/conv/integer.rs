//! Convolution of 8-bit integers, as an implicit GEMM.

use super::ConvOptions;
use super::geometry::{Direction, Geometry};
use crate::ops::integer::{IntegerGemm, IntegerOptions, RUN};
use crate::ops::order::Order;
use crate::{Result, Tensor};

const NAME: &str = "conv_int8";

/// Integer convolution.
impl Tensor {
    /// [`conv`](Self::conv) of `u8` or `i8` by either, with exact sums in `i32`, which wrap. Padding holds
    /// the input's zero point.
    ///
    /// The result is [channels-last](Self::channels_last). `weight` is copied first unless it is so too.
    pub fn conv_int8(
        &self,
        weight: &Tensor,
        options: &ConvOptions,
        integers: IntegerOptions,
    ) -> Result<Tensor> {
        integers.check(NAME, [self, weight])?;
        let geometry =
            Geometry::new(NAME, Direction::Forward, self.shape(), weight.shape(), options)?;
        let Geometry { groups, channels, filters, axes, .. } = geometry;
        let (rank, order) = (self.rank(), Order::channels_last(self.rank()));
        let shape = order.arrange(&geometry.result_shape(Direction::Forward, rank - 2));
        let target = Tensor::allocate(NAME, self.context(), &shape, integers.result_type())?
            .with_axes(&order.inverse);
        // A copy pays where it allows wide loads.
        let input = if channels % RUN == 0 { self.channels_last()? } else { self.clone() };
        let mut strides = [0; 5];
        for axis in 0..rank {
            strides[if axis < 2 { axis } else { axis + 5 - rank }] =
                input.layout().broadcast_stride(rank - 1 - axis);
        }
        let gemm = IntegerGemm {
            name: NAME,
            a: &input,
            strides,
            b: &weight.channels_last()?,
            groups,
            m_n_channels: [geometry.windows(), filters, channels],
            axes: Some(axes),
        };
        gemm.run(&integers, &target).map(|()| target)
    }
}
