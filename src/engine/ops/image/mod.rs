//! vkiln's own operators on images, which the passes make. Plans hold them, so their meanings never change.

mod conv;
mod placement;

pub(super) use conv::conv;
pub(in crate::engine) use placement::{Place, Rooms};
pub(super) use placement::{concat_in_room, place_of_result};

use super::Operator;
use super::fused::{ACTIVATION, CONV_ATTRIBUTES, PARAMETERS, activation, check_form};
use super::nn::{Windows, count, norm_options};
use crate::Result;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::shapes::{Site, rules};
use crate::ops::{CHANNEL_RUN, Excitation};

/// The attribute of `vkiln.Conv` that adds its residual after the activation.
pub(crate) const LATE_RESIDUAL: &str = "late_residual";
/// `activation(GroupNormalization(X, scale, bias))`, with a scale and a bias for each channel.
pub(crate) const GROUP_NORM: &str = "vkiln.GroupNormalization";
/// `X · gate(activation(mean(X)·W1 + b1)·W2 + b2)`, of the inputs X, W1, b1, W2 and b2. The gate is the
/// sigmoid, or a hard one with the slope and the offset in `HARD_GATE`.
pub(crate) const SQUEEZE_EXCITE: &str = "vkiln.SqueezeExcite";
pub(crate) const HARD_GATE: &str = "hard_gate";
/// The windows along the last axis of an image with `channels`, as channels. `Conv`'s attributes place them.
pub(crate) const UNFOLD_ROWS: &str = "vkiln.UnfoldRows";

pub(super) const TABLE: &[Operator] = &[
    Operator::new(GROUP_NORM, group_norm).shapes(rules::like_input).limited("", |node, _| {
        check_form(node, (&[0, 1, 2], 3), &["num_groups", "epsilon", ACTIVATION, PARAMETERS])
    }),
    Operator::new(SQUEEZE_EXCITE, squeeze_excite).shapes(rules::like_input).limited(
        "",
        |node, _| {
            hard_gate(node)?;
            check_form(node, (&[0, 1, 2, 3, 4], 5), &[HARD_GATE, ACTIVATION, PARAMETERS])
        },
    ),
    Operator::new(UNFOLD_ROWS, unfold_rows).shapes(unfolded).limited("", check_unfold),
];

fn group_norm(call: &Call) -> Result<Outputs> {
    let (scale, bias) = (call.tensor(1)?, call.tensor(2)?);
    let norm = norm_options(call)?.weight(&scale).bias(&bias).activation(activation(call.node)?);
    one(call.tensor(0)?.group_norm(count(call.node, "num_groups", None)?, norm)?)
}

fn hard_gate(node: &Node) -> Result<Option<[f32; 2]>> {
    let numbers = node.floats(HARD_GATE)?.map(<[f32; 2]>::try_from);
    numbers.transpose().map_err(|_| node.invalid("a hard gate has a slope and an offset"))
}

fn squeeze_excite(call: &Call) -> Result<Outputs> {
    let [first, hidden_bias, second, gate_bias] = [1, 2, 3, 4].map(|input| call.tensor(input));
    let layers = Excitation {
        first: [&first?, &hidden_bias?],
        activation: activation(call.node)?,
        second: [&second?, &gate_bias?],
        hard_gate: hard_gate(call.node)?,
    };
    one(call.tensor(0)?.squeeze_excite(&layers, call.result_type()?)?)
}

fn check_unfold(node: &Node, _: &Model) -> Result<()> {
    check_form(node, (&[0], 1), &[&CONV_ATTRIBUTES[..], &["channels"]].concat())?;
    for (name, usual) in [("kernel_shape", 1), ("strides", 1), ("pads", 0)] {
        let sizes = node.ints(name)?.unwrap_or_default();
        let rank = if name == "pads" { sizes.len() / 2 } else { sizes.len() };
        if sizes.iter().enumerate().any(|(i, &size)| size != usual && (i + 1) % rank.max(1) != 0) {
            return Err(node.invalid(format!("{name} may concern only the last axis")));
        }
    }
    Ok(())
}

fn unfold_rows(call: &Call) -> Result<Outputs> {
    let (node, input) = (call.node, call.tensor(0)?);
    let (windows, channels) =
        (Windows::sliding(node, input.shape(), None)?, count(node, "channels", None)?);
    // Padding would hide a wrong number from the convolution.
    if input.shape()[1] != channels {
        return Err(
            node.invalid(format!("the input {:?} needs {channels} channels", input.shape()))
        );
    }
    one(input.unfold_rows(windows.taps() as usize, &windows.conv(1), call.result_type()?)?)
}

fn unfolded(site: &Site) -> rules::Facts {
    let mut shape = rules::pool(site)?.pop()?.shape?.to_vec();
    let channels =
        site.int("channels", 0)?.checked_mul(*site.node.ints("kernel_shape").ok()??.last()?)?;
    shape[1] = usize::try_from(channels).ok()?.checked_next_multiple_of(CHANNEL_RUN)?.into();
    rules::one(shape)
}
