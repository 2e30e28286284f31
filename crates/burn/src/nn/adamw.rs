//! AdamW, with all parameters in a few dispatches.

use burn_backend::{AutodiffBackend, DType, TensorMetadata};
use burn_core::module::{AutodiffModule, ModuleMapper, ModuleVisitor, Param, ParamId};
use burn_optim::adaptor::GradAdaptor;
use burn_optim::grad_clipping::{GradientClipping, GradientClippingConfig};
use burn_optim::record::AdaptorRecord;
use burn_optim::{
    AdamW, AdamWConfig, AdamWState, AdaptiveMomentumState, GradientsParams, LearningRate,
    MultiGradientsParams, Optimizer, SimpleOptimizer,
};
use burn_tensor::Tensor;
use hashbrown::HashMap;
use serde::Deserialize;
use vkiln::{AdamWParameter, Result};

use crate::differentiable::{leaf, value};
use crate::{VkilnBackend, VkilnDevice, VkilnTensor};

type Records<B> = HashMap<ParamId, AdaptorRecord<AdamW, B>>;

/// The fields of an [`AdamWConfig`], which shows them only in its saved form.
#[derive(Clone, Deserialize)]
struct Settings {
    beta_1: f32,
    beta_2: f32,
    epsilon: f32,
    weight_decay: f32,
    cautious_weight_decay: bool,
    amsgrad: bool,
    grad_clipping: Option<GradientClippingConfig>,
}

/// Burn's [`AdamW`] with the same results and the same record, which updates `f32` parameters in place.
///
/// If any gradient has failed, as when a pass runs out of memory, a step changes neither the model nor its own state,
/// and `B::sync` returns the error. Other types, `amsgrad` and `cautious_weight_decay` go through Burn's own step,
/// which needs memory for its results. The fused step keeps the old values if it lacks that for its moments.
#[derive(Clone)]
pub struct FusedAdamW<B: AutodiffBackend> {
    settings: Settings,
    stock: AdamW,
    records: Records<B>,
}

impl<B: AutodiffBackend<InnerBackend: VkilnBackend>> FusedAdamW<B> {
    /// As [`AdamWConfig::init`].
    ///
    /// # Panics
    /// If a number in `config` is not finite.
    pub fn new(config: &AdamWConfig) -> Self {
        let settings = serde_json::to_value(config)
            .and_then(serde_json::from_value)
            .expect("AdamW's settings have to be finite");
        Self { settings, stock: config.build(), records: Records::new() }
    }

    fn step_with<M: AutodiffModule<B>>(
        &mut self,
        rate: LearningRate,
        module: M,
        source: GradAdaptor,
    ) -> M {
        let clipping = self.settings.grad_clipping.as_ref().map(GradientClippingConfig::init);
        let mut gradients = Gradients { source, clipping, found: HashMap::new() };
        module.visit(&mut gradients);
        if let Some((device, error)) =
            gradients.found.values().find_map(|one| Some((one.device(), one.tensor().err()?)))
        {
            device.report(&error);
            gradients.found.clear();
        }
        let mut step =
            Step { optimizer: self, rate, gradients: gradients.found, updates: Vec::new() };
        let module = module.map(&mut step);
        let updates = step.updates;
        let Settings { beta_1, beta_2, epsilon, weight_decay, .. } = self.settings;
        let adamw = vkiln::AdamW::new(rate)
            .betas(beta_1.into(), beta_2.into())
            .epsilon(epsilon.into())
            .weight_decay(weight_decay.into());
        let Some(updates) = Option::<Vec<_>>::from_iter(updates) else { return module };
        for updates in updates.chunk_by(|a, b| a.device == b.device) {
            match adamw.step(&Vec::from_iter(updates.iter().map(Update::parameter))) {
                Ok(()) => self
                    .records
                    .extend(updates.iter().map(|update| (update.id, update.record.clone()))),
                Err(error) => updates[0].device.report(&error),
            }
        }
        module
    }
}

impl<M: AutodiffModule<B>, B: AutodiffBackend<InnerBackend: VkilnBackend>> Optimizer<M, B>
    for FusedAdamW<B>
{
    type Record = Records<B>;

    fn step(&mut self, rate: LearningRate, module: M, gradients: GradientsParams) -> M {
        self.step_with(rate, module, gradients.into())
    }

    fn step_multi(&mut self, rate: LearningRate, module: M, gradients: MultiGradientsParams) -> M {
        self.step_with(rate, module, gradients.into())
    }

    fn to_record(&self) -> Records<B> {
        self.records.clone()
    }

    fn load_record(self, records: Records<B>) -> Self {
        Self { records, ..self }
    }
}

/// Collects the parameters' gradients, each clipped and on its parameter's device.
struct Gradients {
    source: GradAdaptor,
    clipping: Option<GradientClipping>,
    found: HashMap<ParamId, VkilnTensor>,
}

