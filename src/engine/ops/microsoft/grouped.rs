//! `GroupQueryAttention` (GQA).
//!
//! Each sequence of a batch has a length of its own, which only the device knows, and its new keys
//! go right behind its old ones. No standard operator says that, so the cache and the attention
//! are vkiln's own. The host needs only `total_sequence_length`, which models take from a shape.

use super::Input::{Floats, Indices, Refused};
use super::cache::{Step, TOKEN_AXIS};
use super::rotary::Rotation;
use super::{Lowering, Patch, attention, norms};
use crate::Result;
use crate::engine::model::Attribute::{Float, Int};
use crate::engine::model::ValueId;
use crate::engine::ops::fused::CACHE_ATTENTION;

const PAST: usize = 3;
const LAST_KEYS: usize = 5;
const TOTAL: usize = 6;
const COSINES: usize = 7;
const POSITIONS: usize = 9;
const BIAS: usize = 10;
const NORM_WEIGHTS: usize = 14;

pub(super) const TABLE: &[Lowering] =
    &[Lowering::new("com.microsoft.GroupQueryAttention", grouped)
        .inputs(&[
            Floats("query"),
            Floats("key"),
            Floats("value"),
            Floats("past_key"),
            Floats("past_value"),
            Indices("seqlens_k"),
            Indices("total_sequence_length"),
            Floats("cos_cache"),
            Floats("sin_cache"),
            Indices("position_ids"),
            Floats("attention_bias"),
            Refused("head_sink"),
            Refused("k_scale"),
            Refused("v_scale"),
            Floats("q_norm_weight"),
            Floats("k_norm_weight"),
            Refused("query_seqlens"),
        ])
        .attributes(&[
            "causal",
            "do_rotary",
            "k_norm_epsilon",
            "k_quant_type",
            "kv_cache_bit_width",
            "kv_num_heads",
            "local_window_size",
            "num_heads",
            "q_norm_epsilon",
            "qk_norm_epsilon",
            "qk_output",
            "rotary_interleaved",
            "scale",
            "sliding_window_cache",
            "smooth_softmax",
            "softcap",
            "v_quant_type",
        ])
        .limited(
            "A quantised cache; `head_sink`; `smooth_softmax`; `query_seqlens`; `qk_output`; \
             `attention_bias` with `sliding_window_cache`; fewer new keys than queries",
        )];

fn check_options(p: &Patch) -> Result<()> {
    p.only("qk_output", &[0])?;
    p.only("kv_cache_bit_width", &[0])?;
    // ONNX Runtime's optimiser writes −1 for "no".
    p.only("smooth_softmax", &[0, -1])?;
    for name in ["k_quant_type", "v_quant_type"] {
        if let Some(kind) = p.node.text(name)?.filter(|&kind| kind != "NONE") {
            return Err(p.node.unsupported(format!("{name} = {kind:?}")));
        }
    }
    Ok(())
}

