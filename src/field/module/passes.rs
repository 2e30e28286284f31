//! Takes a batch through a module's encoding and network, forward and back.

use std::fmt;
use std::sync::Arc;

use super::Module;
use crate::field::encoding::{Adjoints, Batch, Targets};
use crate::field::feature_major::{self, aligned};
use crate::field::network::{Layers, Source};
use crate::field::sums::Sums;
use crate::field::trainer::Objective;
use crate::{Context, DType, DeviceValue, Error, Result, Tensor};

bitflags::bitflags! {
    /// Which gradients a backward pass computes.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Wanted: u32 {
        /// That by the input.
        const INPUT = 1 << 0;
        /// That by the parameters.
        const PARAMS = 1 << 1;
        /// That by `dl_doutput`, which only the double backward pass has.
        const DL_DOUTPUT = 1 << 2;
    }
}

/// The gradients that were [`Wanted`]. Each is new, with the type and shape of what it belongs to.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Gradients {
    /// By the input.
    pub input: Option<Tensor>,
    /// By the parameters.
    pub params: Option<Tensor>,
    /// By `dl_doutput`.
    pub dl_doutput: Option<Tensor>,
}

impl DeviceValue for Gradients {
    fn visit_contexts(&self, visit: &mut dyn FnMut(&Context)) {
        [&self.input, &self.params, &self.dl_doutput]
            .into_iter()
            .flatten()
            .for_each(|g| g.visit_contexts(visit));
    }
}

/// What [`Module::forward`] keeps for any number of backward passes.
///
/// It holds the input and the parameters without a copy, so leave those as they are until then.
#[derive(Clone)]
pub struct ForwardContext {
    module: Module,
    points: Tensor,
    params: Tensor,
    kept: Kept,
}

#[derive(Clone)]
enum Kept {
    /// There is no network, or no row.
    Nothing,
    /// The backward kernel recomputes the activations, which is faster than loading them.
    Fused(Box<Operands>),
    Layers(Layers),
}

#[derive(Clone)]
struct Operands {
    features: Tensor,
    packed: Tensor,
}

impl fmt::Debug for ForwardContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ForwardContext({} rows)", self.rows())
    }
}

impl ForwardContext {
    fn rows(&self) -> usize {
        self.points.shape()[0]
    }

    fn weights(&self) -> Result<Tensor> {
        self.params.slice(0, ..self.module.n_network_params())
    }

    fn batch<'a>(&'a self, direction: Option<&'a Tensor>) -> Result<Batch<'a>> {
        let params = self.params.slice(0, self.module.n_network_params()..)?;
        Ok(Batch { points: &self.points, direction, first_axis: 0, params })
    }

    fn encode(&self, direction: Option<&Tensor>) -> Result<Tensor> {
        self.module.0.encoder.encode(&self.batch(direction)?, self.module.0.precision)
    }

    fn blank_outputs(&self) -> Result<Tensor> {
        Tensor::empty(
            self.module.context(),
            [self.rows(), self.module.n_output_dims()],
            self.module.0.precision,
        )
    }

    /// The outputs. What a backward pass needs is there afterwards only if it `keeps`.
    fn run(&mut self, keeps: bool) -> Result<Tensor> {
        if self.rows() == 0 {
            return self.blank_outputs();
        }
        let module = self.module.clone();
        if let Some(fused) = module.0.fused.as_ref().filter(|_| !keeps) {
            let (packed, takes_levels) =
                (fused.pack(&self.weights()?)?, fused.takes_levels(module.context()));
            let features = module.0.encoder.encode_for_network(&self.batch(None)?, takes_levels)?;
            return fused.infer(&packed, &features);
        }
        let features = self.encode(None)?;
        match (&module.0.fused, module.mlp()) {
            (Some(fused), _) => {
                let packed = fused.pack(&self.weights()?)?;
                let outputs = fused.infer(&packed, &features.clone().into())?;
                self.kept = Kept::Fused(Box::new(Operands { features, packed }));
                Ok(outputs)
            }
            (None, Some(network)) if keeps => {
                let (outputs, layers) = network.forward(&self.weights()?, &features)?;
                self.kept = Kept::Layers(layers);
                Ok(outputs)
            }
            (None, Some(network)) => network.infer(&self.weights()?, &features),
            (None, None) => features.t()?.contiguous(),
        }
    }

