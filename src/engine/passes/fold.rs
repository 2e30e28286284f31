//! Constant folding: computes the nodes whose inputs are all constants.

use crate::engine::array::Array;
use crate::engine::executor::Run;
use crate::engine::model::{ALWAYS_FOLD, Model, Node};
use crate::engine::shapes::product;
use crate::engine::value::Value;
use crate::runtime::{Budget, with_budget};
use crate::{Error, Result};

/// A result is kept only if it has at most this many elements more than the node's inputs. A larger
/// one, such as a broadcast, is cheaper to make anew than to store.
const MAX_GROWTH: usize = 4096;
/// The memory that may be in use while a node is computed, for each element that it may keep.
const SCRATCH_BYTES: u64 = 256;
/// In all, folding may add as many elements as the model's constants had, and this many more.
const EXTRA_ELEMENTS: usize = 1 << 22;

/// The elements that folding may add to a model's constants.
pub(super) fn allowance(model: &Model) -> usize {
    let constants = model.values.iter().filter_map(|value| value.constant.as_ref());
    constants.map(Array::len).sum::<usize>() + EXTRA_ELEMENTS
}

/// The node's results, if its inputs are constants and they are worth keeping.
pub(super) fn evaluate(
    node: &Node,
    model: &Model,
    run: &Run,
    spare_elements: usize,
) -> Result<Option<Vec<Array>>> {
    let arrays =
        node.inputs.iter().flatten().map(|&id| model[id].constant.as_ref().map(Array::len));
    let is_pure =
        node.schedule.operator.is_some_and(|op| !op.random) && node.subgraphs().next().is_none();
    let Some(size) = arrays.sum::<Option<usize>>().filter(|_| is_pure) else { return Ok(None) };
    let inputs =
        node.inputs.iter().map(|id| id.and_then(|id| model[id].constant.clone()).map(Value::Host));
    let growth =
        if node.attributes.contains_key(ALWAYS_FOLD) { spare_elements } else { MAX_GROWTH };
    let most = spare_elements.min(size + growth);
    if node
        .outputs
        .iter()
        .flatten()
        .any(|&id| model.shape(id).and_then(|shape| product(shape).fixed()) > Some(most))
    {
        return Ok(None);
    }
    let compute = || {
        let results = run.node(node, inputs.collect())?;
        run.delayed.flush()?;
        let small = results.iter().all(|value| value.shape().iter().product::<usize>() <= most);
        small.then(|| results.iter().map(|value| run.array(value)).collect()).transpose()
    };
    match with_budget(&Budget::new(SCRATCH_BYTES * most as u64), compute) {
        Err(Error::OutOfMemory { .. }) => Ok(None),
        outcome => outcome,
    }
}
