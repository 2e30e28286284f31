//! What a Context owns.
//!
//! # Lock order
//!
//! 1. A graph's current replay. Then the stream pool's loans, or one stream's recorder: never that of two
//!    streams.
//! 2. One list of free blocks.
//! 3. The histories of allocations, in the order of their addresses.
//! 4. A queue, and then its owner's lock if it is adopted. Or the slot of a pipeline that is being
//!    made, and then those of its layouts and its module. Or the ledger of faults.
//! 5. Leaves, under which nothing else is taken: the device's turn to submit, a pool, a cache's map,
//!    the pipelines' capacity, the profiler.
//!
//! No lock but a graph's own is held while the device or a compiling thread is waited for.

use std::any::Any;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::ContextConfig;
use super::fault::Ledger;
use super::kernel::Caches;
use super::kernel::TunedChoices;
use super::memory::Memory;
use super::profile::Profiler;
use super::schedule::cleanup::CleanupList;
use super::schedule::hazard::{Stamp, Stamps};
use super::schedule::health::Health;
use super::schedule::stream_state::{MAX_STREAMS, StreamState};
use super::stream::Loans;
use crate::Result;
use crate::vk::{
    Description, DescriptorPool, Device, Features, Limits, QueryPool, QueueKind, exit,
};

pub(crate) struct Core {
    // First, because dropping a stream waits for its work. Number 0 is the default stream.
    streams: [OnceLock<Box<StreamState>>; MAX_STREAMS],
    pub device: Arc<Device>,
    pub config: ContextConfig,
    pub limits: Limits,
    pub description: Description,
    pub work_limit: u64,
    pub debug_labels: bool,
    /// The answer of `runtime/start.comp`, which is set before any other kernel runs. Until then
    /// it is true, so that the probe meets the device's own conversions.
    pub packs_halves_exactly: AtomicBool,
    /// Whether other code has been given one of the streams' semaphores.
    pub has_exported: AtomicBool,
    /// What the layers above keep for each Context, one value of each type.
    pub extensions: RwLock<Vec<Arc<dyn Any + Send + Sync>>>,
    pub health: Arc<Health>,
    pub memory: Memory,
    pub cleanup: CleanupList,
    pub caches: Caches,
    pub tuned: TunedChoices,
    pub loans: Loans,
    pub descriptors: Arc<Mutex<DescriptorPool>>,
    pub queries: Mutex<QueryPool>,
    pub profiler: Profiler,
    pub faults: Ledger,
    #[cfg(test)]
    pub journal: super::schedule::journal::Journal,
}

impl Core {
    pub fn new(device: Arc<Device>, config: ContextConfig) -> Result<Arc<Self>> {
        let adapter = device.adapter();
        let limits = if config.minimum_limits {
            adapter.limits().at_minimum()
        } else {
            adapter.limits().clone()
        };
        let mut description = *adapter.description();
        description
            .matrix_units
            .take_if(|_| !device.features().contains(Features::COOPERATIVE_MATRIX));
        let description = config.imitated.map_or(description, |other| description.imitating(other));
        let memory = Memory::new(&device, &limits, config.memory_limit)?;
        let faults = Ledger::new(&memory)?;
        let (sets, queries) = (config.descriptor_sets, config.queries);
        let core = Arc::new(Self {
            streams: std::array::from_fn(|_| OnceLock::new()),
            work_limit: config.work_limit_for(adapter.kind()),
            debug_labels: config.debug_labels || adapter.is_validated(),
            packs_halves_exactly: AtomicBool::new(true),
            has_exported: AtomicBool::new(false),
            extensions: RwLock::default(),
            health: Arc::new(Health::new(&device)),
            cleanup: CleanupList::default(),
            caches: Caches::new(&device, &config)?,
            tuned: TunedChoices::open(&device, config.cache_dir.as_deref()),
            loans: Loans::default(),
            descriptors: Arc::new(Mutex::new(DescriptorPool::new(&device, sets.0, sets.1))),
            queries: Mutex::new(QueryPool::new(&device, queries.0, queries.1)),
            profiler: Profiler::new(device.timestamp_period(), config.profile_capacity),
            #[cfg(test)]
            journal: Default::default(),
            memory,
            faults,
            limits,
            description,
            config,
            device,
        });
        core.start_stream(0, QueueKind::Compute)?;
        exit::watch(Arc::downgrade(&core) as _);
        Ok(core)
    }

