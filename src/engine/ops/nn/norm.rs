//! The norms that have weights.

use smallvec::smallvec;

use super::{Operator, count, wide};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node, onnx_type};
use crate::engine::ops::Type;
use crate::engine::shapes::rules;
use crate::tensor::{DType, Dims};
use crate::{Axes, NormOptions, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("BatchNormalization", batch_norm)
        .shapes(rules::like_input)
        .types(&[Type::Input(0), Type::Input(3)])
        .limited("Training before opset 14", no_old_training),
    Operator::new("GroupNormalization", group_norm).shapes(rules::like_input),
    Operator::new("InstanceNormalization", instance_norm).shapes(rules::like_input),
    Operator::new("LayerNormalization", layer_norm)
        .shapes(rules::trailing_norm)
        .types(&[Type::Input(0), Type::Rule(|node, _, _| stash_type(node))]),
    Operator::new("RMSNormalization", rms_norm)
        .shapes(rules::trailing_norm)
        .types(&[Type::Input(1)]),
];

fn epsilon(call: &Call) -> Result<f32> {
    Ok(call.node.float("epsilon")?.unwrap_or(1e-5))
}

pub(in crate::engine::ops) fn norm_options<'a>(call: &Call) -> Result<NormOptions<'a>> {
    Ok(NormOptions::new(epsilon(call)?).output(call.result_type()?))
}

fn stash_type(node: &Node) -> Result<DType> {
    onnx_type(node.int("stash_type")?.unwrap_or(1)).map_err(|name| node.unsupported(name))
}

fn no_old_training(node: &Node, _: &Model) -> Result<()> {
    if node.opset < 14 && node.outputs.iter().skip(1).any(Option::is_some) {
        return Err(node.unsupported("training before opset 14"));
    }
    Ok(())
}

fn batch_norm(call: &Call) -> Result<Outputs> {
    let (node, input) = (call.node, call.tensor(0)?);
    // Without `spatial`, each element of a sample is a channel of its own.
    let flat = input.rank() == 1 || input.rank() > 2 && !node.flag("spatial", true)?;
    let source = match input.shape() {
        [batch, rest @ ..] if flat => input.reshape([*batch, rest.iter().product()])?,
        _ => input.clone(),
    };
    let table = |index| call.tensor(index).and_then(|table| table.reshape([table.len()]));
    let (scale, bias, mean, variance) = (table(1)?, table(2)?, table(3)?, table(4)?);
    let norm = norm_options(call)?.weight(&scale).bias(&bias);
    let normalize = |mean, variance| {
        let result = source.batch_norm(mean, variance, norm)?;
        if flat { result.reshape(input.shape()) } else { Ok(result) }
    };
    if !node.flag("training_mode", false)? {
        return one(normalize(&mean, &variance)?);
    }
    let (own, momentum) = (source.batch_statistics()?, node.float("momentum")?.unwrap_or(0.9));
    let mut outputs: Outputs = smallvec![normalize(&own.0, &own.1)?.into()];
    for (old, new) in [(&mean, &own.0), (&variance, &own.1)] {
        let running = wide(old) * momentum + new.expr() * (1.0 - momentum);
        outputs.push(running.cast(old.dtype()).eval()?.into());
    }
    Ok(outputs)
}

fn instance_norm(call: &Call) -> Result<Outputs> {
    let (input, scale, bias) = (call.tensor(0)?, call.tensor(1)?, call.tensor(2)?);
    let groups = input.shape().get(1).map_or(1, |&channels| channels.max(1));
    one(input.group_norm(groups, norm_options(call)?.weight(&scale).bias(&bias))?)
}

fn group_norm(call: &Call) -> Result<Outputs> {
    let (input, groups) = (call.tensor(0)?, count(call.node, "num_groups", None)?);
    let group = input.shape().get(1).map_or(1, |channels| channels / groups);
    // Before opset 21 there is a scale and a bias for each group.
    let by_channel = |index| match call.tensor(index)? {
        table if call.node.opset < 21 && table.shape() == [groups] => {
            table.unsqueeze(1)?.broadcast_to([groups, group])?.reshape([groups * group])
        }
        table => Ok(table),
    };
    let (scale, bias) = (by_channel(1)?, by_channel(2)?);
    one(input.group_norm(groups, norm_options(call)?.weight(&scale).bias(&bias))?)
}

fn layer_norm(call: &Call) -> Result<Outputs> {
    let input = call.tensor(0)?;
    let axis = first_axis(call)?;
    let factors = (call.tensor(1)?, call.optional(2)?);
    let result = trailing_norm(&input, axis, factors, norm_options(call)?, Tensor::layer_norm)?;
    if !call.wants(1) && !call.wants(2) {
        return one(result);
    }
    let axes = Vec::from_iter(axis as isize..input.rank() as isize);
    let (mean, variance) = input.cast(DType::F32)?.mean_variance(Axes::keep(&axes[..]), 0)?;
    let dtype = stash_type(call.node)?;
    let inverse = (variance.expr() + epsilon(call)?).rsqrt().cast(dtype).eval()?;
    Ok(smallvec![result.into(), mean.cast(dtype)?.into(), inverse.into()])
}

fn rms_norm(call: &Call) -> Result<Outputs> {
    let (input, scale) = (call.tensor(0)?, call.tensor(1)?);
    let norm =
        norm_options(call)?.output(call.node.schedule.precision.result.unwrap_or(scale.dtype()));
    one(trailing_norm(&input, first_axis(call)?, (scale, None), norm, Tensor::rms_norm)?)
}

fn first_axis(call: &Call) -> Result<usize> {
    call.axis(call.node.int("axis")?.unwrap_or(-1), call.shape(0)?.len())
}

/// A norm over the last axes, whose scale and bias may also vary along the others.
pub(in crate::engine::ops) fn trailing_norm(
    input: &Tensor,
    axis: usize,
    (scale, bias): (Tensor, Option<Tensor>),
    plain: NormOptions,
    normalize: fn(&Tensor, isize, NormOptions) -> Result<Tensor>,
) -> Result<Tensor> {
    let trailing = |factor: &Tensor| {
        let outer = factor.rank().saturating_sub(input.rank() - axis);
        // A factor that the passes took in may widen a last axis of 1.
        let widens = input.shape().last() == Some(&1) && factor.shape().last() > Some(&1);
        factor.view(Dims::from(&factor.shape()[outer..])).ok().filter(|_| !widens)
    };
    let (weight, shift) = (trailing(&scale), bias.as_ref().and_then(trailing));
    if weight.is_some() && shift.is_some() == bias.is_some() {
        return normalize(input, axis as isize, plain.weight(weight.as_ref()).bias(shift.as_ref()));
    }
    let mut result =
        wide(&normalize(input, axis as isize, plain.output(DType::F32))?) * wide(&scale);
    if let Some(bias) = &bias {
        result = result + wide(bias);
    }
    result.cast(plain.output_type(input)).eval()
}
