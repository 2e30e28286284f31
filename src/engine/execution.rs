//! Runs an engine, and replays what it recorded for shapes that come again.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::ops::Index;

use super::executor::{Generators, Run};
use super::value::Value;
use super::{Engine, Port};
use crate::tensor::{DType, Dims};
use crate::{Context, DeviceValue, Error, Graph, Result, Stream, Tensor};

const NAME: &str = "enqueue";
const DEFAULT_GRAPHS: usize = 8;
/// The shapes that are remembered for each graph that may be kept.
const SHAPES_A_GRAPH: usize = 4;

/// A run's outputs, in the model's order. Indexing by a name that is none of them panics.
#[derive(Clone, Debug)]
pub struct Outputs(Vec<(String, Tensor)>);

impl Outputs {
    /// The output of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find(|output| output.0 == name).map(|output| output.1)
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (&**name, tensor))
    }
}

impl Index<&str> for Outputs {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|| panic!("the model has no output {name:?}"))
    }
}

impl DeviceValue for Outputs {
    fn visit_contexts(&self, visit: &mut dyn FnMut(&Context)) {
        self.iter().for_each(|output| output.1.visit_contexts(visit));
    }
}

/// What is known of one set of input shapes.
enum Seen {
    Once,
    /// The model waits for the device on its way, so it has to be walked each time.
    Uncapturable,
    Captured {
        graph: Box<Graph>,
        inputs: Vec<Tensor>,
        outputs: Vec<Tensor>,
    },
}

/// Runs an [`Engine`], which it may borrow (`&Engine`), own (`Engine`) or share (`Arc<Engine>`).
///
/// The first run with some input shapes walks the model. The second captures a [`Graph`], and later
/// ones replay it. Give each thread a context of its own.
pub struct ExecutionContext<E: Borrow<Engine>> {
    engine: E,
    /// The most recently used last.
    seen: VecDeque<(Vec<Dims>, Seen)>,
    max_graphs: usize,
    generators: Generators,
}

/// `given` in the order of `ports`. It may leave some out, but has no others and none twice.
fn by_port<T: Copy>(kind: &str, ports: &[Port], given: &[(&str, T)]) -> Result<Vec<Option<T>>> {
    let mut found = vec![None; ports.len()];
    for &(name, item) in given {
        let Some(index) = ports.iter().position(|port| port.name == name) else {
            let names: Vec<_> = ports.iter().map(Port::name).collect();
            return Err(Error::invalid(
                NAME,
                format!("there is no {kind} {name:?}, only {names:?}"),
            ));
        };
        if found[index].replace(item).is_some() {
            return Err(Error::invalid(NAME, format!("the {kind} {name:?} is given twice")));
        }
    }
    Ok(found)
}

impl Engine {
    /// All inputs in order, with their types and shapes checked.
    fn bind<T: Copy>(
        &self,
        given: &[(&str, T)],
        describe: impl Fn(&Port, T) -> (DType, Dims),
    ) -> Result<Vec<T>> {
        let check = |(port, item): (&Port, Option<T>)| {
            let name = &port.name;
            let item = item.ok_or_else(|| {
                Error::invalid(NAME, format!("the input {name:?}, {port}, is missing"))
            })?;
            let (dtype, shape) = describe(port, item);
            if dtype == port.dtype && port.admits(&shape) {
                return Ok(item);
            }
            Err(Error::invalid(
                NAME,
                format!("the input {name:?} is {dtype}{:?}, and has to be {port}", &shape[..]),
            ))
        };
        self.inputs.iter().zip(by_port("input", &self.inputs, given)?).map(check).collect()
    }

    /// The type in which the model computes with an input.
    fn working_type(&self, port: &Port) -> DType {
        if self.model.halved && port.dtype == DType::F32 { DType::F16 } else { port.dtype }
    }

