//! Convolutions.

use super::windows::{LIMITS, Windows, few_axes};
use super::{Operator, count};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::shapes::rules;
use crate::{Epilogue, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("Conv", |call| one(convolve(call, call.epilogue()?)?))
        .shapes(rules::conv)
        .limited(LIMITS, few_axes),
    Operator::new("ConvTranspose", conv_transpose)
        .shapes(rules::conv_transpose)
        .limited(LIMITS, few_axes),
];

/// A Conv node's work on inputs 0 to 2. The bias is added to `epilogue`.
pub(in crate::engine::ops) fn convolve(call: &Call, epilogue: Epilogue) -> Result<Tensor> {
    let (input, weights, bias) = (call.tensor(0)?, call.tensor(1)?, call.optional(2)?);
    let windows = Windows::sliding(call.node, input.shape(), Some(weights.shape()))?;
    let options = windows.conv(count(call.node, "group", Some(1))?);
    let epilogue = bias.as_ref().map_or(epilogue, |bias| epilogue.bias(bias));
    in_order_of(&weights, input)?.conv_with(&weights, &options, epilogue)
}

fn conv_transpose(call: &Call) -> Result<Outputs> {
    let (input, weights, bias) = (call.tensor(0)?, call.tensor(1)?, call.optional(2)?);
    let windows = Windows::spreading(call.node, input.shape(), weights.shape())?;
    let options = windows.conv(count(call.node, "group", Some(1))?);
    one(input.conv_transpose_with(&weights, &options, call.epilogue()?.bias(bias.as_ref()))?)
}

/// `input` with its channels innermost if those of the `weights` are, which have its rank.
fn in_order_of(weights: &Tensor, input: Tensor) -> Result<Tensor> {
    let rank = input.rank();
    // Strides tell the order even where a 1×1 kernel leaves the elements as they were.
    let channels_last = |x: &Tensor| x.strides()[1] == 1 && x.strides()[2] > 1;
    if rank < 4 || !channels_last(weights) || input.strides()[1] == 1 {
        return Ok(input);
    }
    input.channels_last()
}
