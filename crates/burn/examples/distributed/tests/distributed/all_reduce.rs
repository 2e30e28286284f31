//! `DistributedBackend::all_reduce`, called directly.

use std::thread;

use burn::prelude::*;
use burn::tensor::backend::DeviceOps;
use burn::tensor::backend::distributed::DistributedBackend;
use burn::tensor::backend::distributed::ReduceOperation::{self, Mean, Sum};
use burn::tensor::{DType, TensorPrimitive};
use burn_vkiln::{Vkiln, VkilnDevice, from_vkiln, vkiln};

use crate::model::{B, devices};

pub fn reduced<C: DistributedBackend<Device = VkilnDevice>, const D: usize>(
    x: Tensor<C, D>,
    operation: ReduceOperation,
    devices: &[VkilnDevice],
) -> Tensor<C, D> {
    let ids = devices.iter().map(DeviceOps::id).collect();
    let result = C::all_reduce(x.into_primitive().tensor(), operation, ids).resolve();
    Tensor::from_primitive(TensorPrimitive::Float(result))
}

fn items<C: Backend, const D: usize>(x: Tensor<C, D>) -> Vec<f32> {
    x.into_data().iter().collect()
}

#[test]
fn one_thread_may_call_for_all_devices_and_calls_match_in_order() {
    let devices = devices::<2>();
    let [first, second] = [0, 1].map(|rank| {
        let x = Tensor::<Vkiln, 2>::from_floats([[1.0, 2.0], [3.0, 4.0]], &devices[rank]);
        let x = if rank == 0 { x } else { x.transpose() * 10.0 };
        let empty = Tensor::<Vkiln, 2>::zeros([0, 3], &devices[rank]);
        [(x.clone(), Sum), (x, Mean), (empty, Sum)].map(|(x, op)| reduced(x, op, &devices))
    });
    for (results, device) in [first, second].into_iter().zip(&devices) {
        assert_eq!(&results[0].device(), device);
        let expected = [vec![11.0, 32.0, 23.0, 44.0], vec![5.5, 16.0, 11.5, 22.0], vec![]];
        assert_eq!(results.map(items), expected);
    }
}

#[test]
fn a_mean_in_f16_does_not_overflow_on_the_way() {
    let devices = devices::<2>();
    let large = |device| Tensor::<Vkiln, 1>::full([1], 60_000.0, device).cast(DType::F16);
    for mean in devices.each_ref().map(|device| reduced(large(device), Mean, &devices)) {
        assert_eq!((mean.dtype(), items(mean)), (DType::F16, vec![60_000.0]));
    }
}

#[test]
fn a_later_write_from_outside_burn_changes_no_result() {
    let devices = devices::<2>();
    let results = devices.each_ref().map(|device| {
        let own = vkiln::Tensor::from_slice(&device.context().unwrap(), &[1.0f32], [1]).unwrap();
        let result = reduced::<Vkiln, 1>(from_vkiln(own.clone()).unwrap(), Sum, &devices);
        own.write(&[9.0f32]).unwrap();
        result
    });
    assert_eq!(results.map(items), [[2.0], [2.0]]);
}

#[test]
fn it_has_a_gradient_and_waits_for_other_threads() {
    let devices = &devices::<2>();
    thread::scope(|scope| {
        for (device, value) in devices.iter().zip([2.0, 3.0]) {
            scope.spawn(move || {
                let x = Tensor::<B, 1>::full([1], value, device).require_grad();
                let loss = reduced(x.clone(), Sum, devices).square();
                assert_eq!(items(loss.clone()), [25.0]);
                assert_eq!(items(x.grad(&loss.backward()).unwrap()), [20.0]);
            });
        }
    });
}

#[test]
fn calls_that_differ_fail_on_all_devices_and_later_ones_work() {
    let devices = devices::<2>();
    let ones = |rank: usize, len: usize| Tensor::<Vkiln, 1>::ones([len], &devices[rank]);
    let error = |x: Tensor<Vkiln, 1>| format!("{:?}", x.try_into_data().unwrap_err());
    for (other, operation) in
        [(ones(1, 1), Sum), (ones(1, 2), Mean), (ones(1, 2).cast(DType::F16), Sum)]
    {
        for result in [reduced(ones(0, 2), Sum, &devices), reduced(other, operation, &devices)] {
            assert!(error(result).contains("calls differ"));
        }
    }
    assert!(error(reduced(ones(0, 2), Sum, &devices[1..])).contains("is not among the devices"));
    let results = [0, 1].map(|rank| reduced(ones(rank, 1), Sum, &devices));
    assert_eq!(results.map(items), [[2.0], [2.0]]);
}
