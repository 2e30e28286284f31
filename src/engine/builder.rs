//! From ONNX or a plan to an engine.

use std::io::BufRead;
use std::path::{Path, PathBuf};

use super::import::Imported;
use super::model::Model;
use super::{Engine, import, passes, plan};
use crate::{Context, DType, Result, file};

/// Builds an [`Engine`] from an ONNX model, or loads one from a plan.
///
/// A file is not trusted: one that is damaged gives an error that names the cause. Subgraphs may lie
/// 16 deep, and external data has to lie in the model's folder. A file that is written to while it is
/// read gives an error too. The engine needs no file once it is built.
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
        let read = |source: &mut dyn BufRead, len| import::from_file(path.as_ref(), source, len);
        self.build_model(file::stream(path.as_ref(), read)?.accepted()?)
    }

    /// Builds the ONNX model in `bytes`.
    pub fn build_bytes(&self, bytes: &[u8]) -> Result<Engine> {
        self.build_model(import::from_bytes(bytes, self.external_data.as_deref())?.accepted()?)
    }

    /// Fails as [`build_bytes`](Self::build_bytes) would for a model that is damaged or not supported,
    /// but uploads no weights. A caller that splits a model can so ask about each part.
    pub fn check_bytes(&self, bytes: &[u8]) -> Result<()> {
        let mut model = import::from_bytes(bytes, self.external_data.as_deref())?.accepted()?;
        self.optimise(&mut model).map(drop)
    }

    /// Loads the plan in a file, which [`Engine::save`] wrote.
    pub fn load_file(&self, path: impl AsRef<Path>) -> Result<Engine> {
        let read = |source: &mut dyn BufRead, len| plan::read_file(path.as_ref(), source, len);
        self.load_model(file::stream(path.as_ref(), read)?)
    }

    /// Loads the plan in `bytes`, which [`Engine::to_bytes`] gave.
    pub fn load_bytes(&self, bytes: &[u8]) -> Result<Engine> {
        self.load_model(plan::read(&mut { bytes }, bytes.len() as u64)?)
    }

    /// Loads a plan or builds an ONNX model, whichever the file holds.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Engine> {
        match Contents::of(path.as_ref())? {
            Contents::Plan(model) => self.load_model(model),
            Contents::Onnx(imported) => self.build_model(imported.accepted()?),
        }
    }

    fn load_model(&self, mut model: Model) -> Result<Engine> {
        passes::infer_types(&mut model)?;
        Engine::new(model, self.device()?, self.memory_limit)
    }

    pub(super) fn device(&self) -> Result<Context> {
        self.context.clone().map_or_else(crate::context, Ok)
    }

    /// Returns the device that it was done for.
    fn optimise(&self, model: &mut Model) -> Result<Context> {
        model.half = self.half;
        passes::keep_f32(model, &self.keep_f32)?;
        passes::infer_types(model)?;
        let context = self.device()?;
        passes::optimise(model, &context).map(|()| context)
    }

    pub(crate) fn build_model(&self, mut model: Model) -> Result<Engine> {
        let context = self.optimise(&mut model)?;
        Engine::new(model, context, self.memory_limit)
    }
}

/// What a file holds.
pub(super) enum Contents {
    Plan(Model),
    Onnx(Imported),
}

impl Contents {
    pub fn of(path: &Path) -> Result<Self> {
        file::stream(path, |source, len| match source.fill_buf().is_ok_and(plan::is_plan) {
            true => plan::read_file(path, source, len).map(Self::Plan),
            false => import::from_file(path, source, len).map(Self::Onnx),
        })
    }
}
