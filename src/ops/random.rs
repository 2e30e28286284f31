//! Random tensors from a counter-based generator.

use super::{local_size, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Context, Grid};
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// About the multiply-adds that one element's share of Philox costs.
const WORK_PER_ELEMENT: u64 = 32;

/// A seeded source of random tensors.
///
/// The same seed and sequence of draws give the same elements on every device: exactly for
/// [`uniform`](Self::uniform) and [`bernoulli`](Self::bernoulli), and to rounding for
/// [`normal`](Self::normal). Its state is on the device, so each replay of a [`Graph`](crate::Graph)
/// draws new numbers. Clones share the state.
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
        self.floats("uniform", codes::RANDOM_UNIFORM, shape.as_ref(), dtype)
    }

    /// Floats from the normal distribution with mean 0 and variance 1.
    pub fn normal(&self, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Tensor> {
        self.floats("normal", codes::RANDOM_NORMAL, shape.as_ref(), dtype)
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
        self.draw(NAME, codes::RANDOM_BERNOULLI, shape.as_ref(), DType::Bool, threshold)
    }

    fn floats(
        &self,
        name: &'static str,
        distribution: u32,
        shape: &[usize],
        dtype: DType,
    ) -> Result<Tensor> {
        if !dtype.is_float() {
            return Err(Error::invalid(name, format!("it makes floats, not {dtype}")));
        }
        self.draw(name, distribution, shape, dtype, 0)
    }

    fn draw(
        &self,
        name: &'static str,
        distribution: u32,
        shape: &[usize],
        dtype: DType,
        threshold: u32,
    ) -> Result<Tensor> {
        let context = self.state.context();
        let target = Tensor::allocate(name, context, shape, dtype)?;
        let ticket = Tensor::allocate(name, context, &[4], DType::U32)?;
        kernels::RandomTicket { state: self.state.output(), ticket: ticket.output() }
            .launch(context, Grid::linear("random_ticket", 1, 1))?;
        let grid = Grid::linear(name, target.len(), local_size(context));
        kernels::Random {
            distribution,
            element_type: type_code(dtype),
            ticket: ticket.input(),
            target: target.output(),
            count: target.len() as u32,
            threshold,
        }
        .launch(
            context,
            Grid { tile: [4, 1, 1], ..grid }.with_work(target.len() as u64 * WORK_PER_ELEMENT),
        )?;
        Ok(target)
    }
}
