//! Layers of dynamically quantised models: 8-bit weights, and results in floats.

use super::Input::{Floats, Indices, Levels};
use super::{Lowering, Patch, attention};
use crate::Result;
use crate::engine::model::Attribute::Int;
use crate::engine::model::ValueId;
use crate::engine::ops::Type;

const LSTM_ATTRIBUTES: [&str; 7] = [
    "activation_alpha",
    "activation_beta",
    "activations",
    "clip",
    "direction",
    "hidden_size",
    "input_forget",
];

pub(super) const TABLE: &[Lowering] = &[
    Lowering::new("com.microsoft.DynamicQuantizeMatMul", quantising_matmul).inputs(&[
        Floats("A"),
        Levels("B"),
        Floats("b_scale"),
        Levels("b_zero_point"),
        Floats("bias"),
    ]),
    Lowering::new("com.microsoft.MatMulIntegerToFloat", |p| {
        Ok(vec![projection(p, [0, 2, 4], [1, 3, 5], 6)?])
    })
    .inputs(&[
        Levels("A"),
        Levels("B"),
        Floats("a_scale"),
        Floats("b_scale"),
        Levels("a_zero_point"),
        Levels("b_zero_point"),
        Floats("bias"),
    ])
    .types(&[Type::Input(2)]),
    Lowering::new("com.microsoft.QAttention", |p| {
        attention::after_projection(p, || projection(p, [0, 3, 6], [1, 4, 7], 2), [5, 9], 8)
    })
    .inputs(&[
        Levels("input"),
        Levels("weight"),
        Floats("bias"),
        Floats("input_scale"),
        Floats("weight_scale"),
        Indices("mask_index"),
        Levels("input_zero_point"),
        Levels("weight_zero_point"),
        Floats("past"),
    ])
    .attributes(&[
        "do_rotary",
        "mask_filter_value",
        "num_heads",
        "past_present_share_buffer",
        "scale",
        "unidirectional",
    ])
    .types(&[Type::Input(3)])
    .limited("`do_rotary`; `past_present_share_buffer`; a mask of 4 axes"),
    Lowering::new("com.microsoft.DynamicQuantizeLSTM", lstm)
        .inputs(&[
            Floats("X"),
            Levels("W"),
            Levels("R"),
            Floats("B"),
            Indices("sequence_lens"),
            Floats("initial_h"),
            Floats("initial_c"),
            Floats("P"),
            Floats("W_scale"),
            Levels("W_zero_point"),
            Floats("R_scale"),
            Levels("R_zero_point"),
        ])
        .attributes(&LSTM_ATTRIBUTES),
];

/// Levels, their scale and their zero point.
pub(super) type Quantised = (ValueId, ValueId, Option<ValueId>);

impl Patch<'_> {
    /// The inputs with these numbers.
    pub(super) fn quantised(&self, [levels, scale, zero]: [usize; 3]) -> Result<Quantised> {
        Ok((self.input(levels)?, self.input(scale)?, self.node.input(zero)))
    }

    pub(super) fn to_f32(&self, x: ValueId) -> ValueId {
        self.with("Cast", &[x], &[("to", Int(1))])
    }
}

/// `a · b + bias`, in the type of `b`'s scale.
fn matmul(p: &Patch, a: Quantised, b: Quantised, bias: usize) -> ValueId {
    let [sums] = p.nodes("MatMulInteger", &[Some(a.0), Some(b.0), a.2, b.2], &[]);
    let scaled = p.op("Mul", &[p.to_f32(sums), p.op("Mul", &[p.to_f32(a.1), p.to_f32(b.1)])]);
    p.plus(p.op("CastLike", &[scaled, b.1]), p.node.input(bias))
}

fn projection(p: &Patch, a: [usize; 3], b: [usize; 3], bias: usize) -> Result<ValueId> {
    Ok(matmul(p, p.quantised(a)?, p.quantised(b)?, bias))
}

fn quantising_matmul(p: &Patch) -> Result<Vec<ValueId>> {
    let [levels, scale, zero] = p.nodes("DynamicQuantizeLinear", &[Some(p.input(0)?)], &[]);
    Ok(vec![matmul(p, (levels, scale, Some(zero)), p.quantised([1, 2, 3])?, 4)])
}

/// ONNX's LSTM on the dequantised weights. Unlike ONNX Runtime, it does not round the input and the state.
fn lstm(p: &Patch) -> Result<Vec<ValueId>> {
    let directions = if p.node.text("direction")? == Some("bidirectional") { 2 } else { 1 };
    // They are `[directions, inputs, 4 · hidden]`, with a scale for each direction or also for each column.
    let weights = |inputs: [usize; 3]| -> Result<ValueId> {
        let (levels, scale, _) = p.quantised(inputs)?;
        let [scale, zero] =
            [scale, p.to_f32(p.input(inputs[2])?)].map(|x| p.reshape(x, &[directions, 1, -1]));
        Ok(p.transpose(p.op("Mul", &[p.op("Sub", &[p.to_f32(levels), zero]), scale]), &[0, 2, 1]))
    };
    let mut inputs =
        vec![Some(p.input(0)?), Some(weights([1, 8, 9])?), Some(weights([2, 10, 11])?)];
    inputs.extend((3..8).map(|input| p.node.input(input)));
    Ok(p.nodes::<3>("LSTM", &inputs, &p.kept(&LSTM_ATTRIBUTES)).into())
}
