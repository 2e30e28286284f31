//! The passes for convolutional models.

mod affine;
mod group_norm;
mod placement;
mod squeeze_excite;
#[cfg(test)]
mod tests;
mod unfold;

pub(super) use affine::{fold_affine, with_affine};
pub(super) use group_norm::{activate_group_norm, recognise_group_norm};
pub(crate) use placement::place;
pub(super) use squeeze_excite::recognise_squeeze_excite;
pub(super) use unfold::pad_channels;

use super::rewrite::{Rewriter, either_order};
use crate::engine::model::{Attribute, Node};
use crate::engine::ops::fused::{CONV, RESIDUAL};
use crate::engine::ops::image::LATE_RESIDUAL;

fn is_conv(node: &Node) -> bool {
    node.op == CONV || (node.op == "Conv" && node.inputs.len() <= RESIDUAL)
}

/// Moves a residual that is added after a convolution's activation into its epilogue.
pub(super) fn fuse_late_residual(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    either_order(node, "Add", |result, addend| {
        let conv = rewriter.single_use_producer(result).filter(|conv| conv.op == CONV)?;
        // An addend that is broadcast would be copied at the result's size.
        if conv.input(RESIDUAL).is_some() || rewriter.shape(result)? != rewriter.shape(addend)? {
            return None;
        }
        let mut conv = conv.clone();
        conv.inputs.resize(RESIDUAL + 1, None);
        conv.inputs[RESIDUAL] = Some(addend);
        conv.attributes.insert(LATE_RESIDUAL.into(), Attribute::Int(1));
        Some(conv)
    })
}
