//! Keeps a constant matrix quantised where a matmul or a look-up reads it through `DequantizeLinear`.

use super::Dequantised;
use crate::Quantization;
use crate::engine::array::Array;
use crate::engine::model::{Node, ValueId};
use crate::engine::ops::fused::{BLOCKS, Blocks, OPSET};
use crate::engine::passes::rewrite::{Rewriter, new_node};
use crate::tensor::DType;

/// A smaller matrix is better off as floats.
const MIN_ELEMENTS: usize = 4096;
/// Blocks have to be a multiple of this.
const BLOCK_STEP: usize = 16;

pub(crate) fn keep_quantised(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    // The weights' input, and the axis that their reader would like the lines to be counted along.
    let (input, wanted_axis) = match &*node.op {
        "MatMul" => (1, 1),
        "Gemm" => (1, usize::from(!node.flag("transB", false).ok()?)),
        "Gather" if rewriter.site(node).axis(0)? == 0 => (0, 0),
        _ => return None,
    };
    let key = (node.input(input)?, wanted_axis, node.op == "Gather");
    let blocks = rewriter.blocks.get(&key).cloned().or_else(|| as_blocks(rewriter, key))?;
    rewriter.blocks.insert(key, blocks.clone());
    let mut reader = node.clone();
    reader.inputs[input] = Some(rewriter.insert(blocks)?);
    Some(reader)
}

/// A node that gives `value`, with new constants as its inputs.
fn as_blocks(
    rewriter: &mut Rewriter,
    (value, wanted_axis, insists): (ValueId, usize, bool),
) -> Option<Node> {
    let weights = Dequantised::of(rewriter, value).filter(Dequantised::is_of_bytes)?;
    let levels = rewriter.constant(weights.levels).filter(|levels| levels.len() >= MIN_ELEMENTS)?;
    let shape = <[usize; 2]>::try_from(levels.shape()).ok()?;
    let wanted_axis = wanted_axis ^ usize::from(weights.is_transposed);
    let line_axis =
        weights.axis.map_or(wanted_axis, |axis| axis ^ usize::from(weights.block_len > 0));
    let (lines, len) = (shape[line_axis], shape[1 - line_axis]);
    let is_blocked = weights.axis.is_some() && weights.block_len > 0;
    let block_len = if is_blocked { weights.block_len.min(len) } else { len };
    let mut scale_shape = vec![lines, len.div_ceil(block_len)];
    match is_blocked {
        true => scale_shape.rotate_left(line_axis),
        false => scale_shape.truncate(1),
    }
    let fits = (block_len == len || block_len % BLOCK_STEP == 0)
        && (weights.axis.is_none() || weights.scale.shape() == scale_shape)
        && (!insists || line_axis == wanted_axis);
    fits.then_some(())?;

    // int4 arrives as bytes, and any bytes that are as small lose nothing in four bits.
    let is_signed = weights.dtype == DType::I8;
    let bits = if levels.bytes().iter().all(|byte| byte.wrapping_add(8 * u8::from(is_signed)) < 16)
    {
        4
    } else {
        8
    };
    let by_line = |array: &Array| match array.shape() {
        [_, _] if line_axis == 1 => transposed(array),
        [_, _] => Some(array.clone()),
        _ => array.reshaped(&[array.len(), 1]).ok(),
    };
    let levels = if bits == 4 { nibble_pairs(&by_line(levels)?) } else { by_line(levels) }?;
    let zero = match &weights.zero {
        _ if weights.zero_is(if is_signed { 0 } else { 1 << (bits - 1) }) => None,
        Some(zero) => Some(by_line(zero)?),
        None => Some(Array::from_ints(weights.dtype, &[], [0]).ok()?),
    };
    let parts = [Some(levels), Some(by_line(&weights.scale)?), zero];
    let name = rewriter.model[weights.levels].name.clone();
    let inputs = parts
        .map(|part| part.map(|part| rewriter.model.add_constant(format!("{name}/blocks"), part)));
    let blocks = Blocks {
        how: Quantization::new(bits, block_len),
        len,
        transposed: (line_axis == 0) != weights.is_transposed,
    };
    Some(new_node(BLOCKS, OPSET, &inputs, blocks.attributes()))
}

fn transposed(matrix: &Array) -> Option<Array> {
    let (&[rows, columns], size) = (matrix.shape(), matrix.dtype().size()) else { return None };
    let mut bytes = Vec::with_capacity(matrix.bytes().len());
    for column in 0..columns {
        (0..rows).for_each(|row| {
            bytes.extend_from_slice(&matrix.bytes()[(row * columns + column) * size..][..size])
        });
    }
    Array::new(matrix.dtype(), &[columns, rows], bytes).ok()
}

/// A matrix of small bytes with two to a byte, the first in the low half.
fn nibble_pairs(matrix: &Array) -> Option<Array> {
    let &[rows, columns] = matrix.shape() else { return None };
    let pairs = matrix.bytes().chunks(columns).flat_map(|row| row.chunks(2));
    let bytes = pairs.map(|pair| pair[0] & 15 | pair.get(1).map_or(0, |high| high << 4));
    Array::new(matrix.dtype(), &[rows, columns.div_ceil(2)], bytes.collect()).ok()
}
