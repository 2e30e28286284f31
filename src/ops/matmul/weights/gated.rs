//! The first half of a gated feed-forward block, as one matmul.

use super::{Config, Fusion, NAME, PackedWeights, Packing, aligned_rows, with_none};
use crate::ops::epilogue::Epilogue;
use crate::ops::tuning::{Name, run_best};
use crate::tensor::Tensor;
use crate::{LinearOptions, Result};

impl Tensor {
    /// `activation(gate) · value`, where the columns of `self · weights + bias` are a gate and its
    /// value in turn. The `epilogue` has no residual.
    pub(crate) fn matmul_weights_gated(
        &self,
        weights: &PackedWeights,
        epilogue: Epilogue,
    ) -> Result<Tensor> {
        let dtype = epilogue.output_type(self.dtype());
        let apart =
            || self.matmul_weights(weights, epilogue.only_addends())?.gated(epilogue, dtype);
        if weights.blocks().is_some() {
            return self
                .gated_pairs(weights, LinearOptions::new().epilogue(epilogue).output(dtype));
        }
        let Packing::Fragments(layouts) = &weights.packing else { return apart() };
        let (context, [k, n]) = (self.context(), weights.shape);
        let (m, mut result) = weights.check(self)?;
        result.iter_mut().rev().take(1).for_each(|columns| *columns /= 2);
        let run = |config: Option<Config>| {
            let Some(config) = config.filter(|_| m > 0) else { return apart() };
            let target = Tensor::allocate(NAME, context, &result, dtype)?;
            let (finish, rows) = (epilogue.prepare(NAME, &target, n)?, aligned_rows(self, [m, k])?);
            weights.launch(layouts, config, &rows, &target, &finish, Fusion::Gate).map(|()| target)
        };
        let problem = || {
            Name::new("matmul_weights_gated")
                .with("dtype", self.dtype())
                .with_list("mnk", [m, n, k])
        };
        let configs = || with_none(Config::candidates(context, layouts, k));
        run_best(context, problem, Some(Config::choose(context, layouts, [m, n, k])), configs, run)
    }
}
