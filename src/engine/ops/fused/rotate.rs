//! Rotary position embedding that a pass has recognised.

use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::Node;
use crate::ops::{Angles, RopeJob};
use crate::{Result, Tensor};

pub(super) fn rotate(call: &Call) -> Result<Outputs> {
    let rotary_dim = call.node.required("rotary_dim", Node::int)?.max(0) as usize;
    let interleaved = call.node.flag("interleaved", false)?;
    let angles = Angles::new(call.tensor(1)?, call.tensor(2)?, rotary_dim, interleaved)?;
    one(rotated(call, &call.tensor(0)?, angles)?)
}

/// `[batch, heads, tokens, head_dim]` by the `angles`. The run writes the result before any node reads it.
pub(in crate::engine::ops) fn rotated(
    call: &Call,
    input: &Tensor,
    angles: Angles,
) -> Result<Tensor> {
    if !input.dtype().is_float() {
        return Err(call.node.invalid(format!("it takes floats, and got {input:?}")));
    }
    let target = angles.allocate_result(input, call.result_type()?)?;
    let (source, angles) = (input.broadcast_to(target.shape())?, Some(angles));
    call.run.delayed.add(RopeJob { source, angles, target: target.clone(), start: None });
    Ok(target)
}
