//! Puts each node after those that it reads.

use std::collections::HashMap;

use super::invalid;
use crate::Result;
use crate::engine::model::Node;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    New,
    Open,
    Done,
}

/// Nodes that are in order stay so. The search keeps its own stack, as chains may be very long.
pub(super) fn sorted(mut nodes: Vec<Node>) -> Result<Vec<Node>> {
    let mut writers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        writers.extend(node.outputs.iter().flatten().map(|&id| (id, index)));
    }
    let (mut marks, mut order) = (vec![Mark::New; nodes.len()], Vec::with_capacity(nodes.len()));
    // Each entry is a node, and whether all that it reads has been placed.
    let mut stack: Vec<_> = (0..nodes.len()).rev().map(|index| (index, false)).collect();
    while let Some((index, ready)) = stack.pop() {
        match marks[index] {
            Mark::Done => {}
            Mark::Open if ready => {
                marks[index] = Mark::Done;
                order.push(std::mem::take(&mut nodes[index]));
            }
            Mark::Open => {
                let title = nodes[index].title();
                return Err(invalid(format!("the graph has a cycle through {title}")));
            }
            Mark::New => {
                marks[index] = Mark::Open;
                stack.push((index, true));
                nodes[index].for_each_read(&mut |id| {
                    stack.extend(writers.get(&id).map(|&writer| (writer, false)));
                });
            }
        }
    }
    Ok(order)
}
