//! The parts of a transformer, as exporters spell them.

use crate::DType::I64;
use crate::engine::array::Array;
use crate::engine::model::Attribute::{Int, Ints};
use crate::engine::model::ValueId;
use crate::engine::testing::{Sketch, ints};

impl Sketch {
    pub fn with_ints(&mut self, op: &str, x: ValueId, lists: &[&[i64]]) -> ValueId {
        let lists = lists.iter().map(|list| self.constant(ints(list)));
        let inputs = Vec::from_iter([x].into_iter().chain(lists));
        self.node(op, &inputs, &[])
    }

    pub fn permuted(&mut self, x: ValueId, order: &[i64]) -> ValueId {
        self.node("Transpose", &[x], &[("perm", Ints(order.into()))])
    }

    /// The size of an axis, without axes of its own.
    pub fn size(&mut self, x: ValueId, axis: i64) -> ValueId {
        let shape = self.node("Shape", &[x], &[]);
        let axis = self.constant(Array::from_ints(I64, &[], [axis]).unwrap());
        self.node("Gather", &[shape, axis], &[])
    }

    /// A list of numbers, and of the sizes of `x`'s axes, which are given as `Err`.
    pub fn target(&mut self, x: ValueId, sizes: &[Result<i64, i64>]) -> ValueId {
        let part = |size: &Result<i64, i64>| match *size {
            Ok(number) => self.constant(ints(&[number])),
            Err(axis) => {
                let size = self.size(x, axis);
                self.with_ints("Unsqueeze", size, &[&[0]])
            }
        };
        let parts = Vec::from_iter(sizes.iter().map(part));
        self.node("Concat", &parts, &[("axis", Int(0))])
    }

    pub fn reshaped(&mut self, x: ValueId, like: ValueId, sizes: &[Result<i64, i64>]) -> ValueId {
        let target = self.target(like, sizes);
        self.node("Reshape", &[x, target], &[])
    }

    /// 0, 1, 2 and so on, for each index of an axis.
    pub fn positions(&mut self, x: ValueId, axis: i64) -> ValueId {
        let [start, step] = [0, 1].map(|n| self.constant(Array::from_ints(I64, &[], [n]).unwrap()));
        let end = self.size(x, axis);
        self.node("Range", &[start, end, step], &[])
    }

    /// A projection of `[batch, tokens, width]` as `[batch, heads, tokens, 8]`.
    pub fn heads(&mut self, x: ValueId, width: usize, heads: usize) -> ValueId {
        let projected = self.with_noise("MatMul", x, &[width, 8 * heads]);
        let biased = self.with_noise("Add", projected, &[8 * heads]);
        let apart = self.reshaped(biased, x, &[Err(0), Err(1), Ok(-1), Ok(8)]);
        self.permuted(apart, &[0, 2, 1, 3])
    }

    pub fn rotated(&mut self, x: ValueId, [cos, sin]: [ValueId; 2]) -> ValueId {
        let [first, second] = [[0, 4], [4, i64::MAX]]
            .map(|[from, to]| self.with_ints("Slice", x, &[&[from], &[to], &[-1]]));
        let negated = self.node("Neg", &[second], &[]);
        let turned = self.node("Concat", &[negated, first], &[("axis", Int(-1))]);
        let terms = [self.node("Mul", &[x, cos], &[]), self.node("Mul", &[turned, sin], &[])];
        self.node("Add", &terms, &[])
    }

    /// Each of the two heads of `x` twice.
    pub fn repeated(&mut self, x: ValueId) -> ValueId {
        let raised = self.with_ints("Unsqueeze", x, &[&[2]]);
        let target = self.target(x, &[Err(0), Ok(2), Ok(2), Err(2), Ok(8)]);
        let copies = self.node("Expand", &[raised, target], &[]);
        self.reshaped(copies, x, &[Err(0), Ok(4), Err(2), Ok(8)])
    }

    /// `[batch, tokens, heads × 8]`, where `change` has the scores before their softmax.
    pub fn attended(
        &mut self,
        [q, k, v]: [ValueId; 3],
        change: impl FnOnce(&mut Self, ValueId) -> ValueId,
    ) -> ValueId {
        let across = self.permuted(k, &[0, 1, 3, 2]);
        let scores = self.node("MatMul", &[q, across], &[]);
        let scaled = self.with_number("Mul", scores, 0.3);
        let changed = change(self, scaled);
        let weights = self.node("Softmax", &[changed], &[]);
        let attended = self.node("MatMul", &[weights, v], &[]);
        let by_token = self.permuted(attended, &[0, 2, 1, 3]);
        self.with_ints("Reshape", by_token, &[&[0, 0, -1]])
    }

    /// `silu(x·G) · (x·U)`.
    pub fn gated(&mut self, x: ValueId, shape: [usize; 2]) -> ValueId {
        let [gate, value] = [(); 2].map(|()| self.with_noise("MatMul", x, &shape));
        let sigmoid = self.node("Sigmoid", &[gate], &[]);
        let active = self.node("Mul", &[gate, sigmoid], &[]);
        self.node("Mul", &[active, value], &[])
    }
}
