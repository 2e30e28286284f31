//! The gradients of softmax and of the norms.

use super::NormOptions;
use super::gradient_passes::{MAX_ROW_LEN, Matrices, halves};
use super::options::{Operands, table};
use crate::ops::order::Order;
use crate::ops::reduce::Reduction;
use crate::ops::{Axes, Expr, check_alike, check_float};
use crate::runtime::kernels::codes;
use crate::tensor::DType::F32;
use crate::tensor::Tensor;
use crate::{Error, Result};

/// The gradients of a norm. Each has the shape and the type of its operand.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NormGradients {
    /// By the input, and so by a residual too.
    pub input: Tensor,
    /// By the weight, if there is one.
    pub weight: Option<Tensor>,
    /// By the bias, if there is one.
    pub bias: Option<Tensor>,
}

impl NormGradients {
    /// `affine` gives the gradients by a weight and a bias of the whole shape, in `f32`.
    fn new(
        input: Tensor,
        norm: NormOptions,
        affine: impl FnOnce() -> Result<[Tensor; 2]>,
    ) -> Result<Self> {
        let Some([weight, bias]) = norm.weight.or(norm.bias).map(|_| affine()).transpose()? else {
            return Ok(Self { input, weight: None, bias: None });
        };
        let like = |given: Option<&Tensor>, whole: Tensor| {
            given.map(|given| whole.summed_to(given.shape())?.cast(given.dtype())).transpose()
        };
        Ok(Self { input, weight: like(norm.weight, weight)?, bias: like(norm.bias, bias)? })
    }

    fn of_nothing(input: &Tensor, norm: NormOptions) -> Result<Self> {
        let zeros = |like: &Tensor| Tensor::zeros(like.context(), like.shape(), like.dtype());
        Ok(Self {
            input: zeros(input)?,
            weight: norm.weight.map(zeros).transpose()?,
            bias: norm.bias.map(zeros).transpose()?,
        })
    }
}

/// Gradients of softmax and of the norms. `self` is the gradient by the result, and has its shape and type.
/// Statistics and sums are in `f32`.
impl Tensor {
    /// The gradient by the input of the [`softmax`](Self::softmax) that gave `result`.
    pub fn softmax_gradient(&self, result: &Tensor, axis: isize) -> Result<Tensor> {
        self.through_softmax("softmax_gradient", codes::NORM_SOFTMAX, result, axis)
    }

    /// The gradient by the input of the [`log_softmax`](Self::log_softmax) that gave `result`.
    pub fn log_softmax_gradient(&self, result: &Tensor, axis: isize) -> Result<Tensor> {
        self.through_softmax("log_softmax_gradient", codes::NORM_LOG_SOFTMAX, result, axis)
    }

