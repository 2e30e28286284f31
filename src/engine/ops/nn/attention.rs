//! Attention, and the rotation that tells it of positions.

use smallvec::smallvec;

use super::{Operator, count, size, wide};
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::Node;
use crate::engine::ops::Type;
use crate::engine::ops::fused::rotated;
use crate::engine::shapes::rules;
use crate::ops::Angles;
use crate::tensor::DType;
use crate::{AttentionOptions, Expr, PadMode, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("Attention", attention).shapes(rules::attention).types(&[
        Type::Input(0),
        Type::Input(1),
        Type::Input(2),
        Type::Input(0),
    ]),
    Operator::new("RotaryEmbedding", rotary_embedding).shapes(rules::like_input),
];

const MASK: usize = 3;
const PAST_KEYS: usize = 4;
const PAST_VALUES: usize = 5;
const LENGTHS: usize = 6;
/// The output that shows the scores.
const SCORES: usize = 3;

/// `[batch, tokens, heads * width]` as a view of `[batch, heads, tokens, width]`.
pub(super) fn split_heads(node: &Node, tensor: &Tensor, heads: usize) -> Result<Tensor> {
    match *tensor.shape() {
        [batch, tokens, hidden] if hidden % heads == 0 => {
            tensor.reshape([batch, tokens, heads, hidden / heads])?.transpose(1, 2)
        }
        ref shape => Err(node.invalid(format!("{shape:?} is not [batch, tokens, {heads} heads]"))),
    }
}

/// The inverse of [`split_heads`].
pub(super) fn join_heads(tensor: &Tensor) -> Result<Tensor> {
    let [batch, heads, tokens, width] = four(tensor);
    tensor.transpose(1, 2)?.reshape([batch, tokens, heads * width])
}

/// The shape of a tensor that is known to have four axes.
pub(super) fn four(tensor: &Tensor) -> [usize; 4] {
    std::array::from_fn(|axis| tensor.shape()[axis])
}

/// An input with four axes. If it has three, the attribute `heads` counts its heads.
fn by_heads(call: &Call, index: usize, heads: &str) -> Result<Tensor> {
    match call.tensor(index)? {
        tensor if tensor.rank() == 4 => Ok(tensor),
        tensor => split_heads(call.node, &tensor, count(call.node, heads, None)?),
    }
}

fn attention(call: &Call) -> Result<Outputs> {
    let node = call.node;
    if call.has(PAST_KEYS) != call.has(PAST_VALUES) || call.has(PAST_KEYS) && call.has(LENGTHS) {
        return Err(node.invalid("past_key needs past_value, and excludes nonpad_kv_seqlen"));
    }
    let present = |index, past| {
        let new = by_heads(call, index, "kv_num_heads")?;
        let (Some(id), Some(past)) = (node.input(past), call.optional(past)?) else {
            return Ok(new);
        };
        let cache =
            if past.dtype() == new.dtype() { call.run.appended(id, &new, 2, false)? } else { None };
        cache.map_or_else(|| Tensor::concat(&[past, new], 2), Ok)
    };
    let q = by_heads(call, 0, "q_num_heads")?;
    let (k, v) = (present(1, PAST_KEYS)?, present(2, PAST_VALUES)?);
    call.run.delayed.flush()?;
    let [_, _, queries, width] = four(&q);
    let keys = k.shape()[2];
    // Lengths that take in all keys only move the diagonal to the end.
    let is_full = |lengths: &Array| lengths.ints().all(|length| length == keys as i64);
    let padded = call.has(LENGTHS) && (keys < queries || !call.known(LENGTHS).is_some_and(is_full));
    let past = match call.has(PAST_KEYS) {
        true => call.shape(PAST_KEYS)?[2],
        false if call.has(LENGTHS) && !padded => keys - queries,
        false => 0,
    };
    let scale = node.float("scale")?.unwrap_or((width.max(1) as f64).sqrt().recip() as f32);
    let softcap = node.float("softcap")?.filter(|&cap| cap > 0.0);

    let fused = softcap.is_none() && !call.wants(SCORES);
    let causal = node.flag("is_causal", false)?;
    // The kernel's diagonal is the same for the whole batch.
    let diagonal = causal && fused && !padded;
    let sight = Sight { queries, keys, past, padded, causal: causal && !diagonal };
    let mask = sight.mask(call)?;
    let (result, scores) = if fused {
        let options = AttentionOptions::new()
            .scale(scale)
            .mask(mask.as_ref())
            .extents(&call.run.mask_extents);
        let options = if diagonal { options.causal_offset(past as isize) } else { options };
        (q.attention(&k, &v.cast(q.dtype())?, options)?, None)
    } else {
        step_by_step(call, [&q, &k, &v], scale, softcap, mask)?
    };
    let result = if call.shape(0)?.len() == 3 { join_heads(&result)? } else { result };
    let mut outputs: Outputs = smallvec![result.into(), k.into(), v.into()];
    outputs.extend(scores.map(Into::into));
    Ok(outputs)
}

/// Which keys each query sees.
struct Sight {
    queries: usize,
    keys: usize,
    /// The keys before the first query's own.
    past: usize,
    /// Whether the lengths may hide keys.
    padded: bool,
    causal: bool,
}

impl Sight {
    /// The node's mask, as `bool` or `f32`, with all that its attributes and lengths hide.
    fn mask(&self, call: &Call) -> Result<Option<Tensor>> {
        let given = call.optional(MASK)?.map(|mask| self.filled(call.node, mask));
        Ok(match (given.transpose()?, self.visible(call)?) {
            (given, None) => given,
            (None, Some(visible)) => Some(visible.eval()?),
            (Some(mask), Some(visible)) if mask.dtype() == DType::Bool => {
                Some(visible.and(mask).eval()?)
            }
            (Some(mask), Some(visible)) => Some(visible.select(mask, f32::NEG_INFINITY).eval()?),
        })
    }

