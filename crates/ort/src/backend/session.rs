//! Sessions, and their inputs and outputs.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use ort_sys::*;
use vkiln::Adapter;
use vkiln::engine::{Engine, EngineBuilder, Port};

use super::metadata::Source;
use super::settings::SessionOptions;
use super::value::TensorType;
use super::{get, give, memory};
use crate::failure::{Failure, Result};
use crate::ffi;
use crate::runner::Runner;

const EXTERNAL_DATA: &str = "session.model_external_initializers_file_folder_path";

pub struct Session {
    pub runner: Runner,
    pub metadata: Source,
}

impl Session {
    fn new(
        options: Option<&SessionOptions>,
        metadata: Source,
        build: impl FnOnce(EngineBuilder) -> vkiln::Result<Engine>,
    ) -> Result<Arc<Self>> {
        let SessionOptions { options, entries } = options.cloned().unwrap_or_default();
        let builder = options.builder(&options.context(Adapter::preferred)?);
        let builder =
            entries.get(EXTERNAL_DATA).into_iter().fold(builder, EngineBuilder::external_data);
        Ok(Arc::new(Self { runner: Runner::new(build(builder)?), metadata }))
    }
}

unsafe fn engine<'a>(session: *const OrtSession) -> Result<&'a Engine> {
    Ok(&get(session)?.runner.engine)
}

fn port(ports: &[Port], index: usize) -> Result<&Port> {
    ports
        .get(index)
        .ok_or_else(|| Failure::invalid(format!("there is no index {index} among {}", ports.len())))
}

pub fn set(api: &mut OrtApi) {
    handles! { api;
        OrtSession => Arc<Session>, ReleaseSession;
    }
    entries! { api;
        fn CreateSession(
            _: *const OrtEnv, path: *const os_char, options: *const OrtSessionOptions,
            out: *mut *mut OrtSession,
        ) {
            let path = ffi::path(path);
            let build = |builder: EngineBuilder| builder.build_file(&path);
            *out = give(Session::new(get(options).ok(), Source::of_file(&path), build)?);
        }
        fn CreateSessionFromArray(
            _: *const OrtEnv, bytes: *const c_void, len: usize, options: *const OrtSessionOptions,
            out: *mut *mut OrtSession,
        ) {
            let bytes = ffi::items(bytes.cast(), len);
            let build = |builder: EngineBuilder| builder.build_bytes(bytes);
            *out = give(Session::new(get(options).ok(), Source::of_bytes(bytes), build)?);
        }
        fn SessionGetInputCount(session: *const OrtSession, out: *mut usize) {
            *out = engine(session)?.inputs().len();
        }
        fn SessionGetOutputCount(session: *const OrtSession, out: *mut usize) {
            *out = engine(session)?.outputs().len();
        }
        // To the engine, each initializer is a constant.
        fn SessionGetOverridableInitializerCount(_: *const OrtSession, out: *mut usize) {
            *out = 0;
        }
        fn SessionGetInputName(session: *const OrtSession, index: usize, _: *mut OrtAllocator, out: *mut *mut c_char) {
            *out = memory::copy_text(port(engine(session)?.inputs(), index)?.name())?;
        }
        fn SessionGetOutputName(session: *const OrtSession, index: usize, _: *mut OrtAllocator, out: *mut *mut c_char) {
            *out = memory::copy_text(port(engine(session)?.outputs(), index)?.name())?;
        }
        fn SessionGetInputTypeInfo(session: *const OrtSession, index: usize, out: *mut *mut OrtTypeInfo) {
            *out = give(TensorType::of_port(port(engine(session)?.inputs(), index)?));
        }
        fn SessionGetOutputTypeInfo(session: *const OrtSession, index: usize, out: *mut *mut OrtTypeInfo) {
            *out = give(TensorType::of_port(port(engine(session)?.outputs(), index)?));
        }
        fn SessionGetMemoryInfoForInputs(_: *const OrtSession, out: *mut *const OrtMemoryInfo, count: usize) {
            ffi::items_mut(out, count).fill(memory::host());
        }
        fn SessionGetMemoryInfoForOutputs(_: *const OrtSession, out: *mut *const OrtMemoryInfo, count: usize) {
            ffi::items_mut(out, count).fill(memory::host());
        }
    }
}
