//! Random tensors from a counter-based generator.

use std::ops::Range;

use half::{bf16, f16};

use super::{Scalar, local_size, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Context, Grid};
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// About the multiply-adds that one element's share of Philox costs.
const WORK_PER_ELEMENT: u64 = 32;

/// What a draw makes of its random bits. The shader describes the fields.
#[derive(Default)]
struct Recipe {
    distribution: u32,
    threshold: u32,
    offset: f32,
    scale: f32,
    random_bits: u32,
    bounds: [f32; 2],
}

/// A seeded source of random tensors.
///
/// The same seed and sequence of draws give the same elements on every device: exactly for
/// uniform and Bernoulli ones, and to rounding for normal ones. Its state is on the device, so each
/// replay of a [`Graph`](crate::Graph) draws new numbers. Clones share the state.
///
/// ```
/// use vkiln::{DType, Generator};
///
/// let generator = Generator::new(&vkiln::context()?, 42)?;
/// let mean = generator.uniform([100, 100], DType::F32)?.mean(..)?.item::<f32>()?;
/// assert!((mean - 0.5).abs() < 0.02);
/// # Ok::<(), vkiln::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Generator {
    /// The seed and the number of draws so far, as four words.
    state: Tensor,
}

impl Generator {
    /// A generator that has made no draw. Make it outside a capture, or replays would seed it anew.
    pub fn new(context: &Context, seed: u64) -> Result<Self> {
        context.check_not_capturing("Generator::new")?;
        let words = [seed as u32, (seed >> 32) as u32, 0, 0];
        Ok(Self { state: Tensor::from_slice(context, &words, [4])? })
    }

