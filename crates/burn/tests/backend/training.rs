//! The fused modules and AdamW against Burn's own, mixed precision, and steps that fail.

use burn::module::{AutodiffModule, ModuleMapper, ModuleVisitor, Param, RunningState};
use burn::nn::attention::{self as stock, MultiHeadAttentionConfig, generate_autoregressive_mask};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::transformer::{self, TransformerEncoderConfig};
use burn::nn::*;
use burn::optim::grad_clipping::GradientClippingConfig;
use burn::optim::{AdamWConfig, GradientsParams, Optimizer};
use burn::record::{FullPrecisionSettings, NamedMpkBytesRecorder, Record, Recorder};
use burn::tensor::{Distribution, FloatDType, activation};
use burn_vkiln::nn::{self, FusedAdamW, InitFused, MhaInput, TransformerEncoderInput, autocast};
use vkiln::ContextConfig;

use crate::compare::*;

type Ours = Autodiff<Vkiln>;
type Theirs = Autodiff<Flex>;

/// A record as another backend reads it from a file.
fn carried<B: Backend, C: Backend, R: Record<C>>(record: impl Record<B>) -> R {
    let recorder = NamedMpkBytesRecorder::<FullPrecisionSettings>::new();
    let bytes = Recorder::<B>::record(&recorder, record, ()).unwrap();
    Recorder::<C>::load(&recorder, bytes, &Default::default()).unwrap()
}

/// Gives all that is trained seeded values.
impl<B: Backend> ModuleMapper<B> for Inputs<B> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        param.map(|old| {
            if old.is_require_grad() {
                self.between(old.dims(), -0.5, 0.5).detach().require_grad()
            } else {
                old
            }
        })
    }
}

/// A module's tensors, and those of their gradients that there are.
struct Contents(Vec<TensorData>, GradientsParams);

impl<B: burn::tensor::backend::AutodiffBackend> ModuleVisitor<B> for Contents {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
        self.0.push(param.val().into_data());
        self.0.extend(self.1.remove::<B::InnerBackend, D>(param.id).map(Tensor::into_data));
    }
}

fn contents<B: burn::tensor::backend::AutodiffBackend>(
    module: &impl Module<B>,
    gradients: GradientsParams,
) -> Vec<TensorData> {
    let mut contents = Contents(Vec::new(), gradients);
    module.visit(&mut contents);
    contents.0
}

/// The result, the input's gradient, and the module's contents after a pass.
fn pass<
    B: burn::tensor::backend::AutodiffBackend,
    M: AutodiffModule<B>,
    const D: usize,
    const E: usize,
>(
    module: &M,
    shape: [usize; D],
    forward: impl Fn(&M, Tensor<B, D>, &Inputs<B>) -> Tensor<B, E>,
) -> Vec<TensorData> {
    let inputs = Inputs::new();
    let x = inputs.floats(shape).detach().require_grad();
    let y = forward(module, x.clone(), &inputs);
    let gradients = (y.clone() * inputs.floats(y.dims())).sum().backward();
    let both = vec![y.into_data(), x.grad(&gradients).unwrap().into_data()];
    [both, contents(module, GradientsParams::from_grads(gradients, module))].concat()
}

/// The fused module, with the record of Burn's on the CPU, has to do what that does. It gives both.
macro_rules! check {
    ($config:expr, $shape:expr, $forward:expr) => {
        check!($config, $shape, $forward, $forward)
    };
    ($config:expr, $shape:expr, $ours:expr, $theirs:expr) => {{
        let theirs = $config.init::<Theirs>(&Default::default()).map(&mut Inputs::new());
        let ours = $config.init_fused::<Ours>(&Default::default());
        let ours = ours.load_record(carried::<Theirs, Ours, _>(theirs.clone().into_record()));
        assert_alike(&pass(&ours, $shape, $ours), &pass(&theirs, $shape, $theirs), TOLERANCE);
        (ours, theirs)
    }};
}

