//! The crate's one error type.

use std::fmt::Display;
use std::path::Path;

/// The result of a call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file is missing, damaged, or holds something that is not supported.
    #[error("{name}: {reason}")]
    #[non_exhaustive]
    File {
        /// Its path, or the model's name on the hub.
        name: String,
        /// What is wrong.
        reason: String,
    },

    /// The weights do not fit the device. Nothing was loaded.
    #[error("the model needs {} MiB on the device, and {} MiB are free; use a smaller or a quantised one", needed >> 20, free >> 20)]
    #[non_exhaustive]
    TooLarge {
        /// The bytes of the weights.
        needed: u64,
        /// The bytes that the Context may still allocate.
        free: u64,
    },

    /// A sequence would be longer than the model's context. It has not changed.
    #[error("{tokens} tokens do not fit the model's context of {limit}")]
    #[non_exhaustive]
    ContextFull {
        /// The length that was asked for.
        tokens: usize,
        /// The model's context.
        limit: usize,
    },

    /// The logits were NaN or infinite.
    #[error(
        "the model's logits are not finite: its weights are damaged, or it overflows f16 and needs bf16 or f32"
    )]
    NotFinite,

    /// The caller passed something that the call cannot take.
    #[error("{0}")]
    InvalidArgument(String),

    /// The device's error.
    #[error(transparent)]
    Device(#[from] vkiln::Error),
}

impl Error {
    pub(crate) fn file(path: impl AsRef<Path>, reason: impl Display) -> Self {
        Self::File { name: path.as_ref().display().to_string(), reason: reason.to_string() }
    }
}
