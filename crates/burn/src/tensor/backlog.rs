//! What a synchronisation has yet to compute.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Node, VkilnTensor};

/// The tensors of a device that may not have been computed yet, oldest first.
#[derive(Default)]
pub(crate) struct Backlog {
    nodes: Mutex<Vec<Weak<Node>>>,
    running: Mutex<()>,
}

impl Backlog {
    pub(super) fn add(&self, tensor: &VkilnTensor) {
        const LEAST_ROOM: usize = 32;
        let mut nodes = self.nodes.lock();
        if nodes.len() == nodes.capacity() {
            nodes.retain(|node| node.strong_count() > 0);
            let room = nodes.len().max(LEAST_ROOM);
            nodes.reserve(room);
        }
        nodes.push(Arc::downgrade(&tensor.0));
    }

    /// Computes them all. The newest goes first, and frees those that only it needed.
    pub fn run(&self) {
        // Another thread has to wait until the tensors that this one has taken are computed.
        let _running = self.running.lock();
        let nodes = std::mem::take(&mut *self.nodes.lock());
        for node in nodes.iter().rev().filter_map(Weak::upgrade) {
            VkilnTensor(node).store();
        }
    }
}
