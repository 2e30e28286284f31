//! Passes and steps that fail, after which training goes on as if they had not been.

use burn::module::Param;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::*;
use burn::optim::{AdamWConfig, GradientsParams, Optimizer};
use burn_vkiln::nn::{FusedAdamW, InitFused};
use vkiln::ContextConfig;

use crate::compare::*;
use crate::training::{Ours, contents, train};

/// One for the fused step, and two for Burn's own.
fn configs() -> [AdamWConfig; 3] {
    let plain = AdamWConfig::new;
    [plain(), plain().with_amsgrad(true), plain().with_cautious_weight_decay(true)]
}

fn weights(module: &impl Module<Ours>) -> Vec<TensorData> {
    contents(module, GradientsParams::new())
}

#[test]
fn a_pass_that_runs_out_of_memory_changes_nothing() {
    let (_, device) = private(ContextConfig::default().memory_limit(1 << 20));
    let start = LinearConfig::new(4, 300).init::<Ours>(&device);
    // Until they are read, each copy would draw parameters of its own.
    weights(&start);
    Ours::sync(&device).unwrap();
    let [steady, interrupted] = [&[5, 5][..], &[5, 2000, 5]].map(|batches| {
        let mut adamw = FusedAdamW::new(&AdamWConfig::new());
        let step = |model, &rows: &usize| {
            let model = train(model, &mut adamw, rows);
            assert_eq!(Ours::sync(&device).is_err(), rows > 5);
            model
        };
        weights(&batches.iter().fold(start.clone(), step))
    });
    assert_eq!(interrupted, steady);
}

#[test]
fn parameters_that_a_failing_pass_is_the_first_to_read_outlive_it() {
    let uniform = Initializer::Uniform { min: 1.0, max: 2.0 };
    for initializer in [Initializer::Ones, uniform] {
        let (_, device) = private(ContextConfig::default().memory_limit(4 << 20));
        let config = LinearConfig::new(4, 1 << 16).with_initializer(initializer).with_bias(false);
        let mut adamw = FusedAdamW::new(&AdamWConfig::new());
        let ballast = Tensor::<Vkiln, 1>::from_floats(&vec![0.0; 7 << 17][..], &device);
        Ours::sync(&device).unwrap();
        let model = train(config.init::<Ours>(&device), &mut adamw, 1);
        assert!(Ours::sync(&device).is_err());
        drop(ballast);
        assert!(items(model.weight.val()).iter().all(|weight| (1.0..=2.0).contains(weight)));
    }
}

#[test]
fn a_step_that_runs_out_of_memory_changes_nothing() {
    for config in configs() {
        let (_, device) = private(ContextConfig::default().memory_limit(4 << 20));
        let linear = |width| LinearConfig::new(width, width).with_bias(false).init::<Ours>(&device);
        // The small one's step fits, and must not be taken alone.
        let model = (linear(4), linear(480), linear(480));
        let (before, mut gradients) = (weights(&model), GradientsParams::new());
        for layer in [&model.0, &model.1, &model.2] {
            let one = Tensor::<Vkiln, 2>::from_floats([[1.0]], &device);
            gradients.register(layer.weight.id, one.expand(layer.weight.dims()));
        }
        Ours::sync(&device).unwrap();
        let mut adamw = FusedAdamW::new(&config);
        let model = adamw.step(0.1, model, gradients);
        assert!(Ours::sync(&device).unwrap_err().to_string().contains("out of memory"));
        assert!(Optimizer::<Linear<Ours>, Ours>::to_record(&adamw).is_empty());
        assert_eq!(weights(&model), before);
    }
}

/// Positive gradients. Those of `f16` come from a sum, as a bias's do.
fn positive(param: &Param<Tensor<Ours, 1>>, dtype: DType) -> GradientsParams {
    let gradient = Tensor::<Vkiln, 1>::from_floats([1.0], &param.device()).cast(dtype);
    let mut gradients = GradientsParams::new();
    let gradient = match dtype {
        DType::F16 => gradient.expand([2, param.dims()[0]]).sum_dim(0).squeeze_dim(0),
        _ => gradient.expand(param.dims()),
    };
    gradients.register(param.id, gradient);
    gradients
}

