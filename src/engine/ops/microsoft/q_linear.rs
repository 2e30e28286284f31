//! The QLinear family: each dequantises its inputs, applies a standard operator and quantises the result.
//! Element-wise ones then take one dispatch, and `QGemm` becomes an integer matmul again.

use super::Input::{self, Any, Floats, Indices, Levels};
use super::patch::Attributes;
use super::{Lowering, Patch};
use crate::engine::model::Attribute::Int;
use crate::engine::model::{Model, Node, ValueId};
use crate::engine::ops::Type;
use crate::{DType, Result};

const UNARY: &[Input] = &[
    Levels("X"),
    Floats("X_scale"),
    Levels("X_zero_point"),
    Floats("Y_scale"),
    Levels("Y_zero_point"),
];
const BINARY: &[Input] = &[
    Levels("A"),
    Floats("A_scale"),
    Levels("A_zero_point"),
    Levels("B"),
    Floats("B_scale"),
    Levels("B_zero_point"),
    Floats("C_scale"),
    Levels("C_zero_point"),
];
const POOL_ATTRIBUTES: [&str; 7] = [
    "auto_pad",
    "ceil_mode",
    "count_include_pad",
    "kernel_shape",
    "pads",
    "strides",
    "channels_last",
];

pub(super) const TABLE: &[Lowering] = &[
    Lowering::new("com.microsoft.QLinearAdd", |p| binary(p, "Add")).inputs(BINARY),
    Lowering::new("com.microsoft.QLinearMul", |p| binary(p, "Mul")).inputs(BINARY),
    Lowering::new("com.microsoft.QLinearSigmoid", |p| unary(p, |x| Ok(p.op("Sigmoid", &[x]))))
        .inputs(UNARY),
    Lowering::new("com.microsoft.QLinearLeakyRelu", |p| {
        unary(p, |x| Ok(p.with("LeakyRelu", &[x], &p.kept(&["alpha"]))))
    })
    .inputs(UNARY)
    .attributes(&["alpha"]),
    Lowering::new("com.microsoft.QLinearSoftmax", softmax)
        .inputs(UNARY)
        .attributes(&["axis", "opset"]),
    Lowering::new("com.microsoft.QLinearReduceMean", mean)
        .inputs(UNARY)
        .attributes(&["axes", "keepdims"]),
    Lowering::new("com.microsoft.QLinearAveragePool", |p| {
        pool(p, "AveragePool", &p.kept(&POOL_ATTRIBUTES[..6]))
    })
    .inputs(UNARY)
    .attributes(&POOL_ATTRIBUTES)
    .limited("More than 3 spatial axes"),
    Lowering::new("com.microsoft.QLinearGlobalAveragePool", |p| pool(p, "GlobalAveragePool", &[]))
        .inputs(UNARY)
        .attributes(&["channels_last"]),
    Lowering::new("com.microsoft.QLinearConcat", concat)
        .inputs(&[Floats("Y_scale"), Levels("Y_zero_point"), Input::Rest("an input")])
        .attributes(&["axis"])
        .types(&[Type::Input(1)]),
    Lowering::new("com.microsoft.QLinearWhere", select)
        .inputs(&[
            Any("condition"),
            Levels("X"),
            Floats("x_scale"),
            Levels("x_zero_point"),
            Levels("Y"),
            Floats("y_scale"),
            Levels("y_zero_point"),
            Floats("z_scale"),
            Levels("z_zero_point"),
        ])
        .types(&[Type::Input(1)]),
    Lowering::new("com.microsoft.QGemm", gemm)
        .inputs(&[
            Levels("A"),
            Floats("a_scale"),
            Levels("a_zero_point"),
            Levels("B"),
            Floats("b_scale"),
            Levels("b_zero_point"),
            Indices("C"),
            Floats("y_scale"),
            Levels("y_zero_point"),
        ])
        .attributes(&["alpha", "transA", "transB"])
        .types(&[Type::Rule(|node, model, _| Ok(type_of(node, model, 8).unwrap_or(DType::F32)))]),
    Lowering::new("com.microsoft.DequantizeLinear", |p| as_standard(p, "DequantizeLinear"))
        .inputs(&[Any("x"), Floats("x_scale"), Any("x_zero_point")])
        .attributes(&["axis"])
        .types(&[Type::Input(1)]),
    Lowering::new("com.microsoft.QuantizeLinear", |p| as_standard(p, "QuantizeLinear"))
        .inputs(&[Floats("x"), Floats("y_scale"), Levels("y_zero_point")])
        .attributes(&["axis"])
        .types(&[Type::Rule(|node, model, _| Ok(type_of(node, model, 2).unwrap_or(DType::U8)))]),
];

