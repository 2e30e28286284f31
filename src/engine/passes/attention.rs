//! Recognises `softmax(Q·Kᵀ · scale + mask) · V`, with the scale on the scores or on Q and K, and
//! with keys and values that are repeated for grouped-query attention (GQA).

use super::heads::{joining_heads, with_heads_apart};
use super::rewrite::{Rewriter, new_node, pair};
use super::scores::Scores;
use super::views::{swapping_last, transpose, transposed_matrices};
use crate::engine::model::{Attribute, Node, ValueId};
use crate::engine::ops::fused::{ATTENTION, GROUP, NAN_GUARD, OPSET};

pub(super) fn recognise(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    let [weights, mut values] =
        pair(node, "MatMul").filter(|inputs| rewriter.is_float(inputs[0]))?;
    let reshape = rewriter.single_use_producer(weights).filter(|node| node.op == "Reshape");
    let weights = without_casts(rewriter, reshape.map_or(Some(weights), |node| node.input(0))?);
    let guarded = without_nan_guard(rewriter, weights);
    let softmax = guarded.or_else(|| rewriter.single_use_producer(weights))?;
    let mut scores = Scores::of(rewriter, softmax.input(0).filter(|_| softmax.op == "Softmax")?)?;
    let (flattens, is_guarded) = (softmax.opset < 13, guarded.is_some());
    let axis = softmax.int("axis").ok()?.unwrap_or(if flattens { 1 } else { -1 });
    (rewriter.model[scores.sides[0]].dtype == rewriter.model[values].dtype).then_some(())?;
    reshape.into_iter().try_for_each(|node| scores.reshape(rewriter, node))?;
    if let Some(heads) = scores.joined_heads()? {
        let (is_last, operands) = (
            axis == -1 || axis + 1 == rewriter.shape(weights)?.len() as i64,
            [scores.sides[0], scores.sides[1], values],
        );
        let [q, k, v] =
            operands.map(|operand| rewriter.shape(operand).filter(|shape| shape.len() == 3));
        (is_last && q?[0] == k?[0] && k?[0] == v?[0]).then_some(())?;
        q?[0].exactly_divided(&heads.into())?;
        let [q, k, v] = operands.map(|operand| with_heads_apart(rewriter, operand, heads));
        let attributes = [
            ("scale", Attribute::Float(scores.scale() as f32)),
            ("axis", Attribute::Int(-1)),
            (NAN_GUARD, Attribute::Int(is_guarded.into())),
        ];
        let inputs = [Some(q?), Some(k?), Some(v?), scores.mask(rewriter)?, None, None];
        let attended = rewriter.insert(new_node(ATTENTION, OPSET, &inputs, attributes))?;
        return joining_heads(rewriter, attended, values);
    }

    // Exporters may compute these factors from a shape, and only the run can then tell that they are numbers.
    let [(queries, q_factor), (mut keys, k_factor)] = scores.sides.map(|side| {
        let factored = rewriter.single_use_producer(side).and_then(|node| pair(node, "Mul"));
        factored.map_or((side, None), |[side, factor]| (side, Some(factor)))
    });
    let mut attributes = vec![
        ("scale", Attribute::Float(scores.scale() as f32)),
        ("axis", Attribute::Int(axis)),
        ("flattens", Attribute::Int(flattens.into())),
        (NAN_GUARD, Attribute::Int(is_guarded.into())),
    ];
    if k_factor.is_none_or(|factor| rewriter.scalar_beside(factor, keys).is_some())
        && let Some((shared_keys, group)) =
            transposed_matrices(rewriter, keys).and_then(|keys| unrepeated(rewriter, keys))
        && let Some((shared_values, _)) =
            unrepeated(rewriter, values).filter(|found| found.1 == group)
    {
        let axis = rewriter.list(&[2])?;
        let shared_keys = rewriter.apply("Squeeze", &[shared_keys, axis])?;
        keys = rewriter.insert(transpose(shared_keys, swapping_last(4)))?;
        values = rewriter.apply("Squeeze", &[shared_values, axis])?;
        attributes.push((GROUP, Attribute::Int(group as i64)));
    }
    let inputs =
        [Some(queries), Some(keys), Some(values), scores.mask(rewriter)?, q_factor, k_factor];
    let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value)).collect();
    Some(Node { attributes, ..new_node(ATTENTION, OPSET, &inputs, []) })
}

/// A 16-bit model takes its softmax in `f32`, as the kernel does.
fn without_casts(rewriter: &Rewriter, value: ValueId) -> ValueId {
    let uncast = |&value: &ValueId| {
        let cast = rewriter.single_use_producer(value).filter(|node| node.op == "Cast");
        cast?.input(0).filter(|&input| rewriter.is_float(input))
    };
    std::iter::successors(Some(value), uncast).take(3).last().unwrap_or(value)
}

/// The `p` of `where(isnan(p), 0, p)`.
fn without_nan_guard<'a>(rewriter: &'a Rewriter, guarded: ValueId) -> Option<&'a Node> {
    let node = rewriter.single_use_producer(guarded).filter(|node| node.op == "Where")?;
    let (tested, zero) =
        (rewriter.made_by(node.input(0)?, "IsNaN")?.input(0)?, rewriter.constant(node.input(1)?)?);
    rewriter.producer(tested).filter(|_| {
        node.input(2) == Some(tested) && zero.single() == Some(0.0) && zero.shape().len() < 2
    })
}

/// The `[batch, kv_heads, 1, tokens, head_dim]` whose heads `value` has several times each, and how often.
fn unrepeated(rewriter: &Rewriter, value: ValueId) -> Option<(ValueId, usize)> {
    let copies = rewriter.made_by(value, "Reshape")?.input(0)?;
    let repeat = rewriter.producer(copies).filter(|node| matches!(&*node.op, "Expand" | "Tile"))?;
    let source = repeat.input(0)?;
    let [batch, kv_heads, group, tokens, head_dim] = rewriter.shape(copies)? else { return None };
    let (one, heads) = (1usize.into(), kv_heads.clone() * group.clone());
    let fits = rewriter.shape(source)?.iter().eq([batch, kv_heads, &one, tokens, head_dim])
        && rewriter.shape(value)?.iter().eq([batch, &heads, tokens, head_dim]);
    fits.then_some((source, group.fixed().filter(|&group| group > 0)?))
}
