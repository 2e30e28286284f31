//! What a norm takes beside its input.

use crate::ops::{Activation, check_alike, check_float, type_code};
use crate::runtime::Arg;
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// The options of [`layer_norm`](Tensor::layer_norm), [`rms_norm`](Tensor::rms_norm),
/// [`group_norm`](Tensor::group_norm) and [`batch_norm`](Tensor::batch_norm).
///
/// The weight and the bias share a float type, which need not be the input's.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct NormOptions<'a> {
    pub(in crate::ops) epsilon: f32,
    pub(in crate::ops) weight: Option<&'a Tensor>,
    pub(in crate::ops) bias: Option<&'a Tensor>,
    pub(in crate::ops) residual: Option<&'a Tensor>,
    pub(in crate::ops) output: Option<DType>,
    activation: Option<Activation>,
}

impl<'a> NormOptions<'a> {
    /// A norm that adds `epsilon`, often 1e-5, to the variance, and has no weight or bias.
    pub fn new(epsilon: f32) -> Self {
        Self { epsilon, weight: None, bias: None, residual: None, output: None, activation: None }
    }

    /// Multiplies the normalised values by `weight`.
    pub fn weight(self, weight: impl Into<Option<&'a Tensor>>) -> Self {
        Self { weight: weight.into(), ..self }
    }

    /// Adds `bias` last.
    pub fn bias(self, bias: impl Into<Option<&'a Tensor>>) -> Self {
        Self { bias: bias.into(), ..self }
    }

    /// Normalises `input + residual`, a sum that is made in `f32` and never rounded further.
    ///
    /// `residual` has the input's type and is broadcast to its shape. Layer and RMS norm add it in
    /// the same kernel.
    pub fn residual(self, residual: impl Into<Option<&'a Tensor>>) -> Self {
        Self { residual: residual.into(), ..self }
    }

    /// Stores the result as this float type, and not as the input's.
    pub(crate) fn output(self, dtype: DType) -> Self {
        Self { output: Some(dtype), ..self }
    }

    /// Applies a function last. Only group and batch norm take that.
    #[cfg(feature = "engine")]
    pub(crate) fn activation(self, activation: Option<Activation>) -> Self {
        Self { activation, ..self }
    }

    pub(crate) fn output_type(self, input: &Tensor) -> DType {
        self.output.unwrap_or(input.dtype())
    }

    pub(in crate::ops) fn has_valid_epsilon(self) -> bool {
        (0.0..f32::INFINITY).contains(&self.epsilon)
    }

    /// Checks the options against `input`, for a weight and a bias of `shape`.
    pub(super) fn operands(
        self,
        name: &'static str,
        code: u32,
        input: &Tensor,
        shape: &[usize],
    ) -> Result<Operands> {
        if !self.has_valid_epsilon() {
            let reason =
                format!("epsilon must be finite and not negative, and is {}", self.epsilon);
            return Err(Error::invalid(name, reason));
        }
        if let (Some(weight), Some(bias)) = (self.weight, self.bias) {
            check_alike(name, weight, bias)?;
        }
        let affine_table = |role, tensor| table(name, role, tensor, input, shape);
        let residual = |residual| {
            check_alike(name, input, residual)?;
            broadcast(name, "residual", residual, input, input.shape())
        };
        Ok(Operands {
            name,
            code,
            epsilon: self.epsilon,
            output: self.output_type(input),
            masked_is_nan: false,
            activation: self.activation,
            weight: self.weight.map(|weight| affine_table("weight", weight)).transpose()?,
            bias: self.bias.map(|bias| affine_table("bias", bias)).transpose()?,
            residual: self.residual.map(residual).transpose()?,
        })
    }
}

fn broadcast(
    name: &str,
    role: &str,
    tensor: &Tensor,
    input: &Tensor,
    shape: &[usize],
) -> Result<Tensor> {
    tensor.broadcast_to(shape).map_err(|_| {
        let (input, found) = (input.shape(), tensor.shape());
        Error::invalid(
            name,
            format!("the {role} for {input:?} must broadcast to {shape:?}, and is {found:?}"),
        )
    })
}

/// Floats that go with `input`, as a contiguous tensor of `shape`.
pub(super) fn table(
    name: &str,
    role: &str,
    tensor: &Tensor,
    input: &Tensor,
    shape: &[usize],
) -> Result<Tensor> {
    check_float(name, tensor)?;
    input.context().check_same(tensor.context(), name)?;
    broadcast(name, role, tensor, input, shape)?.contiguous()
}

/// A [`NormOptions`] that has been checked.
pub(super) struct Operands {
    pub name: &'static str,
    pub code: u32,
    pub epsilon: f32,
    pub output: DType,
    /// Whether the softmax of a fully masked row is NaN, and not zeros.
    pub masked_is_nan: bool,
    pub activation: Option<Activation>,
    pub weight: Option<Tensor>,
    pub bias: Option<Tensor>,
    pub residual: Option<Tensor>,
}

impl Operands {
    /// The weight and the bias, as far as they are given.
    pub fn affine(&self) -> impl Iterator<Item = &Tensor> {
        self.weight.iter().chain(&self.bias)
    }

    pub fn affine_type(&self) -> u32 {
        type_code(self.affine().next().map_or(DType::F32, Tensor::dtype))
    }

    /// `input` with the residual added, for kernels that do not add it themselves.
    pub fn with_residual(&self, input: &Tensor) -> Result<Tensor> {
        match &self.residual {
            Some(residual) => input.cast(DType::F32)?.add(&residual.cast(DType::F32)?),
            None => Ok(input.clone()),
        }
    }
}

pub(super) fn optional(tensor: &Option<Tensor>) -> Arg<'_> {
    tensor.as_ref().map_or(Arg::Unused, Tensor::input)
}
