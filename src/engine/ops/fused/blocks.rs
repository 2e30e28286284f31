//! `vkiln.Blocks`: quantised weights, which only matmuls and look-ups read as they are.

use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Attribute, Node};
use crate::engine::shapes::Site;
use crate::engine::shapes::rules::{self, Facts};
use crate::engine::value::{Stored, Value};
use crate::tensor::MAX_ELEMENTS;
use crate::{AffineBlocks, DType, PackedWeights, Quantization, Result};

/// The node's attributes.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    pub how: Quantization,
    /// The levels of a line.
    pub len: usize,
    /// Whether the lines are the result's rows, and not its columns.
    pub transposed: bool,
}

impl Blocks {
    pub const ATTRIBUTES: [&str; 4] = ["bits", "block_size", "len", "transposed"];

    pub fn of(node: &Node) -> Result<Self> {
        let size = |name| {
            let given = node.required(name, Node::int)?;
            let size = usize::try_from(given).ok().filter(|size| (1..=MAX_ELEMENTS).contains(size));
            size.ok_or_else(|| node.invalid(format!("{name} cannot be {given}")))
        };
        let how = Quantization::new(size("bits")?, size("block_size")?);
        Ok(Self { how, len: size("len")?, transposed: node.flag("transposed", false)? })
    }

    pub fn attributes(self) -> [(&'static str, Attribute); 4] {
        let values = [self.how.bits(), self.how.block_len(), self.len, self.transposed.into()];
        std::array::from_fn(|index| (Self::ATTRIBUTES[index], Attribute::Int(values[index] as i64)))
    }

    pub fn pack(self, parts: &AffineBlocks) -> Result<PackedWeights> {
        PackedWeights::from_affine(parts, self.how, self.len)
    }

    /// The node's result, whose floats would be `dtype`.
    pub fn value(self, weights: PackedWeights, dtype: DType) -> Value {
        let mut shape = [self.len, weights.shape()[1]];
        shape.rotate_left(self.transposed.into());
        let stored = Stored { shape, transposed: self.transposed, dequantised: Some(dtype) };
        Value::Packed(stored, weights)
    }
}

/// Only for parts that are not constants: the others are packed when they are uploaded.
pub(super) fn run(call: &Call) -> Result<Outputs> {
    let parts = AffineBlocks {
        levels: call.tensor(0)?,
        scales: call.tensor(1)?,
        zero_points: call.optional(2)?,
    };
    let blocks = Blocks::of(call.node)?;
    one(blocks.value(blocks.pack(&parts)?, parts.scales.dtype()))
}

pub(super) fn shape(site: &Site) -> Facts {
    let blocks = Blocks::of(site.node).ok()?;
    let mut shape = vec![blocks.len.into(), site.shape(0)?.first()?.clone()];
    shape.rotate_left(blocks.transposed.into());
    rules::one(shape)
}
