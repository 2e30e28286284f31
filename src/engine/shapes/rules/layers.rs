//! Matmuls, norms, attention and recurrent layers.

use super::{Facts, broadcast_shapes, one};
use crate::engine::shapes::{Fact, Site, Size};

/// The shape of NumPy's matmul.
pub(crate) fn multiplied(a: &[Size], b: &[Size]) -> Option<Vec<Size>> {
    Some(match (a, b) {
        ([batch @ .., _], [_]) => batch.into(),
        ([_], [batch @ .., _, n]) => [batch, std::slice::from_ref(n)].concat(),
        ([a @ .., m, _], [b @ .., _, n]) => {
            [broadcast_shapes(a, b), vec![m.clone(), n.clone()]].concat()
        }
        _ => return None,
    })
}

/// An input's shape, with its last two axes swapped if the attribute `flag` is set.
pub(crate) fn operand(site: &Site, input: usize, flag: &str) -> Option<Vec<Size>> {
    let mut shape = site.shape(input)?.to_vec();
    if site.flag(flag, false)? {
        shape.last_chunk_mut::<2>()?.reverse();
    }
    Some(shape)
}

/// `shape`, broadcast with those of the `inputs` that are there.
pub(crate) fn widened(site: &Site, shape: Vec<Size>, inputs: &[usize]) -> Option<Vec<Size>> {
    let mut present = inputs.iter().filter(|&&input| site.has(input));
    present.try_fold(shape, |shape, &input| Some(broadcast_shapes(&shape, site.shape(input)?)))
}

pub(crate) fn matmul(site: &Site) -> Facts {
    let right = if site.node.op.contains("QLinear") { 3 } else { 1 };
    one(multiplied(site.shape(0)?, site.shape(right)?)?)
}

pub(crate) fn gemm(site: &Site) -> Facts {
    let side = |input, flag| operand(site, input, flag).unwrap_or_else(|| vec![Size::UNKNOWN; 2]);
    one(multiplied(&side(0, "transA"), &side(1, "transB"))?)
}

/// Without an ellipsis, and with the result spelt out.
pub(crate) fn einsum(site: &Site) -> Facts {
    let equation = site.node.text("equation").ok()??.replace(' ', "");
    let (terms, result) = equation.split_once("->").filter(|_| !equation.contains('.'))?;
    let size = |label: char| {
        let axes = terms.split(',').enumerate().flat_map(|(input, term)| {
            term.match_indices(label).map(move |(axis, _)| site.shape(input)?.get(axis).cloned())
        });
        axes.reduce(|a, b| Some(a?.broadcast(&b?))).flatten().unwrap_or(Size::UNKNOWN)
    };
    one(result.chars().take(crate::tensor::MAX_RANK + 1).map(size))
}

/// Layer and RMS norm, whose scale and bias broadcast.
pub(crate) fn trailing_norm(site: &Site) -> Facts {
    let (shape, axis) = (site.shape(0)?, site.axis(-1)?);
    let outer = shape[..axis].iter().cloned();
    let statistic = Fact::of(outer.chain(vec![1usize.into(); shape.len() - axis]));
    Some(vec![Fact::of(widened(site, shape.into(), &[1, 2])?), statistic.clone(), statistic])
}

/// ONNX's `Attention`.
pub(crate) fn attention(site: &Site) -> Facts {
    let by_heads = |input, heads| match site.shape(input)? {
        [batch, tokens, hidden] => {
            let heads = Size::from(site.int(heads, 0)?);
            Some([batch.clone(), heads.clone(), tokens.clone(), hidden.floor_divided(&heads)])
        }
        shape => <&[Size; 4]>::try_from(shape).ok().cloned(),
    };
    let present = |input, past| {
        let mut shape = by_heads(input, "kv_num_heads")?;
        if site.has(past) {
            let past = site.shape(past).and_then(|shape| shape.get(2).cloned());
            shape[2] = shape[2].clone() + past.unwrap_or(Size::UNKNOWN);
        }
        Some(shape)
    };
    let [batch, heads, tokens, _] = by_heads(0, "q_num_heads")?;
    let (keys, values) = (present(1, 4)?, present(2, 5)?);
    let result = match site.shape(0)?.len() {
        3 => vec![batch, tokens, heads * values[3].clone()],
        _ => vec![batch, heads, tokens, values[3].clone()],
    };
    Some(vec![Fact::of(result), Fact::of(keys), Fact::of(values)])
}

/// `RNN`, `GRU` and `LSTM`.
pub(crate) fn recurrent(site: &Site) -> Facts {
    let ([outer, inner, _], [directions, _, hidden]) = (site.shape(0)?, site.shape(2)?) else {
        return None;
    };
    let (sequence, state) = match site.flag("layout", false)? {
        true => ([outer, inner, directions, hidden], [outer, directions, hidden]),
        false => ([outer, directions, inner, hidden], [directions, inner, hidden]),
    };
    let state = Fact::of(state.map(Size::clone));
    Some(vec![Fact::of(sequence.map(Size::clone)), state.clone(), state])
}
