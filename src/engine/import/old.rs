//! Models from before the first opset that the operators implement. Most operators had their
//! present meaning even then.

use crate::Result;
use crate::engine::model::Node;
use crate::engine::ops::FIRST_OPSET;

/// The opset since which an operator's inputs and attributes mean what they do in the first.
fn unchanged_since(op: &str) -> u32 {
    match op {
        // They broadcast along an `axis`.
        "Add" | "Sub" | "Mul" | "Div" | "Pow" | "And" | "Or" | "Xor" | "Equal" | "Greater"
        | "Less" | "Gemm" | "PRelu" => 7,
        "BatchNormalization" | "Dropout" | "GRU" | "LSTM" | "RNN" | "Upsample" => 7,
        "Cast" | "Selu" | "Tile" => 6,
        "Reshape" => 5,
        "Concat" => 4,
        "GlobalLpPool" | "LpPool" | "Pad" | "Split" => 2,
        _ => 0,
    }
}

/// Refuses a node whose operator meant something else in its opset.
pub(super) fn check(node: &Node) -> Result<()> {
    if node.opset >= unchanged_since(&node.op) {
        return Ok(());
    }
    let advice = "onnx.version_converter updates such models";
    Err(node.unsupported(format!("its form from before opset {FIRST_OPSET}; {advice}")))
}
