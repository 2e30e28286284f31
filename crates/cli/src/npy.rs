//! NumPy's .npy files.

use std::path::Path;

use npyz::{Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use vkiln::{Context, DType, Tensor, bf16, f16};

use crate::failure::{Failure, Result};

/// NumPy's own limit.
const MAX_HEADER: usize = 10_000;

/// Reads an array as `dtype`. Floats are rounded to a float type; all else has to keep its value.
pub fn read(context: &Context, path: &Path, dtype: DType) -> Result<Tensor> {
    let read = || {
        // A device or a pipe might never end.
        if !path.metadata()?.is_file() {
            return Err("it is not a plain file".into());
        }
        decode(context, &std::fs::read(path)?, dtype)
    };
    read().map_err(|error| Failure::cannot("read", path, error))
}

type Fault = Box<dyn std::error::Error>;

/// Whether the header is safe to parse. npyz allocates the length that one claims, takes time
/// exponential in its brackets' depth, and multiplies its sizes unchecked.
fn check_header(file: &[u8]) -> Result<(), Fault> {
    let (len, rest) = match file.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ref rest @ ..]) => (u32::from_le_bytes([a, b, 0, 0]), rest),
        Some(&[2 | 3, _, a, b, c, d, ref rest @ ..]) => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => return Err("it is not a .npy file of version 1 to 3".into()),
    };
    let header = rest.get(..len as usize).filter(|header| header.len() <= MAX_HEADER);
    let header = String::from_utf8_lossy(header.ok_or("its header is cut short or damaged")?);
    let shape = header.split(['(', ')']).nth(1);
    let shape = shape.filter(|_| header.matches(['{', '(', '[']).count() == 2);
    let sizes = shape.ok_or("its header is not that of an array of numbers")?.split(',');
    let mut sizes = sizes.map(str::trim).filter(|size| !size.is_empty());
    let extent =
        sizes.try_fold(1u32, |extent, size| extent.checked_mul(size.parse::<u32>().ok()?.max(1)));
    extent.map(drop).ok_or_else(|| "its dimensions are absurd".into())
}

fn decode(context: &Context, mut file: &[u8], dtype: DType) -> Result<Tensor, Fault> {
    check_header(file)?;
    let header = NpyHeader::from_reader(&mut file)?;
    let mismatch = || format!("it holds {}, and {dtype} is needed", header.dtype().descr());
    let npyz::DType::Plain(stored) = header.dtype() else { return Err(mismatch().into()) };
    let (kind, size) = (stored.type_char(), stored.size_field() as usize);
    let fits = match (kind, size) {
        (TypeChar::Float, 2 | 4 | 8) => dtype.is_float(),
        (TypeChar::Int | TypeChar::Uint, 1 | 2 | 4 | 8) | (TypeChar::Bool, 1) => true,
        _ => false,
    };
    if !fits {
        return Err(mismatch().into());
    }
    let mut shape: Vec<_> = header.shape().iter().map(|&size| size as usize).collect();
    let (wanted, found) = (header.len() * size as u64, file.len() as u64);
    if wanted != found {
        return Err(format!("{shape:?} takes {wanted} bytes, and it has {found}").into());
    }

    let mut bytes = Vec::with_capacity(file.len() / size * dtype.size());
    for item in file.chunks(size) {
        let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        let bits = match stored.endianness() {
            Endianness::Big => item.iter().fold(0, append),
            _ => item.iter().rfold(0, append),
        };
        let spare = 64 - 8 * size;
        match (kind, size) {
            (TypeChar::Float, 2) => {
                push_float(&mut bytes, dtype, f16::from_bits(bits as u16).into())
            }
            (TypeChar::Float, 4) => {
                push_float(&mut bytes, dtype, f32::from_bits(bits as u32).into())
            }
            (TypeChar::Float, _) => push_float(&mut bytes, dtype, f64::from_bits(bits)),
            (TypeChar::Int, _) => {
                push_int(&mut bytes, dtype, ((bits << spare) as i64 >> spare).into())?
            }
            _ => push_int(&mut bytes, dtype, bits.into())?,
        }
    }
    if header.order() == Order::C {
        return Ok(Tensor::from_bytes(context, &bytes, shape, dtype)?);
    }
    shape.reverse();
    let axes: Vec<_> = (0..shape.len() as isize).rev().collect();
    Ok(Tensor::from_bytes(context, &bytes, shape, dtype)?.permute(axes)?.contiguous()?)
}

fn push_float(bytes: &mut Vec<u8>, dtype: DType, item: f64) {
    match dtype {
        DType::F16 => bytes.extend(f16::from_f64(item).to_ne_bytes()),
        DType::BF16 => bytes.extend(bf16::from_f64(item).to_ne_bytes()),
        _ => bytes.extend((item as f32).to_ne_bytes()),
    }
}

fn push_int(bytes: &mut Vec<u8>, dtype: DType, item: i128) -> Result<(), Fault> {
    let pushed = match dtype {
        DType::I64 => i64::try_from(item).ok().map(|item| bytes.extend(item.to_ne_bytes())),
        DType::I32 => i32::try_from(item).ok().map(|item| bytes.extend(item.to_ne_bytes())),
        DType::U32 => u32::try_from(item).ok().map(|item| bytes.extend(item.to_ne_bytes())),
        DType::I8 => i8::try_from(item).ok().map(|item| bytes.extend(item.to_ne_bytes())),
        DType::U8 => u8::try_from(item).ok().map(|item| bytes.push(item)),
        DType::Bool => matches!(item, 0 | 1).then(|| bytes.push(item as u8)),
        _ => {
            let kept = match dtype {
                DType::F16 => f16::from_f64(item as f64).into(),
                DType::BF16 => bf16::from_f64(item as f64).into(),
                _ => f64::from(item as f32),
            };
            (kept as i128 == item).then(|| push_float(bytes, dtype, kept))
        }
    };
    pushed.ok_or_else(|| format!("it holds {item}, which {dtype} cannot").into())
}

/// NumPy has no `bf16`, so that is written as `f32`.
pub fn write(path: &Path, tensor: &Tensor) -> Result<()> {
    let tensor = if tensor.dtype() == DType::BF16 { &tensor.cast(DType::F32)? } else { tensor };
    let (dtype, bytes) = (tensor.dtype(), tensor.to_bytes()?);
    let kind = match dtype {
        DType::Bool => 'b',
        DType::U8 | DType::U32 => 'u',
        _ if dtype.is_float() => 'f',
        _ => 'i',
    };
    let order = if dtype.size() == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
    let stored = format!("{}{kind}{}", order.to_str(), dtype.size());
    let shape: Vec<_> = tensor.shape().iter().map(|&size| size as u64).collect();
    crate::file::write(path, |file| {
        let stored = npyz::DType::Plain(stored.parse().map_err(std::io::Error::other)?);
        let options = WriteOptions::new_header_only().dtype(stored).shape(&shape);
        options.writer(&mut *file).write_header_only()?;
        file.write_all(&bytes)
    })
}
