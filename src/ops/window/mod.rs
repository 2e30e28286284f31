//! What convolution and pooling share: windows that slide over images.
//!
//! Inside both, an image is `[batch, channel]` and always three spatial axes. Those that the
//! caller's tensor lacks come first and have size 1.

mod axis;
mod image;
mod spacing;

pub(crate) use axis::{Axis, axes_block, with_windows};
pub(crate) use image::{
    ImageShape, has_channel_vectors, is_channels_last, pixel_pitch, strides_of, vector_width_along,
};
pub(crate) use image::{from_three_axes, spatial_rank, three_axes, with_three_axes};
pub use spacing::PerAxis;
pub(crate) use spacing::{Spacing, spacing_methods};
