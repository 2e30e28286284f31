//! Numbers, and the arguments that may be a number or a tensor.

use std::fmt;

use half::{bf16, f16};

use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// A number of any element type, or an `f64`, held exactly. Make one with `into`.
///
/// It takes the type of the tensor that it meets. A float type rounds it. For an integer type or
/// `bool` it has to be one of that type's values, or the call is an error.
#[derive(Clone, Copy, Debug)]
pub struct Scalar {
    number: Number,
    /// The type that it has where it meets no tensor.
    pub(super) dtype: DType,
}

#[derive(Clone, Copy, Debug)]
enum Number {
    Whole(i64),
    Real(f64),
}

impl Scalar {
    pub(crate) fn real(self) -> f64 {
        match self.number {
            Number::Whole(whole) => whole as f64,
            Number::Real(real) => real,
        }
    }

    /// The number, if it is a value of the integer type `dtype`.
    pub(crate) fn whole(self, operation: &str, dtype: DType) -> Result<i64> {
        const LIMIT: f64 = -(i64::MIN as f64);
        let whole = match self.number {
            Number::Whole(whole) => Some(whole),
            Number::Real(real) => {
                (real.fract() == 0.0 && (-LIMIT..LIMIT).contains(&real)).then_some(real as i64)
            }
        };
        let fits = |&whole: &i64| match dtype {
            DType::I32 => i32::try_from(whole).is_ok(),
            DType::U32 => u32::try_from(whole).is_ok(),
            DType::I8 => i8::try_from(whole).is_ok(),
            DType::U8 => u8::try_from(whole).is_ok(),
            DType::Bool => matches!(whole, 0 | 1),
            _ => true,
        };
        let misfit = || Error::invalid(operation, format!("{self} is not a value of {dtype}"));
        whole.filter(fits).ok_or_else(misfit)
    }

    /// The nearest value of the float type `dtype`.
    pub(crate) fn rounded(self, dtype: DType) -> f32 {
        let (nearest, excess) = match self.number {
            Number::Whole(whole) => (whole as f32, (whole as f32 as i128 - whole as i128) as f64),
            Number::Real(real) => (real as f32, f64::from(real as f32) - real),
        };
        // Of an inexact number's two neighbours, the odd one can be rounded again without harm.
        let odd = match nearest.is_finite() && excess != 0.0 && nearest.to_bits() % 2 == 0 {
            true if excess > 0.0 => nearest.next_down(),
            true => nearest.next_up(),
            false => nearest,
        };
        match dtype {
            DType::F16 => f16::from_f32(odd).to_f32(),
            DType::BF16 => bf16::from_f32(odd).to_f32(),
            _ => nearest,
        }
    }

    /// The bits of this as an element of `dtype`.
    pub(crate) fn element(self, operation: &str, dtype: DType) -> Result<u64> {
        Ok(match dtype {
            DType::F32 => self.rounded(dtype).to_bits().into(),
            DType::F16 => f16::from_f32(self.rounded(dtype)).to_bits().into(),
            DType::BF16 => bf16::from_f32(self.rounded(dtype)).to_bits().into(),
            _ => self.whole(operation, dtype)? as u64 & u64::MAX >> (64 - 8 * dtype.size()),
        })
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            Number::Whole(whole) => whole.fmt(f),
            Number::Real(real) => real.fmt(f),
        }
    }
}

/// An argument of an element-wise function: a `&Tensor` of the same type, or a number.
///
/// Tensors broadcast by NumPy's rule. Beside an integer tensor a number has to fit its type. Beside
/// `f16` or `bf16` it keeps `f32`'s precision in arithmetic, and is rounded for comparisons.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a>(pub(super) Side<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Side<'a> {
    Tensor(&'a Tensor),
    Number(Scalar),
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self(Side::Tensor(tensor))
    }
}

impl<T: Into<Scalar>> From<T> for Operand<'_> {
    fn from(number: T) -> Self {
        Self(Side::Number(number.into()))
    }
}

macro_rules! numbers {
    ($kind:ident: $($rust:ty, $dtype:ident;)*) => {$(
        impl From<$rust> for Scalar {
            fn from(number: $rust) -> Self {
                Self { number: Number::$kind(number.into()), dtype: DType::$dtype }
            }
        }
    )*};
}

numbers!(Real: f64, F32; f32, F32; f16, F16; bf16, BF16;);
numbers!(Whole: i64, I64; i32, I32; u32, U32; i8, I8; u8, U8; bool, Bool;);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_floats_are_rounded_once() {
        // Each is just past a tie, on which `f32` would land.
        assert_eq!(Scalar::from(2_049.000_001).rounded(DType::F16), 2050.0);
        assert_eq!(Scalar::from(2_050.999_999).rounded(DType::F16), 2050.0);
        assert_eq!(Scalar::from((257i64 << 54) + 1).rounded(DType::BF16), (258i64 << 54) as f32);
        assert_eq!(Scalar::from(2049).rounded(DType::F16), 2048.0);
    }
}
