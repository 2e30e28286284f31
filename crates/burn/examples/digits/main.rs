//! Trains a convolutional network on handwritten digits. Only the line that names the backend knows
//! of vkiln. README.md has the data's source and licence.

use std::error::Error;

use burn::backend::Autodiff;
use burn::module::AutodiffModule;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::activation::relu;

type Training = Autodiff<burn_vkiln::Vkiln>;

const EPOCHS: usize = 6;
const BATCH: usize = 32;
const LEAST_ACCURACY: f32 = 97.0;

#[derive(Module, Debug)]
struct Network<B: Backend> {
    first: Conv2d<B>,
    norm: BatchNorm<B>,
    second: Conv2d<B>,
    pool: MaxPool2d,
    head: Linear<B>,
}

impl<B: Backend> Network<B> {
    fn new(device: &B::Device) -> Self {
        let conv =
            |channels| Conv2dConfig::new(channels, [3, 3]).with_padding(PaddingConfig2d::Same);
        Self {
            first: conv([1, 16]).init(device),
            norm: BatchNormConfig::new(16).init(device),
            second: conv([16, 16]).init(device),
            pool: MaxPool2dConfig::new([2, 2]).with_strides([2, 2]).init(),
            head: LinearConfig::new(16 * 4 * 4, 10).init(device),
        }
    }

    fn forward(&self, images: Tensor<B, 4>) -> Tensor<B, 2> {
        let x = relu(self.norm.forward(self.first.forward(images)));
        let x = self.pool.forward(relu(self.second.forward(x)));
        self.head.forward(x.flatten(1, 3))
    }
}

/// Images and labels, from rows of 64 pixels and a label.
fn batch<B: Backend>(rows: &[Vec<i32>], device: &B::Device) -> (Tensor<B, 4>, Tensor<B, 1, Int>) {
    let table =
        Tensor::<B, 2, Int>::from_data(TensorData::new(rows.concat(), [rows.len(), 65]), device);
    let images = table.clone().slice(s![.., ..64]).float() / 16.0;
    (images.reshape([rows.len(), 1, 8, 8]), table.slice(s![.., 64..]).flatten(0, 1))
}

fn main() -> Result<(), Box<dyn Error>> {
    let parse = |line: &str| line.split(',').map(str::parse).collect();
    let mut rows: Vec<Vec<i32>> =
        include_str!("digits.csv").lines().map(parse).collect::<Result<_, _>>()?;
    let (device, mut random) = (Default::default(), fastrand::Rng::with_seed(1));
    Training::seed(&device, 1);
    Training::sync(&device)?;
    random.shuffle(&mut rows);
    let test = rows.split_off(rows.len() * 4 / 5);

    let (mut network, mut adam) = (Network::<Training>::new(&device), AdamConfig::new().init());
    let entropy = CrossEntropyLossConfig::new().init(&device);
    for epoch in 0..EPOCHS {
        random.shuffle(&mut rows);
        let (rate, mut total) =
            (1e-2 * (1.0 - epoch as f64 / EPOCHS as f64), Tensor::zeros([1], &device));
        for (images, labels) in rows.chunks_exact(BATCH).map(|rows| batch(rows, &device)) {
            let loss = entropy.forward(network.forward(images), labels);
            let gradients = GradientsParams::from_grads(loss.backward(), &network);
            network = adam.step(rate, network, gradients);
            total = total + loss.inner();
        }
        println!(
            "epoch {}: loss {:.4}",
            epoch + 1,
            total.try_into_scalar()? / (rows.len() / BATCH) as f32
        );
    }

    let (images, labels) = batch(&test, &device);
    let right = network.valid().forward(images).argmax(1).flatten(0, 1).equal(labels);
    let accuracy = 100.0 * right.float().mean().try_into_scalar()?;
    println!("test accuracy: {accuracy:.1}%");
    if accuracy < LEAST_ACCURACY {
        return Err(format!("that is below {LEAST_ACCURACY}%").into());
    }
    Ok(())
}
