//! The padding masks of `Attention` and `MultiHeadAttention`, as what is added to the scores.
//!
//! A hidden key gets `mask_filter_value` and not −∞, so a row without any keys is not zeros.

use super::Patch;
use crate::Result;
use crate::engine::model::ValueId;
use crate::tensor::DType;

/// `[batch, 1, 1 or queries, keys]`. `batch` and `keys` are `i64[1]`.
pub(super) fn additive(p: &Patch, mask: ValueId, [batch, keys]: [ValueId; 2]) -> Result<ValueId> {
    if let Some(rank @ (0 | 4..)) = p.rank(mask) {
        return Err(p.node.unsupported(format!("a mask of {rank} axes")));
    }
    let flags = || {
        let rows = p.by_rank((mask, 2), || p.unsqueeze(mask, &[1, 2]), || p.unsqueeze(mask, &[1]));
        p.op("Greater", &[p.to_i64(rows), p.int(0)])
    };
    let visible = p.by_rank((mask, 1), || between_bounds(p, p.to_i64(mask), batch, keys), flags);
    let lowest = match p.float_type()? {
        DType::F16 => half::f16::MIN.to_f32(),
        DType::BF16 => half::bf16::MIN.to_f32(),
        _ => f32::MIN,
    };
    let hidden = p.node.float("mask_filter_value")?.unwrap_or(-10_000.0).max(lowest);
    Ok(p.op("Where", &[visible, p.number(0.0)?, p.number(hidden)?]))
}

/// `bounds` begins with each sequence's end. With `2 · batch` elements the starts follow. With
/// `3 · batch + 2`, running sums of the lengths do, which say nothing new.
fn between_bounds(p: &Patch, bounds: ValueId, batch: ValueId, keys: ValueId) -> ValueId {
    let (len, twice) = (p.dim(bounds, 0), p.op("Add", &[batch, batch]));
    let has_starts = p.op("Equal", &[len, twice]);
    let has_sums = p.op("Equal", &[len, p.op("Add", &[p.op("Add", &[twice, batch]), p.int(2)])]);
    // This fails for any other length.
    let expected = p.op("Where", &[p.op("Or", &[has_starts, has_sums]), len, batch]);
    let bounds = p.unsqueeze(p.op("Reshape", &[bounds, expected]), &[1, 2, 3]);

    let first_start = p.op("Where", &[has_starts, batch, p.ints(&[0])]);
    let starts = p.slice(bounds, 0, [first_start, p.op("Add", &[first_start, batch])]);
    let starts = p.op("Mul", &[starts, p.to_i64(has_starts)]);
    let (ends, key) = (p.slice(bounds, 0, [p.ints(&[0]), batch]), p.indices(keys));
    p.op("And", &[p.op("GreaterOrEqual", &[key, starts]), p.op("Less", &[key, ends])])
}
