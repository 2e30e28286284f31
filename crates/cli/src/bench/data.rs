//! Random inputs, and the comparison of outputs with the host.

use std::ops::Range;

use vkiln::{Buffer, Context, DType, Result, Tensor, bf16, f16};

/// Inputs repeat after this many values, so that half a gigabyte takes no time to make. It is a
/// prime, so no two rows or tiles are alike.
const PERIOD: usize = 1_048_573;
const SAMPLED_ROWS: usize = 16;

/// A random array that the host can look into without holding all of it.
pub struct Random {
    period: Vec<f32>,
    len: usize,
    dtype: DType,
}

impl Random {
    /// `len` values, uniform in `range` and exact in the float type `dtype`.
    pub fn new(seed: u64, len: usize, range: Range<f32>, dtype: DType) -> Self {
        let mut generator = fastrand::Rng::with_seed(seed);
        let draw = |_| {
            let value = range.start + (range.end - range.start) * generator.f32();
            match dtype {
                DType::F16 => f16::from_f32(value).to_f32(),
                DType::BF16 => bf16::from_f32(value).to_f32(),
                _ => value,
            }
        };
        Self { period: (0..len.min(PERIOD)).map(draw).collect(), len, dtype }
    }

    /// `len` values of `f32` from -1 to 1.
    pub fn signed(seed: u64, len: usize) -> Self {
        Self::new(seed, len, -1.0..1.0, DType::F32)
    }

    pub fn at(&self, index: usize) -> f64 {
        self.period[index % PERIOD].into()
    }

    pub fn row(&self, row: usize, width: usize) -> Vec<f64> {
        (row * width..(row + 1) * width).map(|index| self.at(index)).collect()
    }

    pub fn sum(&self) -> f64 {
        let sum = |values: &[f32]| values.iter().map(|&value| f64::from(value)).sum::<f64>();
        (self.len / PERIOD) as f64 * sum(&self.period) + sum(&self.period[..self.len % PERIOD])
    }

    pub fn fill(&self, target: &mut [f32]) {
        for part in target.chunks_mut(PERIOD) {
            part.copy_from_slice(&self.period[..part.len()]);
        }
    }

    pub fn buffer(&self, context: &Context) -> Result<Buffer<f32>> {
        let (period, whole) =
            (Buffer::from_slice(context, &self.period)?, Buffer::empty(context, self.len)?);
        for start in (0..self.len).step_by(PERIOD) {
            let len = PERIOD.min(self.len - start);
            whole.slice(start..start + len)?.copy_from(&period.slice(..len)?)?;
        }
        Ok(whole)
    }

    pub fn tensor(&self, context: &Context, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        Tensor::from_buffer(&self.buffer(context)?, shape)?.cast(self.dtype)
    }
}

/// The relative L2 error of pairs of a found and an expected value.
pub fn relative_error(pairs: impl IntoIterator<Item = (f32, f64)>) -> f64 {
    let (mut wrong, mut size) = (0.0, 0.0);
    for (found, expected) in pairs {
        wrong += (f64::from(found) - expected).powi(2);
        size += expected * expected;
    }
    (wrong / size).sqrt()
}

/// Evenly spread rows, with the first and the last among them.
pub fn sampled_rows(rows: usize) -> impl Iterator<Item = usize> {
    (0..SAMPLED_ROWS).map(move |sample| sample * (rows - 1) / (SAMPLED_ROWS - 1))
}

/// The relative error of some rows of the matrix `found`.
pub fn error_by_row(found: &Tensor, expected: impl Fn(usize) -> Vec<f64>) -> Result<f64> {
    let mut pairs = Vec::new();
    for row in sampled_rows(found.shape()[0]) {
        let values = found.slice(0, row..=row)?.cast(DType::F32)?.to_vec::<f32>()?;
        pairs.extend(values.into_iter().zip(expected(row)));
    }
    Ok(relative_error(pairs))
}
