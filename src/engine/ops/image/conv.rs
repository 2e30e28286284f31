//! Convolution with an epilogue.

use super::{LATE_RESIDUAL, place_of_result};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::fused::{BIAS, RESIDUAL, activation};
use crate::engine::ops::nn::{Windows, count};
use crate::tensor::{DType, broadcast_shapes};
use crate::{Epilogue, Result, Tensor};

/// Runs `Conv` or `vkiln.Conv`.
pub(in crate::engine::ops) fn conv(call: &Call, is_fused: bool) -> Result<Outputs> {
    let (node, weights, bias) = (call.node, call.tensor(1)?, call.optional(BIAS)?);
    let windows = Windows::sliding(node, call.shape(0)?, Some(weights.shape()))?;
    let options = windows.conv(count(node, "group", Some(1))?);
    let (input, output) = (in_order_of(&weights, call.tensor(0)?)?, call.result_type()?);
    let shape = input.conv_shape(&weights, &options)?;
    let (residual, activation, is_late) = match is_fused {
        true => (call.optional(RESIDUAL)?, activation(node)?, node.flag(LATE_RESIDUAL, false)?),
        false => (None, None, false),
    };
    let epilogue = Epilogue::new().bias(bias.as_ref());

    // A residual that widens the result needs a pass of its own.
    let widens = |x: &&Tensor| broadcast_shapes(x.shape(), &shape).is_none_or(|both| both != shape);
    if let Some(residual) = residual.as_ref().filter(widens) {
        let sums = input.conv_with(&weights, &options, epilogue.output(DType::F32))?.expr();
        let activated = |x| epilogue.activation(activation).activated(x);
        let skip = residual.expr().cast(DType::F32);
        let result = if is_late { activated(sums).add(skip) } else { activated(sums.add(skip)) };
        return one(result.cast(output).eval()?);
    }
    let epilogue = epilogue.residual(residual.as_ref()).late_residual(is_late);
    let epilogue = epilogue.activation(activation).output(output);
    match place_of_result(call, &shape, output)? {
        Some(target) => input.conv_into(&weights, &options, epilogue, &target).and(one(target)),
        None => one(input.conv_with(&weights, &options, epilogue)?),
    }
}

/// `input` with its channels innermost if the `weights`, which have its rank, were laid out for that.
fn in_order_of(weights: &Tensor, input: Tensor) -> Result<Tensor> {
    let strides = weights.strides();
    // Strides tell the order even where a 1×1 kernel leaves the elements as they were. Along one axis,
    // filters of few channels are as fast in either order.
    let is_laid_out = (strides[1] == 1 && strides[2] > 1)
        || (input.rank() > 3 && strides[0] == 1 && strides[2] > 1);
    if is_laid_out && input.strides()[1] != 1 { input.channels_last() } else { Ok(input) }
}
