//! Other element types, random numbers and devices.

use burn::tensor::backend::{BackendTypes, DeviceId};
use burn::tensor::{BoolStore, Distribution, Transaction, activation, bf16, f16, module};
use burn_vkiln::into_vkiln;

use crate::compare::*;

/// A small network's result and gradient, in the backend's own float type.
fn network<B: Backend>(device: &B::Device) -> [Tensor<B, 2>; 2] {
    let inputs = Inputs::<Flex>::new();
    let [x, weight] = [(); 2].map(|()| {
        Tensor::<Autodiff<B>, 2>::from_data(inputs.between([16, 16], -1.0, 1.0).into_data(), device)
    });
    let weight = weight.require_grad();
    let y =
        activation::softmax(activation::gelu(module::linear(x.clone(), weight.clone(), None)), 1);
    let gradient = weight.grad(&(y.clone() * x).sum().backward()).unwrap();
    [y.inner(), gradient]
}

#[test]
fn sixteen_bit_floats_are_near_f32() {
    fn check<B: Backend + BackendTypes<Device = VkilnDevice>>(dtype: DType, epsilon: f64) {
        let found = network::<B>(&private(Default::default()).1).map(Tensor::into_data);
        assert!(found.iter().all(|data| data.dtype == dtype));
        let expected = network::<Flex>(&Default::default()).map(Tensor::into_data);
        // An element passes through about this many roundings.
        assert_alike(&found.map(TensorData::convert::<f32>), &expected, 8.0 * epsilon);
    }
    check::<Vkiln<f16>>(DType::F16, f16::EPSILON.to_f64());
    check::<Vkiln<bf16, i64>>(DType::BF16, bf16::EPSILON.to_f64());
}

#[test]
fn fusion_does_not_change_how_f16_rounds() {
    let x = Tensor::<Vkiln, 1>::from_floats([1.0, 60_000.0], &Default::default()).cast(DType::F16);
    assert_eq!(items((x.clone() + 2048.0) - 2048.0)[0], 0.0);
    assert_eq!(items(x * 2.0 / 2.0), [1.0, f32::INFINITY]);
}

#[test]
fn booleans_of_each_width_come_back_as_they_went() {
    let words = TensorData { dtype: DType::Bool(BoolStore::U32), ..TensorData::from([1u32, 0]) };
    let x = Tensor::<Vkiln, 1, Bool>::from_data(words.clone(), (&Default::default(), words.dtype));
    assert_eq!(x.bool_not().bool_not().into_data(), words);
}

#[test]
fn a_seed_gives_the_same_numbers_again() {
    let (_, device) = private(Default::default());
    let draw = || items(Tensor::<Vkiln, 1>::random([64], Distribution::Default, &device));
    let [first, again, other] = [7, 7, 8].map(|seed| {
        <Vkiln>::seed(&device, seed);
        [draw(), draw()]
    });
    assert!(first == again && first != other && first[0] != first[1]);
}

#[test]
fn distributions_have_their_moments() {
    let (_, device) = private(Default::default());
    <Vkiln>::seed(&device, 1);
    let floats = |kind| Tensor::<Vkiln, 1>::random([40_000], kind, &device);
    let ints = |kind| Tensor::<Vkiln, 1, Int>::random([40_000], kind, &device);
    for (x, mean, variance) in [
        (floats(Distribution::Uniform(-1.0, 5.0)), 2.0, 3.0),
        (floats(Distribution::Normal(3.0, 2.0)), 3.0, 4.0),
        (floats(Distribution::Bernoulli(0.2)), 0.2, 0.16),
        (ints(Distribution::Uniform(-2.0, 3.0)).float(), 0.0, 2.0),
        // A float's 24 bits would leave these all even.
        (ints(Distribution::Uniform(0.0, 2f64.powi(30))).remainder_scalar(2).float(), 0.5, 0.25),
    ] {
        let (found_variance, found_mean) = x.var_mean(0);
        assert!((found_mean.into_scalar() - mean).abs() < 0.02 * f32::sqrt(variance));
        assert!((found_variance.into_scalar() / variance - 1.0).abs() < 0.04);
    }
}

#[test]
fn each_adapter_and_each_context_is_a_device() {
    let (context, own) = private(Default::default());
    assert_eq!(<Vkiln>::device_count(0), vkiln::Adapter::all().unwrap().len());
    assert_eq!(VkilnDevice::from_id(DeviceId::new(0, 0)), VkilnDevice::adapter(0));
    assert_eq!(VkilnDevice::from_id(own.to_id()), own);
    assert_eq!(VkilnDevice::from_context(&vkiln::context().unwrap()), VkilnDevice::default());
    assert!(<Vkiln>::name(&own).contains(context.adapter().name()));

    let moved = (Tensor::<Vkiln, 1>::ones([2], &Default::default()) + 1.0).to_device(&own);
    assert_eq!((moved.device(), items(moved.clone())), (own, vec![2.0; 2]));
    assert!(*into_vkiln(moved).unwrap().context() == context);
}

#[test]
fn several_tensors_are_read_back_without_blocking() {
    let n = Tensor::<Vkiln, 1, Int>::arange(0..2, &Default::default());
    let reads =
        Transaction::default().register(n.clone().float()).register(n.clone().bool()).register(n);
    let expected = [TensorData::from([0f32, 1.0]), [false, true].into(), [0, 1].into()];
    assert_eq!(pollster::block_on(reads.execute_async()).unwrap(), expected);
}
