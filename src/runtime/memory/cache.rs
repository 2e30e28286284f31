//! Finds a block for a request: from a free list, from the driver, or by borrowing another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::eviction::{Account, Lists};
use super::free_blocks::{FreeBlocks, block_size};
use super::guards::Guarded;
use super::limits::Reservation;
use super::storage::Block;
use crate::runtime::core::Core;
use crate::runtime::schedule::stream_state::StreamState;
use crate::vk::{Allocator, Device, Limits, MemoryKind, RawBuffer};
use crate::{Error, Result};

/// A block that another stream still uses would make this one wait for it, so the cache grows
/// instead, within its budget, until this many of one size are held up.
const BLOCKS_AWAITING_OTHER_STREAMS: usize = 4;
/// Host blocks of one size that are still in flight may add up to this before the host waits.
pub(super) const HOST_BYTES_IN_FLIGHT: u64 = 32 << 20;

pub(crate) struct Memory {
    pub(super) allocator: Arc<Allocator>,
    pub(super) limit: u64,
    /// On device and host memory together, where both are the process's.
    pub(super) shared_limit: u64,
    max_allocation: u64,
    pub(super) device: Account,
    pub(super) peak_device_bytes: AtomicU64,
    pub(super) host: Account,
    pub(super) free_host_blocks: Mutex<FreeBlocks>,
    free_pages: Mutex<Vec<Arc<RawBuffer>>>,
    pub(super) guarded: Guarded,
}

impl Memory {
    pub fn new(device: &Arc<Device>, limits: &Limits, limit: Option<u64>) -> Result<Self> {
        let allocator = Allocator::new(device)?;
        let shared_limit = allocator.process_room().filter(|_| limit.is_none()).unwrap_or(u64::MAX);
        Ok(Self {
            allocator,
            limit: limit.unwrap_or(limits.device_memory.min(shared_limit)),
            shared_limit,
            // Shaders index with 32 bits.
            max_allocation: limits.max_allocation.min(1 << 32) & !255,
            device: Account::default(),
            peak_device_bytes: AtomicU64::new(0),
            host: Account::default(),
            free_host_blocks: Mutex::default(),
            free_pages: Mutex::default(),
            guarded: Guarded::default(),
        })
    }

    pub fn allocator(&self) -> &Arc<Allocator> {
        &self.allocator
    }

    /// A block for work on `stream`. A host block is free of earlier work; if the caller is `patient`,
    /// that may be after a wait, which keeps staging memory small.
    pub(super) fn take(
        &self,
        core: &Core,
        stream: &StreamState,
        bytes: u64,
        kind: MemoryKind,
        patient: bool,
    ) -> Result<Box<Block>> {
        core.health.check()?;
        self.check_size(core, bytes)?;
        let size = block_size(bytes).min(self.max_allocation);
        let list = self.free_list(stream, kind);
        let ready = |block: &Block| is_ready(core, stream, block);
        if kind == MemoryKind::Device {
            let will_do = |_: &Block, of_size| of_size >= BLOCKS_AWAITING_OTHER_STREAMS;
            if let Some(block) = list.lock().take(size, ready, will_do)? {
                return Ok(block);
            }
        } else {
            let will_do = |block: &Block, of_size| {
                let plenty = (HOST_BYTES_IN_FLIGHT / block.raw.size()).clamp(2, 1024) as usize;
                patient
                    && of_size >= plenty
                    && block.users().iter().all(|s| s.stream == stream.index)
            };
            let found = list.lock().take(size, ready, will_do)?;
            if let Some(block) = found {
                return self.hand_over(core, stream, block);
            }
        }

        let (account, lists) = (self.account(kind), self.free_lists(core, kind));
        account.note_miss(&lists, size);
        if !account.has_room_for(size) {
            if let Some(block) = self.borrow(core, stream, &lists, size, kind, patient)? {
                return self.hand_over(core, stream, block);
            }
            account.make_room(core, &lists, size, patient)?;
        }
        let placement = if kind == MemoryKind::Host { MemoryKind::Staging } else { kind };
        let create = || RawBuffer::new(&self.allocator, size, placement);
        let (raw, reservation) = self.reserve(core, bytes, size, kind, create)?;
        if !account.has_room_for(0) {
            // Another thread has counted on the same room.
            account.note_miss(&lists, 0);
            account.make_room(core, &lists, 0, patient)?;
        }
        let (history, reservation) = (Default::default(), Some(reservation));
        Ok(Box::new(Block { raw, kind, history, reservation, slack: 0 }))
    }

    /// The smallest block in `lists` that can serve for `size`, and if possible one that is ready.
    fn borrow(
        &self,
        core: &Core,
        stream: &StreamState,
        lists: &Lists<'_>,
        size: u64,
        kind: MemoryKind,
        patient: bool,
    ) -> Result<Option<Box<Block>>> {
        let account = self.account(kind);
        let largest = match kind {
            // An owner with a limit is charged for the size that it asks for, so it gets no more.
            MemoryKind::Device if super::budget::is_binding() => size,
            MemoryKind::Device => size + account.spare_slack(self.limit),
            _ => size + account.spare_slack(self.shared_limit),
        };
        let mut candidates = SmallVec::<[_; 32]>::new();
        for &list in lists {
            candidates.extend(list.lock().sizes(size..=largest).map(|size| (size, list)));
        }
        candidates.sort_unstable_by_key(|candidate| candidate.0);
        for may_be_busy in [false, true] {
            // Evicting what nobody needs is better than making streams wait for each other.
            if may_be_busy && (!patient || account.has_stale_blocks(lists)) {
                break;
            }
            for &(of_size, list) in &candidates {
                let ready = |block: &Block| is_ready(core, stream, block);
                if let Some(mut block) = list.lock().take(of_size, ready, |_, _| may_be_busy)? {
                    account.lend(&mut block, size);
                    return Ok(Some(block));
                }
            }
        }
        Ok(None)
    }

