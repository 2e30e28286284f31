//! A decoder's layers as one graph, which serves every length that its caches have room for.

use super::layers::Layers;
use crate::engine::Engine;
use crate::engine::captured::Captured;
use crate::engine::executor::{Generators, Run};
use crate::engine::ops::fused::TOKEN_AXIS;
use crate::engine::value::Value;
use crate::tensor::{DType, Dims};
use crate::{Error, Result, Tensor};

/// Every layer reads RoPE's angles, so copying those is cheaper than rebinding them.
const REBOUND_FROM: usize = 1 << 16;

/// What the layers need to know of caches that they get with all their room.
pub(crate) struct Filled {
    /// On the device: where the new tokens go, and the length with them.
    pub start: Tensor,
    pub length: Tensor,
    /// How many are new.
    pub tokens: usize,
    caches: Vec<Tensor>,
}

impl Filled {
    /// Whether `tensor` is a view of a cache, and no copy.
    pub fn is_cache(&self, tensor: &Tensor) -> bool {
        self.caches.iter().any(|cache| cache.memory() == tensor.memory())
    }

    /// The error of a node that cannot work on such caches. It only ends the capture.
    pub fn misfit() -> Error {
        Error::unsupported("replaying layers", "attention cannot read its keys where they are")
    }
}

/// What the nodes before the layers have computed for them.
pub(super) struct Arguments {
    pub reads: Vec<Value>,
    pub masks: Vec<Tensor>,
}

/// The tensors that stay from step to step.
pub(super) struct Buffers {
    pub filled: Filled,
    /// `filled`'s start and length.
    position: Tensor,
    /// As long as the caches' capacity, unless one element serves all keys.
    masks: Vec<Tensor>,
}

pub(super) fn spans_keys(mask: &Tensor) -> bool {
    mask.shape().last().is_some_and(|&keys| keys != 1)
}

impl Buffers {
    /// The `caches` are views of all their room.
    pub fn new(caches: Vec<Tensor>, masks: &[Tensor], tokens: usize) -> Result<Self> {
        let (context, capacity) = (caches[0].context().clone(), caches[0].shape()[TOKEN_AXIS]);
        let padded = |mask: &Tensor| {
            let mut shape = Dims::from(mask.shape());
            shape
                .last_mut()
                .filter(|_| spans_keys(mask))
                .into_iter()
                .for_each(|keys| *keys = capacity);
            Tensor::zeros(&context, &shape, mask.dtype())
        };
        let position = Tensor::empty(&context, [2], DType::U32)?;
        let (start, length) = (position.slice(0, ..1)?, position.slice(0, 1..)?);
        let masks = masks.iter().map(padded).collect::<Result<_>>()?;
        Ok(Self { filled: Filled { start, length, tokens, caches }, position, masks })
    }

    pub fn caches(&self) -> &[Tensor] {
        &self.filled.caches
    }

    /// Makes them ready for a step after `past` tokens.
    pub fn update(&self, past: usize, masks: &[Tensor]) -> Result<()> {
        let length = past + self.filled.tokens;
        self.position.write(&[past as u32, length as u32])?;
        self.masks.iter().zip(masks).try_for_each(|(padded, mask)| match spans_keys(mask) {
            true => padded.slice(-1, ..length)?.copy_from(mask),
            false => padded.copy_from(mask),
        })
    }

    /// Records the layers, and returns their results.
    pub fn record(
        &self,
        (engine, layers): (&Engine, &Layers),
        generators: &Generators,
        reads: Vec<Value>,
    ) -> Result<Vec<Tensor>> {
        let (graph, mut run) = (&layers.graph, Run::of(engine, generators, None));
        run.filled = Some(&self.filled);
        let pasts = layers.appends.iter().map(|append| graph.inputs[append.0]);
        let buffers =
            layers.masks.iter().copied().zip(&self.masks).chain(pasts.clone().zip(self.caches()));
        buffers.for_each(|(id, buffer)| run.set(id, Some(buffer.clone().into())));
        layers.reads.iter().zip(reads).for_each(|(&id, value)| run.set(id, Some(value)));
        run.set_caches(pasts.map(|past| (past, true)));
        run.nodes(&graph.nodes[layers.first..])?;
        for (append, cache) in layers.appends.iter().zip(self.caches()) {
            if !run.result(graph.outputs[append.1])?.is_same_view(cache) {
                return Err(Filled::misfit());
            }
        }
        layers.results.iter().map(|&output| run.result(graph.outputs[output])).collect()
    }
}

pub(super) struct StepGraph {
    pub buffers: Buffers,
    captured: Captured,
}

impl StepGraph {
    /// How many owners of each cache's memory are here: the buffer's view, and the graph.
    pub const OWNERS: usize = 2;

    pub fn capture(
        both @ (engine, layers): (&Engine, &Layers),
        generators: &Generators,
        reads: &[Value],
        buffers: Buffers,
    ) -> Result<Self> {
        let dtype = |place: usize, _: &Tensor| engine.outputs()[layers.results[place]].dtype;
        let record = |reads| buffers.record(both, generators, reads);
        let captured = Captured::new(&engine.context, reads, REBOUND_FROM, dtype, record)?;
        match buffers.caches().iter().all(|cache| captured.uses(cache)) {
            true => Ok(Self { buffers, captured }),
            false => Err(Filled::misfit()),
        }
    }

    /// Runs the layers after `past` tokens, and returns their results.
    pub fn replay(&self, past: usize, arguments: &Arguments) -> Result<Vec<Tensor>> {
        let results = self.captured.blank_outputs()?;
        self.buffers.update(past, &arguments.masks)?;
        self.captured.replay(&arguments.reads, &results).map(|()| results)
    }
}
