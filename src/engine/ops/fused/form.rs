//! What the nodes of vkiln's own operators may hold.
//!
//! A later release may put more into a plan. Leaving that out would give wrong results, so it is refused.

use super::{
    ACTIVATION, ADD_NORM, ATTENTION, BLOCKS, Blocks, CACHE_ATTENTION, CACHE_WRITE, CONV, GATED,
    GROUP, INTEGER_MATMUL, MATMUL, MATMUL_NORM, NAN_GUARD, OPSET, PARAMETERS, Q_LINEAR_GEMM,
    RESIDUAL, ROTATE, SCALE, SIBLINGS, gemm,
};
use crate::Result;
use crate::engine::model::{KEEP_F32, Model, Node};
use crate::engine::ops::image::LATE_RESIDUAL;

/// Those of ONNX's `Conv`.
pub(crate) const CONV_ATTRIBUTES: [&str; 6] =
    ["auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"];

pub(super) fn check(node: &Node, _: &Model) -> Result<()> {
    let (needed, most, own): (&[usize], usize, &[&str]) = match &*node.op {
        ATTENTION => (&[0, 1, 2], 6, &["scale", "axis", "flattens", NAN_GUARD, GROUP]),
        BLOCKS => (&[0, 1], 3, &Blocks::ATTRIBUTES),
        INTEGER_MATMUL => (&[0, 1, gemm::SUMS_SCALE], gemm::SUMS_SCALE + 2, &[]),
        Q_LINEAR_GEMM => (&[0, 1, 2, 3, 4, 5, 6, 7], 9, &[]),
        ROTATE => (&[0, 1, 2], 3, &["rotary_dim", "interleaved"]),
        ADD_NORM => (&[0, 1, RESIDUAL], RESIDUAL + 1, &["epsilon", "rms"]),
        MATMUL if node.flag(GATED, false)? => (&[0, 1], RESIDUAL + 1, &["transB", GATED]),
        CACHE_WRITE => (&[0, 1, 2, 3], 4, &["window"]),
        CACHE_ATTENTION => (&[0, 1, 2, 3, 4], 6, &["causal", "scale", "softcap", "window"]),
        CONV => (&[0, 1], RESIDUAL + 1, &CONV_ATTRIBUTES),
        MATMUL_NORM => (&[0, 1, SCALE], SCALE + 2, &["transB", "epsilon"]),
        _ => (&[0, 1], RESIDUAL + 1, &["transB", SIBLINGS]),
    };
    let epilogue: &[&str] = match &*node.op {
        MATMUL | MATMUL_NORM | INTEGER_MATMUL => &[ACTIVATION, PARAMETERS],
        CONV => &[ACTIVATION, PARAMETERS, LATE_RESIDUAL],
        _ => &[],
    };
    check_form(node, (needed, most), &[own, epilogue].concat())
}

/// Checks a node that has the `needed` inputs among at `most` so many, and these `attributes`.
pub(in crate::engine::ops) fn check_form(
    node: &Node,
    (needed, most): (&[usize], usize),
    attributes: &[&str],
) -> Result<()> {
    let is_known = |name: &str| attributes.contains(&name) || name == KEEP_F32;
    let newer =
        |what: String| Err(node.unsupported(format!("{what}, which a later vkiln may know")));
    if node.opset != OPSET {
        return newer(format!("opset {}", node.opset));
    }
    if let Some(name) = node.attributes.keys().find(|name| !is_known(name)) {
        return newer(format!("the attribute {name:?}"));
    }
    if node.inputs.len() > most || node.outputs.len() > 1 {
        return newer(format!("{} inputs and {} outputs", node.inputs.len(), node.outputs.len()));
    }
    if let Some(input) = needed.iter().find(|&&input| node.input(input).is_none()) {
        return Err(node.invalid(format!("input {input} is missing")));
    }
    if node.attributes.contains_key(GATED) && node.input(RESIDUAL).is_some() {
        return newer("a gate and a residual".into());
    }
    gemm::activation(node).map(drop)
}
