//! The graphs that execution contexts keep, and their eviction.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::captured::Captured;
use super::request::Signature;
use super::steps::Steps;
use crate::{Error, Result};

/// The shapes that are remembered for each graph that may be kept.
const SHAPES_A_GRAPH: usize = 4;

/// What is known of one set of input shapes and steering values.
pub(super) enum Seen {
    /// It has run eagerly so often.
    Times(u32),
    /// The model waits for the device on its way, or its graph does not fit the memory limit.
    Uncapturable,
    Captured(Box<Captured>),
}

/// One execution context's, with the most recently used last. The one in use is not among them.
#[derive(Default)]
pub(super) struct Replays {
    shapes: Mutex<VecDeque<(Signature, Seen)>>,
    pub steps: Steps,
}

fn is_captured(entry: &(Signature, Seen)) -> bool {
    matches!(entry.1, Seen::Captured(_))
}

impl Replays {
    pub fn take(&self, signature: &Signature) -> Option<Seen> {
        let mut entries = self.shapes.lock();
        let place = entries.iter().position(|entry| entry.0 == *signature)?;
        entries.remove(place).map(|entry| entry.1)
    }

    pub fn put(&self, signature: Signature, seen: Seen, max_graphs: usize) {
        let mut entries = self.shapes.lock();
        entries.push_back((signature, seen));
        if entries.iter().filter(|entry| is_captured(entry)).count() > max_graphs {
            entries.iter().position(is_captured).map(|oldest| entries.remove(oldest));
        }
        if entries.len() > max_graphs.saturating_mul(SHAPES_A_GRAPH) {
            entries.iter().position(|entry| !is_captured(entry)).map(|at| entries.remove(at));
        }
    }

    pub fn graphs(&self) -> usize {
        self.shapes.lock().iter().filter(|entry| is_captured(entry)).count()
    }

    pub fn clear(&self) {
        self.shapes.lock().clear();
        self.steps.clear();
    }

    /// Drops the oldest graph, and says whether there was one.
    fn evict(&self) -> bool {
        let mut entries = self.shapes.lock();
        entries.iter().position(is_captured).and_then(|oldest| entries.remove(oldest)).is_some()
            || self.steps.evict()
    }
}

/// Those of all an engine's execution contexts, which share its memory limit.
#[derive(Default)]
pub(super) struct AllReplays(Mutex<Vec<Weak<Replays>>>);

impl AllReplays {
    pub fn add(&self) -> Arc<Replays> {
        let (mut all, new) = (self.0.lock(), Arc::<Replays>::default());
        // Only before the list would grow, so that adding takes constant time on average.
        if all.len() == all.capacity() {
            all.retain(|replays| replays.strong_count() > 0);
        }
        all.push(Arc::downgrade(&new));
        new
    }

    pub fn clear(&self) {
        self.0.lock().iter().filter_map(Weak::upgrade).for_each(|replays| replays.clear());
    }

    /// Repeats `work` for as long as it runs out of memory and there is a graph to drop, of the
    /// caller's `own` first.
    pub fn making_room<T>(&self, own: &Replays, work: impl Fn() -> Result<T>) -> Result<T> {
        let evict_any =
            || self.0.lock().iter().filter_map(Weak::upgrade).any(|other| other.evict());
        loop {
            match work() {
                Err(Error::OutOfMemory { requested, limit, .. })
                    if requested <= limit && (own.evict() || evict_any()) => {}
                outcome => return outcome,
            }
        }
    }
}
