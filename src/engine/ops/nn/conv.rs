//! Convolutions.

use super::windows::{LIMITS, Windows, few_axes};
use super::{Operator, count};
use crate::Result;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::image;
use crate::engine::shapes::rules;

pub(super) const TABLE: &[Operator] = &[
    Operator::new("Conv", |call| image::conv(call, false))
        .shapes(rules::conv)
        .limited(LIMITS, few_axes),
    Operator::new("ConvTranspose", conv_transpose)
        .shapes(rules::conv_transpose)
        .limited(LIMITS, few_axes),
];

fn conv_transpose(call: &Call) -> Result<Outputs> {
    let (input, weights, bias) = (call.tensor(0)?, call.tensor(1)?, call.optional(2)?);
    let windows = Windows::spreading(call.node, input.shape(), weights.shape())?;
    let options = windows.conv(count(call.node, "group", Some(1))?);
    one(input.conv_transpose_with(&weights, &options, call.epilogue()?.bias(bias.as_ref()))?)
}
