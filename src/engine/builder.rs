//! From ONNX to an engine.

use std::path::{Path, PathBuf};

use super::model::Model;
use super::{Engine, import, passes};
use crate::{Context, Result};

/// Builds an [`Engine`] from an ONNX model of opset 7 or later.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EngineBuilder {
    context: Option<Context>,
    f16: bool,
    pub(super) memory_limit: Option<u64>,
    external_data: Option<PathBuf>,
}

impl EngineBuilder {
    /// The device. The default is the thread's current one.
    pub fn context(self, context: &Context) -> Self {
        Self { context: Some(context.clone()), ..self }
    }

    /// Keeps the model's `f32` weights and activations in `f16`, where matrix units can multiply
    /// them. Sums are still made in `f32`, and the inputs and outputs keep their types.
    pub fn f16(self, on: bool) -> Self {
        Self { f16: on, ..self }
    }

    /// The most bytes that the weights and one run's live activations may take on the device.
    /// Past that, building or running fails with [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// The folder of the external data of a model that is given as bytes. A file's is its own.
    pub fn external_data(self, folder: impl Into<PathBuf>) -> Self {
        Self { external_data: Some(folder.into()), ..self }
    }

    /// Builds the ONNX model in a file.
    pub fn build_file(&self, path: impl AsRef<Path>) -> Result<Engine> {
        // The file's bytes go before the weights are copied again.
        let imported = import::from_file(path.as_ref(), &crate::file::read(path.as_ref())?)?;
        self.build_model(imported.accepted()?)
    }

    /// Builds the ONNX model in `bytes`.
    pub fn build_bytes(&self, bytes: &[u8]) -> Result<Engine> {
        self.build_model(import::from_bytes(bytes, self.external_data.as_deref())?.accepted()?)
    }

    pub(super) fn device(&self) -> Result<Context> {
        self.context.clone().map_or_else(crate::context, Ok)
    }

    pub(super) fn build_model(&self, mut model: Model) -> Result<Engine> {
        passes::infer_types(&mut model)?;
        let context = self.device()?;
        model.halved = self.f16;
        passes::optimise(&mut model, &context)?;
        Engine::new(model, context, self.memory_limit)
    }
}
