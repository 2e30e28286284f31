//! Hardware queues, which a device lends to streams.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ash::vk;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{CommandBuffer, Device, Fence, QueueLock, SemaphoreId, exit, failed};
use crate::Result;

/// Each queue costs start-up time and memory, so only this many are made.
const MAX_COMPUTE_QUEUES: u32 = 8;
const MAX_TRANSFER_QUEUES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueueKind {
    Compute,
    HighPriority,
    /// A copy engine, which cannot dispatch.
    Transfer,
}

impl QueueKind {
    pub(super) fn priority(self) -> f32 {
        if self == Self::HighPriority { 1.0 } else { 0.5 }
    }
}

/// The queues to make, by family.
///
/// All compute queues come from one family, so that a recorded graph can run on any of them.
pub(super) fn plan(families: &[vk::QueueFamilyProperties]) -> Vec<(u32, Vec<QueueKind>)> {
    use vk::QueueFlags as Can;
    let find = |with, without| {
        let fits = |f: &&vk::QueueFamilyProperties| {
            f.queue_flags.contains(with) && !f.queue_flags.intersects(without)
        };
        (0u32..).zip(families).find(|(_, family)| fits(family))
    };
    let mut plan = Vec::new();
    // A family without graphics does not queue up behind the desktop.
    if let Some((index, family)) =
        find(Can::COMPUTE, Can::GRAPHICS).or(find(Can::COMPUTE, Can::empty()))
    {
        let mut kinds =
            vec![QueueKind::Compute; family.queue_count.min(MAX_COMPUTE_QUEUES) as usize];
        if let [_, .., last] = &mut kinds[..] {
            *last = QueueKind::HighPriority;
        }
        plan.push((index, kinds));
    }
    let not_a_copy_engine = Can::COMPUTE
        | Can::GRAPHICS
        | Can::VIDEO_DECODE_KHR
        | Can::VIDEO_ENCODE_KHR
        | Can::OPTICAL_FLOW_NV;
    if let Some((index, family)) = find(Can::TRANSFER, not_a_copy_engine) {
        let count = family.queue_count.min(MAX_TRANSFER_QUEUES);
        plan.push((index, vec![QueueKind::Transfer; count as usize]));
    }
    plan
}

pub(super) struct Queue {
    raw: vk::Queue,
    pub family: u32,
    kind: QueueKind,
    borrowers: AtomicUsize,
    /// How many submissions were made. Its lock is the queue's external synchronisation.
    submissions: Mutex<u64>,
    /// For an adopted queue, the lock that its owner uses.
    owners_lock: Option<Arc<dyn QueueLock>>,
}

impl Queue {
    pub fn new(
        raw: vk::Queue,
        family: u32,
        kind: QueueKind,
        owners_lock: Option<Arc<dyn QueueLock>>,
    ) -> Self {
        let (borrowers, submissions) = Default::default();
        Self { raw, family, kind, borrowers, submissions, owners_lock }
    }
}

/// The loan of a queue, which ends on drop. Leases share a queue when there are too few.
pub(crate) struct QueueLease {
    device: Arc<Device>,
    index: usize,
}

impl QueueLease {
    /// Borrows the least used queue of `kind`, or of the compute kind if there is none.
    pub fn new(device: &Arc<Device>, kind: QueueKind) -> Self {
        let least_used = |kind| {
            let of_kind = device.queues.iter().enumerate().filter(|(_, queue)| queue.kind == kind);
            of_kind.min_by_key(|(_, queue)| queue.borrowers.load(Ordering::Relaxed)).map(|(i, _)| i)
        };
        let index = least_used(kind).or_else(|| least_used(QueueKind::Compute)).unwrap_or(0);
        device.queues[index].borrowers.fetch_add(1, Ordering::Relaxed);
        Self { device: device.clone(), index }
    }

    fn queue(&self) -> &Queue {
        &self.device.queues[self.index]
    }

    pub fn family(&self) -> u32 {
        self.queue().family
    }

    pub fn is_copy_engine(&self) -> bool {
        self.queue().kind == QueueKind::Transfer
    }

    /// How many bits of a timestamp count; none if the queue has no timestamps.
    pub fn timestamp_bits(&self) -> u32 {
        #[cfg(test)]
        if self.device.faults.hides_timestamps() {
            return 0;
        }
        self.device.adapter().0.families[self.family() as usize].timestamp_valid_bits
    }

    /// Submits `commands` to run after `waits`, then signal `signal` and `fence`.
    ///
    /// Returns the submission's number on this queue.
    pub fn submit(
        &self,
        commands: &CommandBuffer,
        waits: &[(SemaphoreId, u64)],
        signal: (SemaphoreId, u64),
        fence: &Fence,
    ) -> Result<u64> {
        let _busy = exit::Busy::enter()?;
        #[cfg(test)]
        self.device.faults.at(super::faults::Site::Submit).map_err(failed("vkQueueSubmit"))?;
        let apart = !waits.is_empty() && self.device.workarounds.submits_waits_apart;

        let queue = self.queue();
        let mut submissions = queue.submissions.lock();
        let mut result = Err(vk::Result::ERROR_UNKNOWN);
        let mut once = Some(());
        let mut submit = || {
            if once.take().is_some() {
                let (buffers, signals) = ([commands.raw], [signal]);
                // SAFETY: the queue is locked, the command buffer is ended and the fence is
                // unsignalled.
                result = unsafe {
                    if apart {
                        self.send(waits, &[], &[], vk::Fence::null())
                            .and_then(|()| self.send(&[], &buffers, &signals, fence.raw))
                    } else {
                        self.send(waits, &buffers, &signals, fence.raw)
                    }
                };
            }
        };
        // `result` says if the submission was made.
        self.with_owners_lock(&mut submit);
        result.map_err(failed("vkQueueSubmit"))?;
        *submissions += 1;
        Ok(*submissions)
    }

