//! A fused node, which runs an engine.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;

use log::Level;
use ort_sys::{OrtKernelContext, OrtStatusPtr};
use prost::Message;
use vkiln::Tensor;
use vkiln::engine::{Inputs, Outputs};

use super::cpu::Fallback;
use super::ep::Ep;
use super::graph::{Graph, Node, ValueInfo};
use super::memory::{Contents, Value};
use super::runtime::entry;
use super::value::OrtTensor;
use super::{abi, serialize};
use crate::failure::{Failure, Result};
use crate::runner::{Runner, Worker};
use crate::types::Form;

/// One of the engine's inputs in one run.
pub struct Argument {
    pub form: Form,
    pub value: Value,
}

#[repr(C)]
pub struct Kernel {
    table: abi::ComputeInfo,
    runner: Runner,
    /// For each of the engine's inputs, the fused node's. Their outputs are in one order.
    places: Vec<usize>,
    fallback: Option<Fallback>,
}

impl Kernel {
    pub fn new(ep: &Ep, graph: Graph, fused: Node) -> Result<Self> {
        let outputs = Vec::from_iter(fused.outputs()?.into_iter().flatten());
        let mut model = serialize::model(graph, &graph.nodes()?, &outputs)?;
        let engine = ep.builder(graph)?.build_bytes(&model.encode_to_vec())?;
        serialize::forget_shapes(&mut model);
        let operators =
            Vec::from_iter(engine.operators().iter().map(|(op, count)| format!("{count} {op}")));
        ep.logger
            .log(Level::Info, &format!("vkiln runs {} as {}", fused.name()?, operators.join(", ")));
        let mut by_name = HashMap::new();
        for (place, value) in fused.inputs()?.into_iter().enumerate() {
            by_name.extend(value.map(ValueInfo::name).transpose()?.map(|name| (name, place)));
        }
        let place = |name: &str| {
            by_name
                .get(name)
                .copied()
                .ok_or_else(|| Failure::invalid(format!("the fused node lacks the input {name:?}")))
        };
        let places =
            engine.inputs().iter().map(|port| place(port.name())).collect::<Result<_>>()?;
        let folder = graph.folder()?;
        Ok(Self {
            table: abi::ComputeInfo { version: abi::VERSION, create_state, compute, release_state },
            runner: Runner::new(engine),
            places,
            fallback: ep
                .may_fall_back
                .then(|| Fallback::new(model.encode_to_vec(), folder, ep.logger)),
        })
    }

    unsafe fn compute(&self, context: *mut OrtKernelContext) -> Result<()> {
        let argument = |&place: &usize| {
            let tensor = OrtTensor(get!(KernelContext_GetInput(context, place))?);
            Ok(Argument {
                form: tensor.form()?,
                value: tensor.load(Some(self.runner.engine.context()))?,
            })
        };
        let arguments = self.places.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let output = |place: usize, form: &Form| -> Result<_> {
            let dims = form.dims();
            Ok(OrtTensor(get!(KernelContext_GetOutput(context, place, dims.as_ptr(), dims.len()))?))
        };
        let run = |worker: &mut Worker| {
            let results = self.enqueue(worker, &arguments)?;
            // The device works while the outputs are made.
            worker.stream.submit()?;
            let pair = |(place, (_, tensor)): (usize, (_, &Tensor))| {
                Ok((
                    output(place, &Form::of(tensor))?,
                    Contents::result(tensor.clone()).into_value(),
                ))
            };
            let pairs = results.iter().enumerate().map(pair).collect::<Result<Vec<_>>>()?;
            // ONNX Runtime's callers take a result to be there, and a bad index to be this run's error.
            worker.stream.synchronize()?;
            Ok(pairs)
        };
        let pairs = match (self.runner.with_worker(run), &self.fallback) {
            (Err(refusal), Some(fallback)) if refusal.is_refusal(self.runner.engine.context()) => {
                let results = fallback.run(&self.runner.engine, &arguments, refusal)?;
                let pair = |(place, (form, bytes))| {
                    Ok((output(place, &form)?, Contents::on_host(bytes).into_value()))
                };
                results.into_iter().enumerate().map(pair).collect::<Result<_>>()?
            }
            (pairs, _) => pairs?,
        };
        pairs.into_iter().try_for_each(|(output, value)| output.store(value))
    }

    fn enqueue(&self, worker: &mut Worker, arguments: &[Argument]) -> Result<Outputs> {
        let (engine, mut inputs, mut pasts) = (&self.runner.engine, Inputs::new(), Vec::new());
        for (port, Argument { form, value }) in engine.inputs().iter().zip(arguments) {
            let mut contents = value.lock();
            if port.steers() {
                inputs.host_bytes(
                    port.name(),
                    &contents.to_bytes(form.bytes())?,
                    &form.shape,
                    form.dtype,
                )?;
            } else {
                inputs.tensor(port.name(), contents.tensor(engine.context(), form)?);
                pasts.extend((port.grows() && contents.is_result).then_some((
                    port.name(),
                    form,
                    value,
                )));
            }
        }
        // The engine appends in place only to a tensor that nothing else has, so those are lent to it. They
        // are locked in one order, or two runs could wait for each other.
        pasts.sort_unstable_by_key(|past| Arc::as_ptr(past.2));
        pasts.dedup_by_key(|past| Arc::as_ptr(past.2));
        let mut loans = Vec::new();
        for (name, form, value) in pasts {
            let mut contents = value.lock();
            // Another session may have moved it meanwhile.
            if let Some(tensor) = contents
                .device
                .take_if(|it| it.context() == engine.context() && Form::of(it) == *form)
            {
                inputs.past(name, tensor);
                loans.push((name, contents));
            }
        }
        let outputs = worker.execution.run(&worker.stream, &mut inputs);
        loans
            .into_iter()
            .for_each(|(name, mut contents)| contents.device = inputs.get(name).cloned());
        Ok(outputs?)
    }
}

unsafe extern "system" fn create_state(
    _: *mut abi::ComputeInfo,
    _: *mut c_void,
    state: *mut *mut c_void,
) -> OrtStatusPtr {
    *state = std::ptr::null_mut();
    OrtStatusPtr::default()
}

extern "system" fn release_state(_: *mut abi::ComputeInfo, _: *mut c_void) {}

unsafe extern "system" fn compute(
    this: *mut abi::ComputeInfo,
    _: *mut c_void,
    context: *mut OrtKernelContext,
) -> OrtStatusPtr {
    entry(|| (*this.cast::<Kernel>()).compute(context))
}
