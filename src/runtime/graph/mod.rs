//! Graphs: operations that are recorded once and replayed.

mod capture;
mod executable;
mod pool;
mod rebinding;
mod reporting;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub(crate) use capture::Capture;
#[cfg(feature = "engine")]
pub(crate) use capture::PipelineSet;
use executable::Executable;
use parking_lot::Mutex;
pub(crate) use rebinding::REPLAY_WITH;
use rebinding::Rebinding;
use reporting::CurrentReplay;

use super::Context;
use super::fault::{Dataflow, Effect, Flow, RangeMap, Rebound};
use super::image::ImageStorage;
use super::memory::Storage;
use super::schedule::command::Command;
use super::schedule::hazard::History;
use super::schedule::operation::{Access, Accesses, Name, Operation, Target};
use super::schedule::step::Step;
use crate::vk::{BufferRange, ImageLayout, Stages};
use crate::{Error, Result};

/// Built-in kernels are specialised for addresses that are multiples of up to eight elements.
const BUILT_IN_ALIGNMENT: u64 = 64;

/// Operations that were captured once, and that replay for the host cost of one.
///
/// A replay runs the same commands on the same memory: write new contents into the inputs, replay,
/// and read the outputs. Or have [`replay_with`](Self::replay_with) put other tensors in their
/// places. The graph keeps all of that memory alive. Scalars,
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
    // Before the Context, whose teardown may wait for the memory that this holds.
    dataflow: Arc<Dataflow>,
    context: Context,
    /// In the order of their keys.
    uses: Vec<Use>,
    stages: Stages,
    writes_for_host: bool,
    /// `None` unless a kernel can fault.
    current_replay: Option<CurrentReplay>,
    /// In the order of their capture.
    nodes: Vec<Node>,
    executable: Executable,
    /// The most recently used is the last.
    rebindings: Mutex<Vec<Arc<Rebinding>>>,
    alignment: u64,
    /// The addresses that the nodes touch, once somebody has asked.
    touched: OnceLock<RangeMap<()>>,
}

/// One captured operation.
struct Node {
    step: Step<'static>,
    command: Command<'static>,
    /// Each with its allocation's `Access::key`.
    flows: Box<[(usize, Flow)]>,
}

/// An allocation that the graph keeps alive, and whether a replay writes it.
struct Use {
    held: Held,
    writes: bool,
    /// For a block of the graph's pool: how many nodes there were when it was last lent.
    lent_at: Option<usize>,
}

