//! Runs a fused node on ONNX Runtime's CPU provider, where the engine refuses one run's inputs.
//!
//! Some limits, such as that on a tensor's axes, show only then, when the node can no longer be given back.

use std::ffi::CString;
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use log::Level;
use ort_sys::*;
use vkiln::engine::{Engine, Port};

use super::kernel::Argument;
use super::logging::Logger;
use super::runtime::{Owned, api};
use super::value::OrtTensor;
use crate::failure::{Failure, Result};
use crate::ffi;
use crate::types::{self, Form};

pub struct Fallback {
    model: Vec<u8>,
    /// That of its external data.
    folder: PathBuf,
    logger: Logger,
    /// Made on first use.
    session: OnceLock<Result<(Owned<OrtSession>, Owned<OrtEnv>)>>,
}

impl Fallback {
    pub fn new(model: Vec<u8>, folder: PathBuf, logger: Logger) -> Self {
        Self { model, folder, logger, session: OnceLock::new() }
    }

    unsafe fn open(&self) -> Result<(Owned<OrtSession>, Owned<OrtEnv>)> {
        // A process has one, which this shares.
        let env = own!(
            ReleaseEnv,
            CreateEnv(OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, c"vkiln".as_ptr())
        )?;
        let options = own!(ReleaseSessionOptions, CreateSessionOptions())?;
        let (key, folder) = (
            c"session.model_external_initializers_file_folder_path",
            ffi::c_string(&self.folder.to_string_lossy()),
        );
        call!(AddSessionConfigEntry(options.0, key.as_ptr(), folder.as_ptr()))?;
        // Its errors are returned, and the outer session logs them.
        call!(SetSessionLogSeverityLevel(
            options.0,
            OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL as i32
        ))?;
        let (model, len) = (self.model.as_ptr().cast(), self.model.len());
        Ok((own!(ReleaseSession, CreateSessionFromArray(env.0, model, len, options.0))?, env))
    }

    /// The outputs of the run that `engine` has refused. If the CPU fails too, the error is `refusal`.
    pub fn run(
        &self,
        engine: &Engine,
        arguments: &[Argument],
        refusal: Failure,
    ) -> Result<Vec<(Form, Vec<u8>)>> {
        let is_first = self.session.get().is_none();
        let session =
            self.session.get_or_init(|| unsafe { self.open() }).as_ref().map_err(Failure::clone);
        match session.and_then(|session| unsafe { run(session.0.0, engine, arguments) }) {
            Ok(outputs) => {
                self.logger.log(
                    if is_first { Level::Warn } else { Level::Info },
                    &format!("vkiln leaves this run to the CPU: {refusal}"),
                );
                Ok(outputs)
            }
            Err(failure) => Err(Failure {
                message: format!("{refusal}. The CPU provider failed too: {failure}"),
                ..refusal
            }),
        }
    }
}

unsafe fn run(
    session: *mut OrtSession,
    engine: &Engine,
    arguments: &[Argument],
) -> Result<Vec<(Form, Vec<u8>)>> {
    let allocator = get!(GetAllocatorWithDefaultOptions())?;
    let on_host = |Argument { form, value }: &Argument| {
        let dims = form.dims();
        let tensor = own!(
            ReleaseValue,
            CreateTensorAsOrtValue(
                allocator,
                dims.as_ptr(),
                dims.len(),
                types::element(form.dtype)
            )
        )?;
        OrtTensor(tensor.0).store(value.clone()).map(|()| tensor)
    };
    let tensors = arguments.iter().map(on_host).collect::<Result<Vec<_>>>()?;
    let inputs = Vec::from_iter(tensors.iter().map(|input| input.0.cast_const()));
    let names =
        |ports: &[Port]| Vec::from_iter(ports.iter().map(|port| ffi::c_string(port.name())));
    let names = [engine.inputs(), engine.outputs()].map(names);
    let [taken, given] = names
        .each_ref()
        .map(|names: &Vec<CString>| Vec::from_iter(names.iter().map(|name| name.as_ptr())));
    let mut outputs = vec![null_mut(); given.len()];
    call!(Run(
        session,
        null(),
        taken.as_ptr(),
        inputs.as_ptr(),
        inputs.len(),
        given.as_ptr(),
        given.len(),
        outputs.as_mut_ptr()
    ))?;
    let outputs =
        Vec::from_iter(outputs.into_iter().map(|output| Owned(output, (*api()).ReleaseValue)));
    let copy = |output: OrtTensor| Ok((output.form()?, output.bytes()?.into()));
    outputs.iter().map(|output| copy(OrtTensor(output.0))).collect()
}
