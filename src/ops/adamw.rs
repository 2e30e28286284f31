//! AdamW, over many tensors at once.

use super::{local_size, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{AddressBlock, Arg, Grid, Span, WORK_PER_BYTE};
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

const NAME: &str = "adamw";
/// Each has four buffers that the dispatch locks, and 48 bytes in its table.
const TENSORS_AT_ONCE: usize = 256;
/// So that one dispatch's workgroups are counted in 32 bits, and it is soon over.
const ELEMENTS_AT_ONCE: usize = 1 << 30;

/// Adam with decoupled weight decay, as in PyTorch.
///
/// ```
/// use vkiln::{AdamW, AdamWParameter, DType, Tensor};
///
/// let context = vkiln::context()?;
/// let (values, gradient) = (Tensor::full(&context, [3], 5.0f32)?, Tensor::full(&context, [3], 0.1f32)?);
/// let (mean, square) = (Tensor::zeros(&context, [3], DType::F32)?, Tensor::zeros(&context, [3], DType::F32)?);
/// let parameter = AdamWParameter { values: &values, gradient: &gradient, moments: [&mean, &square], step: 1 };
/// AdamW::new(1.0).step(&[parameter])?;
/// assert_eq!(values.round()?.to_vec::<f32>()?, [4.0; 3]);
/// # Ok::<(), vkiln::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AdamW<'a> {
    learning_rate: f64,
    betas: [f64; 2],
    epsilon: f64,
    weight_decay: f64,
    gradient_scale: Option<&'a Tensor>,
}

/// One tensor's part in an [`AdamW::step`]. All four have one shape.
#[derive(Clone, Copy, Debug)]
pub struct AdamWParameter<'a> {
    /// Contiguous `f32`, which the step updates.
    pub values: &'a Tensor,
    /// Of any float type and layout.
    pub gradient: &'a Tensor,
    /// The moving averages of the gradient and of its square, as `values` are. They start as zeros.
    pub moments: [&'a Tensor; 2],
    /// How many steps it has had, with this one.
    pub step: u64,
}

impl<'a> AdamW<'a> {
    /// With PyTorch's defaults: betas of 0.9 and 0.999, an epsilon of 1e-8 and a weight decay of 0.01.
    pub fn new(learning_rate: f64) -> Self {
        Self {
            learning_rate,
            betas: [0.9, 0.999],
            epsilon: 1e-8,
            weight_decay: 0.01,
            gradient_scale: None,
        }
    }

    /// How much of each moving average a step keeps.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// What is added to the root of the second moment.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// The share of each value that a step takes away, over the learning rate. With 0 this is Adam.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Multiplies all gradients by one `f32` on the device, to clip them or to take a loss scale out. If it is
    /// 0 or not finite, the step changes nothing. Otherwise an element keeps its value and its moments if the square
    /// of its scaled gradient is not finite.
    pub fn gradient_scale(self, scale: impl Into<Option<&'a Tensor>>) -> Self {
        Self { gradient_scale: scale.into(), ..self }
    }

    /// Updates the values and the moments in place, in one dispatch for each 256 tensors whose gradients have one
    /// type. All are checked, and gradients made contiguous, before any changes.
    ///
    /// A graph's replays repeat the captured learning rate and steps.
    pub fn step(&self, parameters: &[AdamWParameter]) -> Result<()> {
        self.check(parameters)?;
        let with_gradient = |one: &AdamWParameter<'_>| one.gradient.contiguous();
        let gradients = parameters.iter().map(with_gradient).collect::<Result<Vec<_>>>()?;
        let all = parameters
            .iter()
            .zip(&gradients)
            .map(|(one, gradient)| AdamWParameter { gradient, ..*one });
        let mut all = Vec::from_iter(all.filter(|one| !one.values.is_empty()));
        self.check_apart(&all)?;
        all.sort_by_key(|one| type_code(one.gradient.dtype()));
        let (mut count, mut elements) = (0, 0);
        let mut goes_on = |last: &AdamWParameter, next: &AdamWParameter| {
            (count, elements) = (count + 1, elements + last.values.len());
            let fits = last.gradient.dtype() == next.gradient.dtype()
                && count < TENSORS_AT_ONCE
                && elements < ELEMENTS_AT_ONCE;
            (count, elements) = if fits { (count, elements) } else { (0, 0) };
            fits
        };
        all.chunk_by(|last, next| goes_on(last, next)).try_for_each(|some| self.launch(some))
    }

