//! The graphs of decoders' steps that an execution context keeps: one for each set of KV caches.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::graph::{Arguments, StepGraph, spans_keys};
use crate::engine::ops::fused::TOKEN_AXIS;
use crate::engine::request::Signature;
use crate::tensor::Dims;
use crate::{Error, Tensor};

/// A graph that so many steps in a row have not used makes way for others.
const MAX_IDLE_STEPS: u32 = 64;
const MAX_KEYS: usize = 32;

/// All that the layers' commands depend on, but for the caches' length and memory.
#[derive(Clone, PartialEq)]
pub(super) struct Key(Signature);

impl Key {
    pub fn of(Arguments { reads, masks }: &Arguments, pasts: &[&Tensor]) -> Self {
        let without = |tensor: &Tensor, axis: Option<usize>| {
            let mut shape = Dims::from(tensor.shape());
            axis.into_iter().for_each(|axis| shape[axis] = 0);
            (tensor.dtype(), shape, None)
        };
        let reads =
            reads.iter().map(|read| (read.dtype(), read.shape().into(), read.known().cloned()));
        let masks =
            masks.iter().map(|mask| without(mask, spans_keys(mask).then(|| mask.rank() - 1)));
        Self(
            reads
                .chain(masks)
                .chain(pasts.iter().map(|past| without(past, Some(TOKEN_AXIS))))
                .collect(),
        )
    }
}

struct Kept {
    key: Key,
    graph: Arc<StepGraph>,
    /// That of its caches.
    memory: FxHashSet<usize>,
    idle_steps: u32,
}

#[derive(Default)]
struct State {
    graphs: Vec<Kept>,
    /// The tokens that a step appends, unless its layers cannot be captured. The newest is the last.
    seen: VecDeque<(Key, Option<usize>)>,
}

#[derive(Default)]
pub(crate) struct Steps(Mutex<State>);

impl Steps {
    /// Whether nothing but these graphs shares the memory of `state`. They write it only for its owner.
    pub fn is_owned(&self, state: &Tensor) -> bool {
        let graphs = &self.0.lock().graphs;
        let holders = graphs.iter().filter(|kept| kept.memory.contains(&state.memory())).count();
        state.is_exclusive_besides(holders * StepGraph::OWNERS)
    }

    pub(super) fn holds(&self, cache: &Tensor) -> bool {
        self.0.lock().graphs.iter().any(|kept| kept.memory.contains(&cache.memory()))
    }

    /// Drops the graphs of caches that nobody has any more, and with them that memory.
    pub fn sweep(&self) {
        let is_dead = |kept: &Kept| {
            kept.graph.buffers.caches()[0].is_exclusive_besides(StepGraph::OWNERS - 1)
        };
        self.0.lock().graphs.retain(|kept| !is_dead(kept) && kept.idle_steps < MAX_IDLE_STEPS);
    }

    pub(super) fn find(
        &self,
        key: &Key,
        suits: impl Fn(&StepGraph) -> bool,
    ) -> Option<Arc<StepGraph>> {
        let graphs = &mut self.0.lock().graphs;
        graphs.iter_mut().for_each(|kept| kept.idle_steps += 1);
        let kept = graphs.iter_mut().find(|kept| suits(&kept.graph) && kept.key == *key)?;
        kept.idle_steps = 0;
        Some(kept.graph.clone())
    }

    pub(super) fn tokens(&self, key: &Key) -> Option<usize> {
        self.0.lock().seen.iter().find(|seen| seen.0 == *key)?.1
    }

    /// Notes what an eager step has shown.
    pub(super) fn learn(&self, key: Key, tokens: Option<usize>) {
        let seen = &mut self.0.lock().seen;
        if tokens.is_some() && !seen.iter().any(|seen| seen.0 == key) {
            seen.drain(..seen.len().saturating_sub(MAX_KEYS - 1));
            seen.push_back((key, tokens));
        }
    }

    /// Notes the outcome of a capture.
    pub(super) fn keep(&self, key: Key, outcome: Result<&Arc<StepGraph>, &Error>) {
        let State { graphs, seen } = &mut *self.0.lock();
        match outcome {
            Ok(graph) => {
                let memory = graph.buffers.caches().iter().map(Tensor::memory).collect();
                graphs.push(Kept { key, graph: graph.clone(), memory, idle_steps: 0 });
            }
            // The driver may do better next time.
            Err(Error::Shader { .. }) => {}
            Err(error) => {
                log::debug!("the layers are not captured: {error}");
                seen.iter_mut().filter(|seen| seen.0 == key).for_each(|seen| seen.1 = None);
            }
        }
    }

    pub fn graphs(&self) -> usize {
        self.0.lock().graphs.len()
    }

    pub fn clear(&self) {
        *self.0.lock() = State::default();
    }

    /// Drops the oldest graph, and says whether there was one.
    pub fn evict(&self) -> bool {
        let graphs = &mut self.0.lock().graphs;
        (!graphs.is_empty()).then(|| graphs.remove(0)).is_some()
    }
}
