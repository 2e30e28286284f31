//! A kernel's arguments, and their check against what the shader declares.

use std::sync::Arc;

use spirv::ImageFormat;

use crate::runtime::image::ImageStorage;
use crate::runtime::memory::Span;
use crate::runtime::schedule::recording::PARAMETER_PAGE;
use crate::runtime::spirv::{Binding, BindingKind, ImageType, Scalar};
use crate::runtime::{Context, Sampler};
use crate::vk::{Filter, Format, Limits};

/// What a kernel can take as an input or an output: a [`Buffer`](crate::Buffer), a contiguous
/// [`Tensor`](crate::Tensor), or an [`Image`](crate::Image) as a storage image.
pub trait Resource: sealed::Resource {}

pub(crate) mod sealed {
    pub trait Resource {
        /// This as an argument, or why it cannot be one.
        fn argument(&self, writes: bool) -> Result<super::Argument<'_>, String>;

        /// If it holds 32-bit integers, whether they are signed.
        fn signedness(&self) -> Option<bool> {
            None
        }
    }
}

/// Carries an [`Arg`] through the sealed trait without making it public.
pub struct Argument<'a>(pub(crate) Arg<'a>);

#[derive(Clone, Copy)]
pub(crate) enum Arg<'a> {
    Buffer {
        span: Span<'a>,
        writes: bool,
    },
    /// A buffer whose every byte the kernel writes, and which it reads only as another argument.
    Overwritten(Span<'a>),
    /// A read-only buffer with the addresses of others on its Context, which the kernel reads too.
    #[cfg_attr(not(feature = "jpeg"), allow(dead_code, reason = "only the encoder has one"))]
    Table {
        span: &'a Span<'a>,
        reads: &'a [Span<'a>],
    },
    Image {
        image: &'a Arc<ImageStorage>,
        sampler: Option<Sampler>,
        writes: bool,
    },
    /// Bytes to copy into a parameter block, for a uniform block or a read-only address.
    Block(&'a [u8]),
    /// The same, for bytes with the addresses of buffers on the kernel's Context.
    AddressBlock(&'a AddressBlock<'a>),
    /// A `Fault`, through which the kernel reports a bad value.
    FaultWord,
    /// As `FaultWord` within `checking_overflow`, and null elsewhere.
    OverflowWord,
    /// An address that the kernel, as specialised, never follows.
    Unused,
}

/// A table of addresses, and each buffer in it with whether the kernel writes that.
pub(crate) struct AddressBlock<'a> {
    pub bytes: &'a [u8],
    pub buffers: &'a [(Span<'a>, bool)],
}