    fn check(&self, parameters: &[AdamWParameter]) -> Result<()> {
        let are_numbers = [self.learning_rate, self.epsilon, self.weight_decay]
            .iter()
            .all(|number| (0.0..f32::MAX.into()).contains(number));
        let is_scale = |scale: &Tensor| scale.dtype() == DType::F32 && scale.len() == 1;
        if !(are_numbers
            && self.betas.iter().all(|beta| (0.0..1.0).contains(beta))
            && self.gradient_scale.is_none_or(is_scale))
        {
            let reason = "no number may be negative or infinite, a beta has to be below 1, and a scale one f32";
            return Err(Error::invalid(NAME, format!("{reason}: {self:?}")));
        }
        for (index, one @ AdamWParameter { values, gradient, moments, step }) in
            parameters.iter().enumerate()
        {
            let mut tensors = [values, gradient, &moments[0], &moments[1]]
                .into_iter()
                .chain(&self.gradient_scale);
            tensors.try_for_each(|tensor| {
                parameters[0].values.context().check_same(tensor.context(), NAME)
            })?;
            let is_state = |tensor: &&Tensor| {
                tensor.dtype() == DType::F32
                    && tensor.is_contiguous()
                    && tensor.shape() == gradient.shape()
            };
            if !(moments.iter().chain([values]).all(is_state)
                && gradient.dtype().is_float()
                && *step > 0)
            {
                let reason = "it needs contiguous f32 values and moments, a float gradient of their shape, and a step from 1";
                return Err(Error::invalid(
                    NAME,
                    format!("parameter {index} is {one:?}, but {reason}"),
                ));
            }
        }
        Ok(())
    }

    /// An error if a tensor that is written shares memory with any other.
    fn check_apart(&self, parameters: &[AdamWParameter]) -> Result<()> {
        let mut all = Vec::from_iter(
            parameters
                .iter()
                .flat_map(buffers)
                .chain(self.gradient_scale.map(|scale| (scale.span(), false))),
        );
        all.sort_unstable_by_key(|(span, _)| span.address());
        // How far all so far reach, and how far those that are written.
        let mut reach = [0; 2];
        for (span, writes) in all {
            if span.address() < reach[usize::from(!writes)] {
                return Err(Error::invalid(
                    NAME,
                    "values or moments share memory with another tensor of the step",
                ));
            }
            let end = span.address() + span.len;
            reach = [reach[0].max(end), if writes { reach[1].max(end) } else { reach[1] }];
        }
        Ok(())
    }

    fn launch(&self, parameters: &[AdamWParameter]) -> Result<()> {
        let context = parameters[0].values.context();
        let (threads, mut table, mut workgroups) = (local_size(context), Vec::<u32>::new(), 0);
        for one in parameters {
            table.extend(
                buffers(one)
                    .iter()
                    .flat_map(|(span, _)| [span.address() as u32, (span.address() >> 32) as u32]),
            );
            let corrections = self
                .betas
                .map(|beta| ((1.0 - beta.powf(one.step as f64)).recip() as f32).to_bits());
            table.extend([
                workgroups as u32,
                one.values.len() as u32,
                corrections[0],
                corrections[1],
            ]);
            workgroups += one.values.len().div_ceil((threads * codes::ADAMW_ITEMS) as usize);
        }
        let buffers = Vec::from_iter(parameters.iter().flat_map(buffers));
        let bytes: u64 = buffers.iter().map(|(span, _)| 2 * span.len).sum();
        kernels::Adamw {
            gradient_type: type_code(parameters[0].gradient.dtype()),
            has_scale: self.gradient_scale.is_some(),
            table: Arg::AddressBlock(&AddressBlock {
                bytes: bytemuck::cast_slice(&table),
                buffers: &buffers,
            }),
            scale: self.gradient_scale.map_or(Arg::Unused, Tensor::input),
            count: parameters.len() as u32,
            learning_rate: self.learning_rate as f32,
            decay: (self.learning_rate * self.weight_decay) as f32,
            epsilon: self.epsilon as f32,
            rates: self.betas.map(|beta| (1.0 - beta) as f32),
        }
        .launch(
            context,
            Grid::of_workgroups(NAME, [workgroups, 1, 1], threads).with_work(bytes * WORK_PER_BYTE),
        )
    }
}

/// In the order of the shader's table, each with whether it is written.
fn buffers<'a>(one: &AdamWParameter<'a>) -> [(Span<'a>, bool); 4] {
    [
        (one.values.span(), true),
        (one.gradient.span(), false),
        (one.moments[0].span(), true),
        (one.moments[1].span(), true),
    ]
}
