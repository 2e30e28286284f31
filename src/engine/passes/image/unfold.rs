//! Pads the constant filters of a convolution to whole runs of channels, which the GEMM kernels need. One
//! dispatch does the same to its input, and also converts and transposes that.

use super::is_conv;
use crate::engine::array::Array;
use crate::engine::model::{Attribute, Node};
use crate::engine::ops::fused::OPSET;
use crate::engine::ops::image::UNFOLD_ROWS;
use crate::engine::passes::rewrite::{Rewriter, new_node};
use crate::ops::CHANNEL_RUN;

/// With fewer filters, kernels that need no runs do better.
const MIN_FILTERS: usize = 8;
/// Unfolding may give an input pixel this many values, or as many as there are filters.
const MAX_GROWTH: usize = 32;

pub(in crate::engine::passes) fn pad_channels(
    rewriter: &mut Rewriter,
    node: &Node,
) -> Option<Node> {
    let (x, weights_id) = (node.input(0).filter(|_| is_conv(node))?, node.input(1)?);
    let weights = rewriter.constant(weights_id).filter(|weights| weights.len() > 0)?;
    let &[filters, channels, ref kernel @ ..] = weights.shape() else { return None };
    let is_one_pixel =
        rewriter.shape(x).is_some_and(|shape| shape.iter().skip(2).all(|size| size.is(1)));
    let is_plain = node.int("group").ok()?.unwrap_or(1) == 1 && rewriter.is_float(x);
    if !is_plain || is_one_pixel || channels.is_multiple_of(CHANNEL_RUN) || filters < MIN_FILTERS {
        return None;
    }
    // Attributes that do not fit are left for the convolution to refuse.
    let (rank, kernel) = (kernel.len(), Vec::from_iter(kernel.iter().map(|&taps| taps as i64)));
    let list = |name, usual: Vec<i64>| match node.ints(name).ok()? {
        None | Some([]) => Some(usual),
        Some(given) => (given.len() == usual.len()).then(|| given.to_vec()),
    };
    let lists = [
        ("kernel_shape", 1, list("kernel_shape", kernel.clone()).filter(|given| *given == kernel)?),
        ("strides", 1, list("strides", vec![1; rank])?),
        ("dilations", 1, list("dilations", vec![1; rank])?),
        ("pads", 0, list("pads", vec![0; 2 * rank])?),
    ];
    let (taps, stride) = (*kernel.last()? as usize, usize::try_from(*lists[1].2.last()?).ok()?);
    let unfolds =
        channels < CHANNEL_RUN && taps * channels <= stride.saturating_mul(filters.max(MAX_GROWTH));
    let padded = padded_filters(weights, if unfolds { taps } else { 1 })?;

    let channels = ("channels", Attribute::Int(channels as i64));
    let (mut unfold, mut conv) =
        (new_node(UNFOLD_ROWS, OPSET, &[Some(x)], [channels]), node.clone());
    for (name, usual, mut left) in lists {
        let mut taken = vec![usual; left.len()];
        for at in (rank - 1..left.len()).step_by(rank).filter(|_| unfolds) {
            std::mem::swap(&mut taken[at], &mut left[at]);
        }
        unfold.attributes.insert(name.into(), Attribute::Ints(taken));
        conv.attributes.insert(name.into(), Attribute::Ints(left));
    }
    let auto_pad = node.attributes.get_key_value("auto_pad");
    unfold.attributes.extend(auto_pad.map(|(name, mode)| (name.clone(), mode.clone())));
    conv.inputs[0] = Some(rewriter.insert(unfold)?);
    rewriter.release(weights_id);
    conv.inputs[1] = Some(rewriter.model.add_constant(format!("{}/weights", node.name), padded));
    Some(conv)
}

/// Filters for an input whose channels are `taps` of the last axis, which are all of them or 1, and zeros.
fn padded_filters(weights: &Array, taps: usize) -> Option<Array> {
    let (mut shape, size) = (weights.shape().to_vec(), weights.dtype().size());
    let channels = shape[1];
    shape[1] = (taps * channels).next_multiple_of(CHANNEL_RUN);
    *shape.last_mut()? /= taps;
    let places: usize = shape[2..].iter().product();
    let mut bytes = vec![0; shape[0] * shape[1] * places * size];
    for (index, element) in weights.bytes().chunks_exact(size).enumerate() {
        let (tap, place, line) = (index % taps, index / taps % places, index / taps / places);
        let channel = line / channels * shape[1] + tap * channels + line % channels;
        bytes[(channel * places + place) * size..][..size].copy_from_slice(element);
    }
    Array::new(weights.dtype(), &shape, bytes).ok()
}
