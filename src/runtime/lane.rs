//! An ordered line of work: the inside of a stream.
//!
//! Every operation passes through [`Lane::enqueue`], which orders it after the operations that it
//! conflicts with: by a barrier within the lane, and by a semaphore wait across lanes.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::batches::Batches;
use super::core::Core;
use super::hazard::{Barriers, History, Stamp};
use super::kernel::RecentPipelines;
use super::memory::FreeBlocks;
use super::operation::{Operation, Target};
use super::recording::Recording;
use super::timeline::Timeline;
use crate::Result;
use crate::vk::{QueueKind, QueueLease};

/// How many lanes a Context can have.
pub(crate) const MAX_LANES: usize = 32;

// Aligned so that threads on neighbouring lanes share no cache line.
#[repr(align(128))]
pub(crate) struct Lane {
    // First, because dropping it waits for the work that uses the rest.
    state: Mutex<State>,
    pub index: usize,
    pub timeline: Arc<Timeline>,
    pub queue: QueueLease,
    /// Device blocks that were allocated on this lane and are free again.
    pub free_blocks: Mutex<FreeBlocks>,
    pub pipelines: RecentPipelines,
}

struct State {
    batches: Batches,
    /// The position of the newest operation.
    position: u64,
    barriers: Barriers,
    /// For each other lane, the highest position that this one already waits for.
    waited: [u64; MAX_LANES],
}

type Histories<'a> = SmallVec<[MutexGuard<'a, History>; 6]>;

impl Lane {
    pub fn new(core: &Core, index: usize, kind: QueueKind) -> Result<Self> {
        let queue = QueueLease::new(&core.device, kind);
        let (batches, barriers) = (Batches::new(core, &queue)?, Barriers::default());
        Ok(Self {
            state: Mutex::new(State { batches, position: 0, barriers, waited: [0; MAX_LANES] }),
            index,
            timeline: Arc::new(Timeline::new(&core.device, &core.health)?),
            queue,
            free_blocks: Mutex::default(),
            pipelines: RecentPipelines::default(),
        })
    }

    /// Appends `operation`, whose commands `record` adds, and returns its stamp.
    ///
    /// If `record` fails the operation keeps its place in the order and does nothing.
    pub fn enqueue(
        &self,
        core: &Core,
        operation: &Operation<'_>,
        record: impl FnOnce(&mut Recording) -> Result<()>,
    ) -> Result<Stamp> {
        let (mut guard, mut histories, after) = self.lock_in_order(core, operation)?;
        let state = &mut *guard;
        let recording = state.batches.open(core)?;
        state.position += 1;
        let stamp = Stamp { lane: self.index, position: state.position };

        let mut layout_changes = SmallVec::<[_; 2]>::new();
        for (history, access) in histories.iter_mut().zip(&operation.accesses) {
            let writes = access.writes_given(history);
            history.note(stamp, writes);
            if let Target::Image(image, needed, left) = access.target {
                let found = std::mem::replace(&mut history.layout, left);
                layout_changes.extend((found != needed).then(|| (image.raw().id(), found, needed)));
            }
        }
        #[cfg(test)]
        core.journal.operation(core, stamp, operation);
        // Other threads may now order work after this operation. To submit it they need our lock.
        drop(histories);

        if let Some(before) = state.barriers.admit(stamp.position, operation.stages, after) {
            recording.commands.barrier(before, operation.stages);
        }
        for (image, from, to) in layout_changes {
            recording.commands.change_layout(image, from, to);
        }
        let result = recording.add(core, operation, Some(self.queue.timestamp_bits()), record);
        #[cfg(test)]
        core.journal.barriers(stamp, &mut recording.commands);

        if state.batches.is_due(core, self)? {
            state.batches.submit(core, self, stamp.position)?;
            state.batches.streak = state.batches.streak.saturating_add(1);
            let backlog = state.batches.backlog(core);
            drop(guard);
            if let Some(position) = backlog {
                self.timeline.wait(position, None)?;
            }
            core.collect_garbage()?;
        }
        result.map(|()| stamp)
    }

    /// Locks the lane and all of the operation's histories, with the waits on other lanes in place.
    ///
    /// Also returns the newest unfinished position on this lane that the operation conflicts with.
    /// Holding all the histories at once gives racing threads one order, so waits form no cycle.
    fn lock_in_order<'a>(
        &'a self,
        core: &Core,
        operation: &'a Operation<'_>,
    ) -> Result<(MutexGuard<'a, State>, Histories<'a>, u64)> {
        loop {
            core.health.check()?;
            let mut state = self.state.lock();
            state.batches.open(core)?;
            let mut histories = Histories::new();
            operation.accesses.iter().for_each(|access| histories.push(access.history().lock()));
            let (mut after, mut foreign) = (0, SmallVec::<[Stamp; 2]>::new());
            for (history, access) in histories.iter().zip(&operation.accesses) {
                for stamp in history.conflicts(access.writes_given(history)) {
                    if stamp.lane == self.index {
                        after = after.max(stamp.position);
                    } else if !state.is_after(core, stamp) {
                        foreign.push(stamp);
                    }
                }
            }

            // A wait may only name submitted work, or two lanes on one queue would deadlock. And it
            // holds back its whole batch, so what is recorded already goes ahead without it.
            let submitted =
                |stamp: &Stamp| stamp.position <= core.lane(stamp.lane).timeline.submitted();
            if foreign.is_empty()
                || (!state.batches.has_operations() && foreign.iter().all(submitted))
            {
                foreign.into_iter().for_each(|stamp| state.wait_for(core, stamp));
                let after = if after > self.timeline.completed() { after } else { 0 };
                return Ok((state, histories, after));
            }
            drop((histories, state));
            self.submit(core)?;
            foreign.into_iter().try_for_each(|stamp| core.submit(stamp))?;
        }
    }

    /// Submits what is recorded, and returns the position of the newest operation.
    pub fn submit(&self, core: &Core) -> Result<u64> {
        core.health.check()?;
        let mut state = self.state.lock();
        let position = state.position;
        state.batches.streak = 0;
        state.batches.submit(core, self, position)?;
        Ok(position)
    }

    /// Recycles the batches up to `finished`, and lets the driver retire them if they are the last.
    pub fn settle(&self, core: &Core, finished: u64) -> Result<()> {
        let mut state = self.state.lock();
        state.batches.recycle(core, self, finished)?;
        if finished == 0 || self.timeline.submitted() != finished {
            return Ok(());
        }
        self.queue.settle(state.batches.ticket).map_err(|cause| core.health.fail(cause))
    }

    #[cfg(test)]
    pub fn recordings(&self) -> usize {
        self.state.lock().batches.recordings()
    }
}

impl State {
    /// Whether new work on this lane already follows an operation of another.
    fn is_after(&self, core: &Core, stamp: Stamp) -> bool {
        stamp.position <= self.waited[stamp.lane]
            || stamp.position <= core.lane(stamp.lane).timeline.completed()
    }

    fn wait_for(&mut self, core: &Core, stamp: Stamp) {
        self.batches.wait_for(core.lane(stamp.lane).timeline.semaphore(), stamp.position);
        self.waited[stamp.lane] = self.waited[stamp.lane].max(stamp.position);
    }
}