#[test]
fn norms_are_burns() {
    check!(LayerNormConfig::new(6).with_epsilon(0.1), [2, 3, 6], |m, x, _| m.forward(x));
    check!(LayerNormConfig::new(6).with_bias(false), [5, 6], |m, x, _| m.forward(x));
    check!(RmsNormConfig::new(6), [2, 3, 6], |m, x, _| m.forward(x));
    check!(GroupNormConfig::new(2, 6), [2, 6, 5], |m, x, _| m.forward(x));
    check!(GroupNormConfig::new(3, 6).with_affine(false), [2, 6, 5], |m, x, _| m.forward(x));
    let (ours, theirs) = check!(BatchNormConfig::new(3), [4, 3, 2, 5], |m, x, _| m.forward(x));
    let found = ours.valid().forward(Inputs::new().floats([2, 3, 4])).into_data();
    assert_alike(
        &[found],
        &[theirs.valid().forward(Inputs::new().floats([2, 3, 4])).into_data()],
        TOLERANCE,
    );
}

fn padding<B: Backend>() -> Tensor<B, 2, Bool> {
    Tensor::from_data([[false; 5], [false, false, false, true, true]], &Default::default())
}

#[test]
fn attention_and_encoders_are_burns() {
    for is_quiet in [false, true] {
        check!(
            MultiHeadAttentionConfig::new(8, 2).with_dropout(0.0).with_quiet_softmax(is_quiet),
            [2, 5, 8],
            |m, x, _| m.forward(MhaInput::self_attn(x).mask_pad(padding()).causal()).context,
            |m, x, i| m
                .forward(
                    stock::MhaInput::self_attn(x)
                        .mask_pad(padding())
                        .mask_attn(generate_autoregressive_mask(2, 5, &i.device))
                )
                .context
        );
    }
    for is_first in [false, true] {
        check!(
            TransformerEncoderConfig::new(8, 12, 2, 2)
                .with_dropout(0.0)
                .with_norm_first(is_first)
                .with_layer_norm_eps(0.1),
            [2, 5, 8],
            |m, x, _| m.forward(TransformerEncoderInput::new(x).mask_pad(padding()).causal()),
            |m, x, i| m.forward(
                transformer::TransformerEncoderInput::new(x)
                    .mask_pad(padding())
                    .mask_attn(generate_autoregressive_mask(2, 5, &i.device))
            )
        );
    }
}

#[test]
fn losses_and_softmax_are_burns() {
    let plain = CrossEntropyLossConfig::new();
    let (weighted, smoothed) = (
        plain.clone().with_weights(Some(vec![1.0, 2.0, 0.5])),
        plain.clone().with_smoothing(Some(0.2)),
    );
    for config in [plain, weighted, smoothed.with_pad_tokens(Some(vec![0, 2]))] {
        check!(config, [9, 3], |m, x, i| m.forward(x, i.ints([9], 0..3)));
    }
    check!(
        RmsNormConfig::new(1),
        [3, 4, 5],
        |_, x, _| nn::softmax(x.clone(), 2) + nn::log_softmax(x, 1),
        |_, x, _| activation::softmax(x.clone(), 2) + activation::log_softmax(x, 1)
    );
}

#[test]
fn attentions_memory_in_training_is_linear_in_the_length() {
    let peak = |tokens| {
        let (context, device) = private(ContextConfig::default());
        let mha = MultiHeadAttentionConfig::new(8, 2).with_dropout(0.0).init_fused::<Ours>(&device);
        let x = Tensor::random([1, tokens, 8], Distribution::Default, &device);
        let _gradients = mha.forward(MhaInput::self_attn(x).causal()).context.sum().backward();
        Ours::sync(&device).unwrap();
        context.memory_stats().peak
    };
    // Both are long enough for split-KV, whose parts take memory too.
    let (short, long) = (peak(512), peak(1024));
    assert!(long <= 2 * short && long < 1024 * 1024 * 4, "{short} and {long} bytes");
}

