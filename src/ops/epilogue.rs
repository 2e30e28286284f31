//! What a matmul or a convolution does to its sums before it stores them.

use super::{check_alike, check_float, checks_overflow, overflow_word, type_code};
use crate::runtime::Arg;
use crate::runtime::kernels::codes;
use crate::tensor::{DType, Layout, Tensor, broadcast_shapes};
use crate::{Error, Result};

/// The elements of the widest access that a kernel makes to a bias or a residual.
const VECTOR: usize = 8;

/// The function that ends an [`Epilogue`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x`, times this slope where it is negative.
    LeakyRelu(f32),
    /// `min(max(x, low), high)`, given as `(low, high)`.
    Clamp(f32, f32),
    /// GELU in its exact form.
    Gelu,
    /// GELU in its `tanh` approximation.
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x * clamp(x / 6 + 0.5, 0, 1)`.
    HardSwish,
}

/// Turns the sums of a matmul or a convolution into `activation(sum + bias + residual)`.
///
/// It runs in the same kernel, in `f32`, so the result is rounded and stored only once. Each part is
/// optional, and the tensors have the type of the operator's inputs.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Epilogue<'a> {
    pub(super) bias: Option<&'a Tensor>,
    pub(super) residual: Option<&'a Tensor>,
    activation: Option<Activation>,
    output: Option<DType>,
    /// Whether the residual is added after the activation.
    is_late: bool,
}

impl<'a> Epilogue<'a> {
    /// An epilogue that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor of one axis: a value for each column of a matmul, or for each channel of a
    /// convolution.
    pub fn bias(self, bias: impl Into<Option<&'a Tensor>>) -> Self {
        Self { bias: bias.into(), ..self }
    }

    /// Adds a tensor that broadcasts to the result. It is copied first unless it has the result's
    /// shape and layout.
    pub fn residual(self, residual: impl Into<Option<&'a Tensor>>) -> Self {
        Self { residual: residual.into(), ..self }
    }

    /// Applies a function last.
    pub fn activation(self, activation: impl Into<Option<Activation>>) -> Self {
        Self { activation: activation.into(), ..self }
    }

    /// Stores the result as this float type, and lets the bias and the residual have any.
    pub(crate) fn output(self, dtype: DType) -> Self {
        Self { output: Some(dtype), ..self }
    }

    /// This without its activation, and with the sums stored as they are.
    pub(crate) fn only_addends(self) -> Self {
        self.activation(None).output(DType::F32)
    }

    /// The activation as a step of an expression.
    pub(crate) fn activated(self, x: crate::Expr) -> crate::Expr {
        match self.activation {
            None => x,
            Some(Activation::Relu) => x.relu(),
            Some(Activation::LeakyRelu(slope)) => x.leaky_relu(slope),
            Some(Activation::Clamp(low, high)) => x.maximum(low).minimum(high),
            Some(Activation::Gelu) => x.gelu(),
            Some(Activation::GeluTanh) => x.gelu_tanh(),
            Some(Activation::Silu) => x.silu(),
            Some(Activation::Sigmoid) => x.sigmoid(),
            Some(Activation::Tanh) => x.tanh(),
            Some(Activation::HardSwish) => x.hard_swish(),
        }
    }

    /// Adds the residual after the activation, if `is_late`. Only convolutions take that.
    #[cfg(feature = "engine")]
    pub(crate) fn late_residual(self, is_late: bool) -> Self {
        Self { is_late, ..self }
    }

    /// The type of the result, for `operands` of this type.
    pub(super) fn output_type(&self, operands: DType) -> DType {
        self.output.unwrap_or(operands)
    }

    fn check_addend(&self, name: &str, target: &Tensor, addend: &Tensor) -> Result<()> {
        match self.output {
            None => check_alike(name, target, addend),
            Some(_) => {
                check_float(name, addend).and(target.context().check_same(addend.context(), name))
            }
        }
    }

    /// A new result of `shape` for a matmul of `input`, and this [prepared](Self::prepare) for it.
    pub(super) fn start(
        &self,
        name: &str,
        input: &Tensor,
        shape: &[usize],
        channels: usize,
    ) -> Result<(Tensor, Finish)> {
        let target =
            Tensor::allocate(name, input.context(), shape, self.output_type(input.dtype()))?;
        self.prepare(name, &target, channels).map(|finish| (target, finish))
    }

    /// Checks the tensors against a `target` that has `channels`, and lays them out as it is.
    ///
    /// `target` has its axes in any order, and may have gaps.
    pub(super) fn prepare(&self, name: &str, target: &Tensor, channels: usize) -> Result<Finish> {
        let misfit = |reason| Err(Error::invalid(name, reason));
        let bias = self.bias.map(|bias| {
            self.check_addend(name, target, bias)?;
            if bias.shape() != [channels] {
                let (found, result) = (bias.shape(), target.shape());
                return misfit(format!("the bias is {found:?}, and {result:?} needs [{channels}]"));
            }
            let usable = bias.is_contiguous() && bias.is_aligned(VECTOR);
            if usable { Ok(bias.clone()) } else { bias.duplicate() }
        });
        let residual = self.residual.map(|residual| {
            self.check_addend(name, target, residual)?;
            let (found, result) = (residual.shape(), target.shape());
            if broadcast_shapes(found, result).is_none_or(|both| both[..] != *result) {
                return misfit(format!("the residual {found:?} does not broadcast to {result:?}"));
            }
            let mut axes = target.layout().axes().zip(residual.strides());
            let alike = found == result && axes.all(|((size, a), &b)| size == 1 || a == b);
            if alike && residual.is_aligned(VECTOR) {
                return Ok(residual.clone());
            }
            let copy = Tensor::allocate(
                name,
                target.context(),
                &[target.layout().span()],
                residual.dtype(),
            )?
            .with_layout(Layout { offset: 0, ..target.layout().clone() });
            copy.copy_from(residual).map(|()| copy)
        });
        let [activation, first, second] = Activation::constants(self.activation);
        let adds_residual =
            if self.is_late { codes::ADDS_LATE_RESIDUAL } else { codes::ADDS_RESIDUAL };
        let (bias, residual) = (bias.transpose()?, residual.transpose()?);
        let adds = |addend: &Option<Tensor>, flag, shift| {
            addend.as_ref().map_or(0, |addend| flag | type_code(addend.dtype()) << shift)
        };
        let code = activation
            | adds(&bias, codes::ADDS_BIAS, codes::BIAS_TYPE_SHIFT)
            | adds(&residual, adds_residual, codes::RESIDUAL_TYPE_SHIFT)
            | if checks_overflow(target.dtype()) { codes::CHECKS_OVERFLOW } else { 0 };
        Ok(Finish { bias, residual, constants: [code, first, second] })
    }
}

impl Activation {
    /// The constants of `include/activation.glsl`.
    pub(super) fn constants(activation: Option<Self>) -> [u32; 3] {
        let (code, [first, second]) = activation.map_or((0, [0.0; 2]), Self::encode);
        [code, first.to_bits(), second.to_bits()]
    }

    fn encode(self) -> (u32, [f32; 2]) {
        let code = match self {
            Self::LeakyRelu(slope) => return (codes::ACTIVATION_LEAKY_RELU, [slope, 0.0]),
            Self::Clamp(low, high) => return (codes::ACTIVATION_CLAMP, [low, high]),
            Self::Relu => codes::ACTIVATION_RELU,
            Self::Gelu => codes::ACTIVATION_GELU,
            Self::GeluTanh => codes::ACTIVATION_GELU_TANH,
            Self::Silu => codes::ACTIVATION_SILU,
            Self::Sigmoid => codes::ACTIVATION_SIGMOID,
            Self::Tanh => codes::ACTIVATION_TANH,
            Self::HardSwish => codes::ACTIVATION_HARD_SWISH,
        };
        (code, [0.0; 2])
    }
}

/// An epilogue as `include/epilogue.glsl` takes it. The default does nothing.
#[derive(Clone, Default)]
pub(super) struct Finish {
    pub bias: Option<Tensor>,
    pub residual: Option<Tensor>,
    /// The shader's `EPILOGUE_0` to `EPILOGUE_2`.
    pub constants: [u32; 3],
}

impl Finish {
    pub fn bias(&self) -> Arg<'_> {
        self.bias.as_ref().map_or(Arg::Unused, Tensor::input)
    }

    pub fn residual(&self) -> Arg<'_> {
        self.residual.as_ref().map_or(Arg::Unused, Tensor::input)
    }

    pub fn checks_overflow(&self) -> bool {
        self.constants[0] & codes::CHECKS_OVERFLOW != 0
    }

    pub fn fault(&self) -> Arg<'_> {
        overflow_word(self.checks_overflow())
    }
}
