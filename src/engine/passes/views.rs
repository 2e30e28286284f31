//! Merges chains of reshapes and transposes. A reshape in the middle of one may have to copy.

use super::rewrite::{Rewriter, new_node};
use crate::engine::model::{Attribute, Node, ValueId};
use crate::engine::shapes::rules::permutation;

pub(super) fn merge(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    let (input, output) = (node.input(0)?, node.output(0)?);
    if node.op == "Transpose" {
        let inner = rewriter.made_by(input, "Transpose")?;
        let [first, second] = [inner, node].map(|node| permutation(&rewriter.site(node)));
        let (first, second) = first.zip(second).filter(|(a, b)| a.len() == b.len())?;
        return Some(transpose(inner.input(0)?, second.iter().map(|&axis| first[axis])));
    }
    let shape = rewriter.shape(output).filter(|_| reshapes(node))?;
    let mut origins = origins(rewriter, input);
    if let Some(&same) = origins.iter().find(|&&origin| rewriter.shape(origin) == Some(shape)) {
        return Some(new_node("Identity", 20, &[Some(same)], []));
    }
    // A target that copies sizes from its input means something else for another.
    let site = rewriter.site(node);
    let mut sizes = site.items(1).filter(|_| node.op == "Reshape")?.iter().zip(shape);
    sizes.all(|(asked, size)| asked == size || asked.fixed_int() == Some(-1)).then_some(())?;
    let (target, rank) = (node.input(1)?, shape.len());
    if let Some(matrices) = transposed_matrices(rewriter, input)
        && rewriter.shape(input)?.last_chunk::<2>().is_some_and(|last| shape.ends_with(last))
    {
        // PyTorch transposes attention's keys between two reshapes of their batch.
        let order = Vec::from_iter(swapping_last(rank).map(|axis| axis as i64));
        let order = rewriter.list(&order)?;
        let target = rewriter.apply("Gather", &[target, order])?;
        let source = self::origins(rewriter, matrices).pop()?;
        let reshaped = rewriter.insert(reshape(source, target))?;
        return Some(transpose(reshaped, swapping_last(rank)));
    }
    origins.pop().filter(|&origin| origin != input).map(|origin| reshape(origin, target))
}

/// A `Gemm` between a reshape that flattens its batch and one that restores it, as a matmul and a bias. ONNX
/// Runtime's optimiser writes layers so, and the reshapes would keep them from their epilogues.
pub(super) fn unflatten_gemm(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    let gemm = rewriter
        .single_use_producer(node.input(0)?)
        .filter(|gemm| reshapes(node) && gemm.op == "Gemm")?;
    let is_one = |name| gemm.float(name).is_ok_and(|factor| factor.unwrap_or(1.0) == 1.0);
    let is_off = |name| gemm.flag(name, false).is_ok_and(|is_on| !is_on);
    (is_one("alpha") && is_one("beta") && is_off("transA") && is_off("transB")).then_some(())?;
    let (flat, bias) = (gemm.input(0)?, gemm.input(2));
    let (n, batch) = rewriter.shape(node.output(0)?)?.split_last()?;
    let (weights, k) = (gemm.input(1)?, rewriter.shape(flat)?.last()?);
    let fits = rewriter.constant(weights).is_some()
        && rewriter.shape(weights)? == [k.clone(), n.clone()]
        && bias.is_none_or(|bias| rewriter.vector(bias).is_some());
    let has_batch =
        |&origin: &ValueId| rewriter.shape(origin).and_then(<[_]>::split_last) == Some((k, batch));
    let input = origins(rewriter, flat).into_iter().find(has_batch).filter(|_| fits)?;
    let matmul = new_node("MatMul", 13, &[Some(input), Some(weights)], []);
    let Some(bias) = bias else { return Some(matmul) };
    Some(new_node("Add", 14, &[Some(rewriter.insert(matmul)?), Some(bias)], []))
}

/// Whether the node gives the same elements, in the same order, another shape.
pub(super) fn reshapes(node: &Node) -> bool {
    matches!(&*node.op, "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze")
}

/// `value`, and then the few that it was reshaped from.
fn origins(rewriter: &Rewriter, value: ValueId) -> Vec<ValueId> {
    const MOST: usize = 8;
    let before =
        |&value: &ValueId| rewriter.producer(value).filter(|node| reshapes(node))?.input(0);
    std::iter::successors(Some(value), before).take(MOST).collect()
}

fn reshape(input: ValueId, target: ValueId) -> Node {
    new_node("Reshape", 14, &[Some(input), Some(target)], [("allowzero", Attribute::Int(1))])
}

pub(super) fn transpose(input: ValueId, order: impl IntoIterator<Item = usize>) -> Node {
    let order = order.into_iter().map(|axis| axis as i64).collect();
    new_node("Transpose", 13, &[Some(input)], [("perm", Attribute::Ints(order))])
}

/// The permutation that swaps the last two of `rank` axes, which are at least two.
pub(super) fn swapping_last(rank: usize) -> impl Iterator<Item = usize> {
    (0..rank - 2).chain([rank - 1, rank - 2])
}

/// What `value` is with its last two axes swapped, if a node made it so.
pub(super) fn transposed_matrices(rewriter: &Rewriter, value: ValueId) -> Option<ValueId> {
    let node = rewriter.made_by(value, "Transpose")?;
    let order = permutation(&rewriter.site(node))?;
    node.input(0).filter(|_| order.len() >= 2 && swapping_last(order.len()).eq(order))
}