    /// The gradients of `input.layer_norm(axis, norm)`.
    ///
    /// ```
    /// use vkiln::{NormOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let x = Tensor::from_slice(&context, &[1.0f32, 3.0, 10.0, 30.0], [2, 2])?;
    /// let (weight, by_result) = (Tensor::full(&context, [2], 1.0f32)?, Tensor::full(&context, [2, 2], 1.0f32)?);
    /// let gradients = by_result.layer_norm_gradients(&x, -1, NormOptions::new(1e-5).weight(&weight))?;
    /// assert_eq!(gradients.weight.unwrap().round()?.to_vec::<f32>()?, [-2.0, 2.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn layer_norm_gradients(
        &self,
        input: &Tensor,
        axis: isize,
        norm: NormOptions<'_>,
    ) -> Result<NormGradients> {
        self.through_trailing_norm(
            "layer_norm_gradient",
            codes::NORM_MEAN_VARIANCE,
            input,
            axis,
            norm,
        )
    }

    /// The gradients of `input.rms_norm(axis, norm)`.
    pub fn rms_norm_gradients(
        &self,
        input: &Tensor,
        axis: isize,
        norm: NormOptions<'_>,
    ) -> Result<NormGradients> {
        self.through_trailing_norm("rms_norm_gradient", codes::NORM_RMS, input, axis, norm)
    }

    /// The gradients of `input.group_norm(groups, norm)`.
    pub fn group_norm_gradients(
        &self,
        input: &Tensor,
        groups: usize,
        norm: NormOptions<'_>,
    ) -> Result<NormGradients> {
        const NAME: &str = "group_norm_gradient";
        self.check_gradient_of(NAME, input)?;
        let channels = input.grouped_channel_count(NAME, groups)?;
        let operands = norm.operands(NAME, codes::NORM_MEAN_VARIANCE, input, &[channels])?;
        if input.is_empty() {
            return NormGradients::of_nothing(input, norm);
        }
        let (batch, group) = (input.shape()[0], channels / groups);
        let shape = [batch, groups, group, input.len() / (batch * channels)];
        let x = operands.with_residual(input)?.reshape(shape)?;
        let composed = Composed::new(&x, &self.reshape(shape)?, &operands, &[2, 3])?;
        let input = composed.by_input(&operands, &[groups, group, 1])?.reshape(input.shape())?;
        NormGradients::new(input, norm, || composed.affine(&[0, 3], &[channels]))
    }

    /// The gradients of `input.batch_norm(mean, variance, norm)` in training, where `mean` and `variance` are
    /// the input's own [`batch_statistics`](Self::batch_statistics), and so move with it.
    ///
    /// The input and the gradient are copied unless their channels are innermost in memory.
    pub fn batch_norm_gradients(
        &self,
        input: &Tensor,
        mean: &Tensor,
        variance: &Tensor,
        norm: NormOptions<'_>,
    ) -> Result<NormGradients> {
        const NAME: &str = "batch_norm_gradient";
        self.check_gradient_of(NAME, input)?;
        let channels = input.channel_count(NAME)?;
        let operands = norm.operands(NAME, codes::NORM_MEAN_VARIANCE, input, &[channels])?;
        let mean = table(NAME, "mean", mean, input, &[channels])?.cast(F32)?;
        let variance = table(NAME, "variance", variance, input, &[channels])?;
        if input.is_empty() {
            return NormGradients::of_nothing(input, norm);
        }
        let (x, order) = (operands.with_residual(input)?, Order::channels_last(input.rank()));
        let scale = (wide(&variance) + operands.epsilon).rsqrt().eval()?;
        let (x, gradient, count) = (order.view(&x), order.view(self), input.len() / channels);
        let [by_weight, by_bias] =
            Matrices::new(&x, &gradient, channels)?.affine([&mean, &scale], true)?;
        let along = by_bias.expr() + (wide(&x) - &mean) * &scale * &by_weight;
        let by_input =
            weighted(wide(&gradient) - along * (count as f64).recip(), &operands.weight) * &scale;
        NormGradients::new(order.restore(&by_input.cast(self.dtype()).eval()?), norm, || {
            Ok([by_weight, by_bias])
        })
    }

    fn check_gradient_of(&self, name: &str, tensor: &Tensor) -> Result<()> {
        check_float(name, tensor).and(check_alike(name, self, tensor))?;
        match self.shape() == tensor.shape() {
            true => Ok(()),
            false => Err(Error::invalid(
                name,
                format!("the gradient is {self:?}, and has to be like {tensor:?}"),
            )),
        }
    }

    fn through_softmax(
        &self,
        name: &'static str,
        code: u32,
        result: &Tensor,
        axis: isize,
    ) -> Result<Tensor> {
        self.check_gradient_of(name, result)?;
        let last = self.axis(name, axis)?;
        let len = self.shape()[last];
        if self.shape()[last + 1..].iter().product::<usize>() == 1
            && len <= MAX_ROW_LEN
            && !self.is_empty()
        {
            let operands = NormOptions::new(0.0).operands(name, code, result, &[])?;
            return Matrices::new(result, self, len)?.by_row(&operands)?.0.view(self.shape());
        }
        let (g, y, sum) =
            (wide(self), wide(result), |terms: Expr| terms.eval()?.sum(Axes::keep(axis)));
        let by_input = match code {
            codes::NORM_SOFTMAX => &y * (&g - sum(&g * &y)?),
            _ => &g - y.exp() * sum(g.clone())?,
        };
        by_input.cast(self.dtype()).eval()
    }

    fn through_trailing_norm(
        &self,
        name: &'static str,
        code: u32,
        input: &Tensor,
        axis: isize,
        norm: NormOptions<'_>,
    ) -> Result<NormGradients> {
        self.check_gradient_of(name, input)?;
        let trailing = &input.shape()[input.axis(name, axis)?..];
        let (operands, len) =
            (norm.operands(name, code, input, trailing)?, trailing.iter().product());
        if input.is_empty() {
            return NormGradients::of_nothing(input, norm);
        }
        let matrices = Matrices::new(&operands.with_residual(input)?, self, len)?;
        if len > MAX_ROW_LEN {
            let composed = Composed::new(&matrices.source, &matrices.gradient, &operands, &[1])?;
            let input = composed.by_input(&operands, &[len])?.view(input.shape())?;
            return NormGradients::new(input, norm, || composed.affine(&[0], trailing));
        }
        let (by_input, statistics) = matrices.by_row(&operands)?;
        NormGradients::new(by_input.view(input.shape())?, norm, || {
            let [weight, bias] = matrices.affine(halves(&statistics)?.each_ref(), false)?;
            Ok([weight.view(trailing)?, bias.view(trailing)?])
        })
    }
}

