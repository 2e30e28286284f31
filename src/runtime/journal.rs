//! For tests: a log of the operations, barriers and waits that a Context really recorded.
//!
//! The validation layer cannot see accesses by address and lavapipe hides missing barriers, so tests
//! check the order from this log.

use std::ops::Range;

use parking_lot::Mutex;

use super::core::Core;
use super::hazard::Stamp;
use super::operation::{Access, Operation, Target};
use super::recording::Recording;
use crate::vk::{CommandBuffer, SemaphoreId, Stages};

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub stamp: Stamp,
    pub name: String,
    pub stages: Stages,
    /// The addresses of the buffers that it touches, and whether it writes them.
    pub memory: Vec<(Range<u64>, bool)>,
    /// What the host had seen finished by then.
    pub finished: Vec<Stamp>,
    /// The barriers in front of it, as (before, after).
    pub barriers: Vec<(Stages, Stages)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Submission {
    pub lane: usize,
    pub operations: u32,
    pub work: u64,
    pub waits: Vec<Stamp>,
    /// The barriers after its last operation.
    pub barriers: Vec<(Stages, Stages)>,
}

/// Entries are in the order in which they took their places, and submissions in each lane's order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    pub entries: Vec<Entry>,
    pub submissions: Vec<Submission>,
}

#[derive(Default)]
pub(crate) struct Journal(Mutex<Option<Log>>);

impl Journal {
    pub fn start(&self) {
        *self.0.lock() = Some(Log::default());
    }

    pub fn read(&self) -> Log {
        self.0.lock().clone().expect("the journal was started")
    }

    pub(super) fn operation(&self, core: &Core, stamp: Stamp, operation: &Operation<'_>) {
        let Some(log) = &mut *self.0.lock() else { return };
        let memory = |access: &Access<'_>| match access.target {
            Target::Buffer(s) => {
                Some((s.raw().address()..s.raw().address() + s.raw().size(), access.writes))
            }
            Target::Image(..) | Target::Graph(_) => None,
        };
        log.entries.push(Entry {
            stamp,
            name: operation.name.to_string(),
            stages: operation.stages,
            memory: operation.accesses.iter().filter_map(memory).collect(),
            finished: core
                .lanes()
                .map(|l| Stamp { lane: l.index, position: l.timeline.completed() })
                .collect(),
            barriers: Vec::new(),
        });
    }

    pub(super) fn barriers(&self, stamp: Stamp, commands: &mut CommandBuffer) {
        let barriers = std::mem::take(&mut commands.barriers);
        let Some(log) = &mut *self.0.lock() else { return };
        if let Some(entry) = log.entries.iter_mut().rfind(|entry| entry.stamp == stamp) {
            entry.barriers = barriers;
        }
    }

    pub(super) fn submit(
        &self,
        core: &Core,
        lane: usize,
        waits: &[(SemaphoreId, u64)],
        recording: &mut Recording,
    ) {
        let barriers = std::mem::take(&mut recording.commands.barriers);
        let Some(log) = &mut *self.0.lock() else { return };
        let stamp = |&(semaphore, position): &(SemaphoreId, u64)| {
            let lane = core.lanes().find(|lane| lane.timeline.semaphore() == semaphore)?;
            Some(Stamp { lane: lane.index, position })
        };
        let (operations, work, waits) =
            (recording.operations, recording.work, waits.iter().filter_map(stamp).collect());
        log.submissions.push(Submission { lane, operations, work, waits, barriers });
    }
}
