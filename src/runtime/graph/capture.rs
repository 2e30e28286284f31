//! Recording operations into a graph, and not onto a stream.
//!
//! A capture belongs to its thread and touches no stream, so other threads go on undisturbed. It
//! tracks hazards in histories of its own; the real ones are used when the graph is replayed.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pool::Pool;
use super::{CurrentReplay, Held, Node, Use};
use crate::runtime::Context;
use crate::runtime::current::SetAside;
use crate::runtime::fault::{Effect, Tracer};
use crate::runtime::memory::Storage;
use crate::runtime::schedule::command::Command;
use crate::runtime::schedule::hazard::{Barriers, History, Stamp};
use crate::runtime::schedule::operation::{Access, Operation, Target};
use crate::runtime::schedule::step::{LayoutChanges, Step};
use crate::vk::Stages;
use crate::{Error, Result};

thread_local! {
    /// The open captures, at most one for each Context.
    static CAPTURES: RefCell<Vec<Rc<Capture>>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Capture {
    context: Context,
    state: RefCell<State>,
}

pub(super) struct State {
    pub nodes: Vec<Node>,
    /// Each allocation with its history within the graph, by `Access::key`.
    pub uses: FxHashMap<usize, (Use, History)>,
    pub stages: Stages,
    pub writes_for_host: bool,
    pub tracer: Tracer,
    /// Made for the first kernel that can fault.
    pub current_replay: Option<CurrentReplay>,
    pool: Pool,
    /// What each block of the pool was last lent for, by `Access::key`.
    lent_bytes: FxHashMap<usize, u64>,
    barriers: Barriers,
}

/// Pipelines that were still compiling when they were needed.
#[cfg(feature = "engine")]
#[derive(Default)]
pub(crate) struct PipelineSet(Vec<crate::runtime::kernel::PipelineRef>);

#[cfg(feature = "engine")]
impl PipelineSet {
    /// With the one that replays themselves need.
    pub fn for_replays(context: &Context) -> Result<Self> {
        let mut pipelines = Self::default();
        Capture::compile_only(context, &mut pipelines, || {
            CurrentReplay::new(context)?.point_at(0)
        })?;
        Ok(pipelines)
    }

    pub fn wait(self) -> Result<()> {
        self.0.iter().map(|pipeline| pipeline.wait().map(drop)).fold(Ok(()), Result::and)
    }
}

/// Ends a capture when it is dropped, in a panic too.
pub(super) struct Open(Rc<Capture>);

impl Open {
    pub fn begin(context: &Context) -> Result<Self> {
        context.check_not_capturing("Graph::capture")?;
        context.core().health.check()?;
        let state = State {
            nodes: Vec::new(),
            uses: FxHashMap::default(),
            // Its command buffers are for compute queues, whatever they hold.
            stages: Stages::COMPUTE,
            writes_for_host: false,
            tracer: Tracer::default(),
            current_replay: None,
            pool: Pool::default(),
            lent_bytes: FxHashMap::default(),
            barriers: Barriers::default(),
        };
        let capture = Rc::new(Capture { context: context.clone(), state: RefCell::new(state) });
        CAPTURES
            .try_with(|captures| captures.borrow_mut().push(capture.clone()))
            .map_err(|_| Error::invalid("Graph::capture", "the thread is ending"))?;
        Ok(Self(capture))
    }

    pub fn end(self) -> State {
        let capture = self.0.clone();
        drop(self);
        let capture = Rc::into_inner(capture).expect("only calls within the capture borrow it");
        State { pool: Pool::default(), ..capture.state.into_inner() }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        CAPTURES.with_borrow_mut(|captures| captures.retain(|open| !Rc::ptr_eq(open, &self.0)));
    }
}

impl Capture {
    /// The calling thread's open capture on `context`.
    pub fn of(context: &Context) -> Option<Rc<Self>> {
        let find = |captures: &RefCell<Vec<Rc<Self>>>| {
            captures.borrow().iter().find(|capture| capture.context == *context).cloned()
        };
        CAPTURES.try_with(find).ok().flatten()
    }

    /// Hides the calling thread's captures while the result lives.
    pub fn set_aside() -> impl Sized {
        SetAside::new(&CAPTURES)
    }

    /// Runs `body` in a capture that is thrown away, so that nothing reaches the device.
    #[cfg(feature = "engine")]
    pub fn dry_run<T>(context: &Context, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let _open = Open::begin(context)?;
        body()
    }

    /// The same, and adds the pipelines that it needs to `pipelines`, also if it fails on its way.
    #[cfg(feature = "engine")]
    pub fn compile_only<T>(
        context: &Context,
        pipelines: &mut PipelineSet,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (open, outcome) = (Open::begin(context)?, body());
        let state = open.0.state.borrow();
        for pipeline in state.nodes.iter().filter_map(|node| node.command.pipeline()) {
            if pipeline.is_compiling() && !pipelines.0.iter().any(|known| known.is(pipeline)) {
                pipelines.0.push(pipeline.clone());
            }
        }
        outcome
    }

    /// Whether `span` is all of an allocation that was made in this capture.
    #[cfg(feature = "engine")]
    pub fn has_allocated(&self, span: crate::runtime::Span<'_>) -> bool {
        let key = Access::buffer(span, Effect::Read).key();
        span.offset == 0 && self.state.borrow().lent_bytes.get(&key) == Some(&span.len)
    }

    /// Device memory from the private pool: what the capture has finished with, or else
    /// `allocate`'s.
    pub fn allocate(
        &self,
        bytes: u64,
        allocate: impl FnOnce() -> Result<Arc<Storage>>,
    ) -> Result<Arc<Storage>> {
        let State { nodes, uses, pool, lent_bytes, tracer, .. } = &mut *self.state.borrow_mut();
        let storage = match pool.find_unused(bytes) {
            Some(storage) => storage,
            None => allocate().inspect(|storage| pool.add(bytes, storage))?,
        };
        let access = Access::whole(Target::Buffer(&storage), Effect::Read);
        uses.entry(access.key()).or_insert_with(|| first_use(&access)).0.lent_at =
            Some(nodes.len());
        lent_bytes.insert(access.key(), bytes);
        tracer.allocate(access.key());
        Ok(storage)
    }

    /// As `StreamState::enqueue`, for a line of work that has no other to wait for.
    pub fn enqueue(&self, operation: &Operation<'_>, command: &Command<'_>) -> Result<()> {
        let (core, state) = (self.context.core(), &mut *self.state.borrow_mut());
        core.health.check()?;
        if operation.report.is_some() && state.current_replay.is_none() {
            let current_replay = state.current_replay.insert(CurrentReplay::new(&self.context)?);
            let access = Access::buffer(current_replay.span(), Effect::Read);
            state.uses.insert(access.key(), first_use(&access));
        }
        state.stages |= operation.stages;
        state.writes_for_host |= operation.writes_for_host;
        let current_replay =
            operation.report.and(state.current_replay.as_ref()).map(CurrentReplay::span);
        state.tracer.add(operation, current_replay.map_or(0, |span| span.address()));

        let (stamp, mut after, mut changes) =
            (Stamp { stream: 0, position: state.nodes.len() as u64 + 1 }, 0, LayoutChanges::new());
        for access in &operation.accesses {
            let (used, history) =
                state.uses.entry(access.key()).or_insert_with(|| first_use(access));
            let writes = access.writes_given(history);
            used.writes |= writes;
            after = history.conflicts(writes).fold(after, |after, stamp| after.max(stamp.position));
            changes.extend(access.note(history, stamp));
        }
        let before = state.barriers.admit(stamp.position, operation.stages, after);
        #[cfg(test)]
        core.journal.captured(stamp, operation, current_replay, before);
        for (at, _) in operation.flows().filter(|(_, flow)| flow.is_by_table) {
            if let Target::Buffer(storage) = operation.accesses[at].target {
                state.pool.retire(storage);
            }
        }
        state.nodes.push(Node {
            step: Step::new(core, operation, before, changes).into_owned(),
            command: command.to_owned(),
            flows: operation
                .flows()
                .map(|(at, flow)| (operation.accesses[at].key(), flow))
                .collect(),
        });
        Ok(())
    }
}

/// A graph takes an image in whichever layout it first needs.
fn first_use(access: &Access<'_>) -> (Use, History) {
    let mut history = History::default();
    let held = match access.target {
        Target::Buffer(storage) => Held::Buffer(storage.clone()),
        Target::Image(image, needed, _) => {
            history.layout = needed;
            Held::Image(image.clone(), needed, needed)
        }
        Target::Graph(_) => unreachable!("a replay within a capture is refused"),
    };
    (Use { held, writes: false, lent_at: None }, history)
}
