//! The two layouts of `GroupQueryAttention`'s KV cache.

use super::Patch;
use crate::engine::model::Attribute::Int;
use crate::engine::model::ValueId;
use crate::engine::ops::fused::CACHE_WRITE;

pub(super) const TOKEN_AXIS: i64 = crate::engine::ops::fused::TOKEN_AXIS as i64;

/// The keys and values that go into the cache.
pub(super) struct Step {
    pub past: [ValueId; 2],
    pub new: [ValueId; 2],
    /// By sequence: its tokens before this step, and after it.
    pub starts: ValueId,
    pub lengths: ValueId,
    pub tokens: ValueId,
}

pub(super) struct Cache {
    /// The keys and values that the queries attend to.
    pub seen: [ValueId; 2],
    /// The starts and lengths, as rows of those.
    pub bounds: [ValueId; 2],
    pub present: [ValueId; 2],
}

impl Step {
    pub fn appended(&self, p: &Patch, total: ValueId) -> Cache {
        let write = |i: usize| p.op(CACHE_WRITE, &[self.past[i], self.new[i], self.starts, total]);
        let present = [0, 1].map(write);
        Cache { seen: present, bounds: [self.starts, self.lengths], present }
    }

    /// For a cache that keeps only the latest tokens, from its first row on. Whenever it is full,
    /// it evicts all that the next token's window does not reach.
    pub fn slid(&self, p: &Patch, window: i64) -> Cache {
        let capacity = p.dim(self.past[0], TOKEN_AXIS);
        // The write refuses a capacity below the window.
        let stride = p.op("Max", &[p.op("Sub", &[capacity, p.int(window - 1)]), p.int(1)]);
        let evicted = |length| {
            let excess = p.op("Max", &[p.op("Sub", &[length, capacity]), p.int(0)]);
            let rounded_up = p.op("Add", &[excess, p.op("Sub", &[stride, p.int(1)])]);
            p.op("Mul", &[p.op("Div", &[rounded_up, stride]), stride])
        };
        let gone = evicted(self.starts);
        let bounds = [self.starts, self.lengths].map(|position| p.op("Sub", &[position, gone]));

        // The first queries still see what the step evicts, so it works on a longer copy.
        let rows = p.op("Add", &[capacity, self.tokens]);
        let seen = [0, 1].map(|i| {
            let inputs = [self.past[i], self.new[i], bounds[0], rows];
            p.with(CACHE_WRITE, &inputs, &[("window", Int(window))])
        });
        let first = p.reshape(p.op("Sub", &[evicted(self.lengths), gone]), &[-1, 1]);
        let kept = p.op("Add", &[first, p.indices(capacity)]);
        let kept = p.unsqueeze(p.op("Min", &[kept, p.op("Sub", &[rows, p.int(1)])]), &[1, 3]);
        let present = [0, 1].map(|i| {
            let kept = p.op("Expand", &[kept, p.op("Shape", &[self.past[i]])]);
            p.with("GatherElements", &[seen[i], kept], &[("axis", Int(TOKEN_AXIS))])
        });
        Cache { seen, bounds, present }
    }
}
