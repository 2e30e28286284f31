//! Gives a convolution whole runs of channels, in one dispatch.
//!
//! Padding the three channels of a picture to eight would multiply mostly zeros. Instead the taps along the
//! last axis become channels, which leaves a convolution along the other axes with a dense K.

use super::ConvOptions;
use super::geometry::{Direction, Geometry};
use crate::Result;
use crate::ops::divisor::Divisor;
use crate::ops::window::{ImageShape, from_three_axes, spatial_rank, strides_of, with_three_axes};
use crate::ops::{check_float, checks_overflow, local_size, overflow_word, type_code};
use crate::runtime::{Grid, WORK_PER_BYTE, kernels};
use crate::tensor::{DType, Dims, Tensor};

const NAME: &str = "unfold_rows";
/// The result's channels are a multiple of this.
pub(crate) const CHANNEL_RUN: usize = 8;

impl Tensor {
    /// The windows of `taps` along an image's last axis, as a channels-last image of `dtype`. Its
    /// channel `tap * channels + c` is channel `c` of that tap, and zeros follow up to a whole run.
    ///
    /// `options` place the windows, and leave the other axes as they are.
    pub(crate) fn unfold_rows(
        &self,
        taps: usize,
        options: &ConvOptions,
        dtype: DType,
    ) -> Result<Tensor> {
        check_float(NAME, self)?;
        let (context, rank) = (self.context(), spatial_rank(NAME, self.shape())?);
        let mut filter = Dims::from_elem(1, self.rank());
        (filter[1], filter[rank + 1]) = (self.shape()[1], taps);
        let Geometry { batch, channels, axes: [z, y, x], .. } =
            Geometry::new(NAME, Direction::Forward, self.shape(), &filter, options)?;
        let padded = (channels * taps).next_multiple_of(CHANNEL_RUN);
        let shape =
            ImageShape { shape: [batch, padded, z.image, y.image, x.windows], channels_last: true };
        let target = shape.allocate(NAME, context, dtype)?;
        if self.is_empty() {
            return target.fill(0).map(|()| from_three_axes(&target, rank));
        }
        let (count, detects_overflow) = (target.len() / CHANNEL_RUN, checks_overflow(dtype));
        let grid = Grid::linear(NAME, count, local_size(context));
        kernels::UnfoldRows {
            input_type: type_code(self.dtype()),
            output_type: type_code(dtype),
            detects_overflow,
            source: self.input(),
            target: target.overwritten(),
            fault: overflow_word(detects_overflow),
            count: count as u32,
            width: x.image as u32,
            taps: taps as u32,
            stride: x.stride as u32,
            dilation: x.dilation as u32,
            padding: x.padding as u32,
            source_strides: strides_of(&with_three_axes(self)),
            channels: Divisor::words(channels),
            runs: Divisor::words(padded / CHANNEL_RUN),
            windows: Divisor::words(x.windows),
            height: Divisor::words(y.image),
            depth: Divisor::words(z.image),
        }
        .launch(context, grid.with_work(3 * target.span().len * WORK_PER_BYTE))?;
        Ok(from_three_axes(&target, rank))
    }
}
