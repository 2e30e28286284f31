//! Random numbers, and dropout as inference has it.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use smallvec::smallvec;

use super::cast::{input_type, type_attribute};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::ops::{Operator, Type};
use crate::engine::shapes::rules;
use crate::tensor::DType;
use crate::{Generator, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("Bernoulli", bernoulli).shapes(rules::like_input).types(DRAWN).random(),
    Operator::new("Dropout", dropout)
        .shapes(rules::all_like_input)
        .types(&[Type::Input(0), Type::Rule(mask_type)])
        .limited(TRAINING, check_dropout),
    Operator::new("RandomNormal", normal).shapes(rules::stated).types(DRAWN).random(),
    Operator::new("RandomNormalLike", normal).shapes(rules::like_input).types(DRAWN).random(),
    Operator::new("RandomUniform", uniform).shapes(rules::stated).types(DRAWN).random(),
    Operator::new("RandomUniformLike", uniform).shapes(rules::like_input).types(DRAWN).random(),
];

const TRAINING: &str = "Training mode, unless the ratio is a constant 0";

/// The type that the node names, or else its input's.
const DRAWN: &[Type] = &[Type::Rule(|node, model, _| match type_attribute(node, "dtype")? {
    Some(dtype) => Ok(dtype),
    None => node.input(0).map_or(Ok(DType::F32), |_| input_type(node, model, 0)),
})];

/// The node's generator, and the shape and the type on the device of its result.
fn draw(call: &Call) -> Result<(Arc<Generator>, Vec<usize>, DType)> {
    let node = call.node;
    let (shape, like) = if call.has(0) {
        (call.shape(0)?.to_vec(), call.dtype(0)?)
    } else {
        let sizes = node.required("shape", Node::ints)?.iter().map(|&size| usize::try_from(size));
        let shape = sizes.collect::<Result<_, _>>();
        (shape.map_err(|_| node.invalid("the shape has a negative size"))?, DType::F32)
    };
    let dtype = type_attribute(node, "dtype")?.unwrap_or(like);
    let seed = node.float("seed")?.map(|seed| seed.to_bits().into());
    let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(()));
    Ok((call.run.generator(node, seed)?, shape, dtype))
}

fn normal(call: &Call) -> Result<Outputs> {
    let (generator, shape, dtype) = draw(call)?;
    let mean = call.node.float("mean")?.unwrap_or(0.0);
    let deviation = call.node.float("scale")?.unwrap_or(1.0);
    one(generator.normal_with(shape, mean.into(), deviation.into(), dtype)?)
}

fn uniform(call: &Call) -> Result<Outputs> {
    let (generator, shape, dtype) = draw(call)?;
    let low = call.node.float("low")?.unwrap_or(0.0);
    let high = call.node.float("high")?.unwrap_or(1.0);
    one(match low == high {
        true => Tensor::full_as(call.run.context, shape, low, dtype)?,
        false => generator.uniform_in(shape, low.into()..high.into(), dtype)?,
    })
}

fn bernoulli(call: &Call) -> Result<Outputs> {
    let (generator, shape, dtype) = draw(call)?;
    let chances = call.expr(0)?.cast(DType::F32);
    one(generator.uniform(shape, DType::F32)?.expr().lt(chances).cast(dtype).eval()?)
}

/// Before this opset, the mask has the data's type.
const BOOL_MASKS: u32 = 10;

fn mask_type(node: &Node, model: &Model, _: usize) -> Result<DType> {
    if node.opset < BOOL_MASKS { input_type(node, model, 0) } else { Ok(DType::Bool) }
}

fn check_dropout(node: &Node, model: &Model) -> Result<()> {
    let is_zero = |index| {
        let constant = node.input(index).and_then(|id| model[id].constant.as_ref());
        constant.is_some_and(|array| array.single() == Some(0.0))
    };
    match node.input(2).is_none() || is_zero(2) || is_zero(1) {
        true => Ok(()),
        false => Err(node.unsupported(TRAINING)),
    }
}

fn dropout(call: &Call) -> Result<Outputs> {
    let mut outputs: Outputs = smallvec![call.value(0)?.clone()];
    if call.wants(1) {
        let dtype = if call.node.opset < BOOL_MASKS { call.dtype(0)? } else { DType::Bool };
        let kept = Tensor::full_as(call.run.context, [], 1, dtype)?;
        outputs.push(kept.broadcast_to(call.shape(0)?)?.into());
    }
    Ok(outputs)
}
