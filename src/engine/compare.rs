//! Compares an engine with another of the same model, node by node.

use std::cell::RefCell;
use std::fmt;
use std::sync::mpsc;

use super::Engine;
use super::array::Array;
use super::executor::{Generators, Observer, Run};
use super::model::{Node, ValueId};
use super::request::Request;
use crate::{DType, Error, Result, Tensor};

const NAME: &str = "compare";

/// How far an engine's results lie from its reference's: see [`Engine::compare`].
///
/// An error is the L2 norm of the difference over that of the reference. It is infinite where the
/// shapes differ, or a NaN or an infinity is on one side alone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// Each output's name and error, in the model's order.
    pub outputs: Vec<(String, f64)>,
    /// The error past which a node departs: 0.01, or 0.05 in `bf16`.
    pub tolerance: f64,
    /// The first node that does, if any.
    pub departure: Option<Departure>,
}

/// A node whose result is too far from the reference's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Departure {
    /// The name, as [`keep_f32`](super::EngineBuilder::keep_f32) takes it. Nodes that run as one
    /// have the name of the last.
    pub node: String,
    /// The operator.
    pub operator: String,
    /// The error of its result.
    pub error: f64,
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, operator, error } = self;
        write!(f, "{} (node {node:?}), with an error of {error:.2e}", operator.escape_debug())
    }
}

pub(super) fn relative_error(found: &Array, expected: &Array) -> f64 {
    if found.shape() != expected.shape() {
        return f64::INFINITY;
    }
    let (mut error, mut size) = (0.0, 0.0);
    for (found, expected) in found.floats().zip(expected.floats()) {
        if found.is_finite() && expected.is_finite() {
            error += (found - expected).powi(2);
            size += expected.powi(2);
        } else if found != expected && !(found.is_nan() && expected.is_nan()) {
            return f64::INFINITY;
        }
    }
    if error == 0.0 { 0.0 } else { f64::sqrt(error / size) }
}

impl Engine {
    /// Runs this engine and a `reference`, built from the same model in `f32`, and finds the first
    /// node whose results differ by more than rounding explains.
    ///
    /// Every node's result is read back, so this is slow. An overflow is no error here: its node departs.
    ///
    /// ```no_run
    /// use vkiln::Tensor;
    /// use vkiln::engine::Engine;
    ///
    /// let [half, full] = [true, false].map(|on| Engine::builder().f16(on).build_file("model.onnx"));
    /// let x = Tensor::full(&vkiln::context()?, [1, 8], 0.5f32)?;
    /// if let Some(departure) = half?.compare(&full?, &[("x", &x)])?.departure {
    ///     println!("try keep_f32({:?})", departure.node);
    /// }
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn compare(&self, reference: &Engine, inputs: &[(&str, &Tensor)]) -> Result<Comparison> {
        self.context.check_same(&reference.context, NAME)?;
        self.context.check_not_capturing(NAME)?;
        if self.node_names() != reference.node_names() || self.inputs() != reference.inputs() {
            return Err(Error::invalid(NAME, "the engines were not built from the same model"));
        }
        let inputs = self.bind_tensors(inputs)?;
        let tolerance = if self.model.half == Some(DType::BF16) { 0.05 } else { 0.01 };
        let departure = RefCell::new(None);
        // The two go in step, so that the host holds only one node's results.
        let (sender, receiver) = mpsc::sync_channel(0);
        let (found, expected) = std::thread::scope(|scope| {
            let inputs = &inputs;
            let expected = scope.spawn(move || {
                // Once a node has departed, nobody listens.
                let send = |_: &Node, id, array| sender.send((id, array)).or(Ok(()));
                reference.observed(inputs, &send)
            });
            let receiver = RefCell::new(Some(receiver));
            let check = |node: &Node, id: ValueId, found: Array| {
                let Some(next) = receiver.borrow().as_ref().map(mpsc::Receiver::recv) else {
                    return Ok(());
                };
                let error = match next {
                    Ok((own, expected)) if own == id => relative_error(&found, &expected),
                    // The two have taken different branches.
                    _ => f64::INFINITY,
                };
                if error > tolerance {
                    let (node, operator) = (node.name.clone(), node.op.clone());
                    departure.replace(Some(Departure { node, operator, error }));
                    receiver.take();
                }
                Ok(())
            };
            let found = self.observed(inputs, &check);
            receiver.take();
            (found, expected.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let (expected, found) = (expected?, found?);
        let errors = found.iter().zip(&expected).map(|(a, b)| relative_error(a, b));
        let outputs = self.outputs().iter().map(|port| port.name.clone()).zip(errors).collect();
        Ok(Comparison { outputs, tolerance, departure: departure.into_inner() })
    }

    fn node_names(&self) -> Vec<(&str, &[Option<ValueId>])> {
        let mut names = Vec::new();
        self.model.graph.for_each_node(&mut |node| names.push((&*node.name, &*node.outputs)));
        names
    }

    fn observed(&self, inputs: &Request, observer: Observer) -> Result<Vec<Array>> {
        let generators = Generators::default();
        let run = Run::of(self, &generators, Some(observer));
        run.model(&self.model.graph, inputs)?.iter().map(Array::download).collect()
    }
}
