//! Replays a decoder's steps, although its KV caches grow with each.
//!
//! What depends on their length, such as positions and masks, runs eagerly. The layers are captured on the
//! caches' own memory with all its room, and read the length from the device.

mod graph;
mod kept;
mod layers;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(super) use graph::Filled;
use graph::{Arguments, Buffers, StepGraph, spans_keys};
use kept::Key;
pub(super) use kept::Steps;
pub(super) use layers::Layers;

use super::executor::{Generators, Run};
use super::ops::fused::TOKEN_AXIS;
use super::request::Request;
use super::value::Value;
use super::{Engine, caches};
use crate::{Error, Result, Tensor};

/// A longer step keeps the device busy while the host records the next layer.
const MAX_TOKENS: usize = 16;
/// A capture pays only if the caches have room for so many more steps.
const MIN_STEPS: usize = 8;

/// A run that has come as far as the layers.
struct Step<'a> {
    engine: &'a Engine,
    layers: &'a Layers,
    request: &'a Request,
    generators: &'a Generators,
    run: Run<'a>,
    /// The caches' length.
    past: usize,
    /// The caches that the layers append to.
    pasts: Vec<&'a Tensor>,
    arguments: Arguments,
}

impl Engine {
    /// The layers and the caches' length, if the run may append to each in place.
    fn layers_for(&self, request: &Request) -> Option<(&Layers, usize)> {
        let layers = self.layers.as_ref()?;
        let past = layers.length(request)?;
        layers.appends.iter().all(|append| request.is_cache(append.0)).then_some((layers, past))
    }

    /// As [`run_eagerly`](Self::run_eagerly), but with the layers from a graph where `steps` has one, or room
    /// for one among its `max_graphs`.
    pub(super) fn run_step(
        &self,
        request: &Request,
        generators: &Generators,
        steps: &Steps,
        max_graphs: usize,
    ) -> Result<Vec<Tensor>> {
        let Some(found) = self.layers_for(request) else {
            return self.run_eagerly(request, generators);
        };
        let step = Step::start(self, found, request, generators)?;
        let key = Key::of(&step.arguments, &step.pasts);
        let graph = steps.find(&key, |graph| step.suits(graph)).or_else(|| {
            let tokens = steps.tokens(&key).filter(|_| steps.graphs() < max_graphs)?;
            let caches = step.rooms(tokens).filter(|rooms| !steps.holds(&rooms[0]))?;
            let graph = step.capture(caches, tokens).map(Arc::new);
            steps.keep(key.clone(), graph.as_ref());
            graph.ok()
        });
        match graph {
            Some(graph) => step.replay(&graph),
            None => step.finish().map(|(results, tokens)| {
                steps.learn(key, tokens);
                results
            }),
        }
    }

    /// Records what a replayed step would, given the `results` of the eager one.
    pub(super) fn rehearse_step(&self, request: &Request, results: &[Tensor]) -> Result<()> {
        let Some(found @ (layers, past)) = self.layers_for(request) else { return Ok(()) };
        let (Some(tokens), generators) = (tokens_of(layers, past, results), Generators::default())
        else {
            return Ok(());
        };
        let step = Step::start(self, found, request, &generators)?;
        let caches =
            layers.appends.iter().map(|append| caches::room(&results[append.1], TOKEN_AXIS));
        let Some(caches) = caches.collect::<Option<Vec<_>>>().filter(|_| step.masks_suit(tokens))
        else {
            return Ok(());
        };
        let buffers = Buffers::new(shortest(caches), &step.arguments.masks, tokens)?;
        buffers.update(past, &step.arguments.masks)?;
        let stand_in = |read: &Value| match read {
            Value::Device(tensor) => tensor.duplicate().map(Value::from),
            known => Ok(known.clone()),
        };
        let reads = step.arguments.reads.iter().map(stand_in).collect::<Result<_>>()?;
        buffers.record((self, layers), &generators, reads).map(drop)
    }
}

/// How many tokens a step with these `results` appended, if such steps are replayed.
fn tokens_of(layers: &Layers, past: usize, results: &[Tensor]) -> Option<usize> {
    let length = results[layers.appends[0].1].shape().get(TOKEN_AXIS)?;
    length.checked_sub(past).filter(|tokens| (1..=MAX_TOKENS).contains(tokens))
}

/// The `caches`, cut to the length of the shortest.
fn shortest(caches: Vec<Tensor>) -> Vec<Tensor> {
    let length = caches.iter().map(|cache| cache.shape()[TOKEN_AXIS]).min().unwrap_or(0);
    caches.iter().map(|cache| cache.stepped(TOKEN_AXIS, 0..length, 1)).collect()
}

