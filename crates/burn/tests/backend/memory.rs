//! What is copied, fused and overwritten, and what never may be.

use burn_vkiln::{from_vkiln, into_vkiln};
use vkiln::Context;

use crate::compare::*;

const LEN: usize = 1 << 12;

fn ramp(device: &VkilnDevice) -> Tensor<Vkiln, 1> {
    Tensor::from_floats(&Vec::from_iter((0..LEN).map(|i| i as f32))[..], device)
}

/// The operations on the device during `work` and a `sync`, and what `work` gave.
fn counted<T>(context: &Context, work: impl FnOnce() -> T) -> (usize, T) {
    let device = VkilnDevice::from_context(context);
    <Vkiln>::sync(&device).unwrap();
    context.start_profiling().unwrap();
    let result = work();
    <Vkiln>::sync(&device).unwrap();
    (context.stop_profiling().unwrap().entries().len(), result)
}

#[test]
fn views_cost_nothing_and_a_chain_is_one_dispatch() {
    let (context, device) = private(Default::default());
    let x = ramp(&device);
    let view =
        || x.clone().reshape([64, 1, 64]).swap_dims(0, 2).slice(s![1..;2]).expand([32, 3, 64]);
    assert_eq!(counted(&context, view).0, 0);
    assert_eq!(counted(&context, || ((x.clone() * 2.0 + x.clone()).sqrt() - 1.0).abs()).0, 1);
    assert_eq!(counted(&context, || x.clone().reshape([8, 8, 64]).sum_dim(0).sum_dim(1)).0, 1);
}

#[test]
fn a_tensor_with_one_owner_is_updated_in_place() {
    let (context, device) = private(Default::default());
    let (mut x, one) = (ramp(&device), Tensor::from_floats([-1.0], &device));
    let before = context.memory_stats().peak;
    for _ in 0..40 {
        x = (x + 1.0).slice_assign(s![..1], one.clone());
    }
    <Vkiln>::sync(&device).unwrap();
    assert_eq!(context.memory_stats().peak, before);
    assert_eq!(items(x)[..2], [-1.0, 41.0]);
}

#[test]
fn a_tensor_with_another_owner_is_left_alone() {
    let device = VkilnDevice::default();
    let (x, zero) = (ramp(&device), || Tensor::zeros([1], &device));
    let (view, put_off) = (x.clone().slice(s![1..3]), x.clone() * 2.0);
    assert_eq!(items(put_off.clone() + 1.0)[1], 3.0);
    assert_eq!(items(x.slice_assign(s![1..2], zero()) - 1.0)[..3], [-1.0, -1.0, 1.0]);
    assert_eq!(items(view.clone().neg()), [-1.0, -2.0]);
    assert_eq!((items(view), items(put_off)[1]), (vec![1.0, 2.0], 2.0));

    let square = ramp(&device).reshape([64, 64]);
    assert_eq!(items(square.clone().transpose() + square)[..2], [0.0, 65.0]);
    let spread = Tensor::<Vkiln, 1>::from_floats([5.0], &device).expand([3]);
    assert_eq!(items(spread.slice_assign(s![..1], zero())), [0.0, 5.0, 5.0]);
}

/// Tensors are kept, dropped, read and synchronised at random, which is what fusion goes by.
#[test]
fn random_programs_give_what_the_host_does() {
    fn run<B: Backend>(seed: u64) -> Vec<TensorData> {
        let (inputs, mut random) = (Inputs::<B>::new(), fastrand::Rng::with_seed(seed));
        let mut live = Vec::from_iter((0..3).map(|_| inputs.ints([4, 4], -9..9)));
        for _ in 0..40 {
            let mut pick = || match (random.usize(..live.len()), live.len() > 2 && random.bool()) {
                (index, true) => live.swap_remove(index),
                (index, false) => live[index].clone(),
            };
            let (a, b) = (pick(), pick());
            live.push(match random.u8(..8) {
                0 => a.transpose(),
                1 => a.slice_assign(s![..1], b.slice(s![3..])),
                2 => (a.sum_dim(0) + b).remainder_scalar(99),
                3 => B::sync(&inputs.device).map(|()| a).unwrap(),
                4 => a.ones_like(),
                _ => a.bitwise_xor(b + 1),
            });
        }
        live.into_iter().map(Tensor::into_data).collect()
    }
    (0..4).for_each(|seed| assert_alike(&run::<Vkiln>(seed), &run::<Flex>(seed), 0.0));
}

#[test]
fn threads_share_a_tensor_that_was_put_off() {
    let device = VkilnDevice::default();
    for _ in 0..20 {
        let shared = ramp(&device) + ramp(&device);
        std::thread::scope(|scope| {
            for offset in [0.0, 1.0, 2.0, 3.0] {
                let (mine, device) = (shared.clone() + offset, &device);
                scope.spawn(move || {
                    (offset == 0.0).then(|| <Vkiln>::sync(device).unwrap());
                    assert_eq!(items(mine)[5], 10.0 + offset);
                });
            }
            drop(shared);
        });
    }
}

#[test]
fn a_long_loop_keeps_little_memory() {
    let (context, device) = private(Default::default());
    let total = (0..3000).fold(ramp(&device), |total, _| total + ramp(&device));
    assert_eq!(items(total)[1], 3001.0);
    assert!(context.memory_stats().peak < 40 * 4 * LEN as u64, "{:?}", context.memory_stats());
    <Vkiln>::memory_cleanup(&device);
    assert_eq!(context.memory_stats().cached, 0);
}

#[test]
fn sums_that_are_kept_do_not_keep_their_terms() {
    let (context, device) = private(Default::default());
    let sums = Vec::from_iter((0..50).map(|_| ramp(&device).sum_dim(0)));
    assert!(context.memory_stats().peak < 5 * 4 * LEN as u64, "{:?}", context.memory_stats());
    assert_eq!(items(Tensor::cat(sums, 0)), [(LEN * (LEN - 1) / 2) as f32; 50]);
}

#[test]
fn memory_passes_to_and_from_vkiln_in_program_order() {
    let (context, _) = private(Default::default());
    let mine = vkiln::Tensor::from_slice(&context, &[1.0f32, 2.0, 3.0, 4.0], [2, 2]).unwrap();
    let (copies, theirs) = counted(&context, || from_vkiln(mine.t().unwrap()).unwrap());
    let theirs: Tensor<Vkiln, 2> = theirs;
    let (doubled, sums) = (theirs.clone().transpose() * 2.0, theirs.clone().sum_dim(0));
    let row = theirs.clone().slice(s![..1]).sum_dim(0);
    mine.fill(9.0).unwrap();
    assert_eq!(items(row), [1.0, 3.0]);
    assert_eq!(
        (copies, items(doubled), items(sums)),
        (0, vec![2.0, 4.0, 6.0, 8.0], vec![3.0, 7.0])
    );

    into_vkiln(theirs.clone()).unwrap().fill(5.0).unwrap();
    assert_eq!(items(theirs + 1.0), [6.0; 4]);
    assert_eq!(mine.to_vec::<f32>().unwrap(), [5.0; 4]);
    assert!(from_vkiln::<f32, i32, 2, Int>(mine.clone()).is_err());
    assert!(from_vkiln::<f32, i32, 3, Float>(mine).is_err());
}
