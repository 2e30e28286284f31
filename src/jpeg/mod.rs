//! JPEG encoding on the device, a whole batch at once, with the same bytes as libjpeg-turbo's.
//!
//! ```
//! use vkiln::Tensor;
//! use vkiln::jpeg::{Options, Subsampling, encode_jpegs, encode_jpegs_to_vec};
//!
//! let context = vkiln::context()?;
//! let colour = Tensor::full(&context, [3, 48, 64], 200u8)?;
//! let grey = Tensor::full(&context, [1, 7, 5], 30u8)?;
//! let images = [colour, grey];
//! let options = Options::default().quality(90).subsampling(Subsampling::Yuv420);
//!
//! let on_device = encode_jpegs(&images, &options)?;
//! let on_host = encode_jpegs_to_vec(&images, &options)?;
//! assert_eq!(on_device[1].to_vec::<u8>()?, on_host[1]);
//! assert!(on_host[1].starts_with(b"\xff\xd8"));
//! # Ok::<(), vkiln::Error>(())
//! ```

mod batch;
mod header;
mod huffman;
mod options;
mod part;
mod picture;

use batch::Batch;
pub use options::{Options, Subsampling};

use crate::{DeviceValue, Error, GpuFuture, Result, Tensor};

const NAME: &str = "encode_jpegs";

/// Encodes each image as a baseline JFIF file, which is a `u8` tensor of one axis on the same device.
///
/// An image is `u8`, and `[channels, height, width]` unless the options say that channels come last.
/// It has 1 or 3 channels, and may be any view. `[height, width]` is grey too.
///
/// This waits for the files' lengths. The current stream is ordered after the work that writes
/// them. The files share their memory, which is free again once all of them are dropped.
pub fn encode_jpegs(images: &[Tensor], options: &Options) -> Result<Vec<Tensor>> {
    let batch = Batch::start(images, options)?;
    let stream = batch.stream().clone();
    let files = stream.scope(|| batch.into_tensors())?;
    stream.context().current_stream().wait_event(&stream.record_event()?).map(|()| files)
}

/// As [`encode_jpegs`], with the files brought to the host in one transfer.
pub fn encode_jpegs_to_vec(images: &[Tensor], options: &Options) -> Result<Vec<Vec<u8>>> {
    let batch = Batch::start(images, options)?;
    batch.stream().clone().scope(|| batch.into_bytes())
}

/// As [`encode_jpegs`], without the wait. The images may be changed or dropped once this returns.
///
/// A batch that is too large to be coded at once waits here for all of its parts but the last.
pub fn encode_jpegs_async(images: &[Tensor], options: &Options) -> GpuFuture<Vec<Tensor>> {
    in_background(Batch::start(images, options), Batch::into_tensors)
}

/// The same for [`encode_jpegs_to_vec`].
pub fn encode_jpegs_to_vec_async(images: &[Tensor], options: &Options) -> GpuFuture<Vec<Vec<u8>>> {
    in_background(Batch::start(images, options), Batch::into_bytes)
}

/// On a thread of its own, because the future's callbacks run there too, and may block.
fn in_background<T>(batch: Result<Batch>, finish: fn(Batch) -> Result<T>) -> GpuFuture<T>
where
    T: DeviceValue + Clone + Send + Sync + 'static,
{
    let spawn = |batch: Batch| {
        let (promise, future) = GpuFuture::pending();
        let complete = move || {
            batch.stream().clone().scope(|| match finish(batch) {
                Ok(files) => promise.complete(files),
                Err(error) => promise.fail(error),
            })
        };
        let thread = std::thread::Builder::new().name("vkiln-jpeg".into()).spawn(complete);
        thread.map(|_| future).map_err(|e| Error::driver("starting a thread", e))
    };
    batch.and_then(spawn).unwrap_or_else(GpuFuture::failed)
}