    /// A mask that stops short hides the remaining keys.
    fn filled(&self, node: &Node, mask: Tensor) -> Result<Tensor> {
        let (mask, hidden) = match mask.dtype() {
            DType::Bool => (mask, false.into()),
            _ => (mask.cast(DType::F32)?, f32::NEG_INFINITY.into()),
        };
        match mask.shape().last() {
            Some(&len) if len < self.keys && (len != 1 || node.opset >= 24) => {
                mask.pad([(0, (self.keys - len) as isize)], PadMode::Constant(hidden))
            }
            _ => Ok(mask),
        }
    }

    fn visible(&self, call: &Call) -> Result<Option<Expr>> {
        let window = |name| {
            let limit = call.node.int(name)?.filter(|&limit| limit != -1);
            limit.map(|limit| size(call.node, name, limit.min(i32::MAX.into()), 0)).transpose()
        };
        let (left, right) = (window("left_window_size")?, window("right_window_size")?);
        let right = if self.causal { Some(0) } else { right };
        if left.is_none() && right.is_none() && !self.padded {
            return Ok(None);
        }
        let places = |len| Tensor::arange(call.run.context, 0, len as i64, 1, DType::I32);
        let (key, query) = (places(self.keys)?.expr(), places(self.queries)?.unsqueeze(1)?.expr());
        let lengths = call.optional(LENGTHS)?.map(|lengths| lengths.view([lengths.len(), 1, 1, 1]));
        let lengths = lengths.transpose()?.map(|x| x.expr().clamp(0, i32::MAX).cast(DType::I32));
        let first = lengths.as_ref().map_or((self.past as i32).into(), |x| x - self.queries as i32);
        let behind = query + first - &key;
        let conditions = [
            lengths.map(|lengths| key.lt(lengths)),
            left.map(|left| behind.le(left as i32)),
            right.map(|right| behind.ge(-(right as i32))),
        ];
        Ok(conditions.into_iter().flatten().reduce(|all, condition| all.and(condition)))
    }
}

/// Attention that stores its scores, in `f32`. It also returns them, if the node wants that.
pub(in crate::engine::ops) fn step_by_step(
    call: &Call,
    [q, k, v]: [&Tensor; 3],
    scale: f32,
    softcap: Option<f32>,
    mask: Option<Tensor>,
) -> Result<(Tensor, Option<Tensor>)> {
    let ([batch, heads, queries, width], [_, key_heads, keys, _]) = (four(q), four(k));
    if key_heads == 0 || heads % key_heads != 0 || v.shape()[..3] != k.shape()[..3] {
        let reason = format!("the queries {q:?}, keys {k:?} and values {v:?} do not fit");
        return Err(call.node.invalid(reason));
    }
    // The heads that share keys become more rows of one matmul.
    let grouped = |x: &Tensor, len| x.reshape([batch, key_heads, heads / key_heads * queries, len]);
    let shape = [batch, heads, queries, keys];
    let dots = grouped(&q.cast(DType::F32)?, width)?.matmul(&k.cast(DType::F32)?.t()?)?;
    let scaled = dots.view(shape)?.expr() * scale;
    let capped = softcap.map_or(scaled.clone(), |cap| (&scaled / cap).tanh() * cap);
    let masked = match mask.map(|mask| mask.broadcast_to(shape)).transpose()? {
        Some(mask) if mask.dtype() == DType::Bool => capped.where_else(mask, f32::NEG_INFINITY),
        Some(mask) => &capped + wide(&mask),
        None => capped.clone(),
    };
    let shares = masked.eval()?.softmax(-1)?;
    let result = grouped(&shares, keys)?.matmul(&v.cast(DType::F32)?)?;
    let result = result.view([batch, heads, queries, v.shape()[3]])?.cast(q.dtype())?;
    let shown = match call.node.int("qk_matmul_output_mode")?.unwrap_or(0) {
        0 => scaled,
        1 => capped,
        2 => masked,
        3 => shares.expr(),
        mode => return Err(call.node.invalid(format!("qk_matmul_output_mode cannot be {mode}"))),
    };
    Ok((result, call.wants(SCORES).then(|| shown.cast(q.dtype()).eval()).transpose()?))
}

fn rotary_embedding(call: &Call) -> Result<Outputs> {
    let (node, input) = (call.node, by_heads(call, 0, "num_heads")?);
    let [batch, _, tokens, width] = four(&input);
    let turned = match node.int("rotary_embedding_dim")?.unwrap_or(0) {
        0 => width,
        len => size(node, "rotary_embedding_dim", len, 2)?,
    };
    if turned > width || turned % 2 != 0 {
        return Err(node.invalid(format!("{turned} elements of {width} cannot turn in pairs")));
    }
    let (half, positions) = (turned / 2, call.optional(3)?);
    let angles = |index| {
        let table = call.tensor(index)?;
        let rows = positions.as_ref().map_or(Ok(table.clone()), |at| table.gather(0, at))?;
        rows.broadcast_to([batch, tokens, half])?.unsqueeze(1)
    };
    let angles = Angles::new(angles(1)?, angles(2)?, turned, node.flag("interleaved", false)?)?;
    let result = rotated(call, &input, angles)?;
    call.run.delayed.flush()?;
    one(if call.shape(0)?.len() == 4 { result } else { join_heads(&result)? })
}
