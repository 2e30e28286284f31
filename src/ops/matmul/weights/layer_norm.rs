//! A matmul by packed weights and a layer norm of its rows, fused into one kernel.

use super::{Config, Fusion, NAME, PackedWeights, Packing, aligned_rows, with_none};
use crate::Result;
use crate::ops::NormOptions;
use crate::ops::epilogue::Epilogue;
use crate::ops::tuning::{Name, run_best};
use crate::tensor::{DType, Tensor};

/// A layer norm as the kernel takes it.
#[derive(Clone, Copy)]
pub(super) struct RowNorm<'a> {
    pub weight: &'a Tensor,
    pub bias: Option<&'a Tensor>,
    pub epsilon: f32,
    pub output: DType,
}

impl<'a> RowNorm<'a> {
    /// `None` unless the kernel can do just this, after a matmul by `weights`.
    fn of(norm: NormOptions<'a>, weights: &PackedWeights) -> Option<Self> {
        let NormOptions { weight, bias, epsilon, residual, output, .. } = norm;
        let readable = |vector: &Tensor| {
            vector.shape() == [weights.shape[1]]
                && vector.dtype().is_float()
                && weight.is_some_and(|weight| weight.dtype() == vector.dtype())
                && vector.is_contiguous()
                && vector.is_aligned(4)
        };
        let suits = bias.is_none_or(readable) && residual.is_none() && norm.has_valid_epsilon();
        weight.filter(|weight| suits && readable(weight)).map(|weight| Self {
            weight,
            bias,
            epsilon,
            output: output.unwrap_or(weights.dtype()),
        })
    }
}

impl Tensor {
    /// [`matmul_weights`](Self::matmul_weights), and then a [`layer_norm`](Self::layer_norm) of the
    /// last axis.
    ///
    /// Where that is faster, one kernel does both and nothing is rounded in between. It takes
    /// a norm with a weight, and with the residual in the `epilogue`.
    pub fn matmul_weights_layer_norm(
        &self,
        weights: &PackedWeights,
        epilogue: Epilogue<'_>,
        norm: NormOptions<'_>,
    ) -> Result<Tensor> {
        let apart = || self.matmul_weights(weights, epilogue)?.layer_norm(-1, norm);
        let (Packing::Fragments(layouts), Some(norm)) =
            (&weights.packing, RowNorm::of(norm, weights))
        else {
            return apart();
        };
        let (context, [k, n]) = (self.context(), weights.shape);
        let (m, result) = weights.check(self)?;
        let run = |config: Option<Config>| {
            let Some(config) = config.filter(|_| m > 0) else { return apart() };
            let target = Tensor::allocate(NAME, context, &result, norm.output)?;
            let (finish, rows) = (epilogue.prepare(NAME, &target, n)?, aligned_rows(self, [m, k])?);
            weights
                .launch(layouts, config, &rows, &target, &finish, Fusion::Norm(norm))
                .map(|()| target)
        };
        let configs = || {
            let all = Config::candidates(context, layouts, k).into_iter();
            with_none(all.filter(|config| config.holds_rows(layouts, n)))
        };
        let default = Config::for_whole_rows(context, layouts, [m, n, k]);
        let problem = || {
            Name::new("matmul_weights_layer_norm")
                .with("dtype", self.dtype())
                .with_list("mnk", [m, n, k])
        };
        run_best(context, problem, default, configs, run)
    }
}
