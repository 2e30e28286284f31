//! A run's outputs, and the tensors that they go into.

use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::port::Ports;
use super::request::Request;
use super::value::Value;
use super::{Engine, Port};
use crate::{Context, DeviceValue, Error, Result, Tensor};

/// A run's outputs, in the model's order. Indexing by a name that is none of them panics.
#[derive(Clone)]
pub struct Outputs {
    ports: Arc<Ports>,
    tensors: Vec<Tensor>,
}

impl Outputs {
    /// Tensors for results like `results`: those that the caller has `given`, and else new ones.
    pub(super) fn prepare(
        ports: &Arc<Ports>,
        results: &[Tensor],
        given: &[Option<&Tensor>],
    ) -> Result<Self> {
        let target = |((port, result), &given): ((&Port, &Tensor), _)| target(port, result, given);
        let tensors =
            ports.all.iter().zip(results).zip(given).map(target).collect::<Result<_>>()?;
        Ok(Self { ports: ports.clone(), tensors })
    }

    /// The `results` of an eager run: as they are where they can be, and otherwise copied.
    pub(super) fn of_results(
        engine: &Engine,
        request: &Request,
        mut results: Vec<Tensor>,
        given: &[Option<&Tensor>],
    ) -> Result<Self> {
        let memory = Tensor::memory;
        let (mut tensors, mut taken) = (Vec::with_capacity(results.len()), FxHashSet::default());
        // A state that was not appended to in this run is still the caller's input.
        let shared =
            request.caches.iter().filter(|cache| !cache.1).map(|cache| &request.inputs[cache.0]);
        taken.extend(shared.filter_map(|input| {
            if let Value::Device(tensor) = input { Some(memory(tensor)) } else { None }
        }));
        for (place, (port, result)) in engine.outputs().iter().zip(&mut results).enumerate() {
            let is_cache = |result: &Tensor| {
                let past = engine.appended[place]
                    .filter(|&input| request.is_cache(input))
                    .map(|input| &request.inputs[input]);
                result.is_exclusive() && past.is_some()
                    || matches!(past, Some(Value::Device(past)) if memory(past) == memory(result))
            };
            let suits = given[place].is_none()
                && result.dtype() == port.dtype
                && (result.leave_budget() || (is_cache(result) && taken.insert(memory(result))));
            tensors.push(if suits { result.clone() } else { target(port, result, given[place])? });
        }
        // A result may be a view of an input that the caller also gave as an earlier output.
        let (mut written, mut copies) = (FxHashSet::default(), Vec::new());
        for (result, target) in results
            .iter()
            .zip(&tensors)
            .filter(|(a, b)| !(a.is_same_view(b) && a.dtype() == b.dtype()))
        {
            let is_overwritten = written.contains(&memory(result));
            written.insert(memory(target));
            copies
                .push((if is_overwritten { result.duplicate()? } else { result.clone() }, target));
        }
        copies.iter().try_for_each(|(result, target)| deliver(result, target))?;
        Ok(Self { ports: engine.outputs.clone(), tensors })
    }

    pub(super) fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The output of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.ports.place(name).map(|place| &self.tensors[place])
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.ports.all.iter().map(Port::name).zip(&self.tensors)
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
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

/// The tensor that a `result` goes into: the one that the caller has `given`, or else a new one.
fn target(port: &Port, result: &Tensor, given: Option<&Tensor>) -> Result<Tensor> {
    let (name, dtype, shape) = (&port.name, port.dtype, result.shape());
    let Some(given) = given else { return Tensor::empty(result.context(), shape, dtype) };
    let problem = if (given.dtype(), given.shape()) != (dtype, shape) {
        ""
    } else if given.layout().repeats_elements() {
        ", whose elements share memory"
    } else {
        return Ok(given.clone());
    };
    let reason =
        format!("the output {name:?} is {dtype}{shape:?}, and cannot go into {given:?}{problem}");
    Err(Error::invalid("enqueue", reason))
}

/// Records each copy that delivering `results` may take.
pub(super) fn rehearse(engine: &Engine, results: Vec<Tensor>) -> Result<()> {
    let mut pairs = engine.outputs().iter().zip(&results);
    pairs.try_for_each(|(port, result)| deliver(result, &target(port, result, None)?))
}

/// Copies `source` into `target`, in its type.
pub(super) fn deliver(source: &Tensor, target: &Tensor) -> Result<()> {
    if source.dtype() == target.dtype() {
        target.copy_from(source)
    } else {
        source.expr().cast(target.dtype()).eval_into(target)
    }
}
