//! Reads ONNX. Nothing in a file is trusted: no length, depth, name or path.

mod detach;
mod doubles;
mod external;
mod function;
mod graph;
mod lacking;
mod node;
mod old;
mod order;
mod schema;
mod sequences;
mod tensor;
mod wire;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::io::BufRead;
use std::path::{Path, PathBuf};

use super::model::Model;
use super::refusals::refuse_if_any;
use super::{ops, passes};
use crate::{Context, Error, Result, Tensor};
use external::External;
use function::Functions;
use graph::{Importer, Scope};
use wire::Message;

const NAME: &str = "reading ONNX";
pub(super) const LFS_HEADER: &[u8] = b"version https://git-lfs";
pub(super) const LFS_ADVICE: &str =
    "it is a Git LFS pointer, not the file itself: run `git lfs pull`";
/// The bytes that functions, sequences and sparse tensors may expand to, beyond the model's own size.
const ALLOWANCE: usize = 16 << 20;

fn invalid(reason: impl Into<String>) -> Error {
    Error::invalid(NAME, reason)
}

/// Says where in the model an error arose.
pub(super) fn within(place: impl Display, mut error: Error) -> Error {
    if let Error::InvalidArgument { reason, .. } | Error::Unsupported { reason, .. } = &mut error {
        *reason = format!("{place}: {reason}");
    }
    error
}

/// Tells of the files that are mistaken for ONNX, by their first bytes.
fn check_start(bytes: &[u8]) -> Result<()> {
    match bytes {
        [] => Err(invalid("the file is empty")),
        _ if bytes.starts_with(LFS_HEADER) => Err(invalid(LFS_ADVICE)),
        _ if super::plan::is_plan(bytes) => Err(invalid("it is a plan, and not ONNX")),
        _ => Ok(()),
    }
}

fn open(bytes: &[u8]) -> Result<Message<'_>> {
    check_start(bytes).and_then(|()| Message::new(bytes))
}

/// A model as it was read, which may not be one that can run.
pub(super) struct Imported {
    pub model: Model,
    /// The types and opsets that are not supported. A value of such a type has none in the model.
    pub refused: Vec<Error>,
    /// The files that its external data came from.
    pub external_files: Vec<PathBuf>,
}

impl Imported {
    /// All that is not supported, operators too.
    pub fn refusals(&mut self) -> Result<Vec<Error>> {
        let mut refused = self.refused.clone();
        match passes::refusals(&mut self.model) {
            Ok(more) => refused.extend(more),
            Err(error) if refused.is_empty() => return Err(error),
            // A value without a type has stopped the search, but names can still be looked up.
            Err(_) => self.model.graph.for_each_node(&mut |node| {
                if ops::find(&node.op).is_none() {
                    refused.push(node.unsupported("the operator is unknown"));
                }
            }),
        }
        Ok(refused)
    }

    /// The model, unless it has a type or an opset that is not supported.
    pub fn accepted(mut self) -> Result<Model> {
        if !self.refused.is_empty() {
            refuse_if_any(self.refusals()?)?;
        }
        Ok(self.model)
    }
}

/// `len` is the size of the model with any elements that were detached from it.
fn read(bytes: &[u8], len: usize, external: External) -> Result<Imported> {
    let message = open(bytes)?;
    let missing = |what| invalid(format!("the file is cut short, or no model: it has no {what}"));
    let graph = message.message(schema::model::GRAPH)?.ok_or_else(|| missing("graph"))?;
    let mut importer = Importer {
        model: Model::default(),
        external,
        functions: Functions::of(message)?,
        refused: Vec::new(),
        lacking: BTreeMap::new(),
        doubles: HashSet::new(),
        refused_outputs: HashSet::new(),
        depth: 0,
        allowance: ALLOWANCE + len,
    };
    let opsets = importer.opsets(message, schema::model::OPSETS)?;
    if opsets.is_empty() {
        return Err(missing("opset"));
    }
    let mut graph = importer.graph(graph, &mut Scope { opsets, ..Scope::default() })?;
    importer.lower_sequences(&mut graph)?;
    importer.mark_widened_tables(&mut graph);
    importer.refuse_lacking_types(&graph);
    importer.lower_doubles(&mut graph);
    importer.model.graph = graph;
    let Importer { model, refused, external, .. } = importer;
    Ok(Imported { model, refused, external_files: external.into_files() })
}

/// `source` has the `len` bytes of the file at `path`.
pub(super) fn from_file(path: &Path, source: &mut dyn BufRead, len: u64) -> Result<Imported> {
    let imported = check_start(source.fill_buf().unwrap_or_default())
        .and_then(|()| detach::detach(source, len))
        .and_then(|(rest, detached)| read(&rest, len as usize, External::beside(path, detached)));
    imported.map_err(|error| within(path.display(), error))
}

pub(super) fn from_bytes(bytes: &[u8], folder: Option<&Path>) -> Result<Imported> {
    read(bytes, bytes.len(), External::in_folder(folder))
}

/// Reads a file that holds one ONNX `TensorProto`, as the `.pb` files of ONNX's test data do.
pub fn read_tensor(context: &Context, path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    let bytes = crate::file::read(path)?;
    let array = open(&bytes)
        .and_then(|message| tensor::dense(message, &mut External::beside(path, Vec::new())))
        .and_then(|stored| stored.native().map_err(|lacking| Error::unsupported(NAME, lacking)));
    array.map_err(|error| within(path.display(), error))?.upload(context)
}
