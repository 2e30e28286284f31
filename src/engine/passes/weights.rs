//! Chooses how the weights are stored.

use crate::engine::model::Model;
use crate::engine::ops::fused::{CONV, INTEGER_MATMUL, MATMUL, MATMUL_NORM, Q_LINEAR_GEMM};
use crate::ops::CHANNEL_RUN;
use crate::{Result, Tensor};

/// Stores the filters of convolutions for channels-last kernels. The activations follow their
/// filters, and keep that order from layer to layer.
pub(super) fn lay_out(model: &mut Model) {
    let mut filters = Vec::new();
    model.graph.for_each_node(&mut |node| {
        filters.extend(node.input(1).filter(|_| node.op == "Conv" || node.op == CONV));
    });
    for id in filters {
        let value = &mut model.values[id.index()];
        value.channels_last = value.constant.as_ref().is_some_and(|array| array.shape().len() >= 3);
    }
}

/// Filters that were marked so, in the order in which their kernel reads them.
pub(crate) fn arranged_filters(filters: &Tensor) -> Result<Tensor> {
    if filters.shape()[1] >= CHANNEL_RUN {
        return filters.channels_last();
    }
    // The depthwise and direct kernels take these, as `[taps.., channels, filters]`.
    let rank = filters.rank();
    let stored = filters.with_axes(&Vec::from_iter((2..rank).chain([1, 0]))).contiguous()?;
    Ok(stored.with_axes(&Vec::from_iter([rank - 1, rank - 2].into_iter().chain(0..rank - 2))))
}

/// What a model reads a value as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Unread,
    /// Only as the right side of matmuls, so that it can be packed for them.
    RightSide {
        transposed: bool,
    },
    /// Only as the filters of transposed convolutions with one group.
    TransposedFilters,
    /// Only as the weights of integer matmuls, or of integer convolutions.
    IntegerRightSide,
    IntegerFilters,
    Other,
}

/// By value.
pub(crate) fn roles(model: &Model) -> Vec<Role> {
    let mut roles = vec![Role::Unread; model.values.len()];
    model.graph.outputs.iter().for_each(|id| roles[id.index()] = Role::Other);
    model.graph.for_each_node(&mut |node| {
        let right_side = match (&*node.op, node.flag("transB", false)) {
            ("MatMul", _) => Role::RightSide { transposed: false },
            ("Gemm" | MATMUL | MATMUL_NORM, Ok(transposed)) => Role::RightSide { transposed },
            ("ConvTranspose", _) if matches!(node.int("group"), Ok(None | Some(1))) => {
                Role::TransposedFilters
            }
            ("MatMulInteger" | "QLinearMatMul" | INTEGER_MATMUL | Q_LINEAR_GEMM, _) => {
                Role::IntegerRightSide
            }
            ("ConvInteger" | "QLinearConv", _) => Role::IntegerFilters,
            _ => Role::Other,
        };
        let weights = if node.op.contains("QLinear") { 3 } else { 1 };
        let results = node.subgraphs().flat_map(|graph| &graph.outputs);
        results.for_each(|id| roles[id.index()] = Role::Other);
        for (index, id) in node.inputs.iter().enumerate() {
            let Some(known) = id.map(|id| &mut roles[id.index()]) else { continue };
            let agrees = index == weights && [Role::Unread, right_side].contains(known);
            *known = if agrees { right_side } else { Role::Other };
        }
    });
    roles
}