    /// Records the model. The results are views of any kind, and may still be `f16`.
    fn walk(&self, inputs: &[Tensor], generators: &Generators) -> Result<Vec<Tensor>> {
        let run = Run::new(&self.context, self.model.halved, &self.constants, generators)
            .within(self.weight_bytes, self.memory_limit);
        let results =
            run.graph(&self.model.graph, inputs.iter().cloned().map(Value::from).collect())?;
        let on_device = |value: &Value| match value {
            // With its own precision.
            Value::Host(array) | Value::Constant(array, _) => array.upload(&self.context),
            other => run.tensor(other),
        };
        results.iter().map(on_device).collect()
    }

    fn blanks(&self, shapes: &[Dims]) -> Result<Vec<Tensor>> {
        let blank = |(port, shape): (&Port, &Dims)| {
            Tensor::empty(&self.context, shape, self.working_type(port))
        };
        self.inputs.iter().zip(shapes).map(blank).collect()
    }
}

/// Copies `source` into `target`, in its type.
fn deliver(source: &Tensor, target: &Tensor) -> Result<()> {
    if source.dtype() == target.dtype() {
        target.copy_from(source)
    } else {
        source.expr().cast(target.dtype()).eval_into(target)
    }
}

impl<E: Borrow<Engine>> ExecutionContext<E> {
    /// A context that has run nothing yet.
    pub fn new(engine: E) -> Self {
        Self {
            engine,
            seen: VecDeque::new(),
            max_graphs: DEFAULT_GRAPHS,
            generators: Generators::default(),
        }
    }

    /// How many captured graphs to keep, each with its activations' memory. The default is 8.
    /// With 0 every run walks the model, and a profile shows each kernel.
    #[must_use]
    pub fn max_graphs(mut self, graphs: usize) -> Self {
        self.max_graphs = graphs;
        self.seen.clear();
        self
    }

    /// The engine.
    pub fn engine(&self) -> &Engine {
        self.engine.borrow()
    }

    /// Runs the model on `stream`, and returns new, contiguous outputs.
    ///
    /// It does not wait for the device, unless a shape or a branch of the model depends on data.
    pub fn enqueue(&mut self, stream: &Stream, inputs: &[(&str, &Tensor)]) -> Result<Outputs> {
        self.enqueue_into(stream, inputs, &[])
    }

    /// As [`enqueue`](Self::enqueue), but writes some or all outputs into the caller's tensors.
    ///
    /// If one has the wrong shape, none is written. An input may also be given as an output, as a
    /// state is that one run hands to the next.
    pub fn enqueue_into(
        &mut self,
        stream: &Stream,
        inputs: &[(&str, &Tensor)],
        outputs: &[(&str, &Tensor)],
    ) -> Result<Outputs> {
        let engine: &Engine = self.engine.borrow();
        let contexts = inputs.iter().chain(outputs).map(|given| given.1.context());
        contexts
            .chain([stream.context()])
            .try_for_each(|other| engine.context.check_same(other, NAME))?;
        let inputs =
            engine.bind(inputs, |_, tensor: &Tensor| (tensor.dtype(), tensor.shape().into()))?;
        let targets = by_port("output", &engine.outputs, outputs)?;

        let _scope = stream.enter();
        let results = self.compute(&inputs)?;
        let engine = self.engine();
        let target_for = |((port, result), given): ((&Port, &Tensor), Option<&Tensor>)| match given
        {
            None => Tensor::empty(&engine.context, result.shape(), port.dtype),
            Some(given) if (given.dtype(), given.shape()) == (port.dtype, result.shape()) => {
                Ok(given.clone())
            }
            Some(given) => {
                let (name, dtype, shape) = (&port.name, port.dtype, result.shape());
                Err(Error::invalid(
                    NAME,
                    format!(
                        "the output {name:?} is {dtype}{shape:?}, and cannot go into {given:?}"
                    ),
                ))
            }
        };
        let targets = engine
            .outputs
            .iter()
            .zip(&results)
            .zip(targets)
            .map(target_for)
            .collect::<Result<Vec<_>>>()?;
        // A result may be a view of an input that the caller also gave as an earlier output.
        let secure = |(index, result): (usize, &Tensor)| {
            let overlaps = |target: &Tensor| target.span().overlaps(&result.span());
            match !outputs.is_empty() && targets[..index].iter().any(overlaps) {
                true => result.duplicate(),
                false => Ok(result.clone()),
            }
        };
        let results = results.iter().enumerate().map(secure).collect::<Result<Vec<_>>>()?;
        results.iter().zip(&targets).try_for_each(|(result, target)| deliver(result, target))?;
        Ok(Outputs(engine.outputs.iter().map(|port| port.name.clone()).zip(targets).collect()))
    }