#[test]
fn however_little_memory_is_free_a_step_is_whole_or_nothing_and_the_next_one_works() {
    const LEN: usize = 1 << 15;
    type Model = Param<Tensor<Ours, 1>>;
    let (context, device) = private(ContextConfig::default().memory_limit(4 << 20));
    // The last has the moments of a step by Burn's optimiser, which take the gradient's type.
    let cases = [(DType::F32, None), (DType::F16, None), (DType::F32, Some(DType::BF16))];
    for (dtype, earlier) in cases {
        let outcomes = Vec::from_iter((0..16).map(|free| {
            let mut model: Model = Param::from_tensor(Tensor::ones([LEN], (&device, dtype)));
            let mut adamw = FusedAdamW::new(&AdamWConfig::new());
            if let Some(earlier) = earlier {
                let (mut stock, gradients) = (AdamWConfig::new().init(), positive(&model, earlier));
                model = stock.step(0.1, model, gradients);
                adamw = Optimizer::<Model, Ours>::load_record(adamw, stock.to_record());
            }
            // Reading would give a constant its memory.
            let before = earlier.map_or(1.0, |_| items(model.val())[0]);
            let gradients = positive(&model, dtype);
            Ours::sync(&device).unwrap();
            let block = || vkiln::Tensor::empty(&context, [LEN], vkiln::DType::F16).ok();
            let mut ballast = Vec::from_iter(std::iter::from_fn(block));
            ballast.truncate(ballast.len() - free);
            let model = adamw.step(0.1, model, gradients);
            let is_taken = Ours::sync(&device).is_ok();
            drop(ballast);
            let (after, gradients) = (items(model.val())[0], positive(&model, dtype));
            let next = items(adamw.step(0.1, model, gradients).val())[0];
            Ours::sync(&device).unwrap();
            assert!(is_taken == (after < before) && next < after, "{dtype:?} with {free} free");
            is_taken
        }));
        assert!(!outcomes[0] && outcomes[15], "{dtype:?}: {outcomes:?}");
    }
}

#[test]
fn an_index_out_of_range_costs_one_step() {
    const GOOD: [i32; 2] = [4, 2];
    for config in configs() {
        let (_, device) = private(Default::default());
        let entropy = CrossEntropyLossConfig::new().init_fused(&device);
        let start = EmbeddingConfig::new(5, 3).init::<Ours>(&device).fork(&device);
        let run = |last_rows: &[[i32; 2]]| {
            let (mut model, mut adamw) = (start.clone(), FusedAdamW::new(&config));
            for &[token, label] in last_rows {
                let logits =
                    model.forward(Tensor::from_ints([[0, token]], &device)).reshape([2, 3]);
                let loss = entropy.forward(logits, Tensor::from_ints([1, label], &device));
                let gradients = GradientsParams::from_grads(loss.backward(), &model);
                model = adamw.step(0.1, model, gradients);
                assert_eq!(Ours::sync(&device).is_ok(), [token, label] == GOOD);
            }
            weights(&model)
        };
        assert_eq!(run(&[[4, 3], GOOD, [4, -100], [5, 2], GOOD]), run(&[GOOD; 2]));
    }
}

#[test]
fn an_index_out_of_range_leaves_the_running_statistics() {
    let (_, device) = private(Default::default());
    let norm = BatchNormConfig::new(2).init_fused::<Ours>(&device);
    norm.forward(
        Tensor::<Ours, 2>::ones([3, 2], &device).select(0, Tensor::from_ints([0, 3], &device)),
    );
    assert!(Ours::sync(&device).unwrap_err().to_string().contains("out of range"));
    assert_eq!(items(norm.running_var.value_sync()), [1.0; 2]);
}
