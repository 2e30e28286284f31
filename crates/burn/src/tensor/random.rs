//! Random tensors.

use burn_backend::{DType, Distribution, Shape};
use vkiln::DType::{F32, I64};
use vkiln::{Error, Generator, Result, Tensor};

use super::{State, VkilnTensor};
use crate::VkilnDevice;
use crate::dtype::{self, BOOL};

/// What Burn's own backends draw integers below, when no distribution is given.
const DEFAULT_INTEGERS: f64 = 255.0;

/// From 63 random bits each, so that no range is too wide for a float's precision.
fn integers(generator: &Generator, shape: &[usize], low: f64, high: f64) -> Result<Tensor> {
    const BITS: i64 = 21;
    let count = (high as i64).checked_sub(low as i64).filter(|&count| count > 0);
    let count = count.ok_or_else(|| {
        Error::other(format!("random: {low}..{high} has no integers, or more than 2^63"))
    })?;
    let part = || Ok::<_, Error>(generator.uniform(shape, F32)?.expr().mul(1 << BITS).cast(I64));
    let bits = part()?.shl(BITS).or(part()?).shl(BITS).or(part()?);
    bits.rem(count).add(low as i64).eval()
}

pub(super) fn draw(
    device: &VkilnDevice,
    dtype: DType,
    shape: &[usize],
    distribution: Distribution,
) -> Result<Tensor> {
    let (context, stored) = (device.context()?, dtype::stored(dtype)?);
    let draw = |generator: &Generator| match (distribution, stored.is_float()) {
        (Distribution::Bernoulli(chance), _) => generator.bernoulli(shape, chance),
        (Distribution::Normal(mean, deviation), is_float) => {
            generator.normal_with(shape, mean, deviation, if is_float { stored } else { F32 })
        }
        (Distribution::Default, true) => generator.uniform(shape, stored),
        (Distribution::Uniform(low, high), true) => {
            // A range that holds no number of a 16-bit type gives the nearest, as on Burn's own backends.
            match generator.uniform_in(shape, low..high, stored) {
                Err(Error::InvalidArgument { .. }) if stored != F32 => {
                    generator.uniform_in(shape, low..high, F32)
                }
                drawn => drawn,
            }
        }
        (Distribution::Default, false) => integers(generator, shape, 0.0, DEFAULT_INTEGERS),
        (Distribution::Uniform(low, high), false) => integers(generator, shape, low, high),
    };
    device.draw(&context, draw)?.cast(stored)
}

impl VkilnTensor {
    pub(crate) fn random(
        device: &VkilnDevice,
        dtype: DType,
        shape: Shape,
        distribution: Distribution,
    ) -> Self {
        // A dropout mask is then stored as bytes.
        let drawn = if matches!(distribution, Distribution::Bernoulli(_)) { BOOL } else { dtype };
        let tensor = Self::with_state(device, drawn, shape, State::Undrawn(distribution));
        // At once, so that a seed's numbers follow the order of the calls.
        tensor.store();
        tensor.cast(dtype)
    }
}
