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
use vkiln::AdamWParameter;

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
/// If a gradient has failed, for lack of memory or from an index out of range, or if the step itself runs out of memory,
/// it changes neither the model nor its own state, and `B::sync` returns the error. To know that, it waits for the last
/// kernel of the pass that takes indices.
///
/// Other types, `amsgrad` and `cautious_weight_decay` go through Burn's own step, whose results need memory beside the
/// old values and moments.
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
        let all = Vec::from_iter(gradients.found.values().cloned());
        let mut step = Step {
            optimizer: self,
            rate,
            gradients: gradients.found,
            updates: Vec::new(),
            replacements: Replacements(HashMap::new()),
            has_failed: all.iter().any(|gradient| gradient.tensor().is_err()),
        };
        let module = module.map(&mut step);
        let Step { updates, mut replacements, has_failed, .. } = step;
        // Last, because this may wait for the backward pass.
        if !all.iter().all(VkilnTensor::is_sound) || has_failed {
            return module;
        }
        let Settings { beta_1, beta_2, epsilon, weight_decay, .. } = self.settings;
        let adamw = vkiln::AdamW::new(rate)
            .betas(beta_1.into(), beta_2.into())
            .epsilon(epsilon.into())
            .weight_decay(weight_decay.into());
        for updates in updates.chunk_by(|a, b| a.device == b.device) {
            if let Err(error) = adamw.step(&Vec::from_iter(updates.iter().map(Update::parameter))) {
                updates[0].device.report(&error);
                return module;
            }
            self.records.extend(updates.iter().map(|update| (update.id, update.record.clone())));
        }
        if replacements.0.is_empty() {
            return module;
        }
        self.records.extend(replacements.0.iter().map(|(id, (_, record))| (*id, record.clone())));
        module.map(&mut replacements)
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

/// What Burn's own step has made of the parameters that the fused one does not take.
struct Replacements<B: AutodiffBackend>(HashMap<ParamId, (VkilnTensor, AdaptorRecord<AdamW, B>)>);

impl<B: AutodiffBackend<InnerBackend: VkilnBackend>> ModuleMapper<B> for Replacements<B> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let new = self.0.remove(&param.id);
        with_values(param, new.map(|(values, _)| |_| leaf(values)))
    }
}

/// `param` with its values passed through `change`, if there is one.
fn with_values<B: AutodiffBackend, const D: usize>(
    param: Param<Tensor<B, D>>,
    change: Option<impl FnOnce(Tensor<B::InnerBackend, D>) -> Tensor<B::InnerBackend, D>>,
) -> Param<Tensor<B, D>> {
    #[cfg(feature = "distributed")]
    let is_distributed = param.val().is_distributed();
    let changed = match change {
        None => param,
        Some(change) => {
            let (id, values, mapper) = param.consume();
            let is_trained = values.is_require_grad();
            let values = Tensor::from_inner(change(values.inner()));
            Param::from_mapped_value(id, values.set_require_grad(is_trained), mapper)
        }
    };
    #[cfg(feature = "distributed")]
    if is_distributed {
        // A backward pass uses the mark up, so a step that is not taken has to renew it too.
        let id = changed.id.val().into();
        return changed.map(|values| values.set_distributed(id));
    }
    changed
}

/// All of a step that can fail. It changes no value.
struct Step<'a, B: AutodiffBackend> {
    optimizer: &'a mut FusedAdamW<B>,
    rate: LearningRate,
    gradients: HashMap<ParamId, VkilnTensor>,
    updates: Vec<Update<B>>,
    replacements: Replacements<B>,
    has_failed: bool,
}

/// `value` with the same elements, and its memory unless making that its own has failed.
fn writable(value: VkilnTensor) -> (VkilnTensor, Option<vkiln::Tensor>) {
    let Ok(old) = value.tensor() else { return (value, None) };
    let (device, shape) = (value.device().clone(), value.shape());
    drop(value);
    let own = match old.is_exclusive() && old.is_contiguous() {
        true => Ok(old.clone()),
        false => old.duplicate().and_then(|copy| copy.contiguous()),
    };
    let own = own.inspect_err(|error| device.report(error)).ok();
    (VkilnTensor::new(&device, DType::F32, shape, Ok(own.clone().unwrap_or(old))), own)
}

impl<B: AutodiffBackend<InnerBackend: VkilnBackend>> Step<'_, B> {
    /// Takes Burn's own step beside the old values and their state.
    fn replace<const D: usize>(
        &mut self,
        id: ParamId,
        values: Tensor<B::InnerBackend, D>,
        gradient: VkilnTensor,
    ) {
        let (old, gradient) = (self.state(id, &values), leaf(gradient.cast(values.dtype())));
        let (values, state) = self.optimizer.stock.step(self.rate, values, gradient, old);
        let mut state = state.expect("AdamW has a state after a step");
        // Computed now, and with nothing beside them that is still put off and could fail later.
        let mut stored = |new: Tensor<B::InnerBackend, D>| {
            let new = value(new);
            self.has_failed |= new.tensor().is_err();
            new.derive(new.shape(), |tensor| Ok(tensor.clone()))
        };
        let moments = &mut state.momentum;
        let all = [&mut moments.moment_1, &mut moments.moment_2];
        for moment in all.into_iter().chain(&mut moments.max_moment_2) {
            *moment = leaf(stored(moment.clone()));
        }
        self.replacements.0.insert(id, (stored(values), AdaptorRecord::from_state(state)));
    }

    /// A copy of a parameter's state, on the device of its `values`.
    fn state<const D: usize>(
        &self,
        id: ParamId,
        values: &Tensor<B::InnerBackend, D>,
    ) -> Option<AdamWState<B::InnerBackend, D>> {
        let record = self.optimizer.records.get(&id)?.clone();
        Some(AdamW::to_device(record.into_state(), &values.device()))
    }

    /// Gives `values` and their moments memory of their own, which the fused step then writes.
    fn update<const D: usize>(
        &mut self,
        id: ParamId,
        values: Tensor<B::InnerBackend, D>,
        gradient: VkilnTensor,
    ) -> Tensor<B::InnerBackend, D> {
        let (state, device) = (self.state(id, &values), values.device());
        let zeros = || VkilnTensor::constant(&device, DType::F32, values.shape(), 0.0);
        let (time, moments) = match state.map(|state| state.momentum) {
            Some(AdaptiveMomentumState { time, moment_1, moment_2, .. }) => {
                (time, [moment_1, moment_2].map(|moment| value(moment).cast(DType::F32)))
            }
            None => (0, [zeros(), zeros()]),
        };
        // Moving or casting them may have failed, and then the record is all there is of them.
        if moments.iter().any(|moment| moment.tensor().is_err()) {
            self.has_failed = true;
            return values;
        }
        let records = &mut self.optimizer.records;
        records.remove(&id);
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
        let tensors = (|| Some([own?, gradient.tensor().ok()?, own_first?, own_second?]))();
        self.has_failed |= tensors.is_none();
        self.updates.extend(tensors.map(|tensors| Update {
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
        let id = param.id;
        let gradient = self.gradients.remove(&id).filter(|_| !self.has_failed);
        let change = gradient.map(|gradient| {
            |values: Tensor<B::InnerBackend, D>| {
                let Settings { amsgrad, cautious_weight_decay, .. } = self.optimizer.settings;
                if values.dtype() == DType::F32 && !amsgrad && !cautious_weight_decay {
                    return self.update(id, values, gradient);
                }
                self.replace(id, values.clone(), gradient);
                values
            }
        });
        with_values(param, change)
    }
}
