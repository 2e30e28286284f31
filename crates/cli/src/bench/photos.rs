//! The cases that encode a batch of photos as JPEG.

use vkiln::jpeg::{Options, encode_jpegs};
use vkiln::{Context, Error, Result, Tensor};

use super::cases::{Measurement, Rate, Sizes};
use super::data::relative_error;
use super::timing::{Pace, time};

/// A photograph by NASA, in the public domain.
const PHOTO: &[u8] = include_bytes!("astronaut.png");

/// `shape` is the count, the height and the width. Each image is the photo, repeated.
pub fn encode(context: &Context, sizes: &Sizes, shape: [usize; 3]) -> Result<Measurement> {
    let [count, height, width] = std::array::from_fn(|axis| shape[axis].min(sizes.photos[axis]));
    let photo = image::load_from_memory(PHOTO).map_err(Error::other)?.into_rgb8();
    let pixel = |x: u32, y: u32| photo[(x % photo.width(), y % photo.height())];
    let pixels = image::RgbImage::from_fn(width as u32, height as u32, pixel);
    let interleaved = Tensor::from_slice(context, &pixels, [height, width, 3])?;
    let planar = |_| interleaved.permute([2, 0, 1])?.contiguous();
    let images = (0..count).map(planar).collect::<Result<Vec<_>>>()?;

    let run = || encode_jpegs(&images, &Options::default());
    let mut timing = time(context, Pace::THOROUGH, 1, || run().map(drop))?;
    timing.seconds /= count as f64;
    let last = run()?[count - 1].to_vec::<u8>()?;
    let decoded = image::load_from_memory(&last).map_err(Error::other)?.into_rgb8();
    let pairs = decoded.iter().zip(pixels.iter()).map(|(&a, &b)| (a.into(), b.into()));
    Ok(Measurement { timing, rate: Rate::Images, error: relative_error(pairs) })
}
