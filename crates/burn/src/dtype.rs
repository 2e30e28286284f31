//! Burn's types and numbers as vkiln's.

use burn_backend::{BoolStore, DType, Scalar};
use vkiln::{DType as Stored, Error, Result};

pub const BOOL: DType = DType::Bool(BoolStore::Native);

/// How elements of `dtype` lie on the device.
pub fn stored(dtype: DType) -> Result<Stored> {
    Ok(match dtype {
        DType::F32 | DType::Flex32 => Stored::F32,
        DType::F16 => Stored::F16,
        DType::BF16 => Stored::BF16,
        DType::I64 => Stored::I64,
        DType::I32 => Stored::I32,
        DType::U32 => Stored::U32,
        DType::I8 => Stored::I8,
        DType::U8 => Stored::U8,
        DType::Bool(_) => Stored::Bool,
        _ => {
            let all = "f32, f16, bf16, i64, i32, u32, i8, u8 and bool";
            return Err(Error::other(format!("vkiln has no {}, only {all}", dtype.name())));
        }
    })
}

pub fn of_stored(stored: Stored) -> Result<DType> {
    use DType::*;
    let same = |&dtype: &DType| self::stored(dtype).is_ok_and(|found| found == stored);
    let found = [F32, F16, BF16, I64, I32, U32, I8, U8, BOOL].into_iter().find(same);
    found.ok_or_else(|| Error::other(format!("the backend has no type for {stored}")))
}

pub fn number(scalar: Scalar) -> vkiln::Scalar {
    match scalar {
        Scalar::Float(real) => real.into(),
        Scalar::Int(whole) => whole.into(),
        Scalar::UInt(whole) => i64::try_from(whole).map_or((whole as f64).into(), Into::into),
        Scalar::Bool(truth) => truth.into(),
    }
}

/// The nearest to `scalar` among the values of an integer type, if that is not `scalar` itself.
pub fn saturated(scalar: Scalar, dtype: DType) -> Option<Scalar> {
    let (low, high) = match dtype {
        DType::I32 => (i32::MIN.into(), i32::MAX.into()),
        DType::U32 => (0, u32::MAX.into()),
        DType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DType::U8 => (0, u8::MAX.into()),
        _ => return None,
    };
    let whole = match scalar {
        Scalar::Int(whole) => whole,
        Scalar::UInt(whole) => i64::try_from(whole).unwrap_or(i64::MAX),
        _ => return None,
    };
    (!(low..=high).contains(&whole)).then(|| Scalar::Int(whole.clamp(low, high)))
}