fn type_of(node: &Node, model: &Model, input: usize) -> Option<DType> {
    model[node.input(input)?].dtype
}

fn as_standard(p: &Patch, op: &str) -> Result<Vec<ValueId>> {
    Ok(p.nodes::<1>(op, &p.node.inputs, &p.kept(&["axis"])).into())
}

/// The levels at input `first`, by the scale and the zero point that follow them.
fn dequantised(p: &Patch, first: usize, attributes: Attributes) -> Result<ValueId> {
    let (levels, scale, zero) = p.quantised([first, first + 1, first + 2])?;
    Ok(p.nodes::<1>("DequantizeLinear", &[Some(levels), Some(scale), zero], attributes)[0])
}

/// `x` by the scale at this input and the zero point that follows it, or else a 0 like the first input.
fn quantised(p: &Patch, x: ValueId, scale: usize) -> Result<Vec<ValueId>> {
    let zero = match p.node.input(scale + 1) {
        Some(zero) => zero,
        None => p.op("CastLike", &[p.int(0), p.input(0)?]),
    };
    Ok(vec![p.op("QuantizeLinear", &[x, p.input(scale)?, zero])])
}

fn unary(p: &Patch, function: impl FnOnce(ValueId) -> Result<ValueId>) -> Result<Vec<ValueId>> {
    quantised(p, function(dequantised(p, 0, &[])?)?, 3)
}

fn binary(p: &Patch, op: &str) -> Result<Vec<ValueId>> {
    quantised(p, p.op(op, &[dequantised(p, 0, &[])?, dequantised(p, 3, &[])?]), 6)
}

fn softmax(p: &Patch) -> Result<Vec<ValueId>> {
    let axis = [("axis", Int(p.node.int("axis")?.unwrap_or(-1)))];
    unary(p, |x| {
        Ok(match p.count("opset")? {
            13.. => p.with("Softmax", &[x], &axis),
            // It was over that axis and all after it.
            _ => p.op(
                "Reshape",
                &[p.op("Softmax", &[p.with("Flatten", &[x], &axis)]), p.op("Shape", &[x])],
            ),
        })
    })
}

fn mean(p: &Patch) -> Result<Vec<ValueId>> {
    let axes = p.ints(p.node.required("axes", Node::ints)?);
    unary(p, |x| Ok(p.with("ReduceMean", &[x, axes], &p.kept(&["keepdims"]))))
}

fn pool(p: &Patch, op: &str, attributes: Attributes) -> Result<Vec<ValueId>> {
    if !p.switch("channels_last", false)? {
        return unary(p, |x| Ok(p.with(op, &[x], attributes)));
    }
    let of_kernel = p.node.ints("kernel_shape")?.map(|shape| shape.len() + 2);
    let rank = of_kernel.or(p.rank(p.input(0)?)).unwrap_or(4).max(2);
    unary(p, |x| Ok(p.channels_back(p.with(op, &[p.channels_first(x, rank)], attributes), rank)))
}

fn concat(p: &Patch) -> Result<Vec<ValueId>> {
    let parts = (2..p.node.inputs.len().max(3)).step_by(3).map(|first| dequantised(p, first, &[]));
    p.input(1)?;
    quantised(
        p,
        p.concat(&parts.collect::<Result<Vec<_>>>()?, p.node.required("axis", Node::int)?),
        0,
    )
}

fn select(p: &Patch) -> Result<Vec<ValueId>> {
    p.input(8)?;
    quantised(p, p.op("Where", &[p.input(0)?, dequantised(p, 1, &[])?, dequantised(p, 4, &[])?]), 7)
}

fn gemm(p: &Patch) -> Result<Vec<ValueId>> {
    let columns = [("axis", Int((!p.switch("transB", false)?).into()))];
    let (a, b) = (dequantised(p, 0, &[])?, dequantised(p, 3, &columns)?);
    // The bias counts in the steps of the sums.
    let step = p.op(
        "Mul",
        &[
            p.op("Mul", &[p.input(1)?, p.input(4)?]),
            p.number(p.node.float("alpha")?.unwrap_or(1.0))?,
        ],
    );
    let bias =
        p.node.input(6).map(|bias| p.with("DequantizeLinear", &[bias, step], &[("axis", Int(-1))]));
    let [sums] =
        p.nodes("Gemm", &[Some(a), Some(b), bias], &p.kept(&["alpha", "transA", "transB"]));
    if p.both(7, 8)?.is_some() { quantised(p, sums, 7) } else { Ok(vec![sums]) }
}
