//! I/O bindings. Their values are on the host too, so they save no copies.

use std::ffi::c_char;

use ort_sys::*;
use parking_lot::Mutex;

use super::run::{Request, termination};
use super::value::Value;
use super::{get, give, memory};
use crate::ffi;

#[derive(Default)]
pub struct Binding {
    request: Request,
    /// Those of the last run.
    results: Vec<Value>,
}

/// A name that is bound again keeps its place.
unsafe fn bind<T>(bound: &mut Vec<(String, T)>, name: *const c_char, value: T) {
    let name = ffi::text(name);
    match bound.iter_mut().find(|entry| entry.0 == name) {
        Some(entry) => entry.1 = value,
        None => bound.push((name.into(), value)),
    }
}

unsafe extern "system" fn clear_inputs(binding: *mut OrtIoBinding) {
    get(binding).into_iter().for_each(|binding| binding.lock().request.inputs.clear());
}

unsafe extern "system" fn clear_outputs(binding: *mut OrtIoBinding) {
    if let Ok(Binding { request, results }) = get(binding).map(Mutex::lock).as_deref_mut() {
        request.outputs.clear();
        results.clear();
    }
}

pub fn set(api: &mut OrtApi) {
    handles! { api;
        OrtIoBinding => Mutex<Binding>, ReleaseIoBinding;
    }
    api.ClearBoundInputs = clear_inputs;
    api.ClearBoundOutputs = clear_outputs;
    entries! { api;
        fn CreateIoBinding(_: *mut OrtSession, out: *mut *mut OrtIoBinding) {
            *out = give(Mutex::default());
        }
        fn BindInput(binding: *mut OrtIoBinding, name: *const c_char, value: *const OrtValue) {
            bind(&mut get(binding)?.lock().request.inputs, name, get(value)?.clone());
        }
        fn BindOutput(binding: *mut OrtIoBinding, name: *const c_char, value: *const OrtValue) {
            bind(&mut get(binding)?.lock().request.outputs, name, Some(get(value)?.clone()));
        }
        fn BindOutputToDevice(binding: *mut OrtIoBinding, name: *const c_char, _: *const OrtMemoryInfo) {
            bind(&mut get(binding)?.lock().request.outputs, name, None);
        }
        fn RunWithBinding(session: *mut OrtSession, options: *const OrtRunOptions, binding: *const OrtIoBinding) {
            let mut binding = get(binding)?.lock();
            binding.results = binding.request.run(get(session)?, &termination(options))?;
        }
        fn GetBoundOutputValues(
            binding: *const OrtIoBinding, _: *mut OrtAllocator, out: *mut *mut *mut OrtValue,
            count: *mut usize,
        ) {
            let handles = Vec::from_iter(get(binding)?.lock().results.iter().cloned().map(give));
            (*out, *count) = (memory::copy(&handles)?, handles.len());
        }
    }
}
