//! Fits a line on two devices, each with a thread and half of the batch.

use std::thread;

use burn::module::{ModuleMapper, Param};
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::backend::distributed::{DistributedBackend, DistributedConfig, ReduceOperation};
use burn_vkiln::nn::FusedAdamW;
use burn_vkiln::vkiln::{Adapter, Context, ContextConfig, Result};
use burn_vkiln::{Vkiln, VkilnDevice};

type B = burn::backend::Autodiff<Vkiln>;

/// Marks each parameter, so that `backward` reduces its gradient over the devices.
struct Distribute;

impl ModuleMapper<B> for Distribute {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let id = param.id.val().into();
        param.map(|tensor| tensor.set_distributed(id))
    }
}

fn train(model: Linear<B>, x: f32, device: &VkilnDevice) -> f32 {
    let mut model = model.fork(device).map(&mut Distribute);
    let mut adamw = FusedAdamW::new(&AdamWConfig::new());
    let x = Tensor::<B, 2>::full([1, 1], x, device);
    for _ in 0..200 {
        let loss = (model.forward(x.clone()) - (x.clone() * 2.0 + 1.0)).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = adamw.step(0.1, model, gradients);
    }
    model.forward(Tensor::<B, 2>::full([1, 1], 3.0, device)).into_scalar()
}

fn main() -> Result<()> {
    // With two GPUs, take `VkilnDevice::adapter(0)` and `adapter(1)`.
    let second = Context::new(&Adapter::preferred()?, ContextConfig::default())?;
    let devices = [VkilnDevice::default(), VkilnDevice::from_context(&second)];
    // `fork` draws the parameters. Before that, each clone would draw its own.
    let model = LinearConfig::new(1, 1).init::<B>(&devices[0]).fork(&devices[0]);

    let config = DistributedConfig { all_reduce_op: ReduceOperation::Mean };
    B::start_communication_server(&devices, config);
    let found = thread::scope(|scope| {
        let replicas = [(-1.0, &devices[0]), (1.0, &devices[1])].map(|(x, device)| {
            let model = model.clone();
            scope.spawn(move || train(model, x, device))
        });
        replicas.map(|replica| replica.join().expect("a replica has panicked"))
    });
    B::close_communication_server(&devices[0]);

    println!("2x + 1 at x = 3, on each device: {found:?}");
    assert!(found[0] == found[1] && (found[0] - 7.0).abs() < 0.01);
    Ok(())
}
