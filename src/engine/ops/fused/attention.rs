//! Attention that a pass has recognised.

use super::{GROUP, NAN_GUARD, SWAMPING};
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::Node;
use crate::engine::steps::Filled;
use crate::ops::NanRows;
use crate::{AttentionOptions, DType, Expr, Result, Tensor};

/// With no more queries than this, rounding an `f32` KV cache would take longer than reading it.
const FEW_QUERIES: usize = 4;

pub(super) fn attention(call: &Call) -> Result<Outputs> {
    let (node, dtype) = (call.node, operand_type(call)?);
    let (values, mask) = (call.tensor_as(2, dtype)?, call.optional(3)?);
    let mut scale = f64::from(node.required("scale", Node::float)?);
    let mut side = |input, factor| {
        let (rank, known) = (call.shape(input)?.len(), call.known(factor));
        match known.filter(|array| array.shape().len() <= rank).and_then(Array::single) {
            Some(number) => scale *= number,
            None if call.has(factor) => {
                let [side, factor] =
                    [input, factor].map(|i| call.expr(i).map(|x| x.cast(DType::F32)));
                return (side? * factor?).cast(dtype).eval();
            }
            None => {}
        }
        call.tensor_as(input, dtype)
    };
    let (queries, keys_across) = (side(0, 4)?, side(1, 5)?);
    let nan_rows = match node.int(NAN_GUARD)? {
        None => NanRows::ZeroIfMasked,
        Some(0) => NanRows::Kept,
        Some(_) => NanRows::Zero,
    };

    let (axis, group) =
        (node.required("axis", Node::int)?, node.int(GROUP)?.unwrap_or(1).max(1) as usize);
    // Heads that are fewer but not one would be shared by the kernel, and refused by a matmul.
    let heads = |tensor: &Tensor| tensor.shape().iter().nth_back(2).copied().unwrap_or(1);
    let broadcasts = [1, heads(&queries)].contains(&heads(&values).saturating_mul(group));
    let filled = call.run.filled.filter(|_| node.schedule.reads_caches);
    let length = filled.map(|filled| &filled.length).or(call.run.unpadded_length);
    if keys_across.rank() >= 2 && broadcasts && [-1, queries.rank() as i64 - 1].contains(&axis) {
        let options = AttentionOptions::new().scale(scale as f32).mask(mask.as_ref());
        let (options, keys) =
            (options.nan_rows(nan_rows).extents(&call.run.mask_extents), keys_across.t()?);
        let options = options.device_kv_len(length);
        let are_in_place =
            filled.is_none_or(|filled| filled.is_cache(&keys) && filled.is_cache(&values));
        if are_in_place && options.fit([&queries, &keys, &values]) {
            return one(queries.attention(&keys, &values, options)?);
        }
    }
    if length.is_some() {
        return Err(Filled::misfit());
    }

    let scores = queries.matmul_unrounded(&repeated(node, keys_across, group)?)?;
    let masks = mask.iter().map(|mask| mask.expr().cast(DType::F32));
    // As the kernels do.
    let biased = |scores: Expr, mask: Expr| mask.le(SWAMPING).select(&mask, scores.add(&mask));
    let scores = masks.fold(scores.expr().mul(scale), biased).eval()?;
    let softmax = |scores: &Tensor, axis| match nan_rows {
        NanRows::ZeroIfMasked => scores.softmax(axis)?.cast(dtype),
        NanRows::Kept => scores.strict_softmax(axis, false, dtype),
        NanRows::Zero => {
            let weights = scores.softmax(axis)?.expr();
            weights.is_nan().select(0.0, &weights).cast(dtype).eval()
        }
    };
    let (shape, axis) = (scores.shape(), call.axis(axis, scores.rank())?);
    let weights = match node.flag("flattens", false)? {
        true => {
            let rows =
                [&shape[..axis], &shape[axis..]].map(|sizes| sizes.iter().product::<usize>());
            softmax(&scores.reshape(rows)?, -1)?.reshape(shape)?
        }
        false => softmax(&scores, axis as isize)?,
    };
    one(weights.matmul(&repeated(node, values, group)?)?)
}

pub(super) fn operand_type(call: &Call) -> Result<DType> {
    let is_decoding = call.shape(0)?.iter().nth_back(1).is_some_and(|&len| len <= FEW_QUERIES)
        && [call.dtype(1)?, call.dtype(2)?] == [DType::F32; 2];
    call.node.schedule.precision.operands.filter(|_| !is_decoding).map_or_else(|| call.dtype(2), Ok)
}

/// `tensor` with each of its heads `group` times.
fn repeated(node: &Node, tensor: Tensor, group: usize) -> Result<Tensor> {
    match *tensor.shape() {
        _ if group == 1 => Ok(tensor),
        [batch, heads, rows, columns] => {
            let copies = tensor.unsqueeze(2)?.broadcast_to([batch, heads, group, rows, columns])?;
            copies.reshape([batch, heads * group, rows, columns])
        }
        _ => Err(node.invalid(format!("{tensor:?} has no heads to repeat"))),
    }
}
