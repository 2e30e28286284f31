//! Matmuls and convolutions, with the transposes, scales and activations that are folded into them.

use super::Input::Floats;
use super::{Lowering, Patch};
use crate::Result;
use crate::engine::model::Attribute::{Float, Text};
use crate::engine::model::ValueId;
use crate::engine::ops::fused::CONV_ATTRIBUTES;

const ACTIVATION: &str = "activation";
const GEMM_ATTRIBUTES: [&str; 4] = ["alpha", "beta", "transA", "transB"];
const GEMM_PARAMETERS: [(&str, &str); 3] =
    [("activation_alpha", "alpha"), ("activation_beta", "beta"), ("activation_gamma", "gamma")];

pub(super) const TABLE: &[Lowering] = &[
    Lowering::new("com.microsoft.FusedMatMul", matmul)
        .inputs(&[Floats("A"), Floats("B")])
        .attributes(&["alpha", "transA", "transB", "transBatchA", "transBatchB"]),
    Lowering::new("com.microsoft.TransposeMatMul", matmul)
        .inputs(&[Floats("A"), Floats("B")])
        .attributes(&["alpha", "transA", "transB"]),
    Lowering::new("com.microsoft.FusedGemm", gemm)
        .inputs(&[Floats("A"), Floats("B"), Floats("C")])
        .attributes(&[
            "alpha",
            "beta",
            "transA",
            "transB",
            ACTIVATION,
            "activation_alpha",
            "activation_beta",
            "activation_gamma",
        ])
        .limited("The activations ScaledTanh and ParametricSoftplus"),
    Lowering::new("com.microsoft.FusedConv", conv)
        .inputs(&[Floats("X"), Floats("W"), Floats("B"), Floats("Z")])
        .attributes(&[
            "auto_pad",
            "dilations",
            "group",
            "kernel_shape",
            "pads",
            "strides",
            ACTIVATION,
            "activation_params",
        ])
        .limited("More than 3 spatial axes"),
    Lowering::new("com.microsoft.NhwcConv", nhwc_conv)
        .inputs(&[Floats("X"), Floats("W"), Floats("B")])
        .attributes(&CONV_ATTRIBUTES)
        .limited("More than 3 spatial axes"),
];

fn matmul(p: &Patch) -> Result<Vec<ValueId>> {
    let (a, b) =
        (operand(p, 0, ["transA", "transBatchA"])?, operand(p, 1, ["transB", "transBatchB"])?);
    let result = p.op("MatMul", &[a, b]);
    Ok(vec![match p.node.float("alpha")?.filter(|&alpha| alpha != 1.0) {
        Some(alpha) => p.op("Mul", &[result, p.number(alpha)?]),
        None => result,
    }])
}

/// `transBatch` moves the first axis behind the batch axes, and `trans` then swaps the last two.
fn operand(p: &Patch, input: usize, [trans, trans_batch]: [&str; 2]) -> Result<ValueId> {
    let (x, swaps, moves) =
        (p.input(input)?, p.switch(trans, false)?, p.switch(trans_batch, false)?);
    let equation = match (moves, swaps) {
        (false, false) => return Ok(x),
        (false, true) => "...ij->...ji",
        (true, false) => "i...j->...ij",
        (true, true) => "i...j->...ji",
    };
    let einsum = || p.with("Einsum", &[x], &[("equation", Text(equation.into()))]);
    Ok(match p.rank(x) {
        Some(rank) if moves && rank < 3 => {
            return Err(p
                .node
                .invalid(format!("{trans_batch} needs 3 axes, and there are {rank}")));
        }
        Some(rank @ 2..) => {
            let mut order = Vec::from_iter(0..rank as i64);
            order[..rank - 1].rotate_left(moves.into());
            order[rank - 2..].rotate_left(swaps.into());
            p.transpose(x, &order)
        }
        // A vector is its own transpose.
        _ if !moves => p.by_rank((x, 1), || x, einsum),
        _ => einsum(),
    })
}

fn gemm(p: &Patch) -> Result<Vec<ValueId>> {
    let inputs = [Some(p.input(0)?), Some(p.input(1)?), p.node.input(2)];
    let [sums] = p.nodes("Gemm", &inputs, &p.kept(&GEMM_ATTRIBUTES));
    let activation = p.node.text(ACTIVATION)?.unwrap_or("Identity");
    let known: &[_] = match activation {
        "Identity" | "Relu" | "Sigmoid" | "Tanh" | "Softplus" | "Softsign" | "HardSwish" => &[],
        "LeakyRelu" | "Elu" | "Celu" | "ThresholdedRelu" => &["alpha"],
        "HardSigmoid" => &["alpha", "beta"],
        "Selu" => &["alpha", "gamma"],
        other => return Err(p.node.unsupported(format!("the activation {other:?}"))),
    };
    let mut parameters = Vec::new();
    for (name, standard) in GEMM_PARAMETERS {
        let Some(value) = p.node.float(name)? else { continue };
        if !known.contains(&standard) {
            return Err(p.node.invalid(format!("{activation} has no {name}")));
        }
        parameters.push((standard, Float(value)));
    }
    Ok(vec![p.with(activation, &[sums], &parameters)])
}

fn convolve(p: &Patch, x: ValueId, weights: ValueId) -> ValueId {
    p.nodes::<1>("Conv", &[Some(x), Some(weights), p.node.input(2)], &p.kept(&CONV_ATTRIBUTES))[0]
}

fn conv(p: &Patch) -> Result<Vec<ValueId>> {
    let sums = p.plus(convolve(p, p.input(0)?, p.input(1)?), p.node.input(3));
    let parameters = p.node.floats("activation_params")?.unwrap_or_default();
    Ok(vec![match (p.node.text(ACTIVATION)?, parameters) {
        (None, []) => sums,
        (Some(op @ ("Relu" | "Sigmoid" | "Tanh" | "HardSwish")), []) => p.op(op, &[sums]),
        (Some(op @ "LeakyRelu"), &[alpha]) => p.with(op, &[sums], &[("alpha", Float(alpha))]),
        (Some(op @ "HardSigmoid"), &[alpha, beta]) => {
            p.with(op, &[sums], &[("alpha", Float(alpha)), ("beta", Float(beta))])
        }
        (Some(op @ "Clip"), &[low, high]) => p.op(op, &[sums, p.number(low)?, p.number(high)?]),
        (name, _) => {
            let (name, count) = (name.unwrap_or_default(), parameters.len());
            return Err(p
                .node
                .unsupported(format!("the activation {name:?} with {count} parameters")));
        }
    }])
}

/// Its weights are channels-last too. The transposes are views, and leave the layout that the
/// kernels like best.
fn nhwc_conv(p: &Patch) -> Result<Vec<ValueId>> {
    let (x, weights) = (p.input(0)?, p.input(1)?);
    let of_kernel = p.node.ints("kernel_shape")?.map(|shape| shape.len() + 2);
    let rank = of_kernel.or(p.rank(weights)).or(p.rank(x)).unwrap_or(4);
    if !(3..=5).contains(&rank) {
        return Err(p.node.unsupported(format!("weights of {rank} axes")));
    }
    let result = convolve(p, p.channels_first(x, rank), p.channels_first(weights, rank));
    Ok(vec![p.channels_back(result, rank)])
}