    /// The invocations of a subgroup in a built-in kernel on cooperative matrices.
    pub fn matrix_lanes(&self) -> u32 {
        self.description.matrix_units.map_or(self.limits.subgroup_size, |units| units.subgroup_size)
    }

    /// Makes stream `index` if it is not there yet.
    pub fn start_stream(&self, index: usize, kind: QueueKind) -> Result<()> {
        if self.streams[index].get().is_none() {
            let stream = Box::new(StreamState::new(self, index, kind)?);
            self.streams[index].get_or_init(|| stream);
        }
        Ok(())
    }

    /// A stream that has been started.
    pub fn stream(&self, index: usize) -> &StreamState {
        self.started_stream(index).expect("stamps and streams name only started streams")
    }

    pub fn started_stream(&self, index: usize) -> Option<&StreamState> {
        self.streams[index].get().map(|stream| &**stream)
    }

    pub fn streams(&self) -> impl Iterator<Item = &StreamState> {
        (0..MAX_STREAMS).filter_map(|index| self.started_stream(index))
    }

    pub fn has_finished(&self, stamp: Stamp) -> Result<bool> {
        self.stream(stamp.stream).timeline.has_reached(stamp.position)
    }

    pub fn have_finished(&self, stamps: impl IntoIterator<Item = Stamp>) -> Result<bool> {
        stamps.into_iter().try_fold(true, |all, stamp| Ok(all && self.has_finished(stamp)?))
    }

    /// Makes sure that an operation is on its way to the device.
    pub fn submit(&self, stamp: Stamp) -> Result<()> {
        let stream = self.stream(stamp.stream);
        if stamp.position > stream.timeline.submitted() {
            stream.submit_through(self, stamp.position)?;
        }
        Ok(())
    }

    /// Submits the operations if need be, and waits for them.
    pub fn wait(&self, stamps: &[Stamp]) -> Result<()> {
        self.health.check()?;
        stamps.iter().try_for_each(|&stamp| self.submit(stamp))?;
        for stamp in stamps {
            self.stream(stamp.stream).timeline.wait(stamp.position, None)?;
        }
        Ok(())
    }

    /// Waits for all work recorded so far, and returns where each stream then stood.
    pub fn wait_for_all(&self) -> Result<Stamps> {
        let submit = |stream: &StreamState| {
            Ok(Stamp { stream: stream.index, position: stream.submit(self)? })
        };
        let ends = self.streams().map(submit).collect::<Result<Stamps>>()?;
        self.wait(&ends)?;
        Ok(ends)
    }

    /// Finishes all work recorded so far, recycles what it used, and returns where each stream stood.
    pub fn finish_all(&self) -> Result<Stamps> {
        let ends = self.wait_for_all()?;
        ends.iter().try_for_each(|end| self.stream(end.stream).settle(self, end.position))?;
        self.collect_garbage().map(|()| ends)
    }

    pub fn collect_garbage(&self) -> Result<()> {
        self.cleanup.collect(self)
    }
}

impl exit::Drain for Core {
    fn drain(&self) {
        self.streams().for_each(|stream| stream.timeline.drain());
        self.caches.save();
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        // Foreign code may still look at what recorded work writes. An error leaves nothing to run.
        self.streams().for_each(|stream| drop(stream.submit(self)));
        self.caches.compiler.stop();
        // A stream may wait on another's semaphore, so all finish before any is destroyed.
        exit::Drain::drain(self);
        if *self.has_exported.get_mut() {
            self.streams().for_each(|stream| stream.queue.outlast_foreign_waits());
        }
    }
}
