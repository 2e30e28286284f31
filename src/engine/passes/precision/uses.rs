//! What each operator does with its floats, as far as their precision is concerned.
//!
//! An operator that is not named here reads and writes `f32`, which is always right.

use crate::engine::model::Node;
use crate::engine::ops::fused::{
    ADD_NORM, ATTENTION, CACHE_ATTENTION, CACHE_WRITE, CONV, MATMUL, MATMUL_NORM, ROTATE,
};
use crate::engine::ops::image::{GROUP_NORM, SQUEEZE_EXCITE, UNFOLD_ROWS};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Use {
    /// Matmul or convolution: 16-bit operands, `f32` sums, and a result of either type.
    Matmul,
    /// 16-bit operands, and a result that is a weighted mean of one of them.
    Attention,
    /// Reads either type, computes in `f32`, and writes either type.
    Norm,
    /// The same for one step of a chain, whose values stay in `f32` registers.
    Elementwise,
    /// The result has all elements of the data, in their own type.
    Rearranges,
    /// The result has some of them.
    Selects,
    /// The result lies between the data's extremes, and is rounded to its type.
    Averages,
    /// Reads only a shape.
    Measures,
    /// Runs subgraphs.
    Controls,
    Other,
}

impl Use {
    pub fn of(node: &Node) -> Self {
        let has = |name| node.attributes.contains_key(name);
        match &*node.op {
            "MatMul" | "Gemm" | "Conv" | "ConvTranspose" | MATMUL | MATMUL_NORM | CONV => {
                Self::Matmul
            }
            "Einsum" if node.inputs.len() == 2 => Self::Matmul,
            // Its fourth output is the scores.
            "Attention" if node.output(3).is_none() => Self::Attention,
            ATTENTION | CACHE_ATTENTION => Self::Attention,
            CACHE_WRITE => Self::Rearranges,
            "LayerNormalization"
            | "RMSNormalization"
            | "GroupNormalization"
            | "InstanceNormalization"
            | "BatchNormalization"
            | "Softmax" => Self::Norm,
            "RotaryEmbedding" | ROTATE | ADD_NORM => Self::Norm,
            GROUP_NORM | SQUEEZE_EXCITE | UNFOLD_ROWS => Self::Norm,
            "Pad" if has("value") && node.float("value").ok() != Some(Some(0.0)) => Self::Other,
            "Identity" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Transpose"
            | "Expand" | "Tile" | "Concat" | "Pad" | "DepthToSpace" | "SpaceToDepth" => {
                Self::Rearranges
            }
            "Slice" | "Split" | "Gather" | "GatherElements" | "GatherND" | "Trilu" | "MaxPool"
            | "GlobalMaxPool" | "ReduceMax" | "ReduceMin" => Self::Selects,
            "Resize"
                if node.float("extrapolation_value").is_ok_and(|x| x.is_some_and(|x| x != 0.0)) =>
            {
                Self::Other
            }
            // A cubic overshoots.
            "Resize" if node.text("mode").ok() == Some(Some("cubic")) => Self::Other,
            "AveragePool" | "GlobalAveragePool" | "ReduceMean" | "Resize" | "Upsample" => {
                Self::Averages
            }
            "Shape" | "Size" => Self::Measures,
            _ if node.subgraphs().next().is_some() => Self::Controls,
            _ if node.schedule.operator.is_some_and(|op| op.elementwise) => Self::Elementwise,
            _ => Self::Other,
        }
    }

    pub fn multiplies(self) -> bool {
        matches!(self, Self::Matmul | Self::Attention)
    }

    pub fn moves(self) -> bool {
        matches!(self, Self::Rearranges | Self::Selects | Self::Averages)
    }
}

/// Whether matrix units multiply this input of a node that [multiplies](Use::multiplies).
pub(super) fn is_operand(node: &Node, input: usize) -> bool {
    match &*node.op {
        ATTENTION | CACHE_ATTENTION => input < 3,
        // With the KV cache.
        "Attention" => matches!(input, 0..=2 | 4 | 5),
        _ => input < 2,
    }
}

/// Whether a node that [moves](Use::moves) elements takes them from this input.
pub(super) fn is_data(node: &Node, input: usize) -> bool {
    input == 0
        || node.op == "Concat"
        || (node.op == "Pad" && input == 2)
        || (node.op == CACHE_WRITE && input == 1)
}

/// Whether this input decides a shape or a branch.
pub(super) fn decides_shape(node: &Node, input: usize) -> bool {
    match &*node.op {
        "Range" | "ConstantOfShape" | "NonZero" | "Unique" | "If" => true,
        "TopK" | "OneHot" | "Compress" => input == 1,
        "Loop" => input < 2,
        "Gather" | "GatherElements" | "GatherND" => false,
        _ => Use::of(node).moves() && !is_data(node, input),
    }
}

/// Whether the node's result comes from comparing floats, so that in a near tie either answer is
/// right.
pub(super) fn compares(node: &Node) -> bool {
    matches!(
        &*node.op,
        "Equal"
            | "Greater"
            | "GreaterOrEqual"
            | "Less"
            | "LessOrEqual"
            | "ArgMax"
            | "ArgMin"
            | "TopK"
            | "Hardmax"
            | "NonMaxSuppression"
    )
}

/// Whether the node's result lies within ±1, whatever its input.
pub(super) fn is_bounded(node: &Node) -> bool {
    matches!(
        &*node.op,
        "Sigmoid"
            | "HardSigmoid"
            | "Tanh"
            | "Erf"
            | "Sin"
            | "Cos"
            | "Softsign"
            | "Sign"
            | "Softmax"
    )
}

/// Whether the node's result has a scale of its own, and not its input's.
pub(super) fn normalises(node: &Node) -> bool {
    node.op == MATMUL_NORM || node.op.ends_with("Normalization")
}