fn train<B: burn::tensor::backend::AutodiffBackend>(
    model: Linear<B>,
    optimizer: &mut impl Optimizer<Linear<B>, B>,
    rows: usize,
) -> Linear<B> {
    let x = Tensor::<B, 1, Int>::arange(0..4 * rows as i64, &model.weight.device())
        .float()
        .sin()
        .reshape([rows, 4]);
    let gradients =
        GradientsParams::from_grads(model.forward(x).square().mean().backward(), &model);
    optimizer.step(0.05, model, gradients)
}

#[test]
fn adamw_goes_on_from_burns_record_and_burns_from_its() {
    let plain = AdamWConfig::new().with_weight_decay(0.3).with_beta_2(0.9);
    for config in [
        plain.clone().with_amsgrad(true),
        plain.clone().with_grad_clipping(Some(GradientClippingConfig::Norm(0.1))),
        plain,
    ] {
        let (mut stock, start) = (
            config.init(),
            LinearConfig::new(4, 3).init::<Theirs>(&Default::default()).map(&mut Inputs::new()),
        );
        let theirs = train(start, &mut stock, 5);
        let ours = LinearConfig::new(4, 3)
            .init::<Ours>(&Default::default())
            .load_record(carried::<Theirs, Ours, _>(theirs.clone().into_record()));
        let mut fused = Optimizer::<Linear<Ours>, Ours>::load_record(
            FusedAdamW::new(&config),
            carried::<Theirs, Ours, _>(stock.to_record()),
        );
        let kept = (ours.clone(), contents(&ours, GradientsParams::new()));
        let ours = train(train(ours, &mut fused, 5), &mut fused, 5);
        assert_eq!(
            contents(&kept.0, GradientsParams::new()),
            kept.1,
            "a copy of the model has changed"
        );
        let mut back =
            config.init().load_record(Optimizer::<Linear<Ours>, Ours>::to_record(&fused));
        let (ours, theirs) = (
            train(ours, &mut back, 5),
            (0..3).fold(theirs, |model, _| train(model, &mut stock, 5)),
        );
        assert_alike(
            &contents(&ours, GradientsParams::new()),
            &contents(&theirs, GradientsParams::new()),
            TOLERANCE,
        );
    }
}

#[test]
fn a_step_that_runs_out_of_memory_changes_nothing() {
    let (_, device) = private(ContextConfig::default().memory_limit(1 << 20));
    let start = LinearConfig::new(4, 300).init::<Ours>(&device);
    // Until they are read, each copy would draw parameters of its own.
    contents(&start, GradientsParams::new());
    Ours::sync(&device).unwrap();
    let [steady, interrupted] = [&[5, 5][..], &[5, 2000, 5]].map(|batches| {
        let mut adamw = FusedAdamW::new(&AdamWConfig::new());
        let step = |model, &rows: &usize| {
            let model = train(model, &mut adamw, rows);
            assert_eq!(Ours::sync(&device).is_err(), rows > 5);
            model
        };
        contents(&batches.iter().fold(start.clone(), step), GradientsParams::new())
    });
    assert_eq!(interrupted, steady);
}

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
fn an_empty_batch_leaves_the_running_statistics() {
    let device = Default::default();
    let norm = BatchNormConfig::new(2).init_fused::<Ours>(&device);
    assert_eq!(norm.forward(Tensor::<Ours, 2>::zeros([0, 2], &device)).dims(), [0, 2]);
    assert_eq!(items(norm.running_var.value_sync()), [1.0; 2]);
}

#[test]
fn attentions_dropout_is_new_in_each_training_pass_and_off_otherwise() {
    let mha = MultiHeadAttentionConfig::new(8, 2)
        .with_dropout(0.5)
        .init_fused::<Ours>(&Default::default());
    let x = Inputs::<Ours>::new().floats([1, 5, 8]);
    let trained = || items(mha.forward(MhaInput::self_attn(x.clone())).context);
    assert_ne!(trained(), trained());
    let (mha, x) = (mha.valid(), x.inner());
    let stock = (*mha).forward(stock::MhaInput::self_attn(x.clone())).context.into_data();
    assert_alike(&[mha.forward(MhaInput::self_attn(x)).context.into_data()], &[stock], TOLERANCE);
}