    /// Floats from 0 up to, but not including, 1.
    pub fn uniform(&self, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Tensor> {
        // No more bits than the type holds, so that none is rounded and all values are as likely.
        let random_bits = match dtype {
            DType::F16 => f16::MANTISSA_DIGITS,
            DType::BF16 => bf16::MANTISSA_DIGITS,
            _ => f32::MANTISSA_DIGITS,
        };
        let distribution = codes::RANDOM_UNIFORM;
        let recipe = Recipe {
            distribution,
            scale: 1.0,
            random_bits,
            bounds: [0.0, 1.0],
            ..Recipe::default()
        };
        self.floats("uniform", shape.as_ref(), dtype, recipe)
    }

    /// Floats from within `range`, whose ends must be finite in `dtype`. Rounding takes none outside.
    pub fn uniform_in(
        &self,
        shape: impl AsRef<[usize]>,
        range: Range<f64>,
        dtype: DType,
    ) -> Result<Tensor> {
        const NAME: &str = "uniform_in";
        let (offset, scale) = (range.start as f32, (range.end - range.start) as f32);
        let bounds = [least_from(range.start, dtype), -least_from((-range.end).next_up(), dtype)];
        let ends = [range.start, range.end].map(|end| Scalar::from(end).rounded(dtype));
        let checks = [
            (ends.iter().all(|end| end.is_finite()), "has an end that is not finite in", dtype),
            (bounds[0] <= bounds[1], "holds no value of", dtype),
            (scale.is_finite(), "is wider than the greatest", DType::F32),
        ];
        if let Some((_, fault, of)) = checks.into_iter().find(|check| !check.0) {
            return Err(Error::invalid(NAME, format!("the range {range:?} {fault} {of}")));
        }
        let (distribution, random_bits) = (codes::RANDOM_UNIFORM, f32::MANTISSA_DIGITS);
        let recipe = Recipe { distribution, offset, scale, random_bits, bounds, threshold: 0 };
        self.floats(NAME, shape.as_ref(), dtype, recipe)
    }

    /// Floats from the normal distribution with mean 0 and variance 1.
    pub fn normal(&self, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Tensor> {
        self.normal_with(shape, 0.0, 1.0, dtype)
    }

    /// Floats from the normal distribution with this mean and standard deviation.
    pub fn normal_with(
        &self,
        shape: impl AsRef<[usize]>,
        mean: f64,
        deviation: f64,
        dtype: DType,
    ) -> Result<Tensor> {
        const NAME: &str = "normal";
        let (distribution, offset, scale) = (codes::RANDOM_NORMAL, mean as f32, deviation as f32);
        if !(offset.is_finite() && scale.is_finite() && deviation >= 0.0) {
            let reason = format!("no distribution has mean {mean} and deviation {deviation}");
            return Err(Error::invalid(NAME, reason));
        }
        let recipe = Recipe { distribution, offset, scale, ..Recipe::default() };
        self.floats(NAME, shape.as_ref(), dtype, recipe)
    }

    /// `bool`s, each true with `probability`.
    pub fn bernoulli(&self, shape: impl AsRef<[usize]>, probability: f64) -> Result<Tensor> {
        const NAME: &str = "bernoulli";
        if !(0.0..=1.0).contains(&probability) {
            return Err(Error::invalid(
                NAME,
                format!("the probability {probability} is not from 0 to 1"),
            ));
        }
        let threshold = (probability * f64::from(1u32 << 31)).round() as u32;
        let recipe =
            Recipe { distribution: codes::RANDOM_BERNOULLI, threshold, ..Recipe::default() };
        self.draw(NAME, shape.as_ref(), DType::Bool, recipe)
    }

    /// One draw that makes no elements, for an operator that makes its own, as
    /// [attention's dropout](crate::AttentionOptions::dropout) does. It is four `u32`.
    pub fn key(&self) -> Result<Tensor> {
        const NAME: &str = "random_ticket";
        let context = self.state.context();
        let ticket = Tensor::allocate(NAME, context, &[4], DType::U32)?;
        kernels::RandomTicket { state: self.state.output(), ticket: ticket.output() }
            .launch(context, Grid::linear(NAME, 1, 1))?;
        Ok(ticket)
    }

    fn floats(
        &self,
        name: &'static str,
        shape: &[usize],
        dtype: DType,
        recipe: Recipe,
    ) -> Result<Tensor> {
        if !dtype.is_float() {
            return Err(Error::invalid(name, format!("it makes floats, not {dtype}")));
        }
        self.draw(name, shape, dtype, recipe)
    }

    fn draw(
        &self,
        name: &'static str,
        shape: &[usize],
        dtype: DType,
        Recipe { distribution, threshold, offset, scale, random_bits, bounds }: Recipe,
    ) -> Result<Tensor> {
        let context = self.state.context();
        let target = Tensor::allocate(name, context, shape, dtype)?;
        let ticket = self.key()?;
        let grid = Grid::linear(name, target.len(), local_size(context));
        kernels::Random {
            distribution,
            element_type: type_code(dtype),
            ticket: ticket.input(),
            target: target.output(),
            count: target.len() as u32,
            threshold,
            offset,
            scale,
            random_bits,
            bounds,
        }
        .launch(
            context,
            Grid { tile: [4, 1, 1], ..grid }.with_work(target.len() as u64 * WORK_PER_ELEMENT),
        )?;
        Ok(target)
    }
}

/// The least value of the float type `dtype` that is not below `bound`.
fn least_from(bound: f64, dtype: DType) -> f32 {
    let nearest = Scalar::from(bound).rounded(dtype);
    if f64::from(nearest) >= bound || bound.is_nan() {
        return nearest;
    }
    // Floats are ordered as their bits are, away from zero. This one is not a negative zero.
    let next = |bits: u16| if nearest < 0.0 { bits - 1 } else { bits + 1 };
    match dtype {
        DType::F16 => f16::from_bits(next(f16::from_f32(nearest).to_bits())).to_f32(),
        DType::BF16 => bf16::from_bits(next(bf16::from_f32(nearest).to_bits())).to_f32(),
        _ => nearest.next_up(),
    }
}
