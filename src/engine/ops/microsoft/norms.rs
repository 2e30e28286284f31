//! The norms, with the residuals and embeddings that are summed before them.

use super::Input::{Floats, Indices};
use super::{Lowering, Patch};
use crate::Result;
use crate::engine::model::Attribute::{self, Float, Int};
use crate::engine::model::{Node, ValueId};
use crate::engine::ops::Type;
use crate::tensor::DType;

/// The default of the operators that were made for BERT.
const BERT_EPSILON: f32 = 1e-12;
const STANDARD_EPSILON: f32 = 1e-5;
const WITH_SUM: &[Type] =
    &[Type::Input(0), Type::Is(DType::F32), Type::Is(DType::F32), Type::Input(0)];
const GROUP_ATTRIBUTES: &[&str] = &["activation", "channels_last", "epsilon", "groups"];

pub(super) const TABLE: &[Lowering] = &[
    Lowering::new("SimplifiedLayerNormalization", simplified)
        .inputs(&[Floats("X"), Floats("scale")])
        .attributes(&["axis", "epsilon", "stash_type"])
        .types(&[Type::Input(1), Type::Is(DType::F32)])
        .limited("The output `inv_std_var`; a `stash_type` other than `f32`"),
    Lowering::new("com.microsoft.SkipLayerNormalization", skip)
        .inputs(&[Floats("input"), Floats("skip"), Floats("gamma"), Floats("beta"), Floats("bias")])
        .attributes(&["epsilon"])
        .types(WITH_SUM),
    Lowering::new("com.microsoft.SkipSimplifiedLayerNormalization", skip_simplified)
        .inputs(&[Floats("input"), Floats("skip"), Floats("gamma"), Floats("bias")])
        .attributes(&["epsilon"])
        .types(WITH_SUM)
        .limited("The outputs `mean` and `inv_std_var`"),
    Lowering::new("com.microsoft.EmbedLayerNormalization", embed)
        .inputs(&[
            Indices("input_ids"),
            Indices("segment_ids"),
            Floats("word_embedding"),
            Floats("position_embedding"),
            Floats("segment_embedding"),
            Floats("gamma"),
            Floats("beta"),
            Indices("mask"),
            Indices("position_ids"),
        ])
        .attributes(&["epsilon", "mask_index_type"])
        .types(&[Type::Input(2), Type::Is(DType::I32), Type::Input(2)]),
    Lowering::new("com.microsoft.GroupNorm", |p| Ok(vec![group(p, p.input(0)?)?]))
        .inputs(&[Floats("X"), Floats("gamma"), Floats("beta")])
        .attributes(GROUP_ATTRIBUTES),
    Lowering::new("com.microsoft.SkipGroupNorm", skip_group)
        .inputs(&[Floats("X"), Floats("gamma"), Floats("beta"), Floats("skip"), Floats("bias")])
        .attributes(GROUP_ATTRIBUTES)
        .limited("`channels_last` = 0"),
];

/// The attribute `name`, as a standard norm's `epsilon`.
pub(super) fn epsilon(p: &Patch, name: &str, default: f32) -> Result<(&'static str, Attribute)> {
    match p.node.float(name)?.unwrap_or(default) {
        value if value >= 0.0 && value.is_finite() => Ok(("epsilon", Float(value))),
        other => Err(p.node.invalid(format!("{name} cannot be {other}"))),
    }
}

fn simplified(p: &Patch) -> Result<Vec<ValueId>> {
    p.only("stash_type", &[1])?;
    let axis = ("axis", Int(p.node.int("axis")?.unwrap_or(-1)));
    let attributes = [axis, epsilon(p, "epsilon", STANDARD_EPSILON)?];
    Ok(vec![p.with("RMSNormalization", &[p.input(0)?, p.input(1)?], &attributes)])
}

/// The bias comes first, as in the epilogue of the matmul that it was taken from.
fn residual_sum(p: &Patch, bias: usize) -> Result<ValueId> {
    Ok(p.op("Add", &[p.plus(p.input(0)?, p.node.input(bias)), p.input(1)?]))
}

fn skip(p: &Patch) -> Result<Vec<ValueId>> {
    let (sum, attributes) = (residual_sum(p, 4)?, [epsilon(p, "epsilon", BERT_EPSILON)?]);
    let inputs = [Some(sum), Some(p.input(2)?), p.node.input(3)];
    // A norm that gives its statistics is neither as fast nor fused.
    let [y, mean, inverse] = match p.wants(1) || p.wants(2) {
        true => p.nodes("LayerNormalization", &inputs, &attributes),
        false => [p.nodes::<1>("LayerNormalization", &inputs, &attributes)[0]; 3],
    };
    Ok(vec![y, mean, inverse, sum])
}

fn skip_simplified(p: &Patch) -> Result<Vec<ValueId>> {
    if p.wants(1) || p.wants(2) {
        return Err(p.node.unsupported("the outputs mean and inv_std_var"));
    }
    let (sum, attributes) = (residual_sum(p, 3)?, [epsilon(p, "epsilon", BERT_EPSILON)?]);
    let y = p.with("RMSNormalization", &[sum, p.input(2)?], &attributes);
    Ok(vec![y, y, y, sum])
}

fn embed(p: &Patch) -> Result<Vec<ValueId>> {
    // It only says whether there is a second output.
    p.only("mask_index_type", &[0, 1])?;
    let ids = p.input(0)?;
    let positions = p.node.input(8).unwrap_or_else(|| p.indices(p.dim(ids, 1)));
    let rows = |table, ids| p.op("Gather", &[table, ids]);
    let sum = p.op("Add", &[rows(p.input(2)?, ids), rows(p.input(3)?, positions)]);
    let sum = p.plus(sum, p.both(4, 1)?.map(|[table, segments]| rows(table, segments)));
    let attributes = [epsilon(p, "epsilon", BERT_EPSILON)?];
    let y = p.with("LayerNormalization", &[sum, p.input(5)?, p.input(6)?], &attributes);
    let lengths = match p.node.input(7) {
        Some(mask) => {
            let ones = p.to_i64(p.op("Equal", &[p.to_i64(mask), p.int(1)]));
            p.with("ReduceSum", &[ones, p.ints(&[1])], &[("keepdims", Int(0))])
        }
        None => p.op("Expand", &[p.int(0), p.dim(ids, 0)]),
    };
    Ok(vec![y, p.with("Cast", &[lengths], &[("to", Int(6))]), sum])
}

fn group(p: &Patch, x: ValueId) -> Result<ValueId> {
    p.node.required("activation", Node::int)?;
    let (channels_last, silu) = (p.switch("channels_last", true)?, p.switch("activation", false)?);
    let x = if channels_last { p.transpose(x, &[0, 3, 1, 2]) } else { x };
    let attributes =
        [("num_groups", Int(p.count("groups")?)), epsilon(p, "epsilon", STANDARD_EPSILON)?];
    let y = p.with("GroupNormalization", &[x, p.input(1)?, p.input(2)?], &attributes);
    let y = if silu { p.op("Swish", &[y]) } else { y };
    Ok(if channels_last { p.transpose(y, &[0, 2, 3, 1]) } else { y })
}

fn skip_group(p: &Patch) -> Result<Vec<ValueId>> {
    p.only("channels_last", &[1])?;
    let skip = p.input(3)?;
    let skip = p.by_rank((skip, 2), || p.unsqueeze(skip, &[1, 2]), || skip);
    let sum = p.op("Add", &[p.plus(p.input(0)?, p.node.input(4)), skip]);
    Ok(vec![group(p, sum)?, sum])
}
