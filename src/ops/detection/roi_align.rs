//! RoI align: pools regions of images into grids of one size, from bilinear samples.

use crate::ops::window::{PerAxis, has_channel_vectors, is_channels_last, with_three_axes};
use crate::ops::{check_float, local_size, type_code};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE, kernels};
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

const NAME: &str = "roi_align";
/// A bin that may have more samples than this is shared among several invocations.
const PART_SAMPLES: usize = 1 << 13;
/// What one invocation takes at most, where a region is much larger than its image.
const MAX_PART_SAMPLES: usize = 1 << 15;

/// The options of [`Tensor::roi_align`].
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct RoiAlignOptions {
    size: PerAxis,
    spatial_scale: f32,
    sampling_ratio: usize,
    aligned: bool,
    takes_max: bool,
}

impl RoiAlignOptions {
    pub(crate) const MAX_SAMPLING_RATIO: usize = 128;

    /// Cuts each region into `size` bins along y and x. By default each bin is the mean of about one
    /// sample for each of its pixels, the scale is 1, and regions are [`aligned`](Self::aligned).
    pub fn new(size: impl Into<PerAxis>) -> Self {
        let size = size.into();
        Self { size, spatial_scale: 1.0, sampling_ratio: 0, aligned: true, takes_max: false }
    }

    /// Sets the factor from the regions' coordinates to pixels.
    pub fn spatial_scale(self, spatial_scale: f32) -> Self {
        Self { spatial_scale, ..self }
    }

    /// Sets the samples along each axis of a bin, up to 128. With 0 there are as many as the bin is
    /// long in pixels, rounded up.
    pub fn sampling_ratio(self, sampling_ratio: usize) -> Self {
        Self { sampling_ratio, ..self }
    }

    /// Whether the first pixel's centre is at 0.5. Otherwise it is at 0 and a region is at least one
    /// pixel large, as in torchvision's default and ONNX's `output_half_pixel`.
    pub fn aligned(self, aligned: bool) -> Self {
        Self { aligned, ..self }
    }

    /// Takes ONNX's maximum instead of the mean: the greatest of the four weighted pixels of any sample.
    pub fn max(self) -> Self {
        Self { takes_max: true, ..self }
    }

    /// The samples in a bin of a region that is as large as the image.
    fn usual_samples(&self, image: [usize; 2], bins: [usize; 2]) -> usize {
        let along = |axis: usize| match self.sampling_ratio {
            0 => image[axis].div_ceil(bins[axis]),
            ratio => ratio,
        };
        along(0) * along(1)
    }
}

fn check(
    images: &Tensor,
    regions: &Tensor,
    indices: &Tensor,
    options: &RoiAlignOptions,
) -> Result<()> {
    check_float(NAME, images).and(check_float(NAME, regions))?;
    [regions, indices].iter().try_for_each(|x| images.context().check_same(x.context(), NAME))?;
    let RoiAlignOptions { spatial_scale, sampling_ratio, .. } = *options;
    let most = RoiAlignOptions::MAX_SAMPLING_RATIO;
    let reason = if !matches!(images.shape(), [_, _, (1..), (1..)]) {
        format!(
            "it takes images of [batch, channels, height, width] with pixels, and got {images:?}"
        )
    } else if indices.rank() != 1 || regions.shape() != [indices.len(), 4] {
        format!(
            "it takes regions [count, 4] and indices [count], and got {regions:?} and {indices:?}"
        )
    } else if !matches!(indices.dtype(), DType::I64 | DType::I32 | DType::U32) {
        format!("indices must be i64, i32 or u32, and are {indices:?}")
    } else if !spatial_scale.is_finite() {
        format!("the spatial scale is {spatial_scale}")
    } else if sampling_ratio > most {
        format!("the sampling ratio must be at most {most}, and is {sampling_ratio}")
    } else {
        return Ok(());
    };
    Err(Error::invalid(NAME, reason))
}

