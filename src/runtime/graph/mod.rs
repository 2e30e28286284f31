//! Graphs: operations that are recorded once and replayed.

mod capture;
mod segments;

use std::fmt;
use std::sync::Arc;

pub(crate) use capture::Capture;
use parking_lot::Mutex;
use segments::Segments;

use super::Context;
use super::fault::Words;
use super::hazard::History;
use super::image::ImageStorage;
use super::memory::Storage;
use super::operation::{Access, Name, Operation, Target};
use crate::vk::{ImageLayout, Stages};
use crate::{Error, Result};

/// Operations that were captured once, and that replay for the host cost of one.
///
/// A replay runs the same commands on the same memory: write new contents into the inputs, replay,
/// and read the outputs. The graph keeps all of that memory alive. Scalars,
/// [`Params`](crate::Params) and uploaded slices keep the values that they had at capture.
///
/// ```
/// use vkiln::{DType, Graph, Tensor};
///
/// let context = vkiln::context()?;
/// let input = Tensor::zeros(&context, [2], DType::F32)?;
/// let (graph, output) = Graph::capture(&context, || input.mul(&input)?.add(1.0))?;
/// for (x, y) in [(2.0f32, 5.0), (3.0, 10.0)] {
///     input.write(&[x, -x])?;
///     graph.replay()?;
///     assert_eq!(output.to_vec::<f32>()?, [y, y]);
/// }
/// # Ok::<(), vkiln::Error>(())
/// ```
pub struct Graph {
    context: Context,
    uses: Vec<Use>,
    stages: Stages,
    writes_for_host: bool,
    fault_words: Words,
    /// The replays, which read the segments.
    history: Mutex<History>,
    /// `None` only while it is dropped.
    segments: Option<Segments>,
}

/// An allocation that the graph keeps alive, and whether a replay writes it.
struct Use {
    held: Held,
    writes: bool,
}

enum Held {
    Buffer(Arc<Storage>),
    /// With the layouts in which a replay takes it and leaves it.
    Image(Arc<ImageStorage>, ImageLayout, ImageLayout),
}

impl Graph {
    /// Captures the operations that `body` makes on `context` from this thread, without running
    /// them.
    ///
    /// Returns the graph and what `body` returned. Tensors made within hold unspecified values
    /// until the first replay; those dropped within share memory with later ones. Any
    /// stream may replay it. Reading back, synchronising, events and pinned copies are errors
    /// within a capture.
    pub fn capture<T>(context: &Context, body: impl FnOnce() -> Result<T>) -> Result<(Graph, T)> {
        let open = capture::Open::begin(context)?;
        let value = body()?;
        let capture::State { mut segments, uses, stages, writes_for_host, fault_words, .. } =
            open.end();
        segments.recordings.iter_mut().try_for_each(|recording| recording.commands.end())?;
        let mut uses: Vec<_> = uses.into_iter().collect();
        uses.sort_unstable_by_key(|entry| entry.0);
        let finish = |(_, (mut used, history)): (usize, (Use, History))| {
            if let Held::Image(_, _, left) = &mut used.held {
                *left = history.layout;
            }
            used
        };
        let (context, uses) = (context.clone(), uses.into_iter().map(finish).collect());
        let (history, segments) = (Mutex::default(), Some(segments));
        Ok((
            Graph { context, uses, stages, writes_for_host, fault_words, history, segments },
            value,
        ))
    }

    /// Runs the operations on the current stream, ordered like one operator, and returns at once.
    pub fn replay(&self) -> Result<()> {
        const NAME: &Name = &Name::Static("graph");
        self.context.check_not_capturing("Graph::replay")?;
        let (core, segments) = (self.context.core(), self.recordings());
        if segments.is_empty() {
            return core.health.check();
        }
        let used = self.uses.iter().map(|Use { held, writes }| {
            let target = match held {
                Held::Buffer(storage) => Target::Buffer(storage),
                Held::Image(image, taken, left) => Target::Image(image, *taken, *left),
            };
            Access { target, writes: *writes }
        });
        let accesses = used.chain([Access { target: Target::Graph(&self.history), writes: false }]);
        let mut operation = Operation::new(NAME, self.stages, accesses.collect(), 0);
        operation.writes_for_host = self.writes_for_host;
        operation.fault_words = self.fault_words;
        self.context.lane().enqueue_parts(
            core,
            &operation,
            segments.len(),
            |recording, part| {
                if part > 0 {
                    // The segment has the barriers that it needs, but across submissions the
                    // validation layer sees only those of primary command buffers.
                    recording.commands.barrier(self.stages, self.stages);
                    // The journal would take it for a barrier after the whole replay.
                    #[cfg(test)]
                    recording.commands.barriers.clear();
                }
                recording.execute(&segments[part]);
                Ok(())
            },
        )?;
        Ok(())
    }

    /// The Context that it runs on.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// How many dispatches and copies it holds.
    pub fn operation_count(&self) -> usize {
        self.recordings().iter().map(|recording| recording.operations as usize).sum()
    }

    fn recordings(&self) -> &[super::recording::Recording] {
        self.segments.as_ref().map_or(&[], |segments| &segments.recordings)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.context
            .core()
            .cleanup
            .defer(self.history.get_mut().conflicts(true), self.segments.take());
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} operations)", self.operation_count())
    }
}

impl Context {
    /// Whether the calling thread is within [`Graph::capture`] on this Context.
    pub fn is_capturing(&self) -> bool {
        Capture::of(self).is_some()
    }

    pub(crate) fn check_not_capturing(&self, operation: &str) -> Result<()> {
        if !self.is_capturing() {
            return Ok(());
        }
        let reason = "not possible while a graph is being captured, since nothing runs then";
        Err(Error::invalid(
            operation,
            format!("{reason}; do it before the capture or after a replay"),
        ))
    }
}
