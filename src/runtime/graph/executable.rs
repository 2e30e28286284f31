//! A graph's nodes, recorded for replay.
//!
//! Runs of nodes are recorded once, into secondary command buffers. A node whose memory changes
//! from one replay to the next is *inline*: each replay records it anew, between those.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Node;
use crate::Result;
use crate::runtime::Context;
use crate::runtime::core::Core;
use crate::runtime::schedule::hazard::History;
use crate::runtime::schedule::recording::Recording;
use crate::vk::{BufferRange, CommandPool, DescriptorPool, Stages};

pub(super) struct Executable {
    context: Context,
    /// What goes into one submission. There are several if the work is too long for one.
    segments: Vec<Vec<Run>>,
    /// The replays, which read the secondaries.
    pub history: Mutex<History>,
    /// `None` only while it is dropped.
    secondaries: Option<Secondaries>,
}

struct Run {
    nodes: Range<usize>,
    /// Its index among the secondaries, unless it is inline.
    secondary: Option<usize>,
}

struct Secondaries {
    recordings: Vec<Recording>,
    pool: CommandPool,
    descriptors: Arc<Mutex<DescriptorPool>>,
}

impl Executable {
    /// `relocate` is given a node's index with each of its ranges, for the nodes that are not inline.
    pub fn new(
        context: &Context,
        nodes: &[Node],
        is_inline: impl Fn(usize) -> bool,
        relocate: impl Fn(usize, BufferRange) -> BufferRange,
    ) -> Result<Self> {
        let core = context.core();
        let mut segments = cut(nodes, core.work_limit, &is_inline);
        let mut secondaries = Secondaries {
            recordings: Vec::new(),
            pool: CommandPool::new(&core.device, core.stream(0).queue.family())?,
            descriptors: core.descriptors.clone(),
        };
        for run in segments.iter_mut().flatten().filter(|run| !is_inline(run.nodes.start)) {
            let Secondaries { recordings, pool, .. } = &mut secondaries;
            let secondary = *run.secondary.insert(recordings.len());
            recordings.push(Recording::new(pool.begin_reusable()?));
            let recording = &mut recordings[secondary];
            for index in run.nodes.clone() {
                let Node { step, command, .. } = &nodes[index];
                // The first barrier is the replay's to record: across command buffers, the
                // validation layer sees only those of primaries.
                if index > run.nodes.start {
                    recording.order(step);
                }
                let record = |recording: &mut Recording| {
                    command.record(core, recording, |range| relocate(index, range))
                };
                recording.add(core, step, None, |recording| {
                    core.memory.retrying(core, || record(recording))
                })?;
            }
            recording.commands.end()?;
        }
        let (context, history) = (context.clone(), Mutex::default());
        Ok(Self { context, segments, history, secondaries: Some(secondaries) })
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// Adds one segment to a stream's `recording`, with the inline nodes' ranges relocated.
    ///
    /// While `skips` is set, which a failure does, only barriers and changes of layout are recorded,
    /// since later work counts on those.
    pub fn record(
        &self,
        core: &Core,
        (nodes, segment): (&[Node], usize),
        recording: &mut Recording,
        skips: &mut bool,
        relocate: impl Fn(usize, BufferRange) -> BufferRange,
    ) -> Result<()> {
        let mut result = Ok(());
        for run in &self.segments[segment] {
            if let (Some(index), Some(all), false) = (run.secondary, &self.secondaries, *skips) {
                recording.order(&nodes[run.nodes.start].step);
                recording.execute(&all.recordings[index]);
                continue;
            }
            for index in run.nodes.clone() {
                let Node { step, command, .. } = &nodes[index];
                recording.order(step);
                let added = recording.add(core, step, None, |recording| match *skips {
                    true => Ok(()),
                    false => command.record(core, recording, |range| relocate(index, range)),
                });
                *skips |= added.is_err();
                result = result.and(added);
            }
        }
        result
    }
}

/// Cuts the nodes into segments by their work, and those into runs that are inline or not.
///
/// After an inline node, each stage's first barrier begins a run too, and so goes into the primary:
/// on NVIDIA's driver, one within a secondary does not wait for the primary's dispatches.
fn cut(nodes: &[Node], work_limit: u64, is_inline: impl Fn(usize) -> bool) -> Vec<Vec<Run>> {
    let (mut segments, mut runs, mut work) = (Vec::new(), Vec::<Run>::new(), 0u64);
    // The stages that no barrier orders after the last inline node yet.
    let mut unordered = Stages::empty();
    for (index, node) in nodes.iter().enumerate() {
        let waiting = node.step.barrier.map_or(Stages::empty(), |_| node.step.stages);
        let needs_primary = unordered.intersects(waiting);
        unordered = if is_inline(index) { Stages::all() } else { unordered - waiting };
        match runs.last_mut() {
            Some(run) if is_inline(run.nodes.start) == is_inline(index) && !needs_primary => {
                run.nodes.end += 1;
            }
            _ => runs.push(Run { nodes: index..index + 1, secondary: None }),
        }
        work = work.saturating_add(node.step.work);
        if work >= work_limit || index + 1 == nodes.len() {
            segments.push(std::mem::take(&mut runs));
            work = 0;
        }
    }
    segments
}

impl Drop for Executable {
    fn drop(&mut self) {
        let replays = self.history.get_mut().conflicts(true);
        self.context.core().cleanup.defer(replays, self.secondaries.take());
    }
}

impl Drop for Secondaries {
    fn drop(&mut self) {
        self.recordings.iter_mut().for_each(|recording| recording.return_sets(&self.descriptors));
    }
}
