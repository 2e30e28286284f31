//! Burn's gradient server, with a thread for each device.

use std::sync::Mutex;
use std::thread;

use burn::optim::{AdamWConfig, Optimizer};
use burn::prelude::*;
use burn::tensor::backend::distributed::{DistributedBackend, DistributedConfig, ReduceOperation};
use burn_vkiln::VkilnDevice;
use burn_vkiln::nn::FusedAdamW;
use burn_vkiln::vkiln::ContextConfig;

use crate::all_reduce::reduced;
use crate::model::*;

/// What `work` gives for each rank, which has to be the same bits on all.
fn replicated(devices: &[VkilnDevice], work: impl Fn(usize, Model) -> Vec<f32> + Sync) -> Vec<f32> {
    // A process has one server for each backend.
    static SERVER: Mutex<()> = Mutex::new(());
    let (server, work) = (SERVER.lock().unwrap(), &work);
    let config = DistributedConfig { all_reduce_op: ReduceOperation::Mean };
    B::start_communication_server(devices, config);
    let mut found = thread::scope(|scope| {
        let start = |rank: usize| scope.spawn(move || work(rank, model(&devices[rank], true)));
        let threads = Vec::from_iter((0..devices.len()).map(start));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    B::close_communication_server(&devices[0]);
    drop(server);
    found.dedup();
    assert_eq!(found.len(), 1, "the replicas differ: {found:?}");
    found.remove(0)
}

#[test]
fn devices_get_the_gradients_of_the_whole_batch() {
    let devices = devices::<3>();
    let whole = model(&devices[0], false);
    let expected = numbers(&whole, Some(gradients(&whole, 0..6)));
    for count in 1..=3 {
        let share = 6 / count;
        let found = replicated(&devices[..count], |rank, model| {
            numbers(&model, Some(gradients(&model, rank * share..(rank + 1) * share)))
        });
        assert_near(&found, &expected);
    }
}

#[test]
fn replicas_stay_alike_under_fused_adamw() {
    let train = |mut model: Model, first: usize, share: usize| {
        let mut adamw = FusedAdamW::new(&AdamWConfig::new());
        for step in 0..5 {
            let found = gradients(&model, 6 * step + first..6 * step + first + share);
            model = adamw.step(0.01, model, found);
        }
        numbers(&model, None)
    };
    let devices = devices::<2>();
    let found = replicated(&devices, |rank, model| train(model, 3 * rank, 3));
    assert_near(&found, &train(model(&devices[0], false), 0, 6));
}

#[test]
fn if_one_device_runs_out_of_memory_none_takes_the_step_and_all_take_the_next() {
    let devices = [ContextConfig::default(), ContextConfig::default().memory_limit(1 << 20)];
    let devices = devices.map(device);
    let step = |model: Model, samples| {
        let found = gradients(&model, samples);
        FusedAdamW::new(&AdamWConfig::new()).step(0.01, model, found)
    };
    let found = replicated(&devices, |rank, model| {
        let model = step(model, 0..if rank == 0 { 3 } else { 100_000 });
        assert!(B::sync(&devices[rank]).is_err());
        numbers(&step(model, 3 * rank..3 * rank + 3), None)
    });
    assert_near(&found, &numbers(&step(model(&devices[0], false), 0..6), None));
}

/// The second replica's backward pass goes on long after its last parameter, while the first starts its next.
#[test]
fn a_replica_that_is_ahead_does_not_hang() {
    let found = replicated(&devices::<2>(), |rank, model| {
        let bias = model.0.bias.unwrap().val();
        let pass = |_| {
            let bias = bias.clone().set_distributed(1.into());
            let input = bias.ones_like().require_grad();
            let deep = (0..rank * 5000).fold(input, |x, _| x + 0.0);
            bias.grad(&((deep + bias.clone()) * rank as f32).backward()).unwrap()
        };
        (0..8).map(pass).reduce(|_, latest| latest).unwrap().into_data().iter().collect()
    });
    assert_eq!(found, [0.5; 5]);
}

/// The server reduces `w`'s gradient while the replicas, at their own pace, reduce that of `y`.
#[test]
fn a_models_own_all_reduce_is_not_matched_with_the_servers() {
    let devices = devices::<2>();
    let found = replicated(&devices, |rank, _| {
        let pass = |_| {
            let [u, w] = [(1, rank as f32 + 1.0), (2, 10.0)].map(|(id, value)| {
                let tensor = Tensor::<B, 1>::full([1], value, &devices[rank]);
                tensor.require_grad().set_distributed(id.into())
            });
            let y = reduced(u.clone() * 1.0, ReduceOperation::Mean, &devices);
            let all = ((0..3 + rank * 200).fold(y, |y, _| y + 0.0) * w.clone()).backward();
            [u, w].map(|x| x.grad(&all).unwrap().into_scalar())
        };
        (0..50).flat_map(pass).collect()
    });
    assert_eq!(found, [10.0, 1.5].repeat(50));
}
