//! Runs an engine, and replays what it recorded for shapes that come again.

use std::borrow::Borrow;
use std::sync::Arc;

use super::captured::Captured;
use super::executor::{Generators, Run};
use super::inputs::{Given, Inputs};
use super::padding::Halted;
use super::replays::Replays;
use super::request::Request;
use super::value::Value;
use super::{Engine, Outputs, Port};
use crate::runtime::{Capture, with_budget};
use crate::{Result, Stream, Tensor};

const NAME: &str = "enqueue";
const DEFAULT_GRAPHS: usize = 8;

/// Runs an [`Engine`], which it may borrow (`&Engine`), own (`Engine`) or share (`Arc<Engine>`).
///
/// The first run with some input shapes is eager. The second captures a [`Graph`](crate::Graph), and
/// later ones replay it on the caller's own tensors. Give each thread a context of its own.
pub struct ExecutionContext<E: Borrow<Engine>> {
    engine: E,
    replays: Arc<Replays>,
    max_graphs: usize,
    generators: Generators,
}

impl Engine {
    /// Records the model. The results are views of any kind, and may still be in 16 bits.
    pub(super) fn run_eagerly(
        &self,
        request: &Request,
        generators: &Generators,
    ) -> Result<Vec<Tensor>> {
        let layers = self.layers.as_ref().filter(|layers| layers.length(request).is_some());
        let graph = layers.map_or(&self.model.graph, |layers| &layers.graph);
        Run::of(self, generators, None).model(graph, request)
    }
}

impl<E: Borrow<Engine>> ExecutionContext<E> {
    /// A context that has run nothing yet.
    pub fn new(engine: E) -> Self {
        Self {
            replays: engine.borrow().replays.add(),
            engine,
            max_graphs: DEFAULT_GRAPHS,
            generators: Generators::default(),
        }
    }

    /// How many captured graphs to keep, each with its activations' memory. The default is 8.
    /// They are dropped sooner where memory runs short.
    /// With 0 every run is eager, and a profile shows each kernel.
    #[must_use]
    pub fn max_graphs(mut self, graphs: usize) -> Self {
        self.max_graphs = graphs;
        self.replays.clear();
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
        let contexts = outputs.iter().map(|given| given.1.context());
        contexts
            .chain([stream.context()])
            .try_for_each(|other| engine.context.check_same(other, NAME))?;
        let (request, targets) =
            (engine.bind_tensors(inputs)?, engine.outputs.arrange("output", outputs)?);
        let _scope = stream.enter();
        self.execute(&request, &targets)
    }

    /// As [`enqueue`](Self::enqueue), for inputs that may be host values and states too. If it succeeds,
    /// each state is replaced by its output, and otherwise none is.
    pub fn run(&mut self, stream: &Stream, inputs: &mut Inputs) -> Result<Outputs> {
        let engine = self.engine();
        engine.context.check_same(stream.context(), NAME)?;
        let _scope = stream.enter();
        let steps = &self.replays.steps;
        steps.sweep();
        let request = engine.bind_inputs(inputs, |state| steps.is_owned(state))?;
        let outputs = self.execute(&request, &vec![None; engine.outputs().len()])?;
        for (_, given) in &mut inputs.entries {
            if let Given::State(tensor, output) = given {
                tensor.clone_from(&outputs[output.as_str()]);
            }
        }
        Ok(outputs)
    }

    fn execute(&self, request: &Request, targets: &[Option<&Tensor>]) -> Result<Outputs> {
        let engine = self.engine();
        if engine.context.is_capturing() {
            return self.run_eagerly(request, targets);
        }
        let outputs = match (self.max_graphs, &request.caches[..]) {
            (0, _) => self.run_eagerly(request, targets),
            (_, []) => self.run_or_replay(request, targets),
            (max_graphs, _) => {
                let step =
                    || engine.run_step(request, &self.generators, &self.replays.steps, max_graphs);
                Outputs::of_results(engine, request, self.within_limit(step)?, targets)
            }
        }?;
        engine.prepare_unasked(request);
        Ok(outputs)
    }

    fn run_or_replay(&self, request: &Request, targets: &[Option<&Tensor>]) -> Result<Outputs> {
        let engine = self.engine();
        let run = |captured: Option<&Captured>| {
            let Some(captured) = captured else { return self.run_padded(request, targets) };
            let outputs = Outputs::prepare(&engine.outputs, captured.outputs(), targets)?;
            captured.replay(&request.inputs, outputs.tensors()).map(|()| outputs)
        };
        self.replays.shapes.run(request.signature(), self.max_graphs, || self.capture(request), run)
    }

    /// Runs shapes that have no graph of their own.
    fn run_padded(&self, request: &Request, targets: &[Option<&Tensor>]) -> Result<Outputs> {
        let engine = self.engine();
        let layers = engine.padded_layers.as_ref().ok().filter(|layers| layers.suit(request));
        let Some(layers) = layers else { return self.run_eagerly(request, targets) };
        let run = || {
            let halted = Halted::start(engine, layers, request, &self.generators)?;
            let Some(signature) = halted.signature() else { return halted.finish(None) };
            self.replays.padded.run(
                signature,
                self.max_graphs,
                || halted.capture(),
                |graph| halted.finish(graph),
            )
        };
        Outputs::of_results(engine, request, self.within_limit(run)?, targets)
    }

    /// The shapes that the outputs will have for inputs of these shapes, in the model's order.
    ///
    /// Nothing runs on the device, so it is an error if the model needs data to tell.
    pub fn output_shapes(&self, inputs: &[(&str, &[usize])]) -> Result<Vec<Vec<usize>>> {
        let engine = self.engine();
        let shapes = engine.bind(inputs, |port, shape| (port.dtype, shape))?;
        let blank = |(port, shape): (&Port, _)| {
            Tensor::empty(&engine.context, shape, port.dtype).map(Value::from)
        };
        let dry_run = || {
            let inputs = engine.inputs().iter().zip(&shapes).map(blank).collect::<Result<_>>()?;
            engine.run_eagerly(&Request { inputs, caches: Vec::new() }, &Generators::default())
        };
        let results = Capture::dry_run(&engine.context, dry_run).map_err(|error| {
            error.with_detail("the shapes were asked for without the inputs' data")
        })?;
        Ok(results.iter().map(|result| result.shape().into()).collect())
    }

    #[cfg(test)]
    pub(super) fn step_graphs(&self) -> usize {
        self.replays.steps.graphs()
    }

    /// Runs `work` within the engine's memory limit, and drops graphs to make room for it.
    fn within_limit<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        let engine = self.engine();
        engine.replays.making_room(&self.replays, || with_budget(&engine.budget, &work))
    }

    fn capture(&self, request: &Request) -> Result<Captured> {
        let engine = self.engine();
        let record =
            |inputs| engine.run_eagerly(&Request { inputs, caches: Vec::new() }, &self.generators);
        let dtype = |output: usize, _: &Tensor| engine.outputs()[output].dtype;
        self.within_limit(|| Captured::new(&engine.context, &request.inputs, 0, dtype, record))
    }

    fn run_eagerly(&self, request: &Request, targets: &[Option<&Tensor>]) -> Result<Outputs> {
        let engine = self.engine();
        let results = self.within_limit(|| engine.run_eagerly(request, &self.generators))?;
        Outputs::of_results(engine, request, results, targets)
    }
}
