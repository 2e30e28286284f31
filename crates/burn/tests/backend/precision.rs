//! Training in 16 bits, and in mixed precision.

use burn::module::{ModuleMapper, Param, RunningState};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::transformer::{self, TransformerEncoderConfig};
use burn::nn::*;
use burn::optim::{AdamWConfig, GradientsParams, Optimizer};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions, DeformConvOptions};
use burn::tensor::{Distribution, FloatDType, IndexingUpdateOp, activation, f16, module};
use burn_vkiln::nn::{self, InitFused, autocast};
use vkiln::ContextConfig;

use crate::compare::*;
use crate::training::{Ours, Theirs, carried, pass};

#[test]
fn in_mixed_precision_the_masters_get_f32_gradients_and_statistics() {
    let device = Default::default();
    let model = (
        LinearConfig::new(4, 3).init::<Ours>(&device),
        BatchNormConfig::new(3).init_fused::<Ours>(&device),
    );
    let [full, mixed] = [FloatDType::F32, FloatDType::BF16].map(|dtype| {
        let model = model
            .clone()
            .load_record(carried::<Ours, Ours, _>(model.clone().into_record()))
            .fork(&device)
            .map(&mut Inputs::new());
        pass(&model, [32, 4], |model, x, _| {
            let (linear, norm) = autocast(model, dtype);
            let y = norm.forward(linear.forward(x.cast(dtype)));
            assert_eq!(y.dtype(), dtype.into());
            y.cast(FloatDType::F32)
        })
    });
    // Each of 32 terms has bf16's 8 bits.
    assert_alike(&mixed, &full, 0.15);
}

#[test]
fn burns_own_norms_in_f16_take_elements_whose_squares_overflow() {
    fn run<B: Subject>(dtype: FloatDType, first: f32) -> Vec<TensorData> {
        let device = Default::default();
        let layer = autocast(&LayerNormConfig::new(4).init::<B>(&device), dtype);
        let group = GroupNormConfig::new(1, 4).with_affine(false).init::<B>(&device);
        let leaf = Tensor::<B, 1>::from_floats([first, 1.0, -2.0, 3.0], &device).require_grad();
        let x = leaf.clone().cast(dtype).reshape([1, 4]);
        let y = (layer.forward(x.clone()) + group.forward(x)).cast(FloatDType::F32);
        let loss = (y.clone() * Tensor::from_floats([[0.0, 200.0, -100.0, 50.0]], &device)).sum();
        [vec![y.into_data()], B::gradients(loss, &[leaf])].concat()
    }
    for first in [400.0, 3000.0] {
        assert_alike(
            &run::<Ours>(FloatDType::F16, first),
            &run::<Theirs>(FloatDType::F32, first),
            4e-3,
        );
    }
}

#[test]
fn a_range_between_two_f16_numbers_gives_the_nearer() {
    let x = Tensor::<Vkiln, 1>::random(
        [9],
        Distribution::Uniform(0.99999, 1.0),
        (&VkilnDevice::default(), DType::F16),
    );
    assert_eq!(items(x), [1.0; 9]);
}

#[test]
fn sixteen_bit_chains_take_no_more_dispatches() {
    let [full, half] = [FloatDType::F32, FloatDType::BF16].map(|dtype| {
        let (context, device) = private(ContextConfig::default());
        let x = Tensor::<Vkiln, 1>::from_floats([0.5, 2.0], &device).cast(dtype);
        <Vkiln>::sync(&device).unwrap();
        context.start_profiling().unwrap();
        let _y = (0..16).fold(x, |x, _| (x * 0.75 + 0.5).tanh());
        <Vkiln>::sync(&device).unwrap();
        context.stop_profiling().unwrap().entries().len()
    });
    assert!(half <= full && full < 8, "{half} and {full} dispatches");
}

#[test]
fn sixteen_bit_steps_take_no_more_dispatches() {
    let [full, halves @ ..] = [FloatDType::F32, FloatDType::BF16, FloatDType::F16].map(|dtype| {
        let (context, device) = private(ContextConfig::default());
        let encoder = TransformerEncoderConfig::new(16, 32, 2, 1).with_dropout(0.0);
        let mut model = encoder.init::<Ours>(&device).map(&mut Cast(dtype));
        let mut adam = AdamWConfig::new().init();
        let x = Tensor::<Ours, 3>::random([2, 16, 16], Distribution::Default, &device).cast(dtype);
        let mut count = 0;
        // The first step also makes the parameters and their moments.
        for _ in 0..2 {
            context.start_profiling().unwrap();
            let y = model.forward(transformer::TransformerEncoderInput::new(x.clone()));
            let gradients = GradientsParams::from_grads(y.square().mean().backward(), &model);
            model = adam.step(0.01, model, gradients);
            Ours::sync(&device).unwrap();
            count = context.stop_profiling().unwrap().entries().len();
        }
        count
    });
    assert!(halves.iter().all(|&half| half <= full), "{halves:?} and {full} dispatches");
}

struct Cast(FloatDType);

