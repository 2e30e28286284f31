//! Runs a graph eagerly: goes through its nodes, and has each node's operator record its work.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Engine;
use super::array::Array;
use super::call::{Call, Outputs, one};
use super::delayed::Delayed;
use super::model::{Graph, Node, ValueId, ValueInfo};
use super::ops::blame;
use super::ops::image::Rooms;
use super::request::Request;
use super::steps::Filled;
use super::value::{Stored, Value};
use crate::ops::MaskExtents;
use crate::runtime::{Capture, checking_overflow};
use crate::tensor::{DType, Dims};
use crate::{Context, Error, Generator, Result, Tensor};

/// The random generators of an execution context, by their nodes' first outputs.
pub(super) type Generators = Mutex<HashMap<Option<ValueId>, Arc<Generator>>>;

/// Is shown each result that is stored, with its node.
pub(super) type Observer<'a> = &'a dyn Fn(&Node, ValueId, Array) -> Result<()>;

/// Nested loops multiply their rounds, so all the rounds of a run have one limit.
const MAX_SUBGRAPH_RUNS: u32 = 1_000_000;
/// The most elements that the host converts.
const MAX_HOST_ELEMENTS: usize = 1024;

/// One pass through a model.
pub(crate) struct Run<'a> {
    pub context: &'a Context,
    /// By value.
    pub(super) values: &'a [ValueInfo],
    constants: &'a [Option<Value>],
    live: RefCell<FxHashMap<ValueId, Value>>,
    /// Copies of live values in the other precision, which serve all their readers.
    converted: RefCell<FxHashMap<ValueId, Tensor>>,
    /// The inputs that may yet be appended to with room to spare, and whether the run owns their memory.
    pub(super) caches: RefCell<FxHashMap<ValueId, bool>>,
    pub delayed: Delayed,
    pub mask_extents: MaskExtents,
    /// While the layers of a decoder's step are captured.
    pub filled: Option<&'a Filled>,
    /// While padded layers are captured: the tokens without the padding.
    pub unpadded_length: Option<&'a Tensor>,
    pub(super) rooms: Rooms,
    generators: &'a Generators,
    observer: Option<Observer<'a>>,
    graphs_run: Cell<u32>,
}

impl<'a> Run<'a> {
    /// One for single nodes, whose inputs are given.
    pub(super) fn new(context: &'a Context, generators: &'a Generators) -> Self {
        Self {
            context,
            values: &[],
            constants: &[],
            live: RefCell::default(),
            converted: RefCell::default(),
            caches: RefCell::default(),
            delayed: Delayed::default(),
            mask_extents: MaskExtents::default(),
            filled: None,
            unpadded_length: None,
            rooms: Rooms::default(),
            generators,
            observer: None,
            graphs_run: Cell::new(0),
        }
    }

    /// With an `observer`, an overflow is no error, so that it sees the infinities.
    pub(super) fn of(
        engine: &'a Engine,
        generators: &'a Generators,
        observer: Option<Observer<'a>>,
    ) -> Self {
        let (values, constants) = (&engine.model.values[..], &engine.constants[..]);
        Self { values, constants, observer, ..Self::new(&engine.context, generators) }
    }