    /// Where the network adds its gradient, and whether the encoding needs that of the features.
    fn needs<'a>(&self, targets: &'a Targets) -> (Option<&'a Sums>, bool) {
        let has_table = self.module.0.encoder.n_params() > 0;
        (
            targets.params.as_ref(),
            targets.input.is_some() || (targets.params.is_some() && has_table),
        )
    }

    fn through_encoding(
        &self,
        direction: Option<&Tensor>,
        adjoints: Adjoints,
        targets: &Targets,
    ) -> Result<()> {
        if adjoints.values.is_none() && adjoints.tangents.is_none() {
            return Ok(());
        }
        let tables = self.module.n_network_params()..self.module.n_params();
        let params = targets.params.as_ref().map(|sums| sums.part(tables)).transpose()?;
        self.module.0.encoder.backward(
            &self.batch(direction)?,
            &adjoints,
            &Targets { params, ..*targets },
        )
    }

    fn add_gradients(&self, d_outputs: &Tensor, targets: &Targets) -> Result<()> {
        let (module, needs) = (&self.module, self.needs(targets));
        let pass_on =
            |values| self.through_encoding(None, Adjoints { values, tangents: None }, targets);
        match (&self.kept, &module.0.fused, module.mlp()) {
            (Kept::Fused(operands), Some(fused), _) => {
                let Operands { features, packed } = &**operands;
                let d_outputs = aligned(d_outputs)?;
                let source = Source::Gradient(&d_outputs);
                fused.backward([packed, features], source, needs, pass_on).map(drop)
            }
            (Kept::Layers(layers), _, Some(network)) => pass_on(network.backward(
                &self.weights()?,
                layers,
                &d_outputs.contiguous()?,
                needs,
            )?),
            _ => pass_on(Some(feature_major::from_view(d_outputs.t()?)?)),
        }
    }

    /// Adds the gradients of the sum of `d_outputs` times the outputs' tangents. Returns those
    /// tangents if they are `wanted`, or had to be computed anyway.
    fn add_second_gradients(
        &self,
        [direction, d_outputs]: [&Tensor; 2],
        targets: &Targets,
        wanted: bool,
    ) -> Result<Option<Tensor>> {
        let Some(network) = self.module.mlp() else {
            let adjoints = Adjoints {
                values: None,
                tangents: Some(feature_major::from_view(d_outputs.t()?)?),
            };
            self.through_encoding(Some(direction), adjoints, targets)?;
            return wanted.then(|| self.encode(Some(direction))?.t()?.contiguous()).transpose();
        };
        let (weights, needs) = (self.weights()?, self.needs(targets));
        let layers = match &self.kept {
            Kept::Layers(layers) => layers.clone(),
            Kept::Fused(operands) => network.forward(&weights, &operands.features)?.1,
            Kept::Nothing => network.forward(&weights, &self.encode(None)?)?.1,
        };
        let (of_outputs, tangents) =
            network.tangents(&weights, &layers, &self.encode(Some(direction))?)?;
        if needs.0.is_some() || needs.1 {
            let adjoints = network.backward_of_tangents(
                &weights,
                [&layers, &tangents],
                &d_outputs.contiguous()?,
                needs,
            )?;
            self.through_encoding(Some(direction), adjoints, targets)?;
        }
        Ok(Some(of_outputs))
    }

    /// Allocates zeros for the gradients that are `wanted`, and lets `add` accumulate into them.
    fn gradients(
        &self,
        wanted: Wanted,
        add: impl FnOnce(&Targets) -> Result<()>,
    ) -> Result<Gradients> {
        let (module, context) = (&self.module, self.module.context());
        let zeros = || Tensor::zeros(context, self.points.shape(), DType::F32);
        let input = wanted.contains(Wanted::INPUT).then(zeros).transpose()?;
        let params = wanted
            .contains(Wanted::PARAMS)
            .then(|| Sums::zeros(context, module.n_params()))
            .transpose()?;
        let targets = Targets { input: input.as_ref(), params };
        if self.rows() > 0 && !wanted.is_empty() {
            add(&targets)?;
        }
        let params =
            targets.params.map(|sums| sums.gradient.cast(module.0.precision)).transpose()?;
        Ok(Gradients { input, params, dl_doutput: None })
    }
}

