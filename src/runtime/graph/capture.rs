//! Recording operations into a graph, and not onto a stream.
//!
//! A capture belongs to its thread and touches no stream, so other threads go on undisturbed. It
//! tracks hazards in histories of its own; the real ones are used when the graph is replayed.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Held, Segments, Use};
use crate::runtime::Context;
use crate::runtime::current::SetAside;
use crate::runtime::fault::Words;
use crate::runtime::hazard::{Barriers, History, Stamp};
use crate::runtime::memory::{Storage, block_size};
use crate::runtime::operation::{Access, Operation, Target};
use crate::runtime::recording::Recording;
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
    pub segments: Segments,
    /// Each allocation with its history within the graph, by the address of its real history.
    pub uses: FxHashMap<usize, (Use, History)>,
    pub stages: Stages,
    pub writes_for_host: bool,
    pub fault_words: Words,
    /// The private pool: the keys of the allocations made in the capture, by block size.
    pool: FxHashMap<u64, Vec<usize>>,
    position: u64,
    barriers: Barriers,
}

/// Ends a capture when it is dropped, in a panic too.
pub(super) struct Open(Rc<Capture>);

impl Open {
    pub fn begin(context: &Context) -> Result<Self> {
        context.check_not_capturing("Graph::capture")?;
        context.core().health.check()?;
        let state = State {
            segments: Segments::new(context.core())?,
            uses: FxHashMap::default(),
            // Its command buffers are for compute queues, whatever they hold.
            stages: Stages::COMPUTE,
            writes_for_host: false,
            fault_words: 0,
            pool: FxHashMap::default(),
            position: 0,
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
        Rc::into_inner(capture).expect("only calls within the capture borrow it").state.into_inner()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        CAPTURES.with_borrow_mut(|captures| captures.retain(|open| !Rc::ptr_eq(open, &self.0)));
    }
}

fn key(access: &Access<'_>) -> usize {
    std::ptr::from_ref(access.history()).addr()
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

    /// Device memory from the private pool: what the capture has finished with, or else
    /// `allocate`'s.
    pub fn allocate(
        &self,
        bytes: u64,
        allocate: impl FnOnce() -> Result<Arc<Storage>>,
    ) -> Result<Arc<Storage>> {
        let State { uses, pool, .. } = &mut *self.state.borrow_mut();
        let of_size = pool.entry(block_size(bytes)).or_default();
        let unused = of_size.iter().rev().find_map(|key| match &uses[key].0.held {
            Held::Buffer(storage) if Arc::strong_count(storage) == 1 => Some(storage.clone()),
            _ => None,
        });
        if let Some(storage) = unused {
            return Ok(storage);
        }
        let storage = allocate()?;
        let key = key(&Access::buffer(&storage, false));
        of_size.push(key);
        uses.insert(
            key,
            (Use { held: Held::Buffer(storage.clone()), writes: false }, History::default()),
        );
        Ok(storage)
    }

    /// As `Lane::enqueue`, for a line of work that has no other to wait for.
    pub fn enqueue(
        &self,
        operation: &Operation<'_>,
        record: impl FnOnce(&mut Recording) -> Result<()>,
    ) -> Result<()> {
        let (core, state) = (self.context.core(), &mut *self.state.borrow_mut());
        core.health.check()?;
        let recording = state.segments.open(core)?;
        state.position += 1;
        state.stages |= operation.stages;
        state.writes_for_host |= operation.writes_for_host;
        state.fault_words |= operation.fault_words;

        let (stamp, mut after, mut changes) =
            (Stamp { lane: 0, position: state.position }, 0, Vec::new());
        for access in &operation.accesses {
            let (used, history) =
                state.uses.entry(key(access)).or_insert_with(|| first_use(access));
            let writes = access.writes_given(history);
            used.writes |= writes;
            after = history.conflicts(writes).fold(after, |after, stamp| after.max(stamp.position));
            changes.extend(access.note(history, stamp));
        }
        let before = state.barriers.admit(stamp.position, operation.stages, after);
        recording.order(before, operation.stages, &changes);
        #[cfg(test)]
        core.journal.captured(stamp, operation, &mut recording.commands);
        recording.add(core, operation, None, record)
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
    (Use { held, writes: false }, history)
}
