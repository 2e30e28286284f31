//! What the ordering needs to know of one dispatch or copy.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::hazard::History;
use super::image::ImageStorage;
use super::memory::Storage;
use crate::vk::{ImageLayout, MemoryKind, Stages};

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
}

#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub target: Target<'a>,
    pub writes: bool,
}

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
        }
    }

    /// Whether this counts as a write, as a change of an image's layout does too.
    pub fn writes_given(&self, history: &History) -> bool {
        self.writes
            || matches!(self.target, Target::Image(_, needed, _) if needed != history.layout)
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
    /// Estimated multiply-adds.
    pub work: u64,
    /// A dispatch's global and local size.
    pub sizes: Option<([u32; 3], [u32; 3])>,
}

impl<'a> Operation<'a> {
    pub fn new(name: &'a Name, stages: Stages, mut accesses: Accesses<'a>, work: u64) -> Self {
        accesses.sort_unstable_by_key(|access| std::ptr::from_ref(access.history()));
        accesses.dedup_by(|next, kept| {
            let same = std::ptr::eq(next.history(), kept.history());
            kept.writes |= same && next.writes;
            same
        });
        let writes_for_host = accesses.iter().any(Access::writes_host_memory);
        Self { name, stages, accesses, writes_for_host, work, sizes: None }
    }
}
