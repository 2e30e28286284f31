//! Images with three spatial axes, and their two orders in memory.

use crate::runtime::Context;
use crate::tensor::{DType, Dims, Layout, Tensor, collapse};
use crate::{Error, Result};

/// The number of spatial axes in `shape`.
pub(crate) fn spatial_rank(name: &str, shape: &[usize]) -> Result<usize> {
    if (3..=5).contains(&shape.len()) {
        return Ok(shape.len() - 2);
    }
    let reason = format!("it takes [batch, channels] and 1 to 3 spatial axes, and got {shape:?}");
    Err(Error::invalid(name, reason))
}

/// Three to five sizes or strides as five.
fn widened(dims: &[usize], filler: usize) -> [usize; 5] {
    let mut all = [dims[0], dims[1], filler, filler, filler];
    all[7 - dims.len()..].copy_from_slice(&dims[2..]);
    all
}

/// A shape that [`spatial_rank`] has passed, with three spatial axes.
pub(crate) fn three_axes(shape: &[usize]) -> [usize; 5] {
    widened(shape, 1)
}

/// The same for a tensor, as a view.
pub(crate) fn with_three_axes(tensor: &Tensor) -> Tensor {
    tensor.with_layout(Layout {
        shape: three_axes(tensor.shape()).into(),
        strides: widened(tensor.strides(), 0).into(),
        offset: tensor.offset(),
    })
}

/// The view with `rank` spatial axes again.
pub(crate) fn from_three_axes(tensor: &Tensor, rank: usize) -> Tensor {
    tensor.with_axes(&[0, 1].into_iter().chain(5 - rank..5).collect::<Dims>())
}

/// An image's strides for a kernel, with 0 along axes of one element.
pub(crate) fn strides_of(image: &Tensor) -> [u32; 5] {
    std::array::from_fn(|axis| image.layout().broadcast_stride(4 - axis) as u32)
}

/// Whether the channels lie closer together in memory than the positions do.
///
/// With one channel or one position both orders are the same memory. The strides still tell how
/// the view was made, which matters to a result that has more.
pub(crate) fn is_channels_last(image: &Tensor) -> bool {
    let (channels, stride) = (image.shape()[1], image.strides()[1]);
    let spatial = image.layout().axes().skip(2).filter(|&(size, stride)| size > 1 && stride > 0);
    stride > 0
        && match spatial.map(|axis| axis.1).min() {
            Some(nearest) => stride < nearest || (channels == 1 && stride == nearest),
            None => stride < image.strides()[image.rank() - 1],
        }
}

/// The elements from pixel to pixel, if those of all images are evenly spaced and each has its
/// channels side by side. A slice of a channels-last image's channels is such.
pub(crate) fn pixel_pitch(image: &Tensor) -> Option<usize> {
    let (channels, pixels) = (image.shape()[1], [0, 2, 3, 4]);
    let sizes = pixels.map(|axis| image.shape()[axis]);
    let pitch = match collapse(&sizes, |i| [image.strides()[pixels[i]]])[..] {
        [] => channels,
        [(_, [pitch])] => pitch,
        _ => return None,
    };
    (pitch >= channels && (channels == 1 || image.strides()[1] == 1)).then_some(pitch)
}

/// How many adjacent elements along `axis` of an image one access of up to 16 bytes can move. The
/// result is a power of two up to `most`, which must be one too.
pub(crate) fn vector_width_along(image: &Tensor, axis: usize, most: usize) -> usize {
    let mut sizes = strides_of(image).map(|stride| stride as usize);
    if std::mem::replace(&mut sizes[axis], image.shape()[axis]) != 1 {
        return 1;
    }
    let limit = most | (16 / image.dtype().size());
    let mut width = 1 << sizes.iter().fold(limit, |all, size| all | size).trailing_zeros();
    while !image.is_aligned(width) {
        width /= 2;
    }
    width
}

/// Whether every `width` channels of an image, from the first, are one access.
pub(crate) fn has_channel_vectors(image: &Tensor, width: usize) -> bool {
    vector_width_along(image, 1, width) == width
}

/// The shape of a dense image, or of weights, and its order in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ImageShape {
    pub shape: [usize; 5],
    pub channels_last: bool,
}

impl ImageShape {
    /// The number of elements; `usize::MAX` if that overflows.
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    /// The sizes from the outermost in memory to the innermost.
    fn stored(&self) -> [usize; 5] {
        let [n, c, d, h, w] = self.shape;
        if self.channels_last { [n, d, h, w, c] } else { self.shape }
    }

    fn logical(&self, stored: Tensor) -> Tensor {
        if self.channels_last { stored.with_axes(&[0, 4, 1, 2, 3]) } else { stored }
    }

    pub fn allocate(&self, name: &str, context: &Context, dtype: DType) -> Result<Tensor> {
        Ok(self.logical(Tensor::allocate(name, context, &self.stored(), dtype)?))
    }

    /// `image` with the strides that [`allocate`](Self::allocate) gives, if it lies in this order.
    /// They can differ from its own only along axes of one element.
    pub fn adopt(&self, image: &Tensor) -> Option<Tensor> {
        let order = if self.channels_last { [0, 2, 3, 4, 1] } else { [0, 1, 2, 3, 4] };
        let stored = Layout { offset: image.offset(), ..Layout::contiguous(&self.stored()) };
        image.with_axes(&order).is_contiguous().then(|| self.logical(image.with_layout(stored)))
    }

    /// The view of a dense tensor that has the elements in this order.
    pub fn view(&self, dense: &Tensor) -> Result<Tensor> {
        Ok(self.logical(dense.view(self.stored())?))
    }
}
