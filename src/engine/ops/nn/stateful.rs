//! The layers with which language models carry a state of one size from token to token.

use smallvec::smallvec;

use super::attention::{four, join_heads, split_heads};
use super::{Operator, count, size, wide};
use crate::engine::call::{Call, Outputs};
use crate::engine::model::{Model, Node};
use crate::engine::ops::Type;
use crate::engine::shapes::rules;
use crate::tensor::DType;
use crate::{Activation, ConvOptions, Epilogue, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("CausalConvWithState", causal_conv).shapes(rules::like_input),
    Operator::new("LinearAttention", linear_attention)
        .shapes(rules::same_rank)
        .types(&[Type::Input(0), Type::Rule(state_type)]),
];

const PAST: usize = 3;
const DECAY: usize = 4;
const BETA: usize = 5;

/// The state that the node starts from, which is zeros unless it is given.
fn past(call: &Call, shape: &[usize]) -> Result<Tensor> {
    match call.optional(PAST)? {
        None => Tensor::zeros(call.run.context, shape, call.dtype(0)?),
        Some(past) if past.shape() == shape => Ok(past),
        Some(past) => Err(call.node.invalid(format!("the state {past:?} must be {shape:?}"))),
    }
}

fn causal_conv(call: &Call) -> Result<Outputs> {
    let (node, input, weights) = (call.node, call.tensor(0)?, call.tensor(1)?);
    let (&[batch, channels, len], &[_, 1, taps @ (1..)]) = (input.shape(), weights.shape()) else {
        return Err(node.invalid(format!("the weights {weights:?} do not fit {input:?}")));
    };
    let activation = match node.text("activation")?.unwrap_or("none") {
        "none" => None,
        "silu" | "swish" => Some(Activation::Silu),
        other => return Err(node.invalid(format!("the activation cannot be {other:?}"))),
    };
    let (dilation, bias) = (count(node, "dilation", Some(1))?, call.optional(2)?);
    let past = past(call, &[batch, channels, (taps - 1).saturating_mul(dilation)])?;
    let whole = Tensor::concat(&[&past, &input], 2)?;
    let options = ConvOptions::new().dilation(dilation).groups(channels);
    let epilogue = Epilogue::new().bias(bias.as_ref()).activation(activation);
    let result =
        if input.is_empty() { input } else { whole.conv_with(&weights, &options, epilogue)? };
    Ok(smallvec![result.into(), whole.slice(2, len..)?.into()])
}

fn state_type(node: &Node, model: &Model, _: usize) -> Result<DType> {
    let dtype = node.input(PAST).or(node.input(0)).and_then(|id| model[id].dtype);
    dtype.ok_or_else(|| node.invalid("the queries are missing, or have no type"))
}

/// The operands of linear attention, in `f32`, each `[batch, heads, tokens, ..]` with a head for
/// each of the state's. Only the queries may have more, and only `beta` one for all.
struct Operands {
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    /// The factors of the state's rows.
    decay: Option<Tensor>,
    beta: Option<Tensor>,
}

