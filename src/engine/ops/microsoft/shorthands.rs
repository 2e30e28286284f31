//! The standard nodes that several lowerings write.

use super::Patch;
use crate::engine::model::Attribute::{Int, Ints};
use crate::engine::model::ValueId;

impl Patch<'_> {
    /// `x + addend`, if there is one.
    pub(super) fn plus(&self, x: ValueId, addend: Option<ValueId>) -> ValueId {
        addend.map_or(x, |addend| self.op("Add", &[x, addend]))
    }

    pub(super) fn to_i64(&self, x: ValueId) -> ValueId {
        self.with("Cast", &[x], &[("to", Int(7))])
    }

    /// The size of an axis, as `i64[1]`.
    pub(super) fn dim(&self, x: ValueId, axis: i64) -> ValueId {
        let end = if axis == -1 { i64::MAX } else { axis + 1 };
        self.with("Shape", &[x], &[("start", Int(axis)), ("end", Int(end))])
    }

    /// The `i64` from 0 up to a [`dim`](Self::dim).
    pub(super) fn indices(&self, dim: ValueId) -> ValueId {
        self.op("Range", &[self.int(0), self.op("Squeeze", &[dim, self.ints(&[0])]), self.int(1)])
    }

    pub(super) fn concat(&self, parts: &[ValueId], axis: i64) -> ValueId {
        self.with("Concat", parts, &[("axis", Int(axis))])
    }

    /// `x[index]` along `axis`, without that axis.
    pub(super) fn select(&self, x: ValueId, axis: i64, index: i64) -> ValueId {
        self.with("Gather", &[x, self.int(index)], &[("axis", Int(axis))])
    }

    /// The bounds are `i64[1]`.
    pub(super) fn slice(&self, x: ValueId, axis: i64, [start, end]: [ValueId; 2]) -> ValueId {
        self.op("Slice", &[x, start, end, self.ints(&[axis])])
    }

    /// Equal parts of the last axis. `num_outputs` would also accept a length that does not divide.
    pub(super) fn split_evenly<const N: usize>(&self, x: ValueId) -> [ValueId; N] {
        let part = self.op("Div", &[self.dim(x, -1), self.int(N as i64)]);
        self.split(x, -1, self.concat(&[part; N], 0))
    }

    pub(super) fn split<const N: usize>(
        &self,
        x: ValueId,
        axis: i64,
        sizes: ValueId,
    ) -> [ValueId; N] {
        self.nodes("Split", &[Some(x), Some(sizes)], &[("axis", Int(axis))])
    }

    /// A 0 keeps a size, and −1 takes what is left.
    pub(super) fn reshape(&self, x: ValueId, shape: &[i64]) -> ValueId {
        self.op("Reshape", &[x, self.ints(shape)])
    }

    pub(super) fn transpose(&self, x: ValueId, order: &[i64]) -> ValueId {
        self.with("Transpose", &[x], &[("perm", Ints(order.into()))])
    }

    /// Moves the last of `rank` axes into second place.
    pub(super) fn channels_first(&self, x: ValueId, rank: usize) -> ValueId {
        let last = rank as i64 - 1;
        self.transpose(x, &Vec::from_iter([0, last].into_iter().chain(1..last)))
    }

    /// The inverse.
    pub(super) fn channels_back(&self, x: ValueId, rank: usize) -> ValueId {
        self.transpose(x, &Vec::from_iter([0].into_iter().chain(2..rank as i64).chain([1])))
    }

    pub(super) fn unsqueeze(&self, x: ValueId, axes: &[i64]) -> ValueId {
        self.op("Unsqueeze", &[x, self.ints(axes)])
    }

    /// `[batch, tokens, heads · head_dim]` as `[batch, heads, tokens, head_dim]`.
    pub(super) fn split_heads(&self, x: ValueId, heads: i64) -> ValueId {
        self.transpose(self.reshape(x, &[0, 0, heads, -1]), &[0, 2, 1, 3])
    }

    /// The inverse.
    pub(super) fn join_heads(&self, x: ValueId) -> ValueId {
        self.reshape(self.transpose(x, &[0, 2, 1, 3]), &[0, 0, -1])
    }
}