fn grouped(p: &Patch) -> Result<Vec<ValueId>> {
    check_options(p)?;
    let (heads, kv_heads) = (p.count("num_heads")?, p.count("kv_num_heads")?);
    if heads % kv_heads != 0 {
        return Err(p.node.invalid(format!("{heads} heads cannot share {kv_heads} KV heads")));
    }
    let causal = p.switch("causal", true)?;
    let window = match p.node.int("local_window_size")? {
        None | Some(-1) => None,
        Some(_) if !causal => return Err(p.node.invalid("local_window_size needs causal")),
        Some(_) => Some(p.count("local_window_size")?),
    };

    let (tokens, total) = (p.dim(p.input(0)?, 1), p.reshape(p.to_i64(p.input(TOTAL)?), &[1]));
    let lengths = p.op("Add", &[p.to_i64(p.reshape(p.input(LAST_KEYS)?, &[-1])), p.int(1)]);
    // A sequence that is shorter than its queries is a prompt with padding on the right.
    let starts = p.op("Max", &[p.op("Sub", &[lengths, tokens]), p.int(0)]);
    let [q, k, v] = unpacked(p, heads, kv_heads)?;
    let [q, k, v] = [normed(p, q, 0)?, normed(p, k, 1)?, v].map(|x| p.transpose(x, &[0, 2, 1, 3]));
    let [q, k] = match rotation(p, starts, [tokens, total])? {
        Some(rotation) => rotation.turn_covered(p, [q, k]),
        None => [q, k],
    };

    let new = [k, v];
    let empty = || new.map(|x| p.slice(x, TOKEN_AXIS, [p.ints(&[0]); 2]));
    let past = p.both(PAST, PAST + 1)?.unwrap_or_else(empty);
    let step = Step { past, new, starts, lengths, tokens };
    let cache = match (p.switch("sliding_window_cache", false)?, window) {
        (false, _) => step.appended(p, total),
        (true, _) if p.node.input(BIAS).is_some() => {
            return Err(p.node.unsupported("attention_bias with sliding_window_cache"));
        }
        (true, Some(window)) if p.node.input(PAST).is_some() => step.slid(p, window),
        (true, _) => {
            let reason = "sliding_window_cache needs local_window_size and past_key";
            return Err(p.node.invalid(reason));
        }
    };

    let mut attributes = vec![("causal", Int(causal.into()))];
    attributes.extend(attention::scale(p)?);
    attributes.extend(window.map(|window| ("window", Int(window))));
    let softcap = p.node.float("softcap")?.filter(|&cap| cap > 0.0);
    attributes.extend(softcap.map(|cap| ("softcap", Float(cap))));
    let bias = p.node.input(BIAS).map(|bias| p.op("Expand", &[bias, total]));
    let ([k, v], [starts, lengths]) = (cache.seen.map(Some), cache.bounds.map(Some));
    let [y] = p.nodes(CACHE_ATTENTION, &[Some(q), k, v, starts, lengths, bias], &attributes);
    Ok(vec![p.join_heads(y), cache.present[0], cache.present[1]])
}

/// Q, K and V, as `[batch, tokens, heads, head_dim]`.
fn unpacked(p: &Patch, heads: i64, kv_heads: i64) -> Result<[ValueId; 3]> {
    let query = p.input(0)?;
    let Some([k, v]) = p.both(1, 2)? else {
        let all = p.reshape(query, &[0, 0, heads + 2 * kv_heads, -1]);
        return Ok(p.split(all, 2, p.ints(&[heads, kv_heads, kv_heads])));
    };
    // This fails unless there is a key and a value for each query.
    let by_heads = |(x, heads)| {
        let head_dim = p.op("Div", &[p.dim(x, 2), p.int(heads)]);
        let shape = p.concat(&[p.dim(query, 0), p.dim(query, 1), p.ints(&[heads]), head_dim], 0);
        p.op("Reshape", &[x, shape])
    };
    Ok([(query, heads), (k, kv_heads), (v, kv_heads)].map(by_heads))
}

/// Q, which is `side` 0, or K after the RMS norm of each head, if there is one.
fn normed(p: &Patch, x: ValueId, side: usize) -> Result<ValueId> {
    let Some(weights) = p.both(NORM_WEIGHTS, NORM_WEIGHTS + 1)? else { return Ok(x) };
    let shared = p.node.float("qk_norm_epsilon")?.unwrap_or(1e-6);
    let epsilon = norms::epsilon(p, ["q_norm_epsilon", "k_norm_epsilon"][side], shared)?;
    Ok(p.with("RMSNormalization", &[x, weights[side]], &[epsilon]))
}

fn rotation(p: &Patch, starts: ValueId, [tokens, total]: [ValueId; 2]) -> Result<Option<Rotation>> {
    if !p.switch("do_rotary", false)? {
        return Ok(None);
    }
    let from = |first| p.op("Add", &[p.reshape(first, &[-1, 1]), p.indices(tokens)]);
    let positions = match p.node.input(POSITIONS).map(|ids| p.to_i64(ids)) {
        None => from(starts),
        // Of a first prompt's positions, ONNX Runtime reads only the very first.
        Some(ids) => {
            let first = p.select(p.reshape(ids, &[-1]), 0, 0);
            p.op("Where", &[p.op("Equal", &[tokens, total]), from(first), ids])
        }
    };
    let tables = [p.input(COSINES)?, p.input(COSINES + 1)?];
    Ok(Some(Rotation { tables, positions, interleaved: p.switch("rotary_interleaved", false)? }))
}
