//! Moves the scaling of a `MatMulInteger`'s sums into it, which lets an epilogue follow.

use crate::engine::model::Node;
use crate::engine::ops::fused::{INTEGER_MATMUL, OPSET};
use crate::engine::passes::rewrite::{Rewriter, either_order, new_node, pair};
use crate::tensor::DType;

pub(crate) fn fuse_dequantisation(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    either_order(node, "Mul", |floats, scale| {
        let is_f32 = rewriter.model[floats].dtype == Some(DType::F32);
        let cast =
            rewriter.single_use_producer(floats).filter(|cast| cast.op == "Cast" && is_f32)?;
        let sums = rewriter
            .single_use_producer(cast.input(0)?)
            .filter(|sums| sums.op == "MatMulInteger")?;
        let [scale, input_scale] = match rewriter.producer(scale).and_then(|node| pair(node, "Mul"))
        {
            Some([a, b]) if rewriter.constant(a).is_some() => [Some(a), Some(b)],
            Some([a, b]) => [Some(b), Some(a)],
            None => [Some(scale), None],
        };
        let inputs = [
            sums.input(0),
            sums.input(1),
            None,
            None,
            sums.input(2),
            sums.input(3),
            scale,
            input_scale,
        ];
        Some(new_node(INTEGER_MATMUL, OPSET, &inputs, []))
    })
}