impl Operands {
    fn read(call: &Call) -> Result<Self> {
        let node = call.node;
        let rule = node.text("update_rule")?.unwrap_or("gated_delta");
        let takes = match (call.has(DECAY), call.has(BETA)) {
            (false, false) => "linear",
            (true, false) => "gated",
            (false, true) => "delta",
            (true, true) => "gated_delta",
        };
        if rule != takes {
            return Err(node.invalid(format!("the rule is {rule:?}, and the inputs fit {takes:?}")));
        }
        let (q_heads, k_heads) =
            (count(node, "q_num_heads", None)?, count(node, "kv_num_heads", None)?);
        let heads = match size(node, "v_num_heads", node.int("v_num_heads")?.unwrap_or(0), 0)? {
            0 if q_heads % k_heads == 0 => k_heads,
            heads @ 1.. if heads % k_heads == 0 && q_heads == k_heads => heads,
            heads => {
                let reason = format!("{q_heads}, {k_heads} and {heads} heads do not go together");
                return Err(node.invalid(reason));
            }
        };
        let split = |index, heads| {
            let tensor = split_heads(node, &call.tensor(index)?.cast(DType::F32)?, heads)?;
            if call.shape(index)?[..2] != call.shape(0)?[..2] {
                return Err(node.invalid(format!("input {index} has another batch or length")));
            }
            Ok(tensor)
        };
        let repeated = |x: Tensor| {
            let ([batch, own, tokens, width], times) = (four(&x), heads / k_heads);
            let spread = x.unsqueeze(2)?.broadcast_to([batch, own, times, tokens, width])?;
            spread.reshape([batch, own * times, tokens, width])
        };
        let (queries, keys) = (repeated(split(0, q_heads)?)?, repeated(split(1, k_heads)?)?);
        let beta = || split(BETA, if call.shape(BETA)?.last() == Some(&1) { 1 } else { heads });
        Ok(Self {
            queries,
            keys,
            values: split(2, heads)?,
            decay: call.has(DECAY).then(|| split(DECAY, heads)?.exp()).transpose()?,
            beta: call.has(BETA).then(beta).transpose()?,
        })
    }

    /// Has `state`, `[batch, heads, key width, value width]`, take in one token.
    fn update(&self, state: &Tensor, token: usize) -> Result<()> {
        let at = |all: &Tensor| all.slice(2, token..=token);
        if let Some(decay) = &self.decay {
            state.mul_assign(&at(decay)?.t()?)?;
        }
        let (key, mut value) = (at(&self.keys)?, at(&self.values)?.expr());
        if let Some(beta) = &self.beta {
            value = (value - key.matmul(state)?) * at(beta)?;
        }
        (value * key.t()? + state).eval_into(state)
    }
}

fn linear_attention(call: &Call) -> Result<Outputs> {
    let (operands, context) = (Operands::read(call)?, call.run.context);
    let [batch, q_heads, tokens, width] = four(&operands.queries);
    let [_, heads, _, value_width] = four(&operands.values);
    let has_width = |x: &Tensor| x.shape()[3] == width;
    if width.min(value_width) == 0
        || !has_width(&operands.keys)
        || operands.decay.as_ref().is_some_and(|x| !has_width(x) && x.shape()[3] != 1)
        || operands.beta.as_ref().is_some_and(|x| x.shape()[3] != 1)
    {
        return Err(call.node.invalid("the widths of its heads do not go together"));
    }
    let past = past(call, &[batch, heads, width, value_width])?;
    let state = past.cast(DType::F32)?.duplicate()?;
    let history = [batch, if call.wants(2) { tokens } else { 0 }, heads, width, value_width];
    let history = Tensor::empty(context, history, past.dtype())?;
    let result = Tensor::empty(context, [batch, tokens, q_heads, value_width], call.dtype(0)?)?;
    let result = result.transpose(1, 2)?;
    let scale = call.node.float("scale")?.filter(|&scale| scale != 0.0);
    let scale = scale.map_or((width as f64).sqrt().recip(), f64::from);
    for token in 0..if batch == 0 { 0 } else { tokens } {
        operands.update(&state, token)?;
        if call.wants(2) {
            let entry = history.slice(1, token..=token)?.squeeze(1)?;
            state.expr().cast(entry.dtype()).eval_into(&entry)?;
        }
        let (queries, target) = (&operands.queries, result.slice(2, token..=token)?);
        let queries =
            queries.slice(2, token..=token)?.reshape([batch, heads, q_heads / heads, width]);
        let read = queries?.matmul(&state)?.view(target.shape())?;
        (wide(&read) * scale).cast(target.dtype()).eval_into(&target)?;
    }
    Ok(smallvec![join_heads(&result)?.into(), state.cast(past.dtype())?.into(), history.into()])
}
