//! The fused modules and AdamW against Burn's own.

use burn::module::{AutodiffModule, ModuleMapper, ModuleVisitor, Param};
use burn::nn::attention::{self as stock, MultiHeadAttentionConfig, generate_autoregressive_mask};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::transformer::{self, TransformerEncoderConfig};
use burn::nn::*;
use burn::optim::grad_clipping::GradientClippingConfig;
use burn::optim::{AdamWConfig, GradientsParams, Optimizer};
use burn::record::{FullPrecisionSettings, NamedMpkBytesRecorder, Record, Recorder};
use burn::tensor::{Distribution, activation};
use burn_vkiln::nn::{self, FusedAdamW, InitFused, MhaInput, TransformerEncoderInput};
use vkiln::ContextConfig;

use crate::compare::*;

pub type Ours = Autodiff<Vkiln>;
pub type Theirs = Autodiff<Flex>;

/// A record as another backend reads it from a file.
pub fn carried<B: Backend, C: Backend, R: Record<C>>(record: impl Record<B>) -> R {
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

pub fn contents<B: burn::tensor::backend::AutodiffBackend>(
    module: &impl Module<B>,
    gradients: GradientsParams,
) -> Vec<TensorData> {
    let mut contents = Contents(Vec::new(), gradients);
    module.visit(&mut contents);
    contents.0
}

/// The result, the input's gradient, and the module's contents after a pass.
pub fn pass<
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
fn targets_may_be_bytes() {
    let (device, config) = (Default::default(), CrossEntropyLossConfig::new());
    let [words, bytes] = [DType::I32, DType::U8].map(|dtype| {
        pass(&config.init_fused::<Ours>(&device), [9, 3], |loss, x, inputs| {
            loss.forward(x, inputs.ints([9], 0..3).cast(dtype))
        })
    });
    assert_eq!(bytes, words);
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

pub fn train<B: burn::tensor::backend::AutodiffBackend>(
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
