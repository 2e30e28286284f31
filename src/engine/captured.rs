//! A model's run for one set of input shapes, as a graph that is replayed on the caller's tensors.

use std::collections::HashSet;

use super::outputs::deliver;
use super::value::Value;
use crate::runtime::Capture;
use crate::{Context, DType, Error, Graph, Result, Tensor};

pub(super) struct Captured {
    graph: Graph,
    /// The captured inputs, and then the outputs.
    ports: Vec<Tensor>,
    input_count: usize,
    /// The indices of the ports that the graph uses: those that a replay rebinds, and those that it copies into.
    used: Vec<usize>,
    copied: Vec<usize>,
}

impl Captured {
    /// Captures `record`, which gets stand-ins for the `inputs`. Its results get the types that
    /// `dtype` gives for their places.
    ///
    /// A replay copies inputs of fewer elements than `rebound_from`. It records anew each reader of the others.
    pub fn new(
        context: &Context,
        inputs: &[Value],
        rebound_from: usize,
        dtype: impl Fn(usize, &Tensor) -> DType,
        record: impl FnOnce(Vec<Value>) -> Result<Vec<Tensor>>,
    ) -> Result<Self> {
        let blank = |input: &Value| Tensor::empty(context, input.shape(), input.dtype());
        let mut ports = inputs.iter().map(blank).collect::<Result<Vec<_>>>()?;
        let stand_in = |(input, blank): (&Value, &Tensor)| {
            input.known().cloned().map_or_else(|| blank.clone().into(), Value::from)
        };
        let stand_ins = inputs.iter().zip(&ports).map(stand_in).collect();
        let (graph, outputs) = Graph::capture(context, || {
            let (results, mut taken) = (record(stand_ins)?, HashSet::new());
            // An output can be rebound if it is a tensor of its own, laid out as the caller's is.
            let rebindable = |(place, result): (usize, Tensor)| {
                let dtype = dtype(place, &result);
                let is_own = Capture::of(context).is_some_and(|c| c.has_allocated(result.span()))
                    && result.is_contiguous()
                    && result.dtype() == dtype
                    && taken.insert(result.span().address());
                if is_own {
                    return Ok(result);
                }
                let copy = Tensor::empty(context, result.shape(), dtype)?;
                deliver(&result, &copy).map(|()| copy)
            };
            results.into_iter().enumerate().map(rebindable).collect::<Result<Vec<_>>>()
        })?;
        ports.extend(outputs);
        let (copied, used): (Vec<_>, Vec<_>) = (0..ports.len())
            .filter(|&port| graph.uses(&ports[port]))
            .partition(|&port| port < inputs.len() && ports[port].len() < rebound_from);
        // Worked out now, so that its memory counts against the engine's limit.
        let rebinding = graph.rebinding(&Vec::from_iter(used.iter().map(|&i| ports[i].span())));
        debug_assert!(!matches!(rebinding, Err(Error::InvalidArgument { .. })), "a port is stuck");
        rebinding?;
        Ok(Self { graph, ports, input_count: inputs.len(), used, copied })
    }

    pub fn uses(&self, tensor: &Tensor) -> bool {
        self.graph.uses(tensor)
    }

    /// Tensors with the outputs' shapes, and no contents.
    pub fn outputs(&self) -> &[Tensor] {
        &self.ports[self.input_count..]
    }

    /// New tensors for a replay to write.
    pub fn blank_outputs(&self) -> Result<Vec<Tensor>> {
        let blank = |like: &Tensor| Tensor::empty(like.context(), like.shape(), like.dtype());
        self.outputs().iter().map(blank).collect()
    }

    pub fn replay(&self, inputs: &[Value], outputs: &[Tensor]) -> Result<()> {
        let given = |port: usize| match inputs.get(port) {
            Some(Value::Device(tensor)) => tensor,
            // A host value is part of the graph, which does not use its port.
            Some(_) => &self.ports[port],
            None => &outputs[port - self.input_count],
        };
        self.copied.iter().try_for_each(|&port| self.ports[port].copy_from(given(port)))?;
        let pairs = Vec::from_iter(self.used.iter().map(|&port| (&self.ports[port], given(port))));
        self.graph.replay_with(&pairs)
    }
}
