//! Moves a bias, a residual, an activation and a layer norm, in that order, into the matmul or
//! convolution that they follow.

use super::rewrite::{Rewriter, either_order, new_node};
use crate::engine::model::{Attribute, Node, ValueId};
use crate::engine::ops::fused::{
    ACTIVATION, BIAS, CONV, CONV_ATTRIBUTES, INTEGER_MATMUL, MATMUL, MATMUL_NORM, OPSET,
    PARAMETERS, RESIDUAL,
};

pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    if node.op == "Add" {
        return either_order(node, "Add", |gemm, addend| {
            let mut fused =
                fusable(rewriter, gemm).filter(|fused| fused.input(RESIDUAL).is_none())?;
            let is_bias = fused.op != CONV
                && fused.input(BIAS).is_none()
                && rewriter.vector(addend).is_some();
            fused.inputs[if is_bias { BIAS } else { RESIDUAL }] = Some(addend);
            Some(fused)
        });
    }
    if node.op == "LayerNormalization" {
        return with_norm(rewriter, node);
    }
    let (name, parameters) = activation(rewriter, node)?;
    let mut fused = fusable(rewriter, node.input(0)?)?;
    fused.attributes.insert(ACTIVATION.into(), Attribute::Text(name.into()));
    fused.attributes.insert(PARAMETERS.into(), Attribute::Floats(parameters));
    Some(fused)
}

fn with_norm(rewriter: &Rewriter, norm: &Node) -> Option<Node> {
    let (input, factors) = (norm.input(0)?, &norm.inputs[1..]);
    let simple = super::layer_norm::is_last(rewriter, input, norm.int("axis").ok()?.unwrap_or(-1))
        && matches!(factors, [Some(_)] | [Some(_), _])
        && factors.iter().flatten().all(|&factor| rewriter.vector(factor).is_some());
    let activated =
        || rewriter.single_use_producer(input).filter(|node| node.op == MATMUL).cloned();
    let gemm = fusable(rewriter, input).or_else(activated);
    let mut fused = gemm.filter(|gemm| simple && gemm.op == MATMUL)?;
    let epsilon = norm.attributes.get("epsilon").cloned();
    fused.attributes.extend(epsilon.map(|epsilon| ("epsilon".into(), epsilon)));
    fused.inputs.extend(factors);
    Some(Node { op: MATMUL_NORM.into(), ..fused })
}

/// What computes `value`, as a fused node that has no activation yet.
fn fusable(rewriter: &Rewriter, value: ValueId) -> Option<Node> {
    let node = rewriter.single_use_producer(value).filter(|_| rewriter.is_float(value))?;
    let mut fused = match (&*node.op, node.inputs.len()) {
        (MATMUL | INTEGER_MATMUL | CONV, _) if !node.attributes.contains_key(ACTIVATION) => {
            node.clone()
        }
        ("MatMul", 2) => new_node(MATMUL, OPSET, &node.inputs, []),
        ("Conv", 2 | 3) => {
            let mut conv = Node { op: CONV.into(), opset: OPSET, ..node.clone() };
            conv.attributes.retain(|name, _| CONV_ATTRIBUTES.contains(&name.as_str()));
            conv
        }
        ("Gemm", 2 | 3) => {
            let is_one = |name| node.float(name).is_ok_and(|factor| factor.unwrap_or(1.0) == 1.0);
            let plain = is_one("alpha") && is_one("beta") && !node.flag("transA", false).ok()?;
            let transposes = Attribute::Int(node.flag("transB", false).ok()?.into());
            plain.then(|| new_node(MATMUL, OPSET, &node.inputs, [("transB", transposes)]))?
        }
        _ => return None,
    };
    fused.inputs.resize(fused.inputs.len().max(RESIDUAL + 1), None);
    Some(fused)
}

pub(super) fn activation(rewriter: &Rewriter, node: &Node) -> Option<(&'static str, Vec<f32>)> {
    let bound = |input, attribute, default| match node.input(input) {
        Some(id) => rewriter.scalar(id).map(|bound| bound as f32),
        None => Some(node.float(attribute).ok()?.unwrap_or(default)),
    };
    Some(match &*node.op {
        "Relu" => ("relu", vec![]),
        "Sigmoid" => ("sigmoid", vec![]),
        "Swish" if node.float("alpha").ok()?.unwrap_or(1.0) == 1.0 => ("silu", vec![]),
        "Tanh" => ("tanh", vec![]),
        "HardSwish" => ("hard_swish", vec![]),
        "LeakyRelu" => ("leaky_relu", vec![node.float("alpha").ok()?.unwrap_or(0.01)]),
        "Clip" => {
            ("clamp", vec![bound(1, "min", f32::NEG_INFINITY)?, bound(2, "max", f32::INFINITY)?])
        }
        "Gelu" => match node.text("approximate").ok()? {
            None | Some("none") => ("gelu", vec![]),
            Some("tanh") => ("gelu_tanh", vec![]),
            Some(_) => return None,
        },
        _ => return None,
    })
}