impl<B: Backend> ModuleMapper<B> for Cast {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        param.map(|values| values.cast(self.0).detach().require_grad())
    }
}

#[test]
fn autocast_takes_new_frozen_and_stateful_modules() {
    let device = Default::default();
    let linear = || LinearConfig::new(4, 4).init::<Ours>(&device);
    let others = (
        BatchNormConfig::new(3).init(&device),
        PositionalEncodingConfig::new(4).with_max_sequence_size(3).init(&device),
    );
    let model = (
        linear(),
        linear().no_grad(),
        others,
        RunningState::new(Tensor::<Ours, 2>::from_floats([[1.001]], &device)),
    );
    let (first, frozen, (norm, places), _) = autocast(&model, FloatDType::BF16);
    let x = Inputs::<Ours>::new().floats([2, 3, 4]).cast(FloatDType::BF16);
    let y = places.forward(norm.forward(frozen.forward(first.forward(x))));
    assert_eq!(y.dtype(), DType::BF16);
    let gradients = GradientsParams::from_grads(y.sin().sum().backward(), &model);
    Ours::sync(&device).unwrap();
    assert_eq!(gradients.len(), 4);
    assert_eq!(items(model.3.value()), [1.001]);
    let mean = model.2.0.running_mean.value_sync();
    assert!(mean.dtype() == DType::F32 && items(mean).iter().all(|mean| mean.is_normal()));
}

#[test]
fn burns_own_batch_norm_in_f16_takes_elements_whose_squares_overflow() {
    fn run<B: Subject>(dtype: FloatDType, first: f32) -> Vec<TensorData> {
        let device = Default::default();
        let norm = BatchNormConfig::new(1).init::<B>(&device);
        let leaf = Tensor::<B, 1>::from_floats([first, 1.0, -2.0, 3.0], &device).require_grad();
        let y = autocast(&norm, dtype).forward(leaf.clone().cast(dtype).reshape([2, 1, 2]));
        let y = y.cast(FloatDType::F32).reshape([4]);
        let loss = (y.clone() * Tensor::from_floats([0.0, 200.0, -100.0, 50.0], &device)).sum();
        let both = vec![y.into_data(), norm.running_var.value_sync().into_data()];
        [both, B::gradients(loss, &[leaf])].concat()
    }
    for first in [400.0, 3000.0] {
        let expected = run::<Theirs>(FloatDType::F32, first);
        assert_alike(&run::<Ours>(FloatDType::F16, first), &expected, 4e-3);
    }
}

#[test]
fn burns_own_group_norm_in_f16_takes_groups_whose_sums_overflow() {
    fn run<B: Backend>(dtype: FloatDType) -> TensorData {
        let inputs = Inputs::<B>::new();
        let x = (inputs.between([1, 1, 16384], 4.0, 6.0) * 64.0).round() / 64.0;
        let norm = GroupNormConfig::new(1, 1).with_affine(false).init::<B>(&inputs.device);
        norm.forward(x.cast(dtype)).cast(FloatDType::F32).into_data()
    }
    // The mean, which is near 5, is rounded by up to 2^-9 and then divided by a deviation of 0.58.
    assert_alike(&[run::<Ours>(FloatDType::F16)], &[run::<Theirs>(FloatDType::F32)], 5e-3);
}

#[test]
fn views_of_a_stored_f16_square_share_its_memory() {
    let (context, device) = private(ContextConfig::default());
    let square =
        Tensor::<Vkiln, 2>::from_floats([[300.0; 64]; 64], &device).cast(DType::F16).square();
    <Vkiln>::sync(&device).unwrap();
    let before = context.memory_stats().in_use;
    let flat = square.clone().reshape([1, 4096]);
    <Vkiln>::sync(&device).unwrap();
    assert_eq!(context.memory_stats().in_use, before);
    assert_eq!(items(flat.mean_dim(1).sqrt()), [300.0]);
}

#[test]
fn operations_without_a_gradient_take_two_float_types_too() {
    let [full, mixed] = [FloatDType::F32, FloatDType::BF16].map(|dtype| {
        let inputs = Inputs::<Vkiln>::new();
        let [a, b] = [(); 2].map(|()| inputs.between([1, 1, 3, 3], -0.5, 0.5));
        let (b, options) = (b.cast(dtype), Default::default());
        let attended =
            module::attention(a.clone(), b.clone(), b.clone(), None, Some(b.clone()), options);
        [attended, burn::tensor::signal::irfft(a, b, 3, None)].map(Tensor::into_data)
    });
    assert_alike(&mixed, &full, BF16_TOLERANCE);
}

#[test]
fn f32_offsets_keep_their_digits_beside_a_bf16_image() {
    let device = Default::default();
    let image = Tensor::<Vkiln, 1, Int>::arange(-200..2, &device).float().reshape([1, 1, 1, 202]);
    let weight = Tensor::<Vkiln, 4>::ones([1; 4], &device).cast(DType::BF16);
    // bf16 has no number between 200 and 201.
    let offsets = Tensor::from_floats([[[[0.0]], [[200.25]]]], &device);
    let options = DeformConvOptions::new([1, 202], [0; 2], [1; 2], 1, 1);
    let y = module::deform_conv2d(image.cast(DType::BF16), offsets, weight, None, None, options);
    assert_eq!(items(y), [0.25]);
}

