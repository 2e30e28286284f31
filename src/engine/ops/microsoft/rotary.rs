//! Rotary position embedding (RoPE).

use super::Input::{Floats, Indices};
use super::{Lowering, Patch};
use crate::Result;
use crate::engine::model::Attribute::Int;
use crate::engine::model::ValueId;
use crate::engine::ops::fused::ROTATE;

pub(super) const TABLE: &[Lowering] = &[Lowering::new("com.microsoft.RotaryEmbedding", rotary)
    .inputs(&[Floats("input"), Indices("position_ids"), Floats("cos_cache"), Floats("sin_cache")])
    .attributes(&[
        "interleaved",
        "is_packed_batching",
        "num_heads",
        "rotary_embedding_dim",
        "scale",
    ])
    .limited("`is_packed_batching`; a `scale` other than 1")];

/// What ONNX's `RotaryEmbedding` takes besides its input.
pub(super) struct Rotation {
    /// The cosines and the sines, `[position, pair]`.
    pub tables: [ValueId; 2],
    /// `[batch, tokens]`.
    pub positions: ValueId,
    pub interleaved: bool,
}

impl Rotation {
    /// Turns the first `len` elements of each head, or all if that is 0. An `x` of three axes has
    /// `heads`.
    fn turn(&self, p: &Patch, x: ValueId, heads: Option<i64>, len: i64) -> ValueId {
        let mut attributes =
            vec![("interleaved", Int(self.interleaved.into())), ("rotary_embedding_dim", Int(len))];
        attributes.extend(heads.map(|heads| ("num_heads", Int(heads))));
        let [cos, sin] = self.rows(p);
        p.with("RotaryEmbedding", &[x, cos, sin], &attributes)
    }

    /// The tables at the positions. As nodes of their own, these serve all layers.
    fn rows(&self, p: &Patch) -> [ValueId; 2] {
        self.tables.map(|table| p.op("Gather", &[table, self.positions]))
    }

    /// The number of elements that the tables have angles for, as `i64[1]`.
    fn len(&self, p: &Patch) -> ValueId {
        p.op("Mul", &[p.dim(self.tables[0], 1), p.int(2)])
    }

    /// Turns as much of each head of `[batch, heads, tokens, head_dim]` as the tables cover.
    pub fn turn_covered(&self, p: &Patch, sides: [ValueId; 2]) -> [ValueId; 2] {
        if let Some(pairs @ 1..) = p.size(self.tables[0], 1) {
            let [cos, sin] = self.rows(p).map(|rows| p.unsqueeze(rows, &[1]));
            let attributes =
                [("interleaved", Int(self.interleaved.into())), ("rotary_dim", Int(2 * pairs))];
            // Two of these in a row are one dispatch.
            return sides.map(|x| p.with(ROTATE, &[x, cos, sin], &attributes));
        }
        let len = self.len(p);
        sides.map(|x| {
            let sizes = p.concat(&[len, p.op("Sub", &[p.dim(x, 3), len])], 0);
            let [covered, rest] = p.split(x, 3, sizes);
            p.concat(&[self.turn(p, covered, None, 0), rest], 3)
        })
    }
}

fn rotary(p: &Patch) -> Result<Vec<ValueId>> {
    p.only("is_packed_batching", &[0])?;
    if let Some(scale) = p.node.float("scale")?.filter(|&scale| scale != 1.0) {
        return Err(p.node.unsupported(format!("scale = {scale}")));
    }
    let optional = |name| p.node.int(name)?.filter(|&n| n != 0).map(|_| p.count(name)).transpose();
    let (heads, len) = (optional("num_heads")?, optional("rotary_embedding_dim")?);
    if len.is_some_and(|len| len % 2 != 0 || heads.is_none()) {
        return Err(p.node.invalid("rotary_embedding_dim has to be even, and needs num_heads"));
    }
    let (x, ids) = (p.input(0)?, p.input(1)?);
    // A single number is the position of the first token.
    let counted = || p.op("Add", &[p.reshape(p.to_i64(ids), &[1, 1]), p.indices(p.dim(x, -2))]);
    let positions = p.by_rank((ids, 1), counted, || p.to_i64(ids));
    // `Gather` would count a negative one from the end, so it becomes one past the end.
    let is_negative = p.op("Less", &[positions, p.int(0)]);
    let rotation = Rotation {
        tables: [p.input(2)?, p.input(3)?],
        positions: p.op("Where", &[is_negative, p.dim(p.input(2)?, 0), positions]),
        interleaved: p.switch("interleaved", false)?,
    };
    let turn = |x| rotation.turn(p, x, heads, len.unwrap_or(0));
    // Without num_heads, a head is as long as the tables cover.
    let by_tables = || {
        let shape = p.concat(&[p.ints(&[0, 0, -1]), rotation.len(p)], 0);
        p.join_heads(turn(p.transpose(p.op("Reshape", &[x, shape]), &[0, 2, 1, 3])))
    };
    Ok(vec![if heads.is_some() { turn(x) } else { p.by_rank((x, 3), by_tables, || turn(x)) }])
}
