//! A linear layer with an RMS norm before it, and the first half of a gated feed-forward block.

use crate::ops::check_float;
use crate::ops::quantized::{Fused, FusedKernel, Gemv, Pairing};
use crate::tensor::{DType, Tensor};
use crate::{Epilogue, Error, NormOptions, PackedWeights, Result};

const NAME: &str = "linear";

/// The options of [`Tensor::linear`]. By default it is a plain matmul.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct LinearOptions<'a> {
    norm: Option<(&'a Tensor, f32)>,
    pub(super) epilogue: Epilogue<'a>,
    operands: Option<DType>,
    pub(super) output: Option<DType>,
}

impl<'a> LinearOptions<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the input through an RMS norm of its last axis first, with this `weight` of K floats.
    pub fn rms_norm(self, weight: &'a Tensor, epsilon: f32) -> Self {
        Self { norm: Some((weight, epsilon)), ..self }
    }

    /// What follows the matmul. Its tensors may have any float type.
    pub fn epilogue(self, epilogue: Epilogue<'a>) -> Self {
        Self { epilogue, ..self }
    }

    /// The type that the input and quantised weights may be rounded to. The default is the input's.
    /// Weights that are not quantised keep their own type, and the input gets it too.
    pub fn operands(self, dtype: DType) -> Self {
        Self { operands: Some(dtype), ..self }
    }

    /// The result's type. The default is the input's.
    pub fn output(self, dtype: DType) -> Self {
        Self { output: Some(dtype), ..self }
    }

    pub(super) fn check(&self, input: &Tensor) -> Result<()> {
        if let Some(dtype) =
            self.operands.into_iter().chain(self.output).find(|dtype| !dtype.is_float())
        {
            return Err(Error::invalid(NAME, format!("it computes in floats, and not in {dtype}")));
        }
        let Some((weight, epsilon)) = self.norm else { return Ok(()) };
        check_float(NAME, weight).and(input.context().check_same(weight.context(), NAME))?;
        if weight.rank() != 1
            || !input.shape().ends_with(weight.shape())
            || !NormOptions::new(epsilon).has_valid_epsilon()
        {
            let reason =
                format!("{weight:?} and an epsilon of {epsilon} are no RMS norm for {input:?}");
            return Err(Error::invalid(NAME, reason));
        }
        Ok(())
    }

    fn ending(&self, input: &Tensor) -> Epilogue<'a> {
        self.epilogue.output(self.output.unwrap_or(input.dtype()))
    }

    /// The kernel that takes `m` rows through these weights to the end, if there is one.
    pub(super) fn kernel(
        &self,
        (input, m): (&Tensor, usize),
        weights: &PackedWeights,
    ) -> Result<Option<FusedKernel>> {
        let operands = self.operands.unwrap_or(input.dtype());
        weights.blocks().map_or(Ok(None), |blocks| blocks.fused_kernel(m, operands))
    }

    /// That kernel with its operands. Any norm that it cannot apply has been applied.
    pub(super) fn fused<'w>(
        &self,
        (input, m): (&Tensor, usize),
        weights: &'w PackedWeights,
        pairing: Pairing<'w>,
    ) -> Result<Option<Fused<'w>>> {
        let Some((blocks, kernel)) = weights.blocks().zip(self.kernel((input, m), weights)?) else {
            return Ok(None);
        };
        let (rows, operands) =
            (input.reshape([m, weights.shape()[0]])?, self.operands.unwrap_or(input.dtype()));
        Ok(Some(match kernel {
            FusedKernel::Gemv => {
                Fused::Gemv(Gemv::new(blocks, &rows, self.norm, operands, pairing)?)
            }
            FusedKernel::Fragments(_) => {
                Fused::new(kernel, blocks, &self.operand(&rows, weights)?, pairing)?
            }
        }))
    }

    /// The input after its norm, as the `weights` take it.
    pub(super) fn operand(&self, input: &Tensor, weights: &PackedWeights) -> Result<Tensor> {
        let wanted = self.operands.unwrap_or(input.dtype());
        let dtype = if weights.blocks().is_some() { wanted } else { weights.dtype() };
        match self.norm {
            Some((weight, epsilon)) => {
                input.rms_norm(-1, NormOptions::new(epsilon).weight(weight).output(dtype))
            }
            None => input.cast(dtype),
        }
    }
}

/// The two weights of a gated feed-forward block, for [`Tensor::gated_linear`].
#[derive(Clone, Debug)]
pub struct GatedWeights(Gated);

