//! The graphs that execution contexts keep, and their eviction.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::captured::Captured;
use super::padding::PaddedGraph;
use super::request::Signature;
use super::steps::Steps;
use crate::{Error, Result};

/// The shapes that are remembered for each graph that may be kept.
const SHAPES_A_GRAPH: usize = 4;
/// A capture costs several eager runs. So shapes push another graph out only after so many of their own.
const EVICTING_RUNS: u32 = 4;

/// What is known of one set of input shapes and steering values.
enum Seen<G> {
    /// It has run eagerly so often.
    Times(u32),
    /// The model waits for the device on its way, or its graph does not fit the memory limit.
    Uncapturable,
    Captured(Box<G>),
}

/// Graphs by their signatures, with the most recently used last. The one in use is not among them.
pub(super) struct GraphCache<G>(Mutex<VecDeque<(Signature, Seen<G>)>>);

impl<G> Default for GraphCache<G> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<G> GraphCache<G> {
    /// Calls `run` with the graph for `signature`, if it has one, or has come often enough to `capture` one.
    pub fn run<T>(
        &self,
        signature: Signature,
        max_graphs: usize,
        capture: impl FnOnce() -> Result<G>,
        run: impl FnOnce(Option<&G>) -> Result<T>,
    ) -> Result<T> {
        let seen = match self.take(&signature) {
            None => Seen::Times(1),
            Some(Seen::Times(times)) if times >= EVICTING_RUNS || self.graphs() < max_graphs => {
                match capture() {
                    Ok(graph) => Seen::Captured(Box::new(graph)),
                    // The driver may do better next time.
                    Err(Error::Shader { .. }) => Seen::Times(1),
                    Err(error) => {
                        log::debug!("the model is not captured: {error}");
                        Seen::Uncapturable
                    }
                }
            }
            Some(Seen::Times(times)) => Seen::Times(times + 1),
            Some(seen) => seen,
        };
        let outcome = match &seen {
            Seen::Captured(graph) => run(Some(graph)),
            _ => Ok(run(None)?),
        };
        self.put(signature, seen, max_graphs);
        outcome
    }

    fn is_captured(entry: &(Signature, Seen<G>)) -> bool {
        matches!(entry.1, Seen::Captured(_))
    }

    fn take(&self, signature: &Signature) -> Option<Seen<G>> {
        let mut entries = self.0.lock();
        let place = entries.iter().position(|entry| entry.0 == *signature)?;
        entries.remove(place).map(|entry| entry.1)
    }

    fn put(&self, signature: Signature, seen: Seen<G>, max_graphs: usize) {
        self.0.lock().push_back((signature, seen));
        if self.graphs() > max_graphs {
            self.evict();
        }
        let mut entries = self.0.lock();
        if entries.len() > max_graphs.saturating_mul(SHAPES_A_GRAPH) {
            entries.iter().position(|entry| !Self::is_captured(entry)).map(|at| entries.remove(at));
        }
    }

    fn graphs(&self) -> usize {
        self.0.lock().iter().filter(|entry| Self::is_captured(entry)).count()
    }

    /// Drops the oldest graph, and says whether there was one.
    fn evict(&self) -> bool {
        let mut entries = self.0.lock();
        entries
            .iter()
            .position(Self::is_captured)
            .and_then(|oldest| entries.remove(oldest))
            .is_some()
    }
}

/// One execution context's.
#[derive(Default)]
pub(super) struct Replays {
    pub shapes: GraphCache<Captured>,
    pub padded: GraphCache<PaddedGraph>,
    pub steps: Steps,
}

impl Replays {
    pub fn clear(&self) {
        self.shapes.0.lock().clear();
        self.padded.0.lock().clear();
        self.steps.clear();
    }

    fn evict(&self) -> bool {
        self.shapes.evict() || self.padded.evict() || self.steps.evict()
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
