//! Runs, from values on the host to values on the host.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use ort_sys::*;
use vkiln::Tensor;
use vkiln::engine::{Inputs, IoMode, Port};

use super::session::Session;
use super::value::{HostTensor, Value};
use super::{get, give, status};
use crate::failure::{Failure, Result, caught};
use crate::ffi;
use crate::types::Form;

/// The inputs of a run, and the outputs that it is asked for, each with the tensor to fill if there is one.
#[derive(Clone, Default)]
pub struct Request {
    pub inputs: Vec<(String, Value)>,
    pub outputs: Vec<(String, Option<Value>)>,
}

/// The flag that the options' owner may raise.
pub unsafe fn termination(options: *const OrtRunOptions) -> Arc<AtomicBool> {
    get(options).map(|options| options.is_terminated.clone()).unwrap_or_default()
}

impl Request {
    unsafe fn new(
        names: &[*const c_char],
        inputs: *const *const OrtValue,
        wanted: &[*const c_char],
        outputs: *const *mut OrtValue,
    ) -> Result<Self> {
        let input =
            |(&name, &value)| Ok((ffi::text(name).into_owned(), get::<OrtValue>(value)?.clone()));
        let output = |(&name, &value): (_, &*mut OrtValue)| {
            (ffi::text(name).into_owned(), get(value).ok().cloned())
        };
        Ok(Self {
            inputs: names
                .iter()
                .zip(ffi::items(inputs, names.len()))
                .map(input)
                .collect::<Result<_>>()?,
            outputs: wanted.iter().zip(ffi::items(outputs, wanted.len())).map(output).collect(),
        })
    }

    pub unsafe fn run(&self, session: &Session, is_terminated: &AtomicBool) -> Result<Vec<Value>> {
        if is_terminated.load(Relaxed) {
            return Err(Failure::new(OrtErrorCode::ORT_FAIL, "the run's terminate flag is set"));
        }
        let engine = &session.runner.engine;
        session.runner.with_worker(|worker| {
            let mut inputs = Inputs::new();
            for (name, value) in &self.inputs {
                let (Form { dtype, shape }, bytes) = (&value.form, value.bytes());
                match engine.mode(name) == IoMode::Input
                    && engine.port(name).is_some_and(Port::steers)
                {
                    true => inputs.host_bytes(name, bytes, shape, *dtype)?,
                    false => inputs
                        .tensor(name, &Tensor::from_bytes(engine.context(), bytes, shape, *dtype)?),
                };
            }
            let results = worker.execution.run(&worker.stream, &mut inputs)?;
            let place = |(name, given): &(String, Option<Value>)| {
                let result = results
                    .get(name)
                    .ok_or_else(|| Failure::invalid(format!("the model has no output {name:?}")))?;
                let (form, misfit) = (Form::of(result), given.as_ref().map(|given| &given.form));
                if let Some(other) = misfit.filter(|&other| *other != form) {
                    return Err(Failure::invalid(format!(
                        "the output {name:?} is {form}, and cannot go into {other}"
                    )));
                }
                Ok((result, given.clone().map_or_else(|| HostTensor::zeros(form), Ok)?))
            };
            let places = self.outputs.iter().map(place).collect::<Result<Vec<_>>>()?;
            // So that a run that fails writes nothing.
            worker.stream.synchronize()?;
            places
                .into_iter()
                .map(|(result, value)| value.fill_from(result).map(|()| value))
                .collect()
        })
    }
}

/// Puts a handle to each value in the places that the caller has left empty.
unsafe fn deliver(values: Vec<Value>, outputs: *mut *mut OrtValue) {
    for (output, value) in ffi::items_mut(outputs, values.len()).iter_mut().zip(values) {
        if output.is_null() {
            *output = give(value);
        }
    }
}

pub fn set(api: &mut OrtApi) {
    entries! { api;
        fn Run(
            session: *mut OrtSession, options: *const OrtRunOptions,
            names: *const *const c_char, inputs: *const *const OrtValue, input_count: usize,
            wanted: *const *const c_char, count: usize, outputs: *mut *mut OrtValue,
        ) {
            let (names, wanted) = (ffi::items(names, input_count), ffi::items(wanted, count));
            let request = Request::new(names, inputs, wanted, outputs)?;
            deliver(request.run(get(session)?, &termination(options))?, outputs);
        }
        fn RunAsync(
            session: *mut OrtSession, options: *const OrtRunOptions,
            names: *const *const c_char, inputs: *const *const OrtValue, input_count: usize,
            wanted: *const *const c_char, count: usize, outputs: *mut *mut OrtValue,
            callback: RunAsyncCallbackFn, user_data: *mut c_void,
        ) {
            let (names, wanted) = (ffi::items(names, input_count), ffi::items(wanted, count));
            let request = Request::new(names, inputs, wanted, outputs)?;
            let callback = callback.ok_or_else(|| Failure::invalid("the callback is null"))?;
            let (session, is_terminated) = (get(session)?.clone(), termination(options));
            let (outputs, user_data) = (AtomicPtr::new(outputs), AtomicPtr::new(user_data));
            let run = move || {
                let (outputs, values) = (outputs.into_inner(), caught(|| request.run(&session, &is_terminated)));
                let outcome = status(values.map(|values| deliver(values, outputs)));
                callback(user_data.into_inner(), outputs, count, outcome);
            };
            std::thread::Builder::new().name("vkiln-run".into()).spawn(run).map_err(vkiln::Error::other)?;
        }
    }
}