    /// Waits until the host may write a host block. The device orders work on its own blocks.
    fn hand_over(
        &self,
        core: &Core,
        stream: &StreamState,
        block: Box<Block>,
    ) -> Result<Box<Block>> {
        if block.kind != MemoryKind::Device
            && let Err(error) = core.wait(&block.users())
        {
            self.put(stream, block);
            return Err(error);
        }
        Ok(block)
    }

    pub(super) fn put(&self, home: &StreamState, mut block: Box<Block>) {
        let account = self.account(block.kind);
        account.take_back(&mut block);
        self.free_list(home, block.kind).lock().put(block, account.now());
    }

    pub(super) fn account(&self, kind: MemoryKind) -> &Account {
        if kind == MemoryKind::Device { &self.device } else { &self.host }
    }

    fn free_list<'a>(&'a self, stream: &'a StreamState, kind: MemoryKind) -> &'a Mutex<FreeBlocks> {
        if kind == MemoryKind::Device { &stream.free_blocks } else { &self.free_host_blocks }
    }

    fn free_lists<'a>(
        &'a self,
        core: &'a Core,
        kind: MemoryKind,
    ) -> SmallVec<[&'a Mutex<FreeBlocks>; 4]> {
        match kind {
            MemoryKind::Device => core.streams().map(|stream| &stream.free_blocks).collect(),
            _ => [&self.free_host_blocks].into_iter().collect(),
        }
    }

    /// Has `create` make an image of `size` bytes, which counts like a block and is never cached.
    pub fn reserve_image<T>(
        &self,
        core: &Core,
        size: u64,
        create: impl Fn() -> Result<Option<T>>,
    ) -> Result<(T, Reservation)> {
        let lists = self.free_lists(core, MemoryKind::Device);
        self.device.note_miss(&lists, size);
        self.device.make_room(core, &lists, size, true)?;
        self.reserve(core, size, size, MemoryKind::Device, create)
    }

    /// A page for a recording's parameter blocks. All are of one `size`.
    pub fn take_page(&self, core: &Core, size: u64) -> Result<Arc<RawBuffer>> {
        if let Some(page) = self.free_pages.lock().pop() {
            return Ok(page);
        }
        let page = RawBuffer::new(&self.allocator, size, MemoryKind::Parameters)?;
        let full = || self.full(self.in_use(core), size, MemoryKind::Parameters);
        page.map(Arc::new).ok_or_else(full)
    }

    /// Takes back the pages of a recording that has finished.
    pub fn put_pages(&self, pages: &mut Vec<Arc<RawBuffer>>) {
        if !pages.is_empty() {
            self.free_pages.lock().append(pages);
        }
    }

    /// An error if one allocation cannot be as large as `requested`.
    pub fn check_size(&self, core: &Core, requested: u64) -> Result<()> {
        if requested <= self.max_allocation {
            return Ok(());
        }
        Err(Error::OutOfMemory { requested, in_use: self.in_use(core), limit: self.max_allocation })
    }

    /// Has every free block go back to gpu-allocator once its last use has finished, without waiting.
    pub fn trim(&self, core: &Core) {
        let lists =
            core.streams().map(|stream| &stream.free_blocks).chain([&self.free_host_blocks]);
        for block in lists.flat_map(|list| std::mem::take(&mut *list.lock()).into_blocks()) {
            core.cleanup.defer(block.users(), block);
        }
    }

    /// The same, and waits until they have.
    pub fn release(&self, core: &Core) -> Result<()> {
        self.trim(core);
        core.wait(&core.cleanup.stamps())?;
        core.streams().try_for_each(|stream| stream.recycle(core, 0))?;
        self.free_pages.lock().clear();
        core.collect_garbage()
    }

    pub(super) fn cached(&self, core: &Core) -> u64 {
        core.streams().map(|stream| stream.free_blocks.lock().bytes()).sum()
    }

    pub(super) fn in_use(&self, core: &Core) -> u64 {
        self.device.held.load(Relaxed).saturating_sub(self.cached(core))
    }
}

/// Whether work on `stream` could use a free block without waiting for another stream, and in the case
/// of a host block, for its own.
fn is_ready(core: &Core, stream: &StreamState, block: &Block) -> Result<bool> {
    let (history, on_host) = (block.history.0.lock(), block.kind != MemoryKind::Device);
    core.have_finished(history.conflicts(true).filter(|s| on_host || s.stream != stream.index))
}

#[cfg(test)]
mod tests {
    use crate::runtime::memory::{Budget, with_budget};
    use crate::{Adapter, Buffer, Context, ContextConfig};

    #[test]
    fn only_an_owner_without_a_limit_borrows_a_larger_block() {
        let adapter = Adapter::preferred().unwrap();
        let context = Context::new(&adapter, ContextConfig::default()).unwrap();
        let in_use_with = |mib: usize| {
            let _buffer = Buffer::<u8>::empty(&context, mib << 20).unwrap();
            context.memory_stats().in_use >> 20
        };
        // The third evicts the first, and leaves no room for it.
        assert_eq!([40, 56, 64, 40].map(in_use_with), [40, 56, 64, 56]);
        assert_eq!(with_budget(&Budget::new(50 << 20), || in_use_with(40)), 40);
    }
}
