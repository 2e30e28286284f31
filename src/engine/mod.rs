//! Builds, saves and runs ONNX models, in TensorRT's way of working.
//!
//! An [`Engine`] holds a model's optimised graph, and its weights on a device. An
//! [`ExecutionContext`] runs it. Any number of them may share one engine, on any threads and streams.
//!
//! ```no_run
//! use vkiln::Tensor;
//! use vkiln::engine::{Engine, ExecutionContext};
//!
//! let engine = Engine::builder().f16(true).build_file("resnet50.onnx")?;
//! let (device, mut execution) = (engine.context(), ExecutionContext::new(&engine));
//! let image = Tensor::full(device, [1, 3, 224, 224], 0.5f32)?;
//! let outputs = execution.enqueue(&device.current_stream(), &[("image", &image)])?;
//! let scores = outputs["output"].to_vec::<f32>()?;
//! # Ok::<(), vkiln::Error>(())
//! ```

mod appends;
mod array;
mod builder;
mod bytes;
mod caches;
mod call;
mod captured;
mod compare;
mod delayed;
mod dimensions;
mod execution;
mod executor;
mod fusions;
mod import;
mod inputs;
mod model;
mod ops;
mod outputs;
mod packing;
mod padding;
mod passes;
mod plan;
mod port;
mod prepare;
mod refusals;
mod replays;
mod request;
mod shapes;
mod steps;
mod summary;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod tuning;
mod validate;
mod value;
mod waits;
mod weights;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use builder::EngineBuilder;
pub use compare::{Comparison, Departure};
pub use execution::ExecutionContext;
pub use import::read_tensor;
pub use inputs::Inputs;
pub use outputs::Outputs;
pub use port::{Dim, IoMode, Port};
pub use summary::{Summary, inspect};
pub use tuning::Tuning;

pub use crate::ops::KernelChoice;
use crate::runtime::{Budget, with_budget};
use crate::tensor::DType;
use crate::{Context, Error, Result};
use dimensions::Dimensions;
use model::{Model, ValueId, ValueInfo};
use port::Ports;
use replays::AllReplays;
use value::Value;

/// A model that is ready to run on one device. It never changes, and threads may share it.
pub struct Engine {
    model: Model,
    context: Context,
    inputs: Ports,
    outputs: Arc<Ports>,
    /// By value.
    constants: Vec<Option<Value>>,
    weight_bytes: u64,
    /// The memory limit, and all that counts against it.
    budget: Arc<Budget>,
    replays: AllReplays,
    /// By output: the input that it is the continuation of.
    appended: Vec<Option<usize>>,
    /// Those of a decoder, if its steps can be replayed.
    layers: Option<steps::Layers>,
    /// Those of a transformer, or why they cannot be replayed at padded lengths.
    padded_layers: Result<padding::Layers, String>,
    dimensions: Dimensions,
    /// Whether the pipelines for other shapes have been seen to.
    is_prepared: AtomicBool,
}

impl Engine {
    /// The way to make one, from ONNX or from a plan.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    /// Puts the weights of a typed model on the device.
    fn new(mut model: Model, context: Context, memory_limit: Option<u64>) -> Result<Self> {
        passes::schedule(&mut model);
        passes::choose_precision(&mut model);
        packing::hoist(&mut model);
        model.infer_shapes();
        passes::place(&mut model);
        let appended = caches::appended_inputs(&model.graph);
        let growing = caches::growing_inputs(&model, &appended);
        let layers = steps::Layers::of(&mut model, &appended);
        let padded_layers = padding::Layers::of(&mut model);
        let ports = |ids: &[ValueId], steering: &[bool], growing: &[bool]| {
            let port = |(place, &id): (usize, &ValueId)| {
                let ValueInfo { name, dtype, shape, .. } = model[id].clone();
                let untyped =
                    || Error::invalid("building an engine", format!("{name:?} has no type"));
                Ok(Port {
                    dtype: dtype.ok_or_else(untyped)?,
                    name,
                    shape,
                    steers: steering.get(place) == Some(&true),
                    grows: growing.get(place) == Some(&true),
                })
            };
            ids.iter().enumerate().map(port).collect::<Result<Vec<_>>>().map(Ports::new)
        };
        let (inputs, outputs) = (
            ports(&model.graph.inputs, &waits::steering_inputs(&model), &growing)?,
            Arc::new(ports(&model.graph.outputs, &[], &[])?),
        );

        let weight_bytes = weights::size(&model);
        let limit = memory_limit.unwrap_or(u64::MAX);
        if weight_bytes > limit {
            return Err(Error::OutOfMemory { requested: weight_bytes, in_use: 0, limit });
        }
        let (budget, replays) = (Budget::new(limit), AllReplays::default());
        let constants = with_budget(&budget, || weights::upload(&mut model, &context))?;
        // Nothing waits for the uploads: their pipelines compile together with the first run's.
        Ok(Self {
            appended,
            layers,
            padded_layers,
            dimensions: Dimensions::of(&model),
            is_prepared: AtomicBool::new(false),
            model,
            context,
            inputs,
            outputs,
            constants,
            weight_bytes,
            budget,
            replays,
        })
    }

    /// The device that holds the weights.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The inputs, in the model's order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs.all
    }

    /// The outputs, in the model's order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs.all
    }

    /// The input or the output of this name.
    pub fn port(&self, name: &str) -> Option<&Port> {
        self.inputs.get(name).or_else(|| self.outputs.get(name))
    }

    /// Whether `name` is an input, an output or neither.
    pub fn mode(&self, name: &str) -> IoMode {
        match (self.inputs.get(name), self.outputs.get(name)) {
            (Some(_), _) => IoMode::Input,
            (_, Some(_)) => IoMode::Output,
            _ => IoMode::None,
        }
    }

    /// Whether it was built with [`f16`](EngineBuilder::f16).
    pub fn is_f16(&self) -> bool {
        self.model.half == Some(DType::F16)
    }

    /// Whether it was built with [`bf16`](EngineBuilder::bf16).
    pub fn is_bf16(&self) -> bool {
        self.model.half == Some(DType::BF16)
    }

    /// The bytes of the weights on the device.
    pub fn weight_bytes(&self) -> u64 {
        self.weight_bytes
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Engine({} nodes on {})",
            self.model.graph.nodes.len(),
            self.context.adapter().name()
        )
    }
}
