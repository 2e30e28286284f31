//! What the ordering needs to know of one dispatch or copy.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::fault::Words;
use super::hazard::{History, Stamp};
use super::image::ImageStorage;
use super::memory::Storage;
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
}

/// An image, with the layout that it has and the one that it needs.
pub(crate) type LayoutChange = (ImageId, ImageLayout, ImageLayout);

pub(crate) type Accesses<'a> = SmallVec<[Access<'a>; 6]>;

impl<'a> Access<'a> {
    pub fn buffer(storage: &'a Arc<Storage>, writes: bool) -> Self {
        Self { target: Target::Buffer(storage), writes }
    }

    pub fn image(storage: &'a Arc<ImageStorage>, layout: ImageLayout, writes: bool) -> Self {
        Self { target: Target::Image(storage, layout, layout), writes }
    }

    pub fn history(&self) -> &'a Mutex<History> {
        match self.target {
            Target::Buffer(storage) => storage.history(),
            Target::Image(storage, ..) => &storage.history,
            Target::Graph(history) => history,
        }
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
    /// Whether the host will read what this writes.
    pub writes_for_host: bool,
    /// Where its kernels may report a bad value.
    pub fault_words: Words,
    /// Estimated multiply-adds.
    pub work: u64,
    /// A dispatch's global and local size.
    pub sizes: Option<([u32; 3], [u32; 3])>,
    /// An operation that this has to follow although they share no memory.
    pub after: Option<Stamp>,
    /// A semaphore of no lane, and the value that this has to wait for.
    pub semaphore: Option<(SemaphoreId, u64)>,
}

impl<'a> Operation<'a> {
    #[inline]
    pub fn new(name: &'a Name, stages: Stages, mut accesses: Accesses<'a>, work: u64) -> Self {
        let place = |access: &Access<'a>| std::ptr::from_ref(access.history());
        accesses.sort_unstable_by_key(place);
        if accesses.windows(2).any(|pair| place(&pair[0]) == place(&pair[1])) {
            accesses.dedup_by(|next, kept| {
                let same = place(next) == place(kept);
                kept.writes |= same && next.writes;
                same
            });
        }
        let writes_for_host = accesses.iter().any(Access::writes_host_memory);
        Self {
            name,
            stages,
            accesses,
            writes_for_host,
            fault_words: 0,
            work,
            sizes: None,
            after: None,
            semaphore: None,
        }
    }

    /// An operation that only takes a place in the order. Profiles and errors leave it out.
    pub fn marker() -> Self {
        Self::new(&Name::Static("marker"), Stages::empty(), Accesses::new(), 0)
    }
}
