//! A KV cache whose sequences have lengths of their own, on the device, and attention over it.

use super::TOKEN_AXIS;
use super::attention::operand_type;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::Node;
use crate::engine::ops::nn::step_by_step;
use crate::engine::shapes::{Fact, Site, Size};
use crate::tensor::DType::{F32, I64};
use crate::{AttentionOptions, PadMode, Result, Tensor};

const TOTAL: usize = 3;
const STARTS: usize = 3;
const LENGTHS: usize = 4;
const BIAS: usize = 5;

/// An attribute that counts something, of which there is at least one.
fn count(node: &Node, name: &str) -> Result<Option<usize>> {
    let checked = |value: i64| match i32::try_from(value) {
        Ok(count @ 1..) => Ok(count as usize),
        _ => Err(node.invalid(format!("{name} cannot be {value}"))),
    };
    node.int(name)?.map(checked).transpose()
}

/// An input with one number for each sequence.
fn by_sequence(call: &Call, input: usize, batch: usize) -> Result<Tensor> {
    match call.shape(input)? {
        shape if shape == [batch] => call.tensor(input),
        shape => {
            Err(call.node.invalid(format!("a batch of {batch} cannot have {shape:?} lengths")))
        }
    }
}

pub(super) fn write_shape(site: &Site) -> Option<Vec<Fact>> {
    let (past, [batch, heads, _, head_dim]) = (site.shape(0), site.shape(1)?) else { return None };
    let rows = || Some(past?.get(TOKEN_AXIS)?.maximum(site.items(TOTAL)?.first()?));
    let rows = rows().unwrap_or(Size::UNKNOWN);
    Some(vec![Fact::of([batch.clone(), heads.clone(), rows, head_dim.clone()])])
}

pub(super) fn write(call: &Call) -> Result<Outputs> {
    let (node, shapes) = (call.node, [call.shape(0)?, call.shape(1)?]);
    let (batch, capacity, tokens) = match shapes {
        [&[batch, heads, capacity, head_dim], &[b, h, tokens, d]]
            if [b, h, d] == [batch, heads, head_dim] =>
        {
            (batch, capacity, tokens)
        }
        [past, new] => {
            return Err(node.invalid(format!("the KV cache {past:?} cannot take {new:?}")));
        }
    };
    if let Some(window) = count(node, "window")?.filter(|&window| window > capacity) {
        let reason = format!("a KV cache of {capacity} tokens cannot hold a window of {window}");
        return Err(node.invalid(reason));
    }
    if call.shape(TOTAL)? != [1] {
        return Err(node.invalid("the total length has to be one number"));
    }
    let total = call.shared_array(TOTAL)?.int(0);
    let grows = total == (capacity + tokens) as i64;
    if !grows && !(tokens as i64..=capacity as i64).contains(&total) {
        return Err(node.invalid(format!(
            "{tokens} new tokens and a KV cache of {capacity} cannot make a total length of \
             {total}: it has to be their sum, or else fit into the cache"
        )));
    }
    let (starts, dtype) = (by_sequence(call, 2, batch)?, call.result_type()?);
    let new = call.tensor_as(1, dtype)?;
    let state = node.input(0).filter(|&id| call.run.is_cache(id, Some(dtype)));
    let more = if grows { tokens } else { 0 };
    let reused = state.map(|id| call.run.lengthened(id, TOKEN_AXIS, more));
    let present = match reused.transpose()?.flatten() {
        Some(present) => present,
        None if grows => {
            Tensor::concat(&[call.tensor_as(0, dtype)?, new.clone()], TOKEN_AXIS as isize)?
        }
        None => call.tensor_as(0, dtype)?.duplicate()?,
    };
    present.slice_assign(TOKEN_AXIS as isize, &starts, &new)?;
    one(present)
}

pub(super) fn attention(call: &Call) -> Result<Outputs> {
    let node = call.node;
    let (batch, queries, capacity, head_dim) =
        match [call.shape(0)?, call.shape(1)?, call.shape(2)?] {
            [&[batch, _, queries, head_dim], k @ &[b, _, capacity, d], v]
                if [b, d] == [batch, head_dim] && k == v =>
            {
                (batch, queries, capacity, head_dim)
            }
            [q, k, v] => {
                let reason = format!("the queries {q:?}, keys {k:?} and values {v:?} do not fit");
                return Err(node.invalid(reason));
            }
        };
    let (starts, lengths) = (by_sequence(call, STARTS, batch)?, by_sequence(call, LENGTHS, batch)?);
    let causal = node.flag("causal", true)?;
    let scale = node.float("scale")?.unwrap_or((head_dim.max(1) as f64).sqrt().recip() as f32);
    let (softcap, window) = (node.float("softcap")?, count(node, "window")?);

    let indices = |len| Tensor::arange(call.run.context, 0, len as i64, 1, I64);
    let per_row = |numbers: &Tensor| numbers.reshape([batch, 1, 1, 1]);
    // How far each key lies behind each query.
    let behind = || -> Result<_> {
        Ok(per_row(&starts)?.expr() + indices(queries)?.unsqueeze(1)? - indices(capacity)?)
    };
    // What is not filled may hold anything. The kernel skips it, but rounding it could overflow.
    let dtype = operand_type(call)?;
    let cache = |input| match call.tensor(input)? {
        cache if cache.dtype() == dtype && softcap.is_none() => Ok(cache),
        cache => {
            let rows = indices(capacity)?.unsqueeze(1)?.expr().lt(per_row(&lengths)?);
            rows.select(cache, 0).cast(dtype).eval()
        }
    };
    let (q, k, v) = (call.tensor_as(0, dtype)?, cache(1)?, cache(2)?);
    let mut visible = window.map(|window| Ok(behind()?.lt(window as i64))).transpose()?;
    // The kernel has no softcap. Without it, a mask has to say what the lengths would.
    if softcap.is_some() {
        let filled = indices(capacity)?.expr().lt(per_row(&lengths)?);
        let seen = if causal { behind()?.ge(0).and(filled) } else { filled };
        visible = Some(visible.map_or(seen.clone(), |near| near.and(seen)));
    }
    let mask = match (visible, bias(call, capacity)?) {
        (Some(visible), Some(bias)) => Some(visible.select(bias, f32::NEG_INFINITY).eval()?),
        (Some(visible), None) => Some(visible.eval()?),
        (None, bias) => bias,
    };
    let result = if softcap.is_some() {
        step_by_step(call, [&q, &k, &v], scale, softcap, mask)?.0
    } else {
        let options = AttentionOptions::new().scale(scale).mask(mask.as_ref());
        let options = if causal { options.device_causal_offset(&starts) } else { options };
        q.attention(&k, &v, options.device_kv_len(&lengths))?
    };
    one(result)
}

/// The bias, made to span the cache. The keys past its end are hidden.
fn bias(call: &Call, capacity: usize) -> Result<Option<Tensor>> {
    let Some(bias) = call.optional(BIAS)? else { return Ok(None) };
    let bias = bias.cast(F32)?;
    Ok(Some(match bias.shape().last() {
        Some(&len) if len < capacity => {
            let hidden = PadMode::Constant(f32::NEG_INFINITY.into());
            bias.pad([(0, (capacity - len) as isize)], hidden)?
        }
        _ => bias,
    }))
}