#[derive(Clone, Debug)]
enum Gated {
    /// Each column of the gate, and then that of the values.
    Interleaved(Box<PackedWeights>),
    Apart(Box<[PackedWeights; 2]>),
}

impl GatedWeights {
    /// Those that are quantised alike are copied into one matrix, and can then be dropped.
    pub fn new(gate: &PackedWeights, up: &PackedWeights) -> Result<Self> {
        if gate.shape() != up.shape() {
            return Err(Error::invalid(
                NAME,
                format!("the gate {gate:?} and {up:?} differ in shape"),
            ));
        }
        Ok(Self(match gate.blocks().zip(up.blocks()).filter(|(gate, up)| gate.joins(up)) {
            Some((gate, up)) => {
                let [count, pitch] = [0, 1].map(|axis| gate.lines.shape()[axis]);
                let lines =
                    Tensor::stack(&[&gate.lines, &up.lines], 1)?.reshape([2 * count, pitch])?;
                Gated::Interleaved(Box::new(PackedWeights::of_blocks(gate.with_lines(lines))))
            }
            None => Gated::Apart(Box::new([gate.clone(), up.clone()])),
        }))
    }
}

/// A decoder's linear layers.
impl Tensor {
    /// `epilogue(rms_norm(self) · weights)`, in any mix of float types.
    ///
    /// For one or two rows and weights that are quantised or from GGUF, this is one dispatch.
    pub fn linear(&self, weights: &PackedWeights, options: LinearOptions) -> Result<Tensor> {
        let ((m, shape), epilogue) = (weights.result_of(self)?, options.ending(self));
        options.check(self)?;
        match options.fused((self, m), weights, Pairing::Stored)? {
            Some(fused) => fused.run(|| epilogue.start(NAME, self, &shape, weights.shape()[1])),
            None => options.operand(self, weights)?.matmul_weights(weights, epilogue),
        }
    }

    /// `activation(x · gate) ⊙ (x · up)`, where `x` is `rms_norm(self)`: SwiGLU, with [`Silu`](crate::Activation::Silu).
    /// The activation is all that the options' epilogue may have.
    pub fn gated_linear(&self, weights: &GatedWeights, options: LinearOptions) -> Result<Tensor> {
        if options.epilogue.bias.or(options.epilogue.residual).is_some() {
            return Err(Error::invalid(NAME, "a gated layer has no bias and no residual"));
        }
        let [gate, up] = match &weights.0 {
            Gated::Interleaved(pairs) => return self.gated_pairs(pairs, options),
            Gated::Apart(both) => &**both,
        };
        let sums = LinearOptions { epilogue: Epilogue::new(), ..options }.output(DType::F32);
        let product =
            options.epilogue.activated(self.linear(gate, sums)?.expr()) * self.linear(up, sums)?;
        product.cast(options.output.unwrap_or(self.dtype())).eval()
    }

    /// The same for quantised weights whose columns are a gate and its value in turn. They may have a bias.
    pub(in crate::ops) fn gated_pairs(
        &self,
        weights: &PackedWeights,
        options: LinearOptions,
    ) -> Result<Tensor> {
        let ((m, mut shape), epilogue) = (weights.result_of(self)?, options.ending(self));
        options.check(self)?;
        shape.iter_mut().rev().take(1).for_each(|columns| *columns /= 2);
        let has_pairs = weights.shape()[1].is_multiple_of(2);
        match options.fused((self, m), weights, Pairing::Gated)?.filter(|_| has_pairs) {
            Some(fused) => fused.run(|| epilogue.start(NAME, self, &shape, weights.shape()[1])),
            None => (options
                .operand(self, weights)?
                .matmul_weights(weights, epilogue.only_addends())?)
            .gated(epilogue, options.output.unwrap_or(self.dtype())),
        }
    }

    /// The same gate for `f32` sums that are there already, stored as `dtype`.
    pub(crate) fn gated(&self, epilogue: Epilogue, dtype: DType) -> Result<Tensor> {
        let Some(&columns) = self.shape().last().filter(|&&columns| columns % 2 == 0) else {
            return Err(Error::invalid(NAME, format!("{self:?} has no columns in pairs")));
        };
        let [gate, value] =
            [0, 1].map(|first| self.stepped(self.rank() - 1, columns.min(first)..columns, 2));
        (epilogue.activated(gate.expr()) * value).cast(dtype).eval()
    }
}