fn wide(tensor: &Tensor) -> Expr {
    tensor.expr().cast(F32)
}

fn weighted(gradient: Expr, weight: &Option<Tensor>) -> Expr {
    weight.iter().fold(gradient, |gradient, weight| gradient * wide(weight))
}

/// A norm's gradients from reductions and element-wise operators, for any axes.
struct Composed<'a> {
    gradient: Tensor,
    /// The normalised input, and the reciprocals of its deviations.
    normalized: Expr,
    scale: Tensor,
    /// Those of the statistics.
    axes: &'a [isize],
}

impl<'a> Composed<'a> {
    fn new(x: &Tensor, gradient: &Tensor, operands: &Operands, axes: &'a [isize]) -> Result<Self> {
        let (mean, variance) =
            Reduction::moments(operands.name, F32, 0).statistics_of(x, &Axes::keep(axes))?;
        let (centred, spread) = match operands.code {
            codes::NORM_RMS => (wide(x), variance.expr() + mean.expr() * &mean),
            _ => (wide(x) - &mean, variance.expr()),
        };
        let scale = (spread + operands.epsilon).rsqrt().eval()?;
        Ok(Self { gradient: gradient.clone(), normalized: centred * &scale, scale, axes })
    }

    /// The weight has this `shape` beside the input.
    fn by_input(&self, operands: &Operands, shape: &[usize]) -> Result<Tensor> {
        let weight = operands.weight.as_ref().map(|weight| weight.view(shape)).transpose()?;
        let (g, mean) = (weighted(wide(&self.gradient), &weight), |terms: Expr| {
            terms.eval()?.mean(Axes::keep(self.axes))
        });
        let mut rest = &g - &self.normalized * mean(&g * &self.normalized)?;
        if operands.code != codes::NORM_RMS {
            rest = rest - mean(g)?;
        }
        (rest * &self.scale).cast(self.gradient.dtype()).eval()
    }

    /// The sums over `axes`, in `shape`.
    fn affine(&self, axes: &[isize], shape: &[usize]) -> Result<[Tensor; 2]> {
        let (g, sum) =
            (wide(&self.gradient), |terms: Expr| terms.eval()?.sum(axes)?.reshape(shape));
        Ok([sum(&g * &self.normalized)?, sum(g)?])
    }
}