    /// Runs `work`, unless an adopted queue's lock panics first.
    fn with_owners_lock(&self, work: &mut dyn FnMut()) {
        let Some(lock) = &self.queue().owners_lock else { return work() };
        // Unwinding from here would free what a submission uses.
        let outcome = catch_unwind(AssertUnwindSafe(|| lock.with_lock(work)));
        // Dropping the payload could panic again.
        std::mem::forget(outcome);
    }

    /// Waits until the driver is done with the semaphores that other code's submissions waited for.
    pub fn outlast_foreign_waits(&self) {
        if self.device.workarounds.submits_waits_apart {
            let (queue, _submissions) = (self.queue(), self.queue().submissions.lock());
            self.with_owners_lock(&mut || {
                // SAFETY: the queue is locked. After an error nothing is in flight either.
                let _ = unsafe { self.device.raw.queue_wait_idle(queue.raw) };
            });
        }
    }

    /// One `vkQueueSubmit`. Its waits also hold back all later ones.
    ///
    /// # Safety
    ///
    /// The queue must be locked, `buffers` ended, and `fence` null or unsignalled.
    unsafe fn send(
        &self,
        waits: &[(SemaphoreId, u64)],
        buffers: &[vk::CommandBuffer],
        signals: &[(SemaphoreId, u64)],
        fence: vk::Fence,
    ) -> Result<(), vk::Result> {
        #[cfg(test)]
        if !waits.is_empty() && !signals.is_empty() {
            self.device.faults.waits_with_signals.fetch_add(1, Ordering::Relaxed);
        }
        let unzip = |pairs: &[(SemaphoreId, u64)]| -> (SmallVec<[_; 4]>, SmallVec<[_; 4]>) {
            pairs.iter().map(|&(semaphore, value)| (semaphore.0, value)).unzip()
        };
        let ((waits, wait_values), (signals, signal_values)) = (unzip(waits), unzip(signals));
        let stages: SmallVec<[_; 4]> =
            SmallVec::from_elem(vk::PipelineStageFlags::ALL_COMMANDS, waits.len());
        let mut timeline = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&wait_values)
            .signal_semaphore_values(&signal_values);
        let info = vk::SubmitInfo::default()
            .wait_semaphores(&waits)
            .wait_dst_stage_mask(&stages)
            .command_buffers(buffers)
            .signal_semaphores(&signals)
            .push_next(&mut timeline);
        let _turn = self.device.workarounds.take_turn();
        // SAFETY: the caller vouches for the queue, the buffers and the fence.
        unsafe { self.device.raw.queue_submit(self.queue().raw, &[info], fence) }
    }

    /// Lets the driver retire finished work, if submission `finished` is still the newest.
    ///
    /// The queue is then idle already, so its lock is not held across a real wait.
    pub fn settle(&self, finished: u64) -> Result<()> {
        let queue = self.queue();
        let submissions = queue.submissions.lock();
        // An adopted queue may hold its owner's work, of any length.
        if *submissions != finished || queue.owners_lock.is_some() {
            return Ok(());
        }
        // SAFETY: the queue is locked.
        unsafe { self.device.raw.queue_wait_idle(queue.raw) }.map_err(failed("vkQueueWaitIdle"))
    }

    #[cfg(test)]
    pub fn borrowers(device: &Device) -> usize {
        device.queues.iter().map(|queue| queue.borrowers.load(Ordering::Relaxed)).sum()
    }
}

impl Drop for QueueLease {
    fn drop(&mut self) {
        self.queue().borrowers.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::QueueKind::*;
    use super::*;

    fn family(queue_flags: vk::QueueFlags, queue_count: u32) -> vk::QueueFamilyProperties {
        vk::QueueFamilyProperties { queue_flags, queue_count, ..Default::default() }
    }

    #[test]
    fn one_queue_serves_everything() {
        let all = vk::QueueFlags::GRAPHICS | vk::QueueFlags::COMPUTE | vk::QueueFlags::TRANSFER;
        assert_eq!(plan(&[family(all, 1)]), [(0, vec![Compute])]);
    }

    #[test]
    fn compute_and_copy_engines_are_preferred_and_video_queues_are_not_used() {
        use vk::QueueFlags as Can;
        let families = [
            family(Can::GRAPHICS | Can::COMPUTE | Can::TRANSFER, 16),
            family(Can::VIDEO_DECODE_KHR | Can::TRANSFER, 1),
            family(Can::TRANSFER, 4),
            family(Can::COMPUTE | Can::TRANSFER, 3),
        ];
        assert_eq!(
            plan(&families),
            [(3, vec![Compute, Compute, HighPriority]), (2, vec![Transfer; 2])]
        );
    }
}