impl<B: AutodiffBackend<InnerBackend: VkilnBackend>> ModuleVisitor<B> for Gradients {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
        let Some((gradient, _)) = self.source.remove::<B::InnerBackend, D>(param.id) else {
            return;
        };
        let gradient = gradient.to_device(&param.val().inner().device());
        self.found.insert(
            param.id,
            value(
                self.clipping
                    .iter()
                    .fold(gradient, |gradient, clipping| clipping.clip_gradient(gradient)),
            ),
        );
    }
}

/// One parameter's part in the fused step.
struct Update<B: AutodiffBackend> {
    id: ParamId,
    device: VkilnDevice,
    /// The values, the gradient and the moments.
    tensors: [vkiln::Tensor; 4],
    time: usize,
    /// Its state once the step is done.
    record: AdaptorRecord<AdamW, B>,
}

impl<B: AutodiffBackend> Update<B> {
    fn parameter(&self) -> AdamWParameter<'_> {
        let [values, gradient, first, second] = &self.tensors;
        AdamWParameter { values, gradient, moments: [first, second], step: self.time as u64 }
    }
}

/// Gives each parameter and its moments memory of their own, which the fused step then writes.
struct Step<'a, B: AutodiffBackend> {
    optimizer: &'a mut FusedAdamW<B>,
    rate: LearningRate,
    gradients: HashMap<ParamId, VkilnTensor>,
    /// `None` for one that has failed.
    updates: Vec<Option<Update<B>>>,
}

/// `value` with the same elements, and its memory unless making that its own has failed.
fn writable(value: VkilnTensor) -> (VkilnTensor, Result<vkiln::Tensor>) {
    let (device, shape, old) = (value.device().clone(), value.shape(), value.tensor());
    drop(value);
    let own = match &old {
        Ok(old) if !(old.is_exclusive() && old.is_contiguous()) => {
            old.duplicate().and_then(|copy| copy.contiguous())
        }
        _ => old.clone(),
    };
    (
        VkilnTensor::new(&device, DType::F32, shape, own.clone().or(old)),
        own.inspect_err(|error| device.report(error)),
    )
}

impl<B: AutodiffBackend<InnerBackend: VkilnBackend>> Step<'_, B> {
    fn update<const D: usize>(
        &mut self,
        param: Param<Tensor<B, D>>,
        gradient: Option<VkilnTensor>,
    ) -> Param<Tensor<B, D>> {
        let Some(gradient) = gradient else { return param };
        let (id, values, mapper) = param.consume();
        let is_trained = values.is_require_grad();
        let values = Tensor::from_inner(self.step(id, values.inner(), gradient));
        Param::from_mapped_value(id, values.set_require_grad(is_trained), mapper)
    }

    fn step<const D: usize>(
        &mut self,
        id: ParamId,
        values: Tensor<B::InnerBackend, D>,
        gradient: VkilnTensor,
    ) -> Tensor<B::InnerBackend, D> {
        let (FusedAdamW { settings, stock, records }, device) =
            (&mut *self.optimizer, values.device());
        let state =
            records.remove(&id).map(|record| AdamW::to_device(record.into_state::<D>(), &device));
        if values.dtype() != DType::F32 || settings.amsgrad || settings.cautious_weight_decay {
            let (values, state) = stock.step(self.rate, values, leaf(gradient), state);
            records.extend(state.map(|state| (id, AdaptorRecord::from_state(state))));
            return values;
        }
        let zeros = || VkilnTensor::constant(&device, DType::F32, values.shape(), 0.0);
        let (time, moments) = match state.map(|state| state.momentum) {
            Some(AdaptiveMomentumState { time, moment_1, moment_2, .. }) => {
                (time, [moment_1, moment_2].map(|moment| value(moment).cast(DType::F32)))
            }
            None => (0, [zeros(), zeros()]),
        };
        let ((values, own), [(first, own_first), (second, own_second)]) =
            (writable(value(values)), moments.map(writable));
        let record = |time| {
            AdaptorRecord::from_state::<D>(AdamWState::new(AdaptiveMomentumState::new(
                time,
                leaf(first.clone()),
                leaf(second.clone()),
            )))
        };
        records.extend((time > 0).then(|| (id, record(time))));
        let tensors =
            (|| Some([own.ok()?, gradient.tensor().ok()?, own_first.ok()?, own_second.ok()?]))();
        self.updates.push(tensors.map(|tensors| Update {
            id,
            device,
            tensors,
            time: time + 1,
            record: record(time + 1),
        }));
        leaf(values)
    }
}

impl<B: AutodiffBackend<InnerBackend: VkilnBackend>> ModuleMapper<B> for Step<'_, B> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let gradient = self.gradients.remove(&param.id);
        #[cfg(feature = "distributed")]
        if param.val().is_distributed() {
            // A backward pass uses the mark up, so a step that is not taken has to renew it too.
            let id = param.id.val().into();
            return self.update(param, gradient).map(|values| values.set_distributed(id));
        }
        self.update(param, gradient)
    }
}
