//! The GELUs, with the biases that ONNX Runtime folds into them.

use super::Input::Floats;
use super::{Lowering, Patch};
use crate::Result;
use crate::engine::model::Attribute::{Float, Text};
use crate::engine::model::ValueId;

pub(super) const TABLE: &[Lowering] = &[
    Lowering::new("com.microsoft.Gelu", |p| Ok(vec![p.op("Gelu", &[p.input(0)?])]))
        .inputs(&[Floats("X")]),
    Lowering::new("com.microsoft.BiasGelu", |p| Ok(vec![p.op("Gelu", &[biased(p)?])]))
        .inputs(&[Floats("A"), Floats("B")]),
    Lowering::new("com.microsoft.FastGelu", |p| Ok(vec![fast_gelu(p, p.input(0)?, 1)]))
        .inputs(&[Floats("X"), Floats("bias")]),
    Lowering::new("com.microsoft.GemmFastGelu", gemm_fast_gelu).inputs(&[
        Floats("X"),
        Floats("W"),
        Floats("bias"),
    ]),
    Lowering::new("com.microsoft.QuickGelu", quick_gelu)
        .inputs(&[Floats("X")])
        .attributes(&["alpha"]),
    Lowering::new("com.microsoft.BiasSplitGelu", bias_split_gelu)
        .inputs(&[Floats("X"), Floats("bias")]),
    Lowering::new("com.microsoft.BiasAdd", |p| Ok(vec![p.op("Add", &[biased(p)?, p.input(2)?])]))
        .inputs(&[Floats("X"), Floats("bias"), Floats("skip")]),
];

fn biased(p: &Patch) -> Result<ValueId> {
    Ok(p.op("Add", &[p.input(0)?, p.input(1)?]))
}

/// `bias` is the number of an optional input.
fn fast_gelu(p: &Patch, x: ValueId, bias: usize) -> ValueId {
    p.with("Gelu", &[p.plus(x, p.node.input(bias))], &[("approximate", Text("tanh".into()))])
}

fn gemm_fast_gelu(p: &Patch) -> Result<Vec<ValueId>> {
    Ok(vec![fast_gelu(p, p.op("MatMul", &[p.input(0)?, p.input(1)?]), 2)])
}

fn quick_gelu(p: &Patch) -> Result<Vec<ValueId>> {
    let alpha = p.node.float("alpha")?.unwrap_or(1.702);
    Ok(vec![p.with("Swish", &[p.input(0)?], &[("alpha", Float(alpha))])])
}

/// GEGLU: the second half of the last axis gates the first.
fn bias_split_gelu(p: &Patch) -> Result<Vec<ValueId>> {
    let [value, gate] = p.split_evenly(biased(p)?);
    Ok(vec![p.op("Mul", &[value, p.op("Gelu", &[gate])])])
}
