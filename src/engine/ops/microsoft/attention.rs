//! `Attention`, which has its projection inside, and `MultiHeadAttention`, which does not.

use super::Input::{Floats, Indices, Refused};
use super::{Lowering, Patch, mask};
use crate::Result;
use crate::engine::model::Attribute::{self, Float, Int};
use crate::engine::model::ValueId;

pub(super) const TABLE: &[Lowering] = &[
    Lowering::new("com.microsoft.Attention", attention)
        .inputs(&[
            Floats("input"),
            Floats("weights"),
            Floats("bias"),
            Indices("mask_index"),
            Floats("past"),
            Floats("attention_bias"),
            Refused("past_sequence_length"),
        ])
        .attributes(&[
            "do_rotary",
            "mask_filter_value",
            "num_heads",
            "past_present_share_buffer",
            "qkv_hidden_sizes",
            "rotary_embedding_dim",
            "scale",
            "unidirectional",
        ])
        .limited("`do_rotary`; `past_present_share_buffer`; a mask of 4 axes"),
    Lowering::new("com.microsoft.MultiHeadAttention", multi_head)
        .inputs(&[
            Floats("query"),
            Floats("key"),
            Floats("value"),
            Floats("bias"),
            Indices("key_padding_mask"),
            Floats("attention_bias"),
            Floats("past_key"),
            Floats("past_value"),
            Refused("past_sequence_length"),
            Refused("cache_indirection"),
        ])
        .attributes(&["mask_filter_value", "num_heads", "scale", "unidirectional"])
        .limited(
            "`past_sequence_length`; `cache_indirection`; the output `qk`; `bias` with packed KV",
        ),
];

/// The attribute, unless it is absent or 0, which both ask for `1 / sqrt(head_dim)`.
pub(super) fn scale(p: &Patch) -> Result<Option<(&'static str, Attribute)>> {
    Ok(p.node.float("scale")?.filter(|&scale| scale != 0.0).map(|scale| ("scale", Float(scale))))
}

/// ONNX's attention, with the node's attributes. `k` and `v` have their heads apart, and the result
/// has the rank of `q`. `masks` are the numbers of the padding mask and the attention bias.
fn attend(p: &Patch, [q, k, v]: [ValueId; 3], masks: [usize; 2]) -> Result<ValueId> {
    let (heads, [padding, bias]) = (p.count("num_heads")?, masks.map(|input| p.node.input(input)));
    let (batch, keys) = (p.dim(k, 0), p.dim(k, 2));
    // ONNX would fill up a mask that is too short. This makes it an error.
    let spanning = |mask| p.op("Expand", &[mask, keys]);
    let mask = match padding {
        Some(padding) => Some(p.plus(mask::additive(p, padding, [batch, keys])?, bias)),
        None => bias,
    };
    let causal = p.switch("unidirectional", false)?;
    // With lengths, the diagonal ends at the last key, as it has to behind a KV cache.
    let lengths = causal.then(|| p.op("Expand", &[keys, batch]));
    let mut attributes = vec![("q_num_heads", Int(heads)), ("is_causal", Int(causal.into()))];
    attributes.extend(scale(p)?);
    let inputs = [Some(q), Some(k), Some(v), mask.map(spanning), None, None, lengths];
    Ok(p.nodes::<1>("Attention", &inputs, &attributes)[0])
}

fn attention(p: &Patch) -> Result<Vec<ValueId>> {
    after_projection(
        p,
        || Ok(p.plus(p.op("MatMul", &[p.input(0)?, p.input(1)?]), p.node.input(2))),
        [3, 5],
        4,
    )
}

/// Self-attention of what `project` gives. `masks` and `past` are the numbers of inputs.
pub(super) fn after_projection(
    p: &Patch,
    project: impl FnOnce() -> Result<ValueId>,
    masks: [usize; 2],
    past: usize,
) -> Result<Vec<ValueId>> {
    for name in ["do_rotary", "past_present_share_buffer", "rotary_embedding_dim"] {
        p.only(name, &[0])?;
    }
    let heads = p.count("num_heads")?;
    let qkv = project()?;
    let [q, k, v] = match p.node.ints("qkv_hidden_sizes")? {
        None | Some([]) => p.split_evenly(qkv),
        Some(sizes @ &[q, k, v]) if q == k && [q, v].iter().all(|n| *n > 0 && n % heads == 0) => {
            p.split(qkv, -1, p.ints(sizes))
        }
        Some(_) => {
            let reason = "qkv_hidden_sizes needs 3 multiples of num_heads, the first two equal";
            return Err(p.node.invalid(reason));
        }
    };
    let [k, v] = [k, v].map(|x| p.split_heads(x, heads));
    // Its cache is one tensor, of the keys and then the values.
    let new = p.concat(&[k, v].map(|x| p.unsqueeze(x, &[0])), 0);
    let (present, [k, v]) = match p.node.input(past) {
        Some(past) => {
            let present = p.concat(&[past, new], 3);
            (present, [0, 1].map(|part| p.select(present, 0, part)))
        }
        None => (new, [k, v]),
    };
    Ok(vec![attend(p, [q, k, v], masks)?, present])
}

fn multi_head(p: &Patch) -> Result<Vec<ValueId>> {
    let (heads, query, bias) = (p.count("num_heads")?, p.input(0)?, p.node.input(3));
    // One of the parts of `[batch, tokens, heads, parts, head_dim]`.
    let unpack = |packed, parts, part| {
        let packed = p.reshape(packed, &[0, 0, heads, parts, -1]);
        p.transpose(p.select(packed, 3, part), &[0, 2, 1, 3])
    };
    let [q, k, v] = match (p.node.input(1), p.node.input(2)) {
        (None, None) => {
            let bias = bias.map(|bias| p.transpose(p.reshape(bias, &[3, heads, -1]), &[1, 0, 2]));
            let packed = p.plus(query, bias);
            [0, 1, 2].map(|part| unpack(packed, 3, part))
        }
        (Some(_), None) if bias.is_some() => {
            return Err(p.node.unsupported("a bias with packed keys and values"));
        }
        (Some(packed), None) => [query, unpack(packed, 2, 0), unpack(packed, 2, 1)],
        (_, Some(value)) => separate(p, [query, p.input(1)?, value], heads),
    };
    let [k, v] = match p.both(6, 7)? {
        Some([keys, values]) => [p.concat(&[keys, k], 2), p.concat(&[values, v], 2)],
        None => [k, v],
    };
    let y = attend(p, [q, k, v], [4, 5])?;
    Ok(vec![if p.node.input(1).is_none() { p.join_heads(y) } else { y }, k, v])
}

/// Adds the bias, and takes the heads of the keys and values apart. Those that come so are a
/// cross-attention's cache, and have had their bias.
fn separate(p: &Patch, [q, k, v]: [ValueId; 3], heads: i64) -> [ValueId; 3] {
    let biases = p.node.input(3).map(|bias| {
        let hidden = p.dim(q, 2);
        let rest = p.op("Sub", &[p.dim(bias, 0), p.op("Add", &[hidden, hidden])]);
        p.split::<3>(bias, 0, p.concat(&[hidden, hidden, rest], 0))
    });
    let biased = |x, part: usize| p.plus(x, biases.map(|biases| biases[part]));
    let by_heads = |x, part| {
        let kept = || p.reshape(x, &[0, heads, 0, 0]);
        p.by_rank((x, 3), || p.split_heads(biased(x, part), heads), kept)
    };
    [biased(q, 0), by_heads(k, 1), by_heads(v, 2)]
}
