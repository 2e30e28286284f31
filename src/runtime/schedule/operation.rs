//! What the ordering needs to know of one dispatch or copy.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::hazard::{History, Stamp};
use crate::runtime::fault::{Dataflow, Effect, Flow, Rebound, Report};
use crate::runtime::image::ImageStorage;
use crate::runtime::memory::{Span, Storage};
use crate::vk::{ImageId, ImageLayout, MemoryKind, SemaphoreId, Stages};

/// Moving a byte costs about as much time as this many multiply-adds.
pub(crate) const WORK_PER_BYTE: u64 = 8;

/// An operation's name in profiles and errors. Built-in names cost nothing to clone.
#[derive(Clone, Debug)]
pub(crate) enum Name {
    Static(&'static str),
    Shared(Arc<str>),
}

impl std::ops::Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Static(name) => name,
            Self::Shared(name) => name,
        }
    }
}

/// An allocation, as an operation uses it.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Buffer(&'a Arc<Storage>),
    /// An image, which has to be in the first layout and is left in the second.
    Image(&'a Arc<ImageStorage>, ImageLayout, ImageLayout),
    /// A graph's command buffers.
    Graph(&'a Mutex<History>),
}

#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub target: Target<'a>,
    pub writes: bool,
    pub flow: Flow,
}

/// An image, with the layout that it has and the one that it needs.
pub(crate) type LayoutChange = (ImageId, ImageLayout, ImageLayout);

pub(crate) type Accesses<'a> = SmallVec<[Access<'a>; 6]>;

impl<'a> Access<'a> {
    pub fn buffer(span: Span<'a>, effect: Effect) -> Self {
        let flow = Flow::new(span.offset..span.offset + span.len, effect);
        Self { target: Target::Buffer(span.storage), writes: flow.writes(), flow }
    }

    /// An access through an address that the kernel finds in device memory.
    pub fn by_table(span: Span<'a>, effect: Effect) -> Self {
        let mut access = Self::buffer(span, effect);
        access.flow.is_by_table = true;
        access
    }

    pub fn image(storage: &'a Arc<ImageStorage>, layout: ImageLayout, effect: Effect) -> Self {
        Self::whole(Target::Image(storage, layout, layout), effect)
    }

    pub fn whole(target: Target<'a>, effect: Effect) -> Self {
        let flow = Flow::new(Flow::ALL, effect);
        Self { target, writes: flow.writes(), flow }
    }

    pub fn history(&self) -> &'a Mutex<History> {
        match self.target {
            Target::Buffer(storage) => storage.history(),
            Target::Image(storage, ..) => &storage.history,
            Target::Graph(history) => history,
        }
    }

    /// What tells its allocation from others, and orders their locks.
    pub fn key(&self) -> usize {
        std::ptr::from_ref(self.history()).addr()
    }

    /// Whether this counts as a write, as a change of an image's layout does too.
    pub fn writes_given(&self, history: &History) -> bool {
        self.writes
            || matches!(self.target, Target::Image(_, needed, _) if needed != history.layout)
    }

    /// Enters this in `history`, and returns the change of layout that has to come first, if any.
    #[inline]
    pub fn note(&self, history: &mut History, stamp: Stamp) -> Option<LayoutChange> {
        history.note(stamp, self.writes_given(history));
        let Target::Image(image, needed, left) = self.target else { return None };
        let found = std::mem::replace(&mut history.layout, left);
        (found != needed).then(|| (image.raw().id(), found, needed))
    }

    fn writes_host_memory(&self) -> bool {
        self.writes && matches!(self.target, Target::Buffer(s) if s.kind() == MemoryKind::Host)
    }
}

pub(crate) struct Operation<'a> {
    pub name: &'a Name,
    pub stages: Stages,
    /// One entry for each allocation, in the order in which their histories are locked.
    pub accesses: Accesses<'a>,
    /// The further accesses to those allocations, which matter only for their flows.
    pub repeats: SmallVec<[Access<'a>; 2]>,
    /// Whether the host will read what this writes.
    pub writes_for_host: bool,
    /// Where its kernels may report a bad value.
    pub report: Option<&'a Arc<Report>>,
    /// For a replay, what stands in for the flows of its accesses.
    pub dataflow: Option<&'a Arc<Dataflow>>,
    /// And the bytes of that which other memory replaces, in the order of their keys and offsets.
    pub rebound: &'a [Rebound],
    /// Estimated multiply-adds.
    pub work: u64,
    /// A dispatch's global and local size.
    pub sizes: Option<([u32; 3], [u32; 3])>,
    /// An operation that this has to follow although they share no memory.
    pub after: Option<Stamp>,
    /// A semaphore of no stream, and the value that this has to wait for.
    pub semaphore: Option<(SemaphoreId, u64)>,
}

impl<'a> Operation<'a> {
    #[inline]
    pub fn new(name: &'a Name, stages: Stages, mut accesses: Accesses<'a>, work: u64) -> Self {
        accesses.sort_unstable_by_key(Access::key);
        let mut repeats = SmallVec::new();
        if accesses.windows(2).any(|pair| pair[0].key() == pair[1].key()) {
            accesses.dedup_by(|next, kept| {
                let same = next.key() == kept.key();
                if same {
                    kept.writes |= next.writes;
                    repeats.push(*next);
                }
                same
            });
        }
        let writes_for_host = accesses.iter().any(Access::writes_host_memory);
        Self {
            name,
            stages,
            accesses,
            repeats,
            writes_for_host,
            report: None,
            dataflow: None,
            rebound: &[],
            work,
            sizes: None,
            after: None,
            semaphore: None,
        }
    }

    /// The index in `accesses` of an allocation that it uses.
    pub fn index_of(&self, key: usize) -> usize {
        self.accesses.partition_point(|access| access.key() < key)
    }

    /// All of its flows, each with its allocation's index in `accesses`.
    pub fn flows(&self) -> impl Iterator<Item = (usize, Flow)> {
        let repeats = self.repeats.iter().map(|access| (self.index_of(access.key()), access.flow));
        self.accesses.iter().map(|access| access.flow).enumerate().chain(repeats)
    }

    /// An operation that only takes a place in the order. Profiles and errors leave it out.
    pub fn marker() -> Self {
        Self::new(&Name::Static("marker"), Stages::empty(), Accesses::new(), 0)
    }
}
