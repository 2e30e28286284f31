//! A classifier with one hidden layer, its gradients, and descent with momentum.

use fastrand::Rng;
use vkiln::{Context, DType, Result, Tensor, label};

use crate::data::{CLASSES, Digits, PIXELS};

const HIDDEN: usize = 64;
const MOMENTUM: f32 = 0.9;

struct Parameter {
    value: Tensor,
    velocity: Tensor,
}

impl Parameter {
    fn new(value: Tensor) -> Result<Self> {
        Ok(Self { velocity: Tensor::zeros(value.context(), value.shape(), DType::F32)?, value })
    }

    /// `step` is the gradient times the learning rate.
    fn descend(&self, step: &Tensor) -> Result<()> {
        self.velocity.mul_assign(MOMENTUM)?;
        self.velocity.add_assign(step)?;
        self.value.sub_assign(&self.velocity)
    }
}

struct Dense {
    weight: Parameter,
    bias: Parameter,
}

impl Dense {
    fn new(context: &Context, inputs: usize, outputs: usize, rng: &mut Rng) -> Result<Self> {
        // Glorot's bound keeps the variance of values and gradients about level across layers.
        let bound = (6.0 / (inputs + outputs) as f32).sqrt();
        let values: Vec<_> =
            (0..inputs * outputs).map(|_| bound * (2.0 * rng.f32() - 1.0)).collect();
        Ok(Self {
            weight: Parameter::new(Tensor::from_slice(context, &values, [inputs, outputs])?)?,
            bias: Parameter::new(Tensor::zeros(context, [outputs], DType::F32)?)?,
        })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.matmul(&self.weight.value)?.add(&self.bias.value)
    }

    /// `error` is the scaled gradient at the output that `input` gave.
    fn descend(&self, input: &Tensor, error: &Tensor) -> Result<()> {
        self.weight.descend(&input.t()?.matmul(error)?)?;
        self.bias.descend(&error.sum(0)?)
    }
}

pub struct Network {
    hidden: Dense,
    output: Dense,
    /// 0, 1, 2 and so on, to compare labels with.
    classes: Tensor,
}

impl Network {
    pub fn new(context: &Context, rng: &mut Rng) -> Result<Self> {
        let classes: Vec<i32> = (0..CLASSES as i32).collect();
        Ok(Self {
            hidden: Dense::new(context, PIXELS, HIDDEN, rng)?,
            output: Dense::new(context, HIDDEN, CLASSES, rng)?,
            classes: Tensor::from_slice(context, &classes, [CLASSES])?,
        })
    }

    /// The hidden activations and the logits.
    fn forward(&self, pixels: &Tensor) -> Result<(Tensor, Tensor)> {
        let _label = label("forward");
        let hidden = self.hidden.forward(pixels)?.relu()?;
        let logits = self.output.forward(&hidden)?;
        Ok((hidden, logits))
    }

    fn one_hot(&self, labels: &Tensor) -> Result<Tensor> {
        labels.unsqueeze(1)?.eq(&self.classes)?.cast(DType::F32)
    }

    /// One step down the mean cross-entropy of `batch`. It reads nothing back, so it never waits.
    pub fn train(&self, batch: &Digits, rate: f32) -> Result<()> {
        let (hidden, logits) = self.forward(&batch.pixels)?;
        let _label = label("backward");
        // Gradients are linear in this one, so scaling it once scales every step.
        let error = logits.softmax(1)?.sub(&self.one_hot(&batch.labels)?)?;
        error.mul_assign(rate / batch.len() as f32)?;
        let hidden_error =
            error.matmul(&self.output.weight.value.t()?)?.where_else(&hidden.gt(0.0)?, 0.0)?;
        self.output.descend(&hidden, &error)?;
        self.hidden.descend(&batch.pixels, &hidden_error)
    }

    /// The mean cross-entropy.
    pub fn loss(&self, digits: &Digits) -> Result<f32> {
        let chances = self.forward(&digits.pixels)?.1.softmax(1)?;
        let of_label = chances.mul(&self.one_hot(&digits.labels)?)?.sum(1)?;
        Ok(-of_label.log()?.mean(0)?.item::<f32>()?)
    }

    /// The share of rows whose greatest logit is their label's, from 0 to 1.
    pub fn accuracy(&self, digits: &Digits) -> Result<f32> {
        let guesses = self.forward(&digits.pixels)?.1.argmax(1)?;
        guesses.eq(&digits.labels)?.cast(DType::F32)?.mean(0)?.item()
    }
}
