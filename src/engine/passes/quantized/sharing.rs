//! Lets the readers of equal quantised weights share one copy, as those of a tied embedding can.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::engine::model::{Model, Node, ValueId};
use crate::engine::ops::fused::BLOCKS;
use crate::engine::passes::rewrite::rewrite_graphs;

pub(crate) fn share_equal_weights(model: &mut Model) {
    let parts = |inputs: &[Option<ValueId>]| {
        let part = |id: &Option<ValueId>| {
            id.map_or(Some(None), |id| model[id].constant.as_ref().map(Some))
        };
        inputs.iter().map(part).collect::<Option<Vec<_>>>()
    };
    let (mut by_hash, mut replacements) = (FxHashMap::default(), FxHashMap::default());
    model.graph.for_each_node(&mut |node| {
        let is_new = node.op == BLOCKS && !replacements.contains_key(&node.inputs);
        let Some(own) = is_new.then(|| parts(&node.inputs)).flatten() else { return };
        let hash =
            FxBuildHasher.hash_one(Vec::from_iter(own.iter().flatten().map(|part| part.bytes())));
        let first: &Node = by_hash.entry(hash).or_insert(node);
        let equal = if parts(&first.inputs) == Some(own) { first } else { node };
        replacements.insert(node.inputs.clone(), equal.inputs.clone());
    });
    if replacements.is_empty() {
        return;
    }
    rewrite_graphs(model, &|rewriter, nodes| {
        for mut node in nodes {
            if let Some(inputs) = replacements.get(&node.inputs).filter(|_| node.op == BLOCKS) {
                node.inputs.clone_from(inputs);
            }
            rewriter.push(node);
        }
    });
}
