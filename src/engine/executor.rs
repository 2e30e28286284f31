//! Walks a graph, and has each node's operator record its work.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::array::Array;
use super::call::{Call, Outputs};
use super::model::{Graph, Node, ValueId};
use super::value::Value;
use crate::runtime::with_ceiling;
use crate::tensor::DType;
use crate::{Context, Error, Generator, Result, Tensor};

/// The random generators of an execution context, by their nodes' first outputs.
pub(super) type Generators = Mutex<HashMap<Option<ValueId>, Arc<Generator>>>;

/// Nested loops multiply their rounds, so all the rounds of a run have one limit.
const MAX_SUBGRAPH_RUNS: u32 = 1_000_000;

/// One pass through a model.
pub(crate) struct Run<'a> {
    pub context: &'a Context,
    halved: bool,
    /// Whether the node at work is exempt from that.
    wide: Cell<bool>,
    /// By value.
    constants: &'a [Option<Value>],
    live: RefCell<Vec<Option<Value>>>,
    generators: &'a Generators,
    /// The bytes of the live tensors, and the most that they may have.
    bytes: Cell<u64>,
    limit: u64,
    graphs_run: Cell<u32>,
}

fn device_bytes(value: Option<&Value>) -> u64 {
    match value {
        Some(Value::Device(tensor)) => tensor.span().len,
        _ => 0,
    }
}

impl<'a> Run<'a> {
    pub(super) fn new(
        context: &'a Context,
        halved: bool,
        constants: &'a [Option<Value>],
        generators: &'a Generators,
    ) -> Self {
        Self {
            context,
            halved,
            wide: Cell::new(false),
            constants,
            live: RefCell::default(),
            generators,
            bytes: Cell::new(0),
            limit: u64::MAX,
            graphs_run: Cell::new(0),
        }
    }

    /// With `taken` bytes already counted against a `limit`.
    pub(super) fn within(self, taken: u64, limit: u64) -> Self {
        Self { bytes: Cell::new(taken), limit, ..self }
    }

    /// The type on the device of a value that the model gives `dtype`.
    pub fn on_device(&self, dtype: DType) -> DType {
        if self.halved && !self.wide.get() && dtype == DType::F32 { DType::F16 } else { dtype }
    }

    pub fn tensor(&self, value: &Value) -> Result<Tensor> {
        match value {
            Value::Device(tensor) | Value::Constant(_, tensor) => Ok(tensor.clone()),
            Value::Pending(expr, ..) => expr.eval(),
            Value::Host(array) | Value::Packed(array, _)
                if self.on_device(array.dtype()) != array.dtype() =>
            {
                array.halved().upload(self.context)
            }
            Value::Host(array) | Value::Packed(array, _) => array.upload(self.context),
        }
    }

    /// The elements, after waiting for the device unless they are known.
    pub fn array(&self, value: &Value) -> Result<Array> {
        value.known().cloned().map_or_else(|| Array::download(&self.tensor(value)?), Ok)
    }

    /// The generator of `node`, which goes on from run to run.
    pub fn generator(&self, node: &Node, seed: u64) -> Result<Arc<Generator>> {
        let mut generators = self.generators.lock();
        if let Some(generator) = generators.get(&node.output(0)) {
            return Ok(generator.clone());
        }
        let generator = Arc::new(Generator::new(self.context, seed)?);
        // One that starts within a capture would start anew at each replay.
        if !self.context.is_capturing() {
            generators.insert(node.output(0), generator.clone());
        }
        Ok(generator)
    }

    fn get(&self, id: ValueId) -> Result<Value> {
        let found = self.live.borrow().get(id.index()).cloned().flatten();
        let found = found.or_else(|| self.constants.get(id.index())?.clone());
        let found = found.ok_or_else(|| {
            Error::invalid("running a model", format!("value {} is not defined", id.0))
        })?;
        // In the precision of the node at work.
        let dtype = self.on_device(found.dtype());
        match found {
            Value::Constant(array, _) | Value::Packed(array, _)
                if self.wide.get() && array.dtype() == DType::F32 =>
            {
                Ok(array.into())
            }
            Value::Device(tensor) if tensor.dtype() != dtype => tensor.cast(dtype).map(Value::from),
            Value::Pending(expr, own, _) if own != dtype => Value::pending(expr.cast(dtype)),
            other => Ok(other),
        }
    }

    fn set(&self, id: ValueId, value: Option<Value>) -> Result<()> {
        let mut live = self.live.borrow_mut();
        if live.len() <= id.index() {
            live.resize(id.index() + 1, None);
        }
        let (requested, old) =
            (device_bytes(value.as_ref()), std::mem::replace(&mut live[id.index()], value));
        let (in_use, limit) = (self.bytes.get() - device_bytes(old.as_ref()), self.limit);
        self.bytes.set(in_use + requested);
        if in_use + requested > limit {
            Err(Error::OutOfMemory { requested, in_use, limit })
        } else {
            Ok(())
        }
    }

    /// Runs the model's graph or a subgraph, and returns its outputs.
    pub fn graph(&self, graph: &Graph, inputs: Vec<Value>) -> Result<Vec<Value>> {
        if self.graphs_run.replace(self.graphs_run.get() + 1) > MAX_SUBGRAPH_RUNS {
            let reason = format!("one run is limited to {MAX_SUBGRAPH_RUNS} rounds in all");
            return Err(Error::unsupported("a subgraph", reason));
        }
        if inputs.len() != graph.inputs.len() {
            let reason =
                format!("it takes {} inputs, and got {}", graph.inputs.len(), inputs.len());
            return Err(Error::invalid("a subgraph", reason));
        }
        graph.inputs.iter().zip(inputs).try_for_each(|(&id, value)| self.set(id, Some(value)))?;
        for node in &graph.nodes {
            self.wide.set(node.schedule.wide);
            let inputs = node.inputs.iter().map(|id| id.map(|id| self.get(id)).transpose());
            let results = self.node(node, inputs.collect::<Result<_>>()?)?;
            for (id, value) in node.outputs.iter().zip(results) {
                id.map_or(Ok(()), |id| self.set(id, Some(value)))?;
            }
            node.schedule.frees.iter().try_for_each(|&id| self.set(id, None))?;
        }
        self.wide.set(false);
        graph.outputs.iter().map(|&id| self.get(id)).collect()
    }

    pub(super) fn node(
        &self,
        node: &Node,
        inputs: smallvec::SmallVec<[Option<Value>; 3]>,
    ) -> Result<Outputs> {
        let operator =
            node.schedule.operator.ok_or_else(|| node.unsupported("no such operator"))?;
        let compute = || {
            let mut results = (operator.run)(&Call { node, run: self, inputs })?;
            for value in results.iter_mut().filter(|_| !node.schedule.defers) {
                if let Value::Pending(expr, ..) = value {
                    *value = expr.eval()?.into();
                }
            }
            match (results.len()..node.outputs.len()).find(|&index| node.output(index).is_some()) {
                Some(index) => Err(node.unsupported(format!("it has no output {index}"))),
                None => Ok(results),
            }
        };
        with_ceiling(self.limit, compute).map_err(|error| blame(node, error))
    }
}

/// Puts the node's name before an error of the operator library.
fn blame(node: &Node, mut error: Error) -> Error {
    if let Error::InvalidArgument { operation, reason } | Error::Unsupported { operation, reason } =
        &mut error
        && *operation != node.title()
    {
        *reason = format!("{operation}: {reason}");
        *operation = node.title();
    }
    error
}
