//! A model's run for one set of input shapes, as a graph that is replayed on the caller's tensors.

use std::collections::HashSet;

use super::Engine;
use super::executor::Generators;
use super::outputs::deliver;
use super::request::Request;
use super::value::Value;
use crate::runtime::Capture;
use crate::{Error, Graph, Result, Tensor};

pub(super) struct Captured {
    graph: Graph,
    /// The captured inputs, and then the outputs. Replays never touch them.
    ports: Vec<Tensor>,
    input_count: usize,
    /// The indices of the ports that the graph uses.
    used: Vec<usize>,
}

impl Captured {
    pub fn new(engine: &Engine, request: &Request, generators: &Generators) -> Result<Self> {
        let context = &engine.context;
        let blank = |input: &Value| Tensor::empty(context, input.shape(), input.dtype());
        let mut ports = request.inputs.iter().map(blank).collect::<Result<Vec<_>>>()?;
        let stand_in = |(input, blank): (&Value, &Tensor)| {
            input.known().cloned().map_or_else(|| blank.clone().into(), Value::from)
        };
        let request = Request {
            inputs: request.inputs.iter().zip(&ports).map(stand_in).collect(),
            caches: Vec::new(),
        };
        let (graph, outputs) = Graph::capture(context, || {
            let (results, mut taken) = (engine.run_eagerly(&request, generators)?, HashSet::new());
            // An output can be rebound if it is a tensor of its own, laid out as the caller's is.
            let rebindable = |(result, port): (Tensor, &super::Port)| {
                let is_own = Capture::of(context).is_some_and(|c| c.has_allocated(result.span()))
                    && result.is_contiguous()
                    && result.dtype() == port.dtype
                    && taken.insert(result.span().address());
                if is_own {
                    return Ok(result);
                }
                let copy = Tensor::empty(context, result.shape(), port.dtype)?;
                deliver(&result, &copy).map(|()| copy)
            };
            results.into_iter().zip(engine.outputs()).map(rebindable).collect::<Result<Vec<_>>>()
        })?;
        ports.extend(outputs);
        let used = Vec::from_iter((0..ports.len()).filter(|&port| graph.uses(&ports[port])));
        // Worked out now, so that its memory counts against the engine's limit.
        let rebinding = graph.rebinding(&Vec::from_iter(used.iter().map(|&i| ports[i].span())));
        debug_assert!(!matches!(rebinding, Err(Error::InvalidArgument { .. })), "a port is stuck");
        rebinding?;
        Ok(Self { graph, ports, input_count: request.inputs.len(), used })
    }

    /// Tensors with the outputs' shapes, and no contents.
    pub fn outputs(&self) -> &[Tensor] {
        &self.ports[self.input_count..]
    }

    pub fn replay(&self, request: &Request, outputs: &[Tensor]) -> Result<()> {
        let given = |port: usize| match request.inputs.get(port) {
            Some(Value::Device(tensor)) => tensor,
            // A host value is part of the graph, which does not use its port.
            Some(_) => &self.ports[port],
            None => &outputs[port - self.input_count],
        };
        let pairs = Vec::from_iter(self.used.iter().map(|&port| (&self.ports[port], given(port))));
        self.graph.replay_with(&pairs)
    }
}
