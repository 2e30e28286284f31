//! Element types.

use std::fmt;

use half::{bf16, f16};

/// The type of a [`Tensor`](crate::Tensor)'s elements. Every device supports all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `f32`.
    F32,
    /// [`f16`](crate::f16). Arithmetic on it is done in `f32` and rounded once.
    F16,
    /// [`bf16`](crate::bf16). Arithmetic on it is done in `f32` and rounded once.
    BF16,
    /// `i64`.
    I64,
    /// `i32`.
    I32,
    /// `u32`.
    U32,
    /// `i8`.
    I8,
    /// `u8`.
    U8,
    /// `bool`, as one byte.
    Bool,
}

impl DType {
    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Self::I64 => 8,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that has a [`DType`].
pub trait Element: sealed::Element + Send + Sync {
    /// The matching type on the device.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    pub trait Element: bytemuck::NoUninit {
        /// A type of the same size for which any bits are valid.
        type Raw: bytemuck::Pod;
        fn from_raw(raw: Self::Raw) -> Self;
    }
}

macro_rules! elements {
    ($($rust:ty, $dtype:ident, $raw:ty, $from_raw:expr;)*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
        impl sealed::Element for $rust {
            type Raw = $raw;
            fn from_raw(raw: $raw) -> Self {
                $from_raw(raw)
            }
        }
    )*};
}

elements! {
    f32, F32, f32, f32::from;
    f16, F16, f16, f16::from;
    bf16, BF16, bf16, bf16::from;
    i64, I64, i64, i64::from;
    i32, I32, i32, i32::from;
    u32, U32, u32, u32::from;
    i8, I8, i8, i8::from;
    u8, U8, u8, u8::from;
    bool, Bool, u8, |byte| byte != 0;
}
