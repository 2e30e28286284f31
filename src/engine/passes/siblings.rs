//! Makes one matmul of those that read the same input, such as attention's for Q, K and V. Their results
//! become views of its one.

use std::collections::BTreeMap;

use super::linear::Linear;
use super::rewrite::{Rewriter, new_node};
use crate::engine::model::{Attribute, Node, ValueId};
use crate::engine::ops::fused::{ACTIVATION, BLOCKS, SIBLINGS};

const MAX_SIBLINGS: usize = 8;
/// Each result has to start on a whole vector, or its readers would copy it.
const ALIGNMENT: usize = 8;

/// Adds a graph's `nodes` to the rewriter.
pub(super) fn merge(rewriter: &mut Rewriter, nodes: Vec<Node>) {
    // Quantised weights go first, so that their readers' producers are known.
    let (weights, nodes): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| {
        node.op == BLOCKS && node.inputs.iter().flatten().all(|&id| rewriter.constant(id).is_some())
    });
    weights.into_iter().for_each(|node| rewriter.push(node));
    let mut by_input = BTreeMap::<ValueId, Vec<Vec<(usize, Linear)>>>::new();
    for (index, node) in nodes.iter().enumerate() {
        let is_plain =
            !node.attributes.contains_key(ACTIVATION) && matches!(node.outputs[..], [Some(_)]);
        let Some(linear) =
            Linear::of(rewriter, node).filter(|it| is_plain && it.n % ALIGNMENT == 0)
        else {
            continue;
        };
        let groups = by_input.entry(linear.input).or_default();
        match groups.last_mut().filter(|last| {
            last.len() < MAX_SIBLINGS && last[0].1.goes_with(&linear, rewriter.model)
        }) {
            Some(group) => group.push((index, linear)),
            None => groups.push(vec![(index, linear)]),
        }
    }
    let groups = by_input.into_values().flatten().filter(|group| group.len() > 1);
    let mut by_first = BTreeMap::from_iter(groups.map(|group| (group[0].0, group)));
    let mut nodes = Vec::from_iter(nodes.into_iter().map(Some));
    for index in 0..nodes.len() {
        let group = by_first.remove(&index).unwrap_or_default();
        let members = Vec::from_iter(group.iter().filter_map(|member| nodes[member.0].as_ref()));
        let parts = Vec::from_iter(group.iter().map(|member| member.1));
        if let Some(split) = split_of_joint(rewriter, &members, &parts) {
            group.iter().for_each(|member| nodes[member.0] = None);
            nodes[index] = Some(split);
        }
        nodes[index].take().into_iter().for_each(|node| rewriter.push(node));
    }
}

/// Inserts the one matmul, and returns the node that gives the `members`' results from it.
fn split_of_joint(rewriter: &mut Rewriter, members: &[&Node], parts: &[Linear]) -> Option<Node> {
    // With a node's own name, so that the advice after an overflow can be followed.
    let name = members.last()?.name.clone();
    let mut joint = rewriter.joined(parts, false)?.node();
    joint.name.clone_from(&name);
    joint.attributes.insert(SIBLINGS.into(), Attribute::Int(parts.len() as i64));
    let sizes = rewriter.list(&Vec::from_iter(parts.iter().map(|part| part.n as i64)))?;
    let split = new_node(
        "Split",
        13,
        &[Some(rewriter.insert(joint)?), Some(sizes)],
        [("axis", Attribute::Int(-1))],
    );
    Some(Node { name, outputs: members.iter().map(|member| member.output(0)).collect(), ..split })
}
