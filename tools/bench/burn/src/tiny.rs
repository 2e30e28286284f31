//! Loops of operators so small that only their overhead counts. A step is 1,000 operators.

use burn::prelude::*;

use crate::Step;
use crate::data::Random;

/// Of five operators each.
const TURNS: usize = 200;

fn looped<B: Backend>(
    device: &B::Device,
    turn: fn(Tensor<B, 2>, [Tensor<B, 2>; 2]) -> Tensor<B, 2>,
) -> Step<B> {
    let mut random = Random::new();
    let [mut x, a, b] = [(); 3].map(|()| random.floats([32, 32], 0.2, device));
    Box::new(move || {
        x = (0..TURNS).fold(x.clone(), |x, _| turn(x, [a.clone(), b.clone()]));
        x.clone().abs().sum()
    })
}

/// Element-wise alone, which both backends fuse.
pub fn chain<B: Backend>(device: &B::Device) -> Step<B> {
    looped(device, |x, [a, b]| (x * a + b).tanh() * 0.9 + 0.1)
}

/// A recurrent cell, with a product and a reduction.
pub fn mixed<B: Backend>(device: &B::Device) -> Step<B> {
    looped(device, |x, [a, b]| {
        let y = (x.matmul(a) + b).tanh();
        y.clone() - y.mean_dim(1)
    })
}