    pub fn tensor(&self, value: &Value) -> Result<Tensor> {
        match value {
            Value::Device(tensor) | Value::Constant(_, tensor) => Ok(tensor.clone()),
            Value::Pending(expr, ..) => expr.eval(),
            Value::Host(array) => array.upload(self.context),
            Value::Packed(stored, weights) => stored.unpack(weights),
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
        // Runs that are compared have to draw the same numbers.
        let fixed = node.output(0).filter(|_| self.observer.is_some()).map(|id| id.0.into());
        let generator = Arc::new(Generator::new(self.context, fixed.unwrap_or(seed))?);
        // One that starts within a capture would start anew at each replay.
        if !self.context.is_capturing() {
            generators.insert(node.output(0), generator.clone());
        }
        Ok(generator)
    }

    pub(super) fn get(&self, id: ValueId) -> Result<Value> {
        let found = self.live.borrow().get(&id).cloned();
        let found = found.or_else(|| self.constants.get(id.index())?.clone());
        found.ok_or_else(|| {
            Error::invalid("running a model", format!("value {} is not defined", id.0))
        })
    }

    /// The value as `dtype`, if one is given. A reader that is `fused` converts it in its own kernel.
    fn get_as(&self, id: ValueId, dtype: Option<DType>, fused: bool) -> Result<Value> {
        let value = self.get(id)?;
        let Some(dtype) = dtype.filter(|&dtype| dtype != value.dtype()) else { return Ok(value) };
        if let Value::Packed(stored @ Stored { dequantised: Some(_), .. }, weights) = value {
            return Ok(Value::Packed(Stored { dequantised: Some(dtype), ..stored }, weights));
        }
        if let Some(array) = value.known().filter(|array| array.len() <= MAX_HOST_ELEMENTS) {
            let converted = array.converted(dtype);
            // An overflow is left to the device, which reports it.
            if converted.floats().zip(array.floats()).all(|(a, b)| a.is_finite() == b.is_finite()) {
                return Ok(converted.into());
            }
        }
        if let Some(tensor) = self.converted.borrow().get(&id) {
            return Ok(tensor.clone().into());
        }
        let expr = self.tensor(&value)?.expr().cast(dtype);
        if fused {
            return Value::pending(expr);
        }
        let tensor = expr.eval()?;
        self.converted.borrow_mut().insert(id, tensor.clone());
        Ok(tensor.into())
    }

    pub(super) fn set(&self, id: ValueId, value: Option<Value>) {
        match value {
            Some(value) => self.live.borrow_mut().insert(id, value),
            None => self.live.borrow_mut().remove(&id),
        };
        self.converted.borrow_mut().remove(&id);
    }

    /// Runs the model's graph. Its outputs may still be in 16 bits.
    pub(super) fn model(&self, graph: &Graph, request: &Request) -> Result<Vec<Tensor>> {
        self.start(graph, request)?;
        self.nodes(&graph.nodes)?;
        graph.outputs.iter().map(|&id| self.result(id)).collect()
    }

    /// Takes the inputs of the model's graph.
    pub(super) fn start(&self, graph: &Graph, request: &Request) -> Result<()> {
        self.set_caches(request.caches.iter().map(|&(input, owned)| (graph.inputs[input], owned)));
        self.bind(graph, request.inputs.clone())
    }

    pub(super) fn result(&self, id: ValueId) -> Result<Tensor> {
        self.tensor(&self.get(id)?)
    }

    /// Launches the delayed jobs if `node` may read what they write.
    fn settle(&self, node: &Node) -> Result<()> {
        if self.delayed.is_empty() || node.op == "Shape" {
            return Ok(());
        } else if self.delayed.is_full() || node.subgraphs().next().is_some() {
            return self.delayed.flush();
        }
        let live = self.live.borrow();
        node.inputs.iter().flatten().try_for_each(|id| match live.get(id) {
            Some(Value::Device(tensor)) => self.delayed.settle(tensor),
            _ => Ok(()),
        })
    }

    /// Runs a subgraph, and returns its outputs in the types that the model gives them.
    pub fn graph(&self, graph: &Graph, inputs: Vec<Value>) -> Result<Vec<Value>> {
        if self.graphs_run.replace(self.graphs_run.get() + 1) >= MAX_SUBGRAPH_RUNS {
            let reason = format!("one run is limited to {MAX_SUBGRAPH_RUNS} rounds in all");
            return Err(Error::unsupported("a subgraph", reason));
        }
        self.bind(graph, inputs)?;
        self.nodes(&graph.nodes)?;
        let result = |&id: &ValueId| self.get_as(id, self.values[id.index()].dtype, false);
        graph.outputs.iter().map(result).collect()
    }

    /// The shapes of a subgraph's outputs for the `inputs`, with nothing run on the device.
    pub fn shapes(
        &self,
        graph: &Graph,
        inputs: impl FnOnce() -> Result<Vec<Value>>,
    ) -> Result<Vec<Dims>> {
        let _outer = Capture::set_aside();
        // Copies that are made in a capture that is never replayed hold nothing.
        let (converted, caches) = (self.converted.take(), self.caches.take());
        let outcome = Capture::dry_run(self.context, || self.graph(graph, inputs()?));
        self.converted.replace(converted);
        self.caches.replace(caches);
        self.mask_extents.forget();
        Ok(outcome?.iter().map(|value| value.shape().into()).collect())
    }

    fn bind(&self, graph: &Graph, inputs: Vec<Value>) -> Result<()> {
        if inputs.len() != graph.inputs.len() {
            let reason =
                format!("it takes {} inputs, and got {}", graph.inputs.len(), inputs.len());
            return Err(Error::invalid("a subgraph", reason));
        }
        graph.inputs.iter().zip(inputs).for_each(|(&id, value)| self.set(id, Some(value)));
        Ok(())
    }

    pub(super) fn nodes(&self, nodes: &[Node]) -> Result<()> {
        for node in nodes {
            let precision = &node.schedule.precision;
            let fused = node.schedule.operator.is_some_and(|operator| operator.elementwise);
            let read = |(index, id): (usize, &Option<ValueId>)| {
                let dtype = precision.reads.get(index).copied().flatten();
                id.map(|id| self.get_as(id, dtype, fused)).transpose()
            };
            let compute = || {
                if let Some(cache) = self.append(node).map_err(|error| blame(node, error))? {
                    return one(cache);
                }
                self.settle(node)?;
                self.node(node, node.inputs.iter().enumerate().map(read).collect::<Result<_>>()?)
            };
            let overflow = precision.overflow.as_ref().filter(|_| self.observer.is_none());
            for (id, value) in node.outputs.iter().zip(checking_overflow(overflow, compute)?) {
                let Some(id) = *id else { continue };
                if let Some(observe) = self.observer.filter(|_| !node.schedule.defers)
                    && !self.context.is_capturing()
                {
                    self.delayed.flush()?;
                    observe(node, id, self.array(&value)?)?;
                }
                self.set(id, Some(value));
            }
            node.schedule.frees.iter().for_each(|&id| self.set(id, None));
        }
        self.delayed.flush()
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
                if let Value::Pending(expr, own, _) = value {
                    let stored = node.schedule.precision.result.filter(|dtype| dtype != own);
                    *value = stored.map_or(expr.clone(), |dtype| expr.cast(dtype)).eval()?.into();
                }
            }
            match (results.len()..node.outputs.len()).find(|&index| node.output(index).is_some()) {
                Some(index) => Err(node.unsupported(format!("it has no output {index}"))),
                None => Ok(results),
            }
        };
        compute().map_err(|error| blame(node, error))
    }
}
