//! The wrapper that gives one of burn-nn's modules another `forward`.

use std::ops::{Deref, DerefMut};

use burn_backend::{AutodiffBackend, Backend};
use burn_core::module::{
    AutodiffModule, Content, Devices, DisplaySettings, HasAutodiffModule, Module, ModuleDisplay,
    ModuleDisplayDefault, ModuleMapper, ModuleVisitor,
};
use burn_nn::attention::{MultiHeadAttention, MultiHeadAttentionConfig};
use burn_nn::loss::{CrossEntropyLoss, CrossEntropyLossConfig};
use burn_nn::transformer::{TransformerEncoder, TransformerEncoderConfig};
use burn_nn::{
    BatchNorm, BatchNormConfig, GroupNorm, GroupNormConfig, LayerNorm, LayerNormConfig, RmsNorm,
    RmsNormConfig,
};

/// One of burn-nn's modules, whose `forward` runs on fused kernels. Its fields, its record and its parameters'
/// paths are those of `M`. A layer norm's epsilon is always that of the configuration.
#[derive(Clone, Debug)]
pub struct Fused<M> {
    module: M,
    /// That of its layer norms, which keep theirs private.
    pub(super) epsilon: f64,
}

/// The configurations of the modules that can be [`Fused`].
pub trait InitFused {
    /// What `init` gives.
    type Module<B: Backend>;

    /// As `init`.
    fn init_fused<B: Backend>(&self, device: &B::Device) -> Fused<Self::Module<B>>;
}

macro_rules! configs {
    ($($config:ty => $module:ident $(with $epsilon:ident)?;)*) => {$(
        impl InitFused for $config {
            type Module<B: Backend> = $module<B>;

            fn init_fused<B: Backend>(&self, device: &B::Device) -> Fused<$module<B>> {
                Fused { module: self.init(device), epsilon: 0.0 $(+ self.$epsilon)? }
            }
        }
    )*};
}

configs! {
    LayerNormConfig => LayerNorm with epsilon;
    RmsNormConfig => RmsNorm;
    GroupNormConfig => GroupNorm;
    BatchNormConfig => BatchNorm;
    MultiHeadAttentionConfig => MultiHeadAttention;
    TransformerEncoderConfig => TransformerEncoder with layer_norm_eps;
    CrossEntropyLossConfig => CrossEntropyLoss;
}

impl<M> Fused<M> {
    fn with<N>(self, change: impl FnOnce(M) -> N) -> Fused<N> {
        Fused { module: change(self.module), epsilon: self.epsilon }
    }
}

impl<M> Deref for Fused<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.module
    }
}

impl<M> DerefMut for Fused<M> {
    fn deref_mut(&mut self) -> &mut M {
        &mut self.module
    }
}

impl<B: Backend, M: Module<B>> Module<B> for Fused<M> {
    type Record = M::Record;

    fn collect_devices(&self, devices: Devices<B>) -> Devices<B> {
        self.module.collect_devices(devices)
    }

    fn fork(self, device: &B::Device) -> Self {
        self.with(|module| module.fork(device))
    }

    fn to_device(self, device: &B::Device) -> Self {
        self.with(|module| module.to_device(device))
    }

    fn visit<V: ModuleVisitor<B>>(&self, visitor: &mut V) {
        self.module.visit(visitor);
    }

    fn map<F: ModuleMapper<B>>(self, mapper: &mut F) -> Self {
        self.with(|module| module.map(mapper))
    }

    fn load_record(self, record: M::Record) -> Self {
        self.with(|module| module.load_record(record))
    }

    fn into_record(self) -> M::Record {
        self.module.into_record()
    }
}

impl<B: AutodiffBackend, M: AutodiffModule<B>> AutodiffModule<B> for Fused<M> {
    type InnerModule = Fused<M::InnerModule>;

    fn valid(&self) -> Self::InnerModule {
        Fused { module: self.module.valid(), epsilon: self.epsilon }
    }

    fn from_inner(module: Self::InnerModule) -> Self {
        module.with(M::from_inner)
    }
}

impl<B: AutodiffBackend, M: HasAutodiffModule<B>> HasAutodiffModule<B> for Fused<M> {
    type TrainModule = Fused<M::TrainModule>;
}

impl<M: ModuleDisplayDefault> ModuleDisplayDefault for Fused<M> {
    fn content(&self, content: Content) -> Option<Content> {
        self.module.content(content)
    }

    fn num_params(&self) -> usize {
        self.module.num_params()
    }
}

impl<M: ModuleDisplay> ModuleDisplay for Fused<M> {
    fn format(&self, settings: DisplaySettings) -> String {
        self.module.format(settings)
    }
}
