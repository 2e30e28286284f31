//! Inputs and weights from the host, so that both backends get the same.

use burn::module::{ModuleMapper, Param};
use burn::prelude::*;

pub struct Random(fastrand::Rng);

impl Random {
    pub fn new() -> Self {
        Self(fastrand::Rng::with_seed(1))
    }

    pub fn floats<B: Backend, const D: usize>(
        &mut self,
        shape: [usize; D],
        bound: f32,
        device: &B::Device,
    ) -> Tensor<B, D> {
        let values = (0..shape.iter().product()).map(|_: usize| (2.0 * self.0.f32() - 1.0) * bound);
        Tensor::from_data(TensorData::new(values.collect(), shape), device)
    }

    pub fn below<B: Backend, const D: usize>(
        &mut self,
        shape: [usize; D],
        end: usize,
        device: &B::Device,
    ) -> Tensor<B, D, Int> {
        let values = (0..shape.iter().product()).map(|_: usize| self.0.i32(0..end as i32));
        Tensor::from_data(TensorData::new(values.collect(), shape), device)
    }
}

/// Replaces what a layer would draw on the device. The ones and zeros of norms stay.
impl<B: Backend> ModuleMapper<B> for Random {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        param.map(|old| {
            let is_fixed = D == 1 && {
                let data = old.to_data();
                data.iter::<f32>().all(|value| value == 0.0 || value == 1.0)
            };
            match is_fixed {
                true => old,
                false => self.floats(old.dims(), 0.05, &old.device()).require_grad(),
            }
        })
    }
}