    /// The shapes that the outputs will have for inputs of these shapes, in the model's order.
    ///
    /// Nothing runs on the device, so it is an error if the model needs data to tell.
    pub fn output_shapes(&self, inputs: &[(&str, &[usize])]) -> Result<Vec<Vec<usize>>> {
        let engine = self.engine();
        let shapes = engine.bind(inputs, |port, shape: &[usize]| (port.dtype, shape.into()))?;
        let shapes: Vec<Dims> = shapes.into_iter().map(Dims::from).collect();
        let dry_run = || engine.walk(&engine.blanks(&shapes)?, &Generators::default());
        let (_, results) = Graph::capture(&engine.context, dry_run).map_err(|error| {
            error.with_detail("the shapes were asked for without the inputs' data")
        })?;
        Ok(results.iter().map(|result| result.shape().into()).collect())
    }

    fn compute(&mut self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let engine: &Engine = self.engine.borrow();
        let walk = || {
            let cast = |(port, input): (&Port, &&Tensor)| input.cast(engine.working_type(port));
            let inputs = engine.inputs.iter().zip(inputs).map(cast).collect::<Result<Vec<_>>>()?;
            engine.walk(&inputs, &self.generators)
        };
        if self.max_graphs == 0 || engine.context.is_capturing() {
            return walk();
        }
        let shapes: Vec<Dims> = inputs.iter().map(|input| input.shape().into()).collect();
        let place = self.seen.iter().position(|entry| entry.0 == shapes);
        let seen = match place.and_then(|place| self.seen.remove(place)) {
            None => Seen::Once,
            Some((_, Seen::Once)) => {
                let inputs = engine.blanks(&shapes)?;
                match Graph::capture(&engine.context, || engine.walk(&inputs, &self.generators)) {
                    Ok((graph, outputs)) => {
                        Seen::Captured { graph: Box::new(graph), inputs, outputs }
                    }
                    Err(error) => {
                        log::debug!("the model is not captured: {error}");
                        Seen::Uncapturable
                    }
                }
            }
            Some((_, seen)) => seen,
        };
        let results = match &seen {
            Seen::Captured { graph, inputs: slots, outputs } => {
                inputs.iter().zip(slots).try_for_each(|(input, slot)| deliver(input, slot))?;
                graph.replay().map(|()| outputs.clone())?
            }
            _ => walk()?,
        };
        self.seen.push_back((shapes, seen));
        self.forget_oldest();
        Ok(results)
    }

    fn forget_oldest(&mut self) {
        let is_captured = |entry: &(_, Seen)| matches!(entry.1, Seen::Captured { .. });
        if self.seen.iter().filter(|entry| is_captured(entry)).count() > self.max_graphs {
            self.seen.iter().position(is_captured).map(|oldest| self.seen.remove(oldest));
        }
        if self.seen.len() > self.max_graphs.saturating_mul(SHAPES_A_GRAPH) {
            self.seen
                .iter()
                .position(|entry| !is_captured(entry))
                .map(|oldest| self.seen.remove(oldest));
        }
    }
}