impl Use {
    fn access(&self, writes: bool) -> Access<'_> {
        let target = match &self.held {
            Held::Buffer(storage) => Target::Buffer(storage),
            Held::Image(image, taken, left) => Target::Image(image, *taken, *left),
        };
        Access::whole(target, Effect::of(writes))
    }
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
    /// within a capture. It returns once all of the graph's pipelines are compiled.
    pub fn capture<T>(context: &Context, body: impl FnOnce() -> Result<T>) -> Result<(Graph, T)> {
        let open = capture::Open::begin(context)?;
        let value = body()?;
        Ok((Self::from_capture(context, open.end())?, value))
    }

    /// Apart from [`capture`](Self::capture), which is compiled again for each caller.
    fn from_capture(context: &Context, state: capture::State) -> Result<Self> {
        let capture::State { nodes, uses, stages, writes_for_host, tracer, current_replay, .. } =
            state;
        let mut alignment = BUILT_IN_ALIGNMENT.max(context.limits().storage_alignment.into());
        for pipeline in nodes.iter().filter_map(|node| node.command.pipeline()) {
            pipeline.wait()?;
            alignment = alignment.max(pipeline.alignment().into());
        }
        let dataflow = Arc::new(tracer.finish(|key| match &uses[&key].0.held {
            Held::Buffer(storage) => Arc::strong_count(storage) > 1,
            Held::Image(..) => true,
        }));
        let mut uses: Vec<_> = uses.into_iter().collect();
        uses.sort_unstable_by_key(|entry| entry.0);
        let finish = |(_, (mut used, history)): (usize, (Use, History))| {
            if let Held::Image(_, _, left) = &mut used.held {
                *left = history.layout;
            }
            used
        };
        Ok(Graph {
            dataflow,
            context: context.clone(),
            uses: uses.into_iter().map(finish).collect(),
            stages,
            writes_for_host,
            current_replay,
            executable: Executable::new(context, &nodes, |_| false, |_, range| range)?,
            nodes,
            rebindings: Mutex::default(),
            alignment,
            touched: OnceLock::new(),
        })
    }

    /// Runs the operations on the current stream, ordered like one operator, and returns at once.
    pub fn replay(&self) -> Result<()> {
        self.context.check_not_capturing("Graph::replay")?;
        let mut accesses = Vec::with_capacity(self.uses.len() + 1);
        accesses.extend(self.uses.iter().map(|used| used.access(used.writes)));
        self.enqueue(&self.executable, accesses, &[], |_, range| range)
    }

    /// Enqueues one replay, whose `accesses` are in the order of their keys.
    fn enqueue<'a>(
        &'a self,
        executable: &'a Executable,
        mut accesses: Vec<Access<'a>>,
        rebound: &'a [Rebound],
        relocate: impl Fn(usize, BufferRange) -> BufferRange,
    ) -> Result<()> {
        const NAME: &Name = &Name::Static("graph");
        let (core, stream) = (self.context.core(), self.context.stream_state());
        if self.nodes.is_empty() {
            return core.health.check();
        }
        // In its place, so that there is nothing left to sort.
        let own = Access::whole(Target::Graph(&executable.history), Effect::Read);
        accesses.insert(accesses.partition_point(|access| access.key() < own.key()), own);
        let begin = |current: &'a CurrentReplay| current.begin(self.dataflow.site_count());
        let begun = self.current_replay.as_ref().map(begin).transpose()?;
        let report = begun.as_ref().map(|(report, _)| report);
        let mut operation = Operation::new(NAME, self.stages, Accesses::from_vec(accesses), 0);
        operation.writes_for_host = self.writes_for_host;
        (operation.report, operation.dataflow) = (report, Some(&self.dataflow));
        operation.rebound = rebound;
        let (parts, mut skips) = (executable.segment_count(), false);
        stream.enqueue_parts(core, &operation, parts, |recording, part, is_void| {
            if part > 0 {
                // Across submissions the validation layer sees no barrier within a secondary.
                recording.commands.barrier(self.stages, self.stages);
            }
            // The nodes count in the replay's place.
            recording.operations -= 1;
            skips |= is_void;
            let nodes = (&self.nodes[..], part);
            let result = executable.record(core, nodes, recording, &mut skips, &relocate);
            // The journal would take them for barriers after the whole replay.
            #[cfg(test)]
            recording.commands.barriers.clear();
            result
        })
    }

    /// The index in `uses` of the allocation with this `Access::key`.
    fn use_of(&self, key: usize) -> Option<usize> {
        self.uses.binary_search_by_key(&key, |used| used.access(false).key()).ok()
    }

    /// Each access to a buffer: its node, its index in `uses`, its flow and its addresses.
    fn buffer_flows(&self) -> impl Iterator<Item = (usize, usize, Flow, Range<u64>)> {
        self.nodes.iter().enumerate().flat_map(move |(index, node)| {
            node.flows.iter().filter_map(move |&(key, flow)| {
                let at = self.use_of(key)?;
                let Held::Buffer(storage) = &self.uses[at].held else { return None };
                let (start, bytes) = (storage.raw().address(), flow.bytes());
                Some((index, at, flow, start + bytes.start..start + bytes.end))
            })
        })
    }

    /// The Context that it runs on.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// How many dispatches and copies it holds.
    pub fn operation_count(&self) -> usize {
        self.nodes.len()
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
