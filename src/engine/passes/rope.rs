//! Recognises rotary position embedding (RoPE), and takes the look-up of its tables out of ONNX's
//! operator, so that all layers share it.

use super::rewrite::{Rewriter, either_order, new_node, pair};
use super::views::transpose;
use crate::engine::model::{Attribute, Node, ValueId};
use crate::engine::ops::fused::{OPSET, ROTATE};
use crate::engine::shapes::rules::cuts;

pub(super) fn recognise(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    if node.op == "RotaryEmbedding" {
        return lowered(rewriter, node);
    }
    // x · cos + concat(-second half, first half) · sin
    either_order(node, "Add", |straight, turned| {
        let (x, sin) =
            either_order(rewriter.single_use_producer(turned)?, "Mul", |halves, sin| {
                Some((swapped_halves(rewriter, halves)?, sin))
            })?;
        let cos = either_order(rewriter.single_use_producer(straight)?, "Mul", |same, cos| {
            (same == x).then_some(cos)
        })?;
        let head_dim = rewriter.shape(x)?[3].fixed()?;
        let is_table = |table| {
            rewriter.shape(table).is_some_and(|shape| {
                shape.len() <= 4 && shape.last().is_some_and(|len| len.is(head_dim))
            })
        };
        (is_table(cos) && is_table(sin)).then(|| rotate([x, cos, sin], head_dim, false))
    })
}

fn rotate(inputs: [ValueId; 3], rotary_dim: usize, interleaved: bool) -> Node {
    let attributes = [
        ("rotary_dim", Attribute::Int(rotary_dim as i64)),
        ("interleaved", Attribute::Int(interleaved.into())),
    ];
    new_node(ROTATE, OPSET, &inputs.map(Some), attributes)
}

/// The `x` of `concat(-second half, first half)`, which has four axes.
fn swapped_halves(rewriter: &Rewriter, value: ValueId) -> Option<ValueId> {
    let concat = rewriter.producer(value).filter(|_| rewriter.is_float(value))?;
    let [negated, first] =
        pair(concat, "Concat").filter(|_| rewriter.site(concat).axis(0) == Some(3))?;
    let x = whole_of(rewriter, first, 0)?;
    (whole_of(rewriter, rewriter.made_by(negated, "Neg")?.input(0)?, 1)? == x).then_some(x)
}

/// The value of four axes that `part` is the first or the second `half` of, along the last.
fn whole_of(rewriter: &Rewriter, part: ValueId, half: usize) -> Option<ValueId> {
    let node = rewriter.source(part)?;
    let (site, whole) = (rewriter.site(node), node.input(0)?);
    let [_, _, _, head_dim] = rewriter.shape(whole)? else { return None };
    let len =
        rewriter.shape(part)?.get(3)?.fixed().filter(|&len| len > 0 && head_dim.is(2 * len))?;
    let is_it = match &*node.op {
        "Split" => site.axis(0)? == 3 && node.outputs.len() == 2 && node.output(half) == Some(part),
        "Slice" => {
            matches!(&cuts(&site)?[..], [cut] if (cut.axis, cut.step) == (3, 1) && cut.start.is(half * len))
        }
        _ => false,
    };
    is_it.then_some(whole)
}

fn lowered(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    let (site, mut x) = (rewriter.site(node), node.input(0)?);
    let (heads, interleaved) = (site.int("num_heads", 0)?, site.flag("interleaved", false)?);
    let (head_dim, is_flat) = match site.shape(0)? {
        [_, _, _, head_dim] => (head_dim.fixed()?, false),
        [_, _, hidden] => (hidden.exactly_divided(&heads.into())?.fixed()?, true),
        _ => return None,
    };
    let stated = usize::try_from(site.int("rotary_embedding_dim", 0)?).ok()?;
    let rotary_dim = if stated == 0 { head_dim } else { stated };
    // The tables, after the look-up, are [batch, tokens, pairs].
    let rank =
        if site.has(3) { site.shape(3).filter(|shape| shape.len() == 2).map(|_| 2)? } else { 3 };
    let is_table = |input| {
        site.shape(input)
            .is_some_and(|shape| shape.len() == rank && shape[rank - 1].is(rotary_dim / 2))
    };
    (is_table(1) && is_table(2) && (2..=head_dim).contains(&rotary_dim) && rotary_dim % 2 == 0)
        .then_some(())?;

    let head_axis = rewriter.list(&[1])?;
    let mut table = |input| {
        let table = node.input(input)?;
        let rows =
            node.input(3).map_or(Some(table), |at| rewriter.apply("Gather", &[table, at]))?;
        rewriter.apply("Unsqueeze", &[rows, head_axis])
    };
    let (cos, sin) = (table(1)?, table(2)?);
    if !is_flat {
        return Some(rotate([x, cos, sin], rotary_dim, interleaved));
    }
    let (apart, joined) = (
        rewriter.list(&[0, 0, heads, head_dim as i64])?,
        rewriter.list(&[0, 0, heads * head_dim as i64])?,
    );
    x = rewriter.apply("Reshape", &[x, apart])?;
    x = rewriter.insert(transpose(x, [0, 2, 1, 3]))?;
    x = rewriter.insert(rotate([x, cos, sin], rotary_dim, interleaved))?;
    x = rewriter.insert(transpose(x, [0, 2, 1, 3]))?;
    Some(new_node("Reshape", 14, &[Some(x), Some(joined)], []))
}
