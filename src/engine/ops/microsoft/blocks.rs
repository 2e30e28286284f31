//! Matmuls and look-ups whose weights are quantised in blocks.

use super::Input::{Any, Floats, Indices, Levels, Refused};
use super::{Lowering, Patch};
use crate::engine::model::Attribute::{Int, Text};
use crate::engine::model::{ALWAYS_FOLD, ValueId};
use crate::engine::ops::Type;
use crate::engine::ops::fused::{BLOCKS, Blocks};
use crate::{DType, Quantization, Result};

/// The importer sets it on a `GatherBlockQuantized` of int4, whose levels it has widened to bytes.
pub(crate) const WIDENED: &str = "vkiln.widened";
pub(crate) const GATHER_BLOCKS: &str = "com.microsoft.GatherBlockQuantized";

pub(super) const TABLE: &[Lowering] = &[
    Lowering::new("com.microsoft.MatMulNBits", matmul)
        .inputs(&[
            Floats("A"),
            Levels("B"),
            Floats("scales"),
            Any("zero_points"),
            Refused("g_idx"),
            Floats("bias"),
        ])
        // `accuracy_level` only allows rounding.
        .attributes(&["K", "N", "accuracy_level", "bits", "block_size", "weight_prepacked"])
        .limited("Other than 4 or 8 bits; `g_idx`; prepacked weights"),
    Lowering::new(GATHER_BLOCKS, gather)
        .inputs(&[Levels("data"), Indices("indices"), Floats("scales"), Levels("zero_points")])
        .attributes(&["bits", "block_size", "gather_axis", "quantize_axis", WIDENED])
        .types(&[Type::Input(2)])
        .limited("Other than 4 or 8 bits; `u8` data that is not a matrix of fixed sizes"),
];

fn quantization(p: &Patch, default_block_len: Option<i64>) -> Result<Quantization> {
    p.only("bits", &[4, 8])?;
    let block_len = match default_block_len {
        Some(default) if p.node.int("block_size")?.is_none() => default,
        _ => p.count("block_size")?,
    };
    if block_len % 16 != 0 {
        return Err(p
            .node
            .invalid(format!("block_size must be a multiple of 16, and is {block_len}")));
    }
    Ok(Quantization::new(p.node.int("bits")?.unwrap_or(4) as usize, block_len as usize))
}

/// The matrix of `lines` that the inputs with these numbers hold: levels, scales and zero points.
fn weights(
    p: &Patch,
    blocks: Blocks,
    lines: i64,
    [levels, scales, zeros]: [usize; 3],
) -> Result<ValueId> {
    let count = blocks.len.div_ceil(blocks.how.block_len()) as i64;
    if p.dtype(p.input(levels)?) != DType::U8 {
        return Err(p.node.invalid("packed levels have to be u8"));
    }
    let zeros = p.node.input(zeros).map(|zeros| {
        if blocks.how.bits() == 8 || p.dtype(zeros).is_float() {
            return p.reshape(zeros, &[lines, count]);
        }
        let pairs = p.reshape(zeros, &[lines, (count + 1) / 2, 1]);
        let shifts = [("direction", Text("RIGHT".into())), (ALWAYS_FOLD, Int(1))];
        let halves = p.op(
            "BitwiseAnd",
            &[p.with("BitShift", &[pairs, p.bytes(&[0, 4])], &shifts), p.bytes(&[15])],
        );
        p.slice(p.reshape(halves, &[lines, -1]), 1, [p.ints(&[0]), p.ints(&[count])])
    });
    let inputs = [
        Some(p.reshape(p.input(levels)?, &[lines, -1])),
        Some(p.reshape(p.input(scales)?, &[lines, count])),
        zeros,
    ];
    Ok(p.nodes::<1>(BLOCKS, &inputs, &blocks.attributes())[0])
}

fn matmul(p: &Patch) -> Result<Vec<ValueId>> {
    p.only("weight_prepacked", &[0])?;
    let blocks =
        Blocks { how: quantization(p, None)?, len: p.count("K")? as usize, transposed: false };
    let matrix = weights(p, blocks, p.count("N")?, [1, 2, 3])?;
    Ok(vec![p.plus(p.op("MatMul", &[p.input(0)?, matrix]), p.node.input(5))])
}

fn gather(p: &Patch) -> Result<Vec<ValueId>> {
    let (data, how) = (p.input(0)?, quantization(p, Some(128))?);
    let table = if p.switch(WIDENED, false)? {
        let axis = Int(p.node.int("quantize_axis")?.unwrap_or(1));
        let attributes = [("axis", axis), ("block_size", Int(how.block_len() as i64))];
        p.nodes::<1>(
            "DequantizeLinear",
            &[Some(data), Some(p.input(2)?), p.node.input(3)],
            &attributes,
        )[0]
    } else {
        p.only("gather_axis", &[0]).and(p.only("quantize_axis", &[1, -1]))?;
        let (lines, bytes) = match (p.rank(data), p.size(data, 0).zip(p.size(data, 1))) {
            (Some(2), Some((lines, bytes))) => (lines, bytes as usize),
            (None, _) if p.is_trial => (1, 1),
            _ => return Err(p.node.unsupported("u8 data that is not a matrix of fixed sizes")),
        };
        weights(p, Blocks { how, len: bytes * 8 / how.bits(), transposed: true }, lines, [0, 2, 3])?
    };
    Ok(vec![p.with(
        "Gather",
        &[table, p.input(1)?],
        &[("axis", Int(p.node.int("gather_axis")?.unwrap_or(0)))],
    )])
}
