//! Models, data and measures that the topics share.

use vkiln::field::{Config, Module, Trainer};
use vkiln::{Context, DType, Result, Tensor};

pub use crate::common::*;

pub fn module(context: &Context, json: &str) -> Result<Module> {
    Config::from_json(json)?.module(context)
}

/// A small model from two inputs to three outputs, whose sums come out the same in every run.
pub fn small(precision: &str, optimizer: &str) -> String {
    format!(
        r#"{{"n_input_dims": 2, "n_output_dims": 3, "precision": "{precision}",
            "encoding": {{"otype": "HashGrid", "n_levels": 2, "base_resolution": 4,
                "log2_hashmap_size": 5, "reproducible": true}},
            "network": {{"n_neurons": 16, "n_hidden_layers": 1}},
            "loss": {{"otype": "L2"}}, "optimizer": {optimizer}}}"#
    )
}

pub fn trainer(context: &Context, json: &str) -> Trainer {
    let config = Config::from_json(json).unwrap();
    Trainer::new(&config.module(context).unwrap(), config.loss(), config.optimizer(), 7).unwrap()
}

/// Points, and targets that are a smooth function of them.
pub fn batch(context: &Context, seed: u64) -> [Tensor; 2] {
    let points = random(context, seed, &[77, 2]);
    let third = points.mean(1).unwrap().unsqueeze(1).unwrap();
    [points.clone(), Tensor::concat(&[points, third], 1).unwrap()]
}

/// Uniform from 0 to 1.
pub fn random(context: &Context, seed: u64, shape: &[usize]) -> Tensor {
    let mut generator = fastrand::Rng::with_seed(seed);
    let items = Vec::from_iter((0..shape.iter().product()).map(|_| generator.f32()));
    Tensor::from_slice(context, &items, shape).unwrap()
}

pub fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.cast(DType::F32).unwrap().to_vec().unwrap()
}

/// The relative L2 error. It is 0 if both are all zeros.
pub fn error(found: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let pairs = found.iter().zip(expected).map(|(&a, &b)| (f64::from(a), f64::from(b)));
    let (wrong, size) =
        pairs.fold((0.0, 0.0), |sums, (a, b)| (sums.0 + (a - b).powi(2), sums.1 + b * b));
    if wrong == 0.0 { 0.0 } else { (wrong / size).sqrt() }
}
