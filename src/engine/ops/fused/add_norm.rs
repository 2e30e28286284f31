//! A layer or RMS norm of a sum.

use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::nn::{norm_options, trailing_norm};
use crate::{DType, Result, Tensor};

pub(super) fn add_norm(call: &Call) -> Result<Outputs> {
    let (input, factors, residual) =
        (call.tensor(0)?, (call.tensor(1)?, call.optional(2)?), call.tensor(3)?);
    let normalize =
        if call.node.flag("rms", false)? { Tensor::rms_norm } else { Tensor::layer_norm };
    let norm = norm_options(call)?;
    let (input, norm) = match (input.dtype(), input.shape()) == (residual.dtype(), residual.shape())
    {
        true => (input, norm.residual(&residual)),
        false => ((input.expr().cast(DType::F32) + residual.expr().cast(DType::F32)).eval()?, norm),
    };
    one(trailing_norm(&input, call.axis(-1, input.rank())?, factors, norm, normalize)?)
}
