//! Moves attention's heads out of the batch and back, for models whose matmuls have `[batch × heads, ..]`.

use std::ops::Range;

use super::rewrite::{Rewriter, new_node};
use crate::engine::model::Attribute::Int;
use crate::engine::model::{Node, ValueId};

pub(super) fn sizes(rewriter: &mut Rewriter, of: ValueId, axes: Range<i64>) -> Option<ValueId> {
    rewriter.insert(new_node(
        "Shape",
        19,
        &[Some(of)],
        [("start", Int(axes.start)), ("end", Int(axes.end))],
    ))
}

pub(super) fn concat(rewriter: &mut Rewriter, lists: &[ValueId]) -> Option<ValueId> {
    let inputs = Vec::from_iter(lists.iter().copied().map(Some));
    rewriter.insert(new_node("Concat", 13, &inputs, [("axis", Int(0))]))
}

fn reshape(rewriter: &mut Rewriter, value: ValueId, target: &[ValueId]) -> Option<Node> {
    let inputs = [Some(value), Some(concat(rewriter, target)?)];
    Some(new_node("Reshape", 19, &inputs, [("allowzero", Int(1))]))
}

/// `value`, which has three axes, with its first parted into a batch and so many `heads`.
pub(super) fn with_heads_apart(
    rewriter: &mut Rewriter,
    value: ValueId,
    heads: usize,
) -> Option<ValueId> {
    let (both, heads) = (sizes(rewriter, value, 0..1)?, rewriter.list(&[heads as i64])?);
    let target = [rewriter.apply("Div", &[both, heads])?, heads, sizes(rewriter, value, 1..3)?];
    let node = reshape(rewriter, value, &target)?;
    rewriter.insert(node)
}

/// The node that gives `value`, which has four axes, with a first one like that of `like`.
pub(super) fn joining_heads(
    rewriter: &mut Rewriter,
    value: ValueId,
    like: ValueId,
) -> Option<Node> {
    let target = [sizes(rewriter, like, 0..1)?, sizes(rewriter, value, 2..4)?];
    reshape(rewriter, value, &target)
}