#[test]
fn a_loss_with_weights_and_smoothing_is_summed_in_f32() {
    let (_, device) = private(Default::default());
    let config = CrossEntropyLossConfig::new().with_smoothing(Some(0.1));
    let entropy = config.with_weights(Some(vec![4.0; 9])).init_fused::<Vkiln<f16>>(&device);
    let (logits, targets) = (Tensor::zeros([30_000, 9], &device), Tensor::zeros([30_000], &device));
    let loss = entropy.forward(logits, targets).into_scalar().to_f32();
    assert!((loss - 9f32.ln()).abs() < 4e-3, "{loss}");
}

/// Each of these results passes through about a dozen roundings to bf16's 8 bits.
const BF16_TOLERANCE: f64 = 0.05;

#[test]
fn autocast_takes_modules_that_make_tensors_of_their_own() {
    let device = Default::default();
    let model = (
        RotaryEncodingConfig::new(3, 4).init::<Ours>(&device),
        LstmConfig::new(4, 4, true).init::<Ours>(&device).map(&mut Inputs::new()),
        gru::GruConfig::new(4, 4, true).init::<Ours>(&device).map(&mut Inputs::new()),
        LayerNormConfig::new(4).with_epsilon(1.0).init_fused::<Ours>(&device),
    );
    let [full, mixed] = [FloatDType::F32, FloatDType::BF16].map(|dtype| {
        pass(&model, [2, 3, 4], |model, x, _| {
            let (rope, lstm, gru, norm) = autocast(model, dtype);
            let x = rope.forward(x.cast(dtype));
            let y = lstm.forward(x.clone(), None).0 + gru.forward(x, None);
            norm.forward(y).cast(FloatDType::F32)
        })
    });
    assert_alike(&mixed, &full, BF16_TOLERANCE);
}

#[test]
fn an_operation_on_two_float_types_gives_the_first_ones() {
    type X = Tensor<Ours, 4>;
    fn zeros<const D: usize>(shape: [usize; D]) -> Tensor<Ours, D, Int> {
        Tensor::zeros(shape, &Default::default())
    }
    fn row(x: &X) -> Option<Tensor<Ours, 1>> {
        Some(x.clone().reshape([16]).slice(0..2))
    }
    let operations: [fn(X, X) -> X; 14] = [
        |a, b| a.matmul(b),
        |a, b| module::linear(a, b.clone().reshape([8, 2]).slice(0..2), row(&b)),
        |a, b| a.slice_assign(0..1, b.slice(1..2)),
        |a, b| Tensor::cat(vec![a, b], 1),
        |a, b| a.clone().mask_where(a.greater(b.clone() + 9.0).bool_not(), b),
        |a, b| a.scatter(0, zeros([2; 4]), b, IndexingUpdateOp::Add),
        |a, b| a.select_assign(0, zeros([2]), b, IndexingUpdateOp::Add),
        |a, b| a * activation::gelu(b.clone()) + activation::sigmoid(b),
        |a, b| a * nn::softmax(b, 3),
        |a, b| module::conv2d(a, b.clone(), row(&b), ConvOptions::new([1; 2], [0; 2], [1; 2], 1)),
        |a, b| {
            let options = ConvTransposeOptions::new([1; 2], [0; 2], [0; 2], [1; 2], 1);
            module::conv_transpose2d(a, b.clone(), row(&b), options)
        },
        |a, b| {
            let offsets = X::full([2, 8, 1, 1], 0.25, &a.device());
            let options = DeformConvOptions::new([1; 2], [0; 2], [1; 2], 1, 1);
            module::deform_conv2d(a, offsets, b.clone(), None, row(&b), options)
        },
        |a, b| module::attention(a, b.clone(), b, None, None, Default::default()),
        |a, b| a.grid_sample_2d(b, burn::tensor::ops::GridSampleOptions::default()),
    ];
    use FloatDType::{BF16, F32};
    for (index, operation) in operations.into_iter().enumerate() {
        let [full, mixed @ ..] = [[F32, F32], [BF16, F32], [F32, BF16]].map(|types| {
            let inputs = Inputs::<Ours>::new();
            let leaves = types.map(|_| inputs.between([16], -0.5, 0.5).detach().require_grad());
            let [a, b] = [0, 1].map(|i| leaves[i].clone().reshape([2; 4]).cast(types[i]));
            let y = operation(a, b);
            assert_eq!(y.dtype(), types[0].into(), "operation {index}");
            let y = y.cast(F32);
            let all = [y.to_data()].into_iter().chain(Ours::gradients(y.sin().sum(), &leaves));
            Vec::from_iter(all.map(TensorData::convert::<f32>))
        });
        mixed.iter().for_each(|found| assert_alike(found, &full, BF16_TOLERANCE));
    }
}
