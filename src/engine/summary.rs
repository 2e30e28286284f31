//! What a model holds, told without a device.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::builder::Contents;
use super::import::Imported;
use super::model::{ValueId, ValueInfo};
use super::{Port, waits, weights};
use crate::{Error, Result};

/// What [`inspect`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The inputs, less any of a type that vkiln lacks, which are among the `unsupported`.
    pub inputs: Vec<Port>,
    /// The outputs, likewise.
    pub outputs: Vec<Port>,
    /// How many nodes there are of each operator and opset, those of subgraphs too.
    pub operators: BTreeMap<(String, u32), usize>,
    /// The bytes of the weights and other constants, as the file stores them.
    pub weight_bytes: u64,
    /// The files that hold its external data, as absolute paths without symbolic links.
    pub external_files: Vec<PathBuf>,
    /// What keeps the model from being built: one entry for each operator, type or opset and its
    /// reason, which names the first such node or value and counts the others.
    pub unsupported: Vec<Error>,
}

/// Describes the ONNX model or the plan in a file, also one that vkiln cannot run. It needs no
/// device, and fails only if the file cannot be read or is not a well-formed model.
pub fn inspect(path: impl AsRef<Path>) -> Result<Summary> {
    let mut imported = match Contents::of(path.as_ref())? {
        Contents::Plan(model) => {
            Imported { model, refused: Vec::new(), external_files: Vec::new() }
        }
        Contents::Onnx(imported) => imported,
    };
    let (unsupported, model) = (super::refusals::grouped(imported.refusals()?), imported.model);
    let port = |(&id, steers): (&ValueId, bool)| {
        let ValueInfo { name, dtype, shape, .. } = model[id].clone();
        Some(Port { name, dtype: dtype?, shape, steers, grows: false })
    };
    let mut operators = BTreeMap::new();
    model.graph.for_each_node(&mut |node| {
        *operators.entry((node.op.clone(), node.opset)).or_default() += 1;
    });
    Ok(Summary {
        inputs: model
            .graph
            .inputs
            .iter()
            .zip(waits::steering_inputs(&model))
            .filter_map(port)
            .collect(),
        outputs: model.graph.outputs.iter().map(|id| (id, false)).filter_map(port).collect(),
        operators,
        weight_bytes: weights::size(&model),
        external_files: imported.external_files,
        unsupported,
    })
}
