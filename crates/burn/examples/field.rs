//! Trains a hash grid with a small network on a pattern of rings, with Burn's Adam.

use std::error::Error;

use burn::backend::Autodiff;
use burn::module::AutodiffModule;
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn_vkiln::field::Field;
use burn_vkiln::{Vkiln, VkilnDevice};
use vkiln::field::Config;

type Training = Autodiff<Vkiln>;

const CONFIG: &str = r#"{
    "n_input_dims": 2,
    "n_output_dims": 1,
    "encoding": {"otype": "HashGrid", "n_levels": 4, "base_resolution": 8, "log2_hashmap_size": 12},
    "network": {"n_neurons": 16, "n_hidden_layers": 1}
}"#;
const STEPS: usize = 200;
const BATCH: usize = 1024;
const LEAST_DECIBELS: f32 = 30.0;

/// The mean square error at fresh points.
fn loss<B: burn_vkiln::VkilnBackend>(field: &Field<B>, device: &VkilnDevice) -> Tensor<B, 1> {
    let points = Tensor::<B, 2>::random([BATCH, 2], Distribution::Default, device);
    let distances = (points.clone() - 0.5).square().sum_dim(1).sqrt();
    let rings = (distances * 25.0).sin() * 0.5 + 0.5;
    (field.forward(points) - rings).square().mean()
}

fn main() -> Result<(), Box<dyn Error>> {
    let device = VkilnDevice::default();
    Training::seed(&device, 1);
    let module = Config::from_json(CONFIG)?.module(&device.context()?)?;
    let mut field = Field::<Training>::new(module, 1337)?;
    let mut adam = AdamConfig::new().with_beta_2(0.99).with_epsilon(1e-15).init();
    for _ in 0..STEPS {
        let gradients = GradientsParams::from_grads(loss(&field, &device).backward(), &field);
        field = adam.step(1e-2, field, gradients);
    }
    let decibels = -10.0 * loss(&field.valid(), &device).try_into_scalar()?.log10();
    println!("{} parameters, {STEPS} steps: PSNR {decibels:.1} dB", field.num_params());
    if decibels.is_nan() || decibels < LEAST_DECIBELS {
        return Err(format!("that is below {LEAST_DECIBELS} dB").into());
    }
    Ok(())
}
