//! Packs the constant `vkiln.Blocks` of a model once, and gives back what a plan has to hold of them.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use super::array::Array;
use super::model::{Graph, Model, Node, ValueId, ValueInfo};
use super::ops::fused::{BLOCKS, Blocks};
use super::value::Value;
use super::{Engine, ops};
use crate::{AffineBlocks, Context, Quantization, Result};

/// Moves each such node into the value that it makes, which is a constant from then on.
pub(super) fn hoist(model: &mut Model) {
    let mut graph = std::mem::take(&mut model.graph);
    hoist_from(&mut graph, model);
    model.graph = graph;
}

fn hoist_from(graph: &mut Graph, model: &mut Model) {
    for mut node in std::mem::take(&mut graph.nodes) {
        node.subgraphs_mut().for_each(|inner| hoist_from(inner, model));
        let is_constant = node.op == BLOCKS
            && node.inputs.iter().flatten().all(|&id| model[id].constant.is_some());
        match node.output(0).filter(|_| is_constant) {
            Some(id) => model[id].blocks = Some(Box::new(node)),
            None => graph.nodes.push(node),
        }
    }
}

/// The hoisted nodes, which a plan has before the graph's.
pub(super) fn hoisted(model: &Model) -> impl Iterator<Item = &Node> {
    model.values.iter().filter_map(|value| value.blocks.as_deref())
}

/// What is equal for nodes that can share their packed weights.
fn key(node: &Node) -> Option<(Vec<Option<ValueId>>, Quantization, usize)> {
    Blocks::of(node).ok().map(|blocks| (node.inputs.clone(), blocks.how, blocks.len))
}

/// By value: a hoisted node that reads it, and as which input, if all its readers share that one's weights.
pub(super) type Owners = FxHashMap<ValueId, (ValueId, usize)>;

pub(super) fn owners(model: &Model) -> Owners {
    let (mut owners, mut shared, mut seen) =
        (Owners::default(), model.graph.outputs.clone(), FxHashSet::default());
    let distinct = hoisted(model).filter(|node| seen.insert(key(node)));
    for (node, made) in distinct.filter_map(|node| Some((node, node.output(0)?))) {
        for (input, id) in node.inputs.iter().enumerate() {
            shared.extend(id.filter(|&id| owners.insert(id, (made, input)).is_some()));
        }
    }
    model.graph.nodes.iter().for_each(|node| node.for_each_read(&mut |id| shared.push(id)));
    shared.iter().for_each(|id| _ = owners.remove(id));
    owners
}

/// By value: the result of its hoisted node. Parts that nothing else reads leave the model, so that they
/// are held once.
pub(super) fn pack(model: &mut Model, context: &Context) -> Result<Vec<Option<Value>>> {
    let (owners, mut packed, count) = (owners(model), FxHashMap::default(), model.values.len());
    let result = |index: usize| {
        let ValueInfo { blocks: Some(node), dtype: Some(dtype), .. } = &model.values[index] else {
            return Ok(None);
        };
        let (node, dtype, blocks) = (node.clone(), *dtype, Blocks::of(node)?);
        let weights = match packed.entry(key(&node)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let parts = upload_parts(model, &node, &owners, context)?;
                place.insert(blocks.pack(&parts).map_err(|error| ops::blame(&node, error))?)
            }
        };
        Ok(Some(blocks.value(weights.clone(), dtype)))
    };
    (0..count).map(result).collect()
}

fn upload_parts(
    model: &mut Model,
    node: &Node,
    owners: &Owners,
    context: &Context,
) -> Result<AffineBlocks> {
    let mut part = |input| {
        let id = node.input(input)?;
        let constant = &mut model[id].constant;
        let array = if owners.contains_key(&id) { constant.take() } else { constant.clone() };
        array.map(|array| array.upload(context))
    };
    let missing = || Err(node.invalid("an input is missing"));
    let (levels, scales) = (part(0).unwrap_or_else(missing)?, part(1).unwrap_or_else(missing)?);
    Ok(AffineBlocks { levels, scales, zero_points: part(2).transpose()? })
}

impl Engine {
    /// An array that does for this input of the node that made `id`. It waits for the device.
    pub(super) fn unpacked(&self, (id, input): (ValueId, usize)) -> Result<Option<Array>> {
        let (Some(node), Some(Value::Packed(_, weights))) =
            (&self.model[id].blocks, &self.constants[id.index()])
        else {
            return Ok(None);
        };
        let dtype = |input| node.input(input).and_then(|id| self.model[id].dtype);
        let Some((levels_type, dtype)) = dtype(0).zip(dtype(input)) else { return Ok(None) };
        let AffineBlocks { levels, scales, zero_points } =
            weights.to_affine(Blocks::of(node)?.how, levels_type)?;
        let part = [Some(levels), Some(scales), zero_points].into_iter().nth(input).flatten();
        part.map(|part| Array::download(&part.cast(dtype)?)).transpose()
    }
}
