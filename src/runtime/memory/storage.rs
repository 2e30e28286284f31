//! Blocks, their loans, and ranges of them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::guards::GUARD_BYTES;
use super::{Charge, Reservation, block_size};
use crate::Result;
use crate::runtime::fault::{Effect, Suspects, visit_memory};
use crate::runtime::graph::Capture;
use crate::runtime::schedule::hazard::{History, Stamps};
use crate::runtime::schedule::operation::Access;
use crate::runtime::{Context, current};
use crate::vk::{BufferRange, MemoryKind, RawBuffer};

/// A value on cache lines of its own. Threads that share an input all write its history, which
/// would otherwise take the buffer's address out of each other's caches.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Apart<T>(pub T);

/// A buffer that outlives its owners.
pub(crate) struct Block {
    pub raw: RawBuffer,
    pub kind: MemoryKind,
    pub history: Apart<Mutex<History>>,
    /// A foreign buffer has none.
    pub reservation: Option<Reservation>,
    /// While it stands in for a smaller block, the difference in bytes.
    pub slack: u64,
}

impl Block {
    /// The operations that may still use the block.
    pub fn users(&self) -> Stamps {
        self.history.0.lock().conflicts(true).collect()
    }
}

/// The loan of a block to a buffer or tensor, and to its views.
pub(crate) struct Storage {
    context: Context,
    /// `None` only while it is dropped.
    block: Option<Box<Block>>,
    /// The stream on whose free list the block goes.
    home: usize,
    /// Where the owner's bytes start: after the guard bytes, if there are any.
    start: u64,
    /// How many were asked for. Foreign memory has none to spare.
    #[cfg_attr(not(feature = "engine"), expect(dead_code))]
    bytes: u64,
    /// Its budget is refunded when this is dropped.
    #[cfg_attr(not(feature = "engine"), expect(dead_code))]
    charge: Option<Charge>,
}

impl Storage {
    /// At least `bytes` of memory with unspecified contents. Host memory comes ready to write.
    pub fn new(context: &Context, bytes: u64, kind: MemoryKind) -> Result<Arc<Self>> {
        if kind != MemoryKind::Device {
            return Self::take(context, bytes, kind, 0, true);
        }
        if let Some(capture) = Capture::of(context) {
            context.check_allocation_size(bytes)?;
            return capture.allocate(bytes, || Self::take(context, bytes, kind, 0, true));
        }
        if !context.core().config.guard_allocations {
            return Self::take(context, bytes, kind, 0, true);
        }
        let storage =
            Self::take(context, bytes.saturating_add(2 * GUARD_BYTES), kind, GUARD_BYTES, true)?;
        super::guards::arm(&storage, bytes)?;
        Ok(storage)
    }

    /// Device memory that is not of an open capture's pool.
    pub fn outside_capture(context: &Context, bytes: u64) -> Result<Arc<Self>> {
        Self::take(context, bytes, MemoryKind::Device, 0, true)
    }

    /// Host memory for a read-back, which has to start without waiting.
    pub fn for_download(context: &Context, bytes: u64) -> Result<Arc<Self>> {
        Self::take(context, bytes, MemoryKind::Host, 0, false)
    }

    fn take(
        context: &Context,
        bytes: u64,
        kind: MemoryKind,
        start: u64,
        patient: bool,
    ) -> Result<Arc<Self>> {
        let of_stream = current::stream(context, |stream| (stream.context().clone(), stream.id()));
        let (context, home) = of_stream.unwrap_or_else(|| (context.clone(), 0));
        let core = context.core();
        let mut charge = None;
        if kind == MemoryKind::Device {
            core.memory.check_size(core, bytes)?;
            charge = Charge::new(bytes, block_size(bytes))?;
        }
        let block = Some(core.memory.take(core, core.stream(home), bytes, kind, patient)?);
        Ok(Arc::new(Self { context, block, home, start, bytes: bytes - 2 * start, charge }))
    }

    /// Someone else's buffer, from byte `start`.
    pub fn foreign(context: &Context, raw: RawBuffer, start: u64) -> Arc<Self> {
        let block = Block {
            raw,
            kind: MemoryKind::Device,
            history: Apart::default(),
            reservation: None,
            slack: 0,
        };
        Arc::new(Self {
            context: context.clone(),
            block: Some(Box::new(block)),
            home: 0,
            start,
            bytes: 0,
            charge: None,
        })
    }

    /// The bytes that the owner may use.
    #[cfg(feature = "engine")]
    pub fn capacity(&self) -> u64 {
        self.bytes
    }

    /// Counts against no budget from now on.
    #[cfg(feature = "engine")]
    pub fn leave_budget(&mut self) {
        self.charge = None;
    }

    pub fn is_foreign(&self) -> bool {
        self.block().reservation.is_none()
    }

    fn block(&self) -> &Block {
        self.block.as_ref().expect("the block lives as long as its loan")
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn raw(&self) -> &RawBuffer {
        &self.block().raw
    }

    pub fn kind(&self) -> MemoryKind {
        self.block().kind
    }

    pub fn history(&self) -> &Mutex<History> {
        &self.block().history.0
    }

    /// `len` of the owner's bytes, from `offset`.
    pub fn span(self: &Arc<Self>, offset: u64, len: u64) -> Span<'_> {
        Span { storage: self, offset: self.start + offset, len }
    }

    /// Waits until the host may read the memory, or write it.
    pub fn wait_for_host(&self, writes: bool) -> Result<()> {
        let stamps: Stamps = self.history().lock().conflicts(writes).collect();
        self.context.core().wait(&stamps)?;
        self.raw().invalidate()
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let core = self.context.core();
        match self.block.take() {
            Some(block) if block.raw.is_foreign() => core.cleanup.defer(block.users(), block),
            Some(mut block) => {
                block.history.0.get_mut().taints.clear();
                core.memory.put(core.stream(self.home), block);
            }
            None => {}
        }
    }
}

/// A range of a block, in bytes from the block's start.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub storage: &'a Arc<Storage>,
    pub offset: u64,
    pub len: u64,
}

impl Span<'_> {
    pub fn address(&self) -> u64 {
        self.storage.raw().address() + self.offset
    }

    /// The bytes as commands take them.
    pub fn range(&self) -> BufferRange {
        self.storage.raw().range(self.offset, self.len)
    }

    /// At most `len` bytes, from `offset` into this span.
    pub fn part(self, offset: u64, len: u64) -> Self {
        Self { offset: self.offset + offset, len: len.min(self.len - offset), ..self }
    }

    /// What the bytes may have been computed from, as they are now.
    pub fn suspects(&self) -> Suspects {
        let mut suspects = Suspects::default();
        suspects.add(self.storage.context(), Access::buffer(*self, Effect::Read));
        suspects
    }

    /// `DeviceValue::visit_contexts`, for a value that is these bytes.
    pub fn visit(&self, visit: &mut dyn FnMut(&Context)) {
        visit_memory(self.storage.context(), Access::buffer(*self, Effect::Read), visit);
    }

    pub fn overlaps(&self, other: &Span<'_>) -> bool {
        Arc::ptr_eq(self.storage, other.storage)
            && self.offset.max(other.offset)
                < (self.offset + self.len).min(other.offset + other.len)
    }
}