/// Detection.
impl Tensor {
    /// Pools `regions` of these images, `[batch, channels, height, width]`, into
    /// `[regions, channels, bins..]`, as torchvision's `roi_align` and ONNX's RoiAlign. Channels-last
    /// stays channels-last.
    ///
    /// Each row of `regions` is `[x1, y1, x2, y2]`, and `indices` says in which image it lies. A
    /// region that is not finite gives NaN. An index that is negative or past the batch touches no
    /// memory, and the result then fails to read back with [`Error::Kernel`]. So it does for a bin
    /// with 32,768 samples or more inside the image, if its region is also much larger than that.
    ///
    /// ```
    /// use vkiln::{RoiAlignOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let image = Tensor::from_slice(&context, &[1.0f32, 2.0, 5.0, 8.0], [1, 1, 2, 2])?;
    /// let whole = Tensor::from_slice(&context, &[0.0f32, 0.0, 2.0, 2.0], [1, 4])?;
    /// let first = Tensor::from_slice(&context, &[0], [1])?;
    /// let columns = image.roi_align(&whole, &first, &RoiAlignOptions::new([1, 2]))?;
    /// assert_eq!(columns.to_vec::<f32>()?, [3.0, 5.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn roi_align(
        &self,
        regions: &Tensor,
        indices: &Tensor,
        options: &RoiAlignOptions,
    ) -> Result<Tensor> {
        check(self, regions, indices, options)?;
        let [_, bins_y, bins_x] = options.size.resolve(NAME, "size", 2, 1)?;
        let [images, channels, height, width] = std::array::from_fn(|axis| self.shape()[axis]);
        let (context, count, channels_last) =
            (self.context(), indices.len(), is_channels_last(self));
        let samples = options.usual_samples([height, width], [bins_y, bins_x]);
        // The kernel counts a bin's samples in 31 bits.
        let parts = samples.div_ceil(PART_SAMPLES).min((1 << 31) / MAX_PART_SAMPLES);
        let (stored, order) = match channels_last {
            true => ([parts, count, bins_y, bins_x, channels], [0, 3, 1, 2]),
            false => ([parts, count, channels, bins_y, bins_x], [0, 1, 2, 3]),
        };
        let dtype = if parts == 1 { self.dtype() } else { DType::F32 };
        let target = Tensor::allocate(NAME, context, &stored, dtype)?;
        let (regions, indices) = (regions.cast(DType::F32)?.contiguous()?, indices.contiguous()?);
        let items = count * channels.div_ceil(4) * bins_y * bins_x;
        let grid = Grid { extent: [items, parts, 1], ..Grid::linear(NAME, 0, local_size(context)) };
        // Each sample reads four pixels, mostly from the cache.
        let work = ((target.len() / parts) as u64 * samples as u64).saturating_mul(WORK_PER_BYTE);
        kernels::RoiAlign {
            dtype: type_code(self.dtype()),
            output_type: type_code(dtype),
            index_type: type_code(indices.dtype()),
            channels_last,
            vectors: channels_last && has_channel_vectors(&with_three_axes(self), 4),
            takes_max: options.takes_max,
            source: self.input(),
            regions: regions.input(),
            indices: indices.input(),
            target: target.output(),
            fault: Arg::FaultWord,
            count: items as u32,
            images: images as u32,
            channels: channels as u32,
            height: height as u32,
            width: width as u32,
            bins_y: bins_y as u32,
            bins_x: bins_x as u32,
            strides: [3, 2, 1, 0].map(|back| self.layout().broadcast_stride(back) as u32),
            samples: options.sampling_ratio as u32,
            aligned: options.aligned.into(),
            parts: parts as u32,
            target_len: (target.len() / parts) as u32,
            max_part_samples: MAX_PART_SAMPLES as u32,
            scale: options.spatial_scale,
        }
        .launch(context, grid.with_work(work))?;
        let whole = match parts {
            1 => target.squeeze(0)?,
            _ if options.takes_max => target.max(0)?.cast(self.dtype())?,
            _ => target.sum(0)?.cast(self.dtype())?,
        };
        Ok(whole.with_axes(&order))
    }
}
