//! From ONNX or a plan to an engine.

use std::path::{Path, PathBuf};

use super::model::Model;
use super::{Engine, import, passes, plan};
use crate::{Context, DType, Result};

/// Builds an [`Engine`] from an ONNX model, or loads one from a plan.
///
/// A file is not trusted: one that is damaged gives an error that names the cause. Subgraphs may lie
/// 16 deep, and external data has to lie in the model's folder.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EngineBuilder {
    context: Option<Context>,
    half: Option<DType>,
    keep_f32: Vec<String>,
    pub(super) memory_limit: Option<u64>,
    external_data: Option<PathBuf>,
}

impl EngineBuilder {
    /// The device. The default is the thread's current one.
    pub fn context(self, context: &Context) -> Self {
        Self { context: Some(context.clone()), ..self }
    }

    /// Runs the model's `f32` matmuls, convolutions and attention on `f16` operands, with `f32` sums.
    ///
    /// Each value's type follows from its use. Statistics, masks, angles and whatever else needs
    /// the range or the digits stay `f32`, and so do the inputs and outputs. A value that overflows
    /// all the same makes the outputs fail to read back, with an [`Error::Kernel`](crate::Error::Kernel)
    /// that names its node. A plan stays as it was built.
    pub fn f16(self, on: bool) -> Self {
        self.half(DType::F16, on)
    }

    /// As [`f16`](Self::f16), but in `bf16`, which has the range of `f32` and an eighth of `f16`'s
    /// precision. Of the two, the last to be turned on counts.
    pub fn bf16(self, on: bool) -> Self {
        self.half(DType::BF16, on)
    }

    fn half(self, dtype: DType, on: bool) -> Self {
        let half = if on { Some(dtype) } else { self.half.filter(|&half| half != dtype) };
        Self { half, ..self }
    }

    /// Has a node read, compute and store `f32` although the engine is in 16 bits. Each call adds one.
    ///
    /// `node` is its name or that of an output, in which `*` stands for any text. This covers the nodes
    /// that it is fused with, and its subgraphs. Building fails if there is no such node.
    pub fn keep_f32(mut self, node: impl Into<String>) -> Self {
        self.keep_f32.push(node.into());
        self
    }

    /// The most device memory that the engine and all its execution contexts may hold: weights,
    /// activations, scratch memory and captured graphs, but not the caller's inputs and outputs.
    /// Graphs are dropped to make room. Past that, building or running fails with
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// The folder of the external data of a model that is given as bytes. A file's is its own.
    pub fn external_data(self, folder: impl Into<PathBuf>) -> Self {
        Self { external_data: Some(folder.into()), ..self }
    }

    /// Builds the ONNX model in a file.
    pub fn build_file(&self, path: impl AsRef<Path>) -> Result<Engine> {
        self.build_contents(path.as_ref(), crate::file::read(path.as_ref())?)
    }

    /// Builds the ONNX model in `bytes`.
    pub fn build_bytes(&self, bytes: &[u8]) -> Result<Engine> {
        self.build_model(import::from_bytes(bytes, self.external_data.as_deref())?.accepted()?)
    }

    /// Loads the plan in a file, which [`Engine::save`] wrote.
    pub fn load_file(&self, path: impl AsRef<Path>) -> Result<Engine> {
        self.load_contents(path.as_ref(), crate::file::read(path.as_ref())?)
    }

    /// Loads the plan in `bytes`, which [`Engine::to_bytes`] gave.
    pub fn load_bytes(&self, bytes: &[u8]) -> Result<Engine> {
        self.load_model(plan::read(bytes)?)
    }

    /// Loads a plan or builds an ONNX model, whichever the file holds.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Engine> {
        let (path, bytes) = (path.as_ref(), crate::file::read(path.as_ref())?);
        match plan::is_plan(&bytes) {
            true => self.load_contents(path, bytes),
            false => self.build_contents(path, bytes),
        }
    }

    // These two drop the file's bytes before the weights are copied again.
    fn build_contents(&self, path: &Path, bytes: Vec<u8>) -> Result<Engine> {
        let imported = import::from_file(path, &bytes)?;
        drop(bytes);
        self.build_model(imported.accepted()?)
    }

    fn load_contents(&self, path: &Path, bytes: Vec<u8>) -> Result<Engine> {
        let model = plan::read_file(path, &bytes)?;
        drop(bytes);
        self.load_model(model)
    }

    fn load_model(&self, mut model: Model) -> Result<Engine> {
        passes::infer_types(&mut model)?;
        Engine::new(model, self.device()?, self.memory_limit)
    }

    pub(super) fn device(&self) -> Result<Context> {
        self.context.clone().map_or_else(crate::context, Ok)
    }

    pub(crate) fn build_model(&self, mut model: Model) -> Result<Engine> {
        model.half = self.half;
        passes::keep_f32(&mut model, &self.keep_f32)?;
        passes::infer_types(&mut model)?;
        let context = self.device()?;
        passes::optimise(&mut model, &context)?;
        Engine::new(model, context, self.memory_limit)
    }
}