impl Module {
    fn begin(&self, call: &str, input: &Tensor, params: &Tensor) -> Result<ForwardContext> {
        self.check([call, "params"], params, &[self.0.precision], &[self.n_params()])?;
        let (points, params) = (self.points(call, input)?, params.contiguous()?);
        Ok(ForwardContext { module: self.clone(), points, params, kept: Kept::Nothing })
    }

    /// The outputs, `[rows, n_output_dims]`.
    pub fn inference(&self, input: &Tensor, params: &Tensor) -> Result<Tensor> {
        self.begin("inference", input, params)?.run(false)
    }

    /// The outputs, and what the backward passes need.
    pub fn forward(&self, input: &Tensor, params: &Tensor) -> Result<(Tensor, ForwardContext)> {
        let mut pass = self.begin("forward", input, params)?;
        Ok((pass.run(true)?, pass))
    }

    fn check_pass(&self, call: &str, pass: &ForwardContext, dl_doutput: &Tensor) -> Result<()> {
        if !Arc::ptr_eq(&self.0, &pass.module.0) {
            return Err(Error::invalid(call, "the context is from another module's forward pass"));
        }
        let shape = [pass.rows(), self.n_output_dims()];
        self.check([call, "dl_doutput"], dl_doutput, &[self.0.precision], &shape).map_err(|error| {
            match dl_doutput.shape() {
                &[rows, _] if rows != shape[0] => {
                    error.with_detail("the context is from another batch")
                }
                _ => error,
            }
        })
    }

    /// A loss's gradients, from its gradient by the outputs. No loss scale is applied.
    pub fn backward(
        &self,
        pass: &ForwardContext,
        dl_doutput: &Tensor,
        wanted: Wanted,
    ) -> Result<Gradients> {
        self.check_pass("backward", pass, dl_doutput)?;
        let wanted = wanted & (Wanted::INPUT | Wanted::PARAMS);
        pass.gradients(wanted, |targets| pass.add_gradients(dl_doutput, targets))
    }

    /// The gradients of a loss on [`backward`](Self::backward)'s input gradient, such as an eikonal
    /// loss. `dl_ddl_dinput` is the loss's gradient by that one, shaped as the input.
    pub fn backward_backward_input(
        &self,
        pass: &ForwardContext,
        dl_doutput: &Tensor,
        dl_ddl_dinput: &Tensor,
        wanted: Wanted,
    ) -> Result<Gradients> {
        const NAME: &str = "backward_backward_input";
        self.check_pass(NAME, pass, dl_doutput)?;
        self.check([NAME, "dl_ddl_dinput"], dl_ddl_dinput, &[DType::F32], pass.points.shape())?;
        let (direction, mut tangents) = (dl_ddl_dinput.contiguous()?, None);
        let wants_tangents = wanted.contains(Wanted::DL_DOUTPUT);
        let mut gradients = pass.gradients(wanted, |targets| {
            pass.add_second_gradients([&direction, dl_doutput], targets, wants_tangents)
                .map(|found| tangents = found)
        })?;
        if wants_tangents {
            gradients.dl_doutput = Some(tangents.map_or_else(|| pass.blank_outputs(), Ok)?);
        }
        Ok(gradients)
    }

    /// Adds a loss's scaled gradient by the parameters to `sums`, and returns the loss's terms.
    /// The caller has checked all, and there is at least one row.
    pub(in crate::field) fn add_loss_gradient(
        &self,
        points: Tensor,
        params: Tensor,
        objective: &Objective,
        sums: &Sums,
    ) -> Result<Tensor> {
        let mut pass = ForwardContext { module: self.clone(), points, params, kept: Kept::Nothing };
        let targets = Targets { input: None, params: Some(sums.clone()) };
        if let Some(fused) = self.0.fused.as_ref().filter(|fused| fused.takes_loss()) {
            let (packed, features) = (fused.pack(&pass.weights()?)?, pass.encode(None)?);
            let pass_on =
                |values| pass.through_encoding(None, Adjoints { values, tangents: None }, &targets);
            let (source, needs) = (Source::Loss(objective), pass.needs(&targets));
            let losses = fused.backward([&packed, &features], source, needs, pass_on)?;
            return Ok(losses.expect("a pass from a loss gives its terms"));
        }
        let [d_outputs, losses] = objective.evaluate(&pass.run(true)?)?;
        pass.add_gradients(&d_outputs, &targets).map(|()| losses)
    }
}