impl<'a> Step<'a> {
    fn start(
        engine: &'a Engine,
        (layers, past): (&'a Layers, usize),
        request: &'a Request,
        generators: &'a Generators,
    ) -> Result<Self> {
        let run = Run::of(engine, generators, None);
        run.start(&layers.graph, request)?;
        run.nodes(&layers.graph.nodes[..layers.first])?;
        // Integers on the host may decide shapes, and so become part of the graph.
        let read = |&id| match run.get(id)? {
            Value::Host(array) | Value::Constant(array, _) if !array.dtype().is_float() => {
                Ok(array.into())
            }
            other => run.tensor(&other).map(Value::from),
        };
        let arguments = Arguments {
            reads: layers.reads.iter().map(read).collect::<Result<_>>()?,
            masks: layers.masks.iter().map(|&id| run.result(id)).collect::<Result<_>>()?,
        };
        let cache = |append: &(usize, usize)| match &request.inputs[append.0] {
            Value::Device(tensor) => Ok(tensor),
            _ => Err(Error::invalid("enqueue", "a state is not on the device")),
        };
        let pasts = layers.appends.iter().map(cache).collect::<Result<_>>()?;
        Ok(Self { engine, layers, request, generators, run, past, pasts, arguments })
    }

    fn masks_suit(&self, tokens: usize) -> bool {
        let suits =
            |mask: &Tensor| !spans_keys(mask) || mask.shape().last() == Some(&(self.past + tokens));
        self.arguments.masks.iter().all(suits)
    }

    fn owns_caches(&self) -> bool {
        self.request.caches.iter().all(|cache| cache.1)
    }

    fn suits(&self, graph: &StepGraph) -> bool {
        let (tokens, rooms) = (graph.buffers.filled.tokens, graph.buffers.caches());
        let starts = |(past, room): (&&Tensor, &Tensor)| {
            (past.memory(), past.layout().offset, past.strides())
                == (room.memory(), room.layout().offset, room.strides())
        };
        self.owns_caches()
            && self.past + tokens <= rooms[0].shape()[TOKEN_AXIS]
            && self.masks_suit(tokens)
            && self.pasts.iter().zip(rooms).all(starts)
    }

    /// The caches with all their room, if a graph for steps of so many `tokens` pays.
    fn rooms(&self, tokens: usize) -> Option<Vec<Tensor>> {
        let room = |past: &Tensor| {
            let length = self.past + MIN_STEPS * tokens;
            caches::room(past, TOKEN_AXIS).filter(|room| room.shape()[TOKEN_AXIS] >= length)
        };
        (self.owns_caches() && self.masks_suit(tokens)).then_some(())?;
        self.pasts.iter().copied().map(room).collect::<Option<_>>().map(shortest)
    }

    fn capture(&self, caches: Vec<Tensor>, tokens: usize) -> Result<StepGraph> {
        let buffers = Buffers::new(caches, &self.arguments.masks, tokens)?;
        StepGraph::capture(
            (self.engine, self.layers),
            self.generators,
            &self.arguments.reads,
            buffers,
        )
    }

    fn replay(self, graph: &StepGraph) -> Result<Vec<Tensor>> {
        let (Layers { appends, results, .. }, outputs) = (self.layers, &self.layers.graph.outputs);
        let mut all = vec![None; outputs.len()];
        for (&output, result) in results.iter().zip(graph.replay(self.past, &self.arguments)?) {
            all[output] = Some(result);
        }
        let length = self.past + graph.buffers.filled.tokens;
        for (append, room) in appends.iter().zip(graph.buffers.caches()) {
            all[append.1] = Some(room.stepped(TOKEN_AXIS, 0..length, 1));
        }
        all.into_iter()
            .zip(outputs)
            .map(|(result, &id)| result.map_or_else(|| self.run.result(id), Ok))
            .collect()
    }

    /// Runs the layers eagerly. Returns the model's results, and what [`tokens_of`] says of them.
    fn finish(self) -> Result<(Vec<Tensor>, Option<usize>)> {
        let (Self { run, layers, past, .. }, graph) = (&self, &self.layers.graph);
        run.nodes(&graph.nodes[layers.first..])?;
        let results = graph.outputs.iter().map(|&id| run.result(id)).collect::<Result<Vec<_>>>()?;
        let tokens = tokens_of(layers, *past, &results);
        Ok((results, tokens))
    }
}