impl<'a> Arg<'a> {
    pub fn context(&self) -> Option<&'a Context> {
        match self {
            Self::Buffer { span, .. } | Self::Overwritten(span) => Some(span.storage.context()),
            Self::Table { span, .. } => Some(span.storage.context()),
            Self::Image { image, .. } => Some(&image.context),
            _ => None,
        }
    }

    /// Says what keeps this argument from going to `binding`.
    pub fn check(&self, binding: &Binding, limits: &Limits) -> Result<(), String> {
        use BindingKind::*;
        let writes = match (*self, binding.kind) {
            (Self::Overwritten(span), Address(_)) => {
                return Self::Buffer { span, writes: true }.check(binding, limits);
            }
            (Self::Buffer { span, writes }, Address(fixed) | Storage(fixed)) => {
                if span.len < fixed {
                    return Err(format!("needs at least {fixed} bytes, and got {}", span.len));
                }
                if let Storage(_) = binding.kind {
                    check_storage_range(span, limits)?;
                }
                writes
            }
            (Self::Image { image, sampler: None, writes }, StorageImage(declared)) => {
                check_image(image, declared)?;
                if !image.raw().can_store() {
                    return Err(format!(
                        "is a storage image, which this device's {:?} cannot be",
                        image.format
                    ));
                }
                writes
            }
            (Self::Image { image, sampler: Some(sampler), .. }, SampledImage(declared)) => {
                check_image(image, declared)?;
                if sampler.filter == Filter::Linear && !image.raw().can_filter() {
                    return Err(format!(
                        "got a linear filter, which this device's {:?} lacks",
                        image.format
                    ));
                }
                false
            }
            (Self::Block(bytes), Uniform(size)) => {
                let (len, limit) =
                    (bytes.len() as u64, limits.max_uniform_range.min(PARAMETER_PAGE as u32));
                if len != size && Some(len) != size.checked_next_multiple_of(16) {
                    return Err(format!("is a uniform block of {size} bytes, and got {len}"));
                }
                if len > u64::from(limit) {
                    return Err(format!("has {len} bytes; a uniform block's limit is {limit}"));
                }
                false
            }
            (
                Self::Block(bytes) | Self::AddressBlock(&AddressBlock { bytes, .. }),
                Address(fixed),
            ) => {
                if (bytes.len() as u64) < fixed || bytes.len() > PARAMETER_PAGE {
                    return Err(format!(
                        "needs {fixed} to {PARAMETER_PAGE} bytes, and got {}",
                        bytes.len()
                    ));
                }
                false
            }
            (Self::Table { .. }, Address(_)) => false,
            (Self::FaultWord | Self::OverflowWord | Self::Unused, Address(_)) => binding.writes,
            (_, kind) => return Err(format!("is {}, and got {}", expected(kind), self.describe())),
        };
        match (binding.writes, writes) {
            (true, false) => Err("is writable: pass an output, or declare it `readonly`".into()),
            (false, true) => Err("is `readonly`, and got an output".into()),
            _ => Ok(()),
        }
    }

    fn describe(&self) -> &'static str {
        match self {
            Self::Image { sampler: Some(_), .. } => "a sampled image",
            Self::Image { .. } => "an image without a sampler",
            Self::Block(_) | Self::AddressBlock(_) => "Params",
            _ => "a buffer",
        }
    }
}

fn expected(kind: BindingKind) -> &'static str {
    match kind {
        BindingKind::Storage(_) | BindingKind::Address(_) => "a buffer",
        BindingKind::Uniform(_) => "a uniform block, which takes Params",
        BindingKind::StorageImage(_) => "a storage image",
        BindingKind::SampledImage(_) => "a sampled image",
    }
}

fn check_storage_range(span: Span<'_>, limits: &Limits) -> Result<(), String> {
    let (alignment, range) = (limits.storage_alignment, limits.max_storage_range);
    let problem = if !span.offset.is_multiple_of(u64::from(alignment)) {
        format!("a view whose offset is not a multiple of {alignment} bytes")
    } else if span.len > u64::from(range) {
        format!("{} bytes, past the device's limit of {range}", span.len)
    } else {
        return Ok(());
    };
    Err(format!("got {problem}; a buffer reference in the push constants has no such limit"))
}

fn check_image(image: &ImageStorage, declared: ImageType) -> Result<(), String> {
    let (format, texel) = describe_format(image.format);
    let dimensions = image.sides.len();
    if dimensions != declared.dimensions {
        return Err(format!("is a {}D image, and got a {dimensions}D one", declared.dimensions));
    }
    if declared.format != ImageFormat::Unknown && declared.format != format {
        return Err(format!("is declared as {:?}, and got {:?}", declared.format, image.format));
    }
    if texel != declared.texel {
        return Err(format!("has {:?} texels, and got {:?}", declared.texel, image.format));
    }
    Ok(())
}

/// A format's name in SPIR-V, and the kind of number that a shader sees in it.
pub(super) fn describe_format(format: Format) -> (ImageFormat, Scalar) {
    match format {
        Format::R8Unorm => (ImageFormat::R8, Scalar::Float),
        Format::Rgba8Unorm => (ImageFormat::Rgba8, Scalar::Float),
        Format::R16Float => (ImageFormat::R16f, Scalar::Float),
        Format::Rgba16Float => (ImageFormat::Rgba16f, Scalar::Float),
        Format::R32Float => (ImageFormat::R32f, Scalar::Float),
        Format::Rgba32Float => (ImageFormat::Rgba32f, Scalar::Float),
        Format::R32Uint => (ImageFormat::R32ui, Scalar::Uint),
        Format::R32Sint => (ImageFormat::R32i, Scalar::Int),
    }
}
