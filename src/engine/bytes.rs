//! Host memory for the elements of arrays.

use std::io;
use std::ops::{Deref, DerefMut};

use memmap2::{MmapMut, MmapOptions};

/// From this size on, bytes get pages of their own.
const MIN_MAPPED: usize = 128 << 10;

/// An allocator keeps much of what is freed, so weights would stay resident after their upload.
/// An anonymous mapping goes back to the system when it is dropped.
pub(crate) enum Bytes {
    Allocated(Vec<u8>),
    Mapped(MmapMut),
}

impl Bytes {
    fn mapped(len: usize) -> Option<Self> {
        let map = || MmapOptions::new().len(len).populate().map_anon().ok();
        (len >= MIN_MAPPED).then(map).flatten().map(Self::Mapped)
    }

    pub fn zeroed(len: usize) -> Self {
        Self::mapped(len).unwrap_or_else(|| Self::Allocated(vec![0; len]))
    }

    /// The same, or an error if the host has no room.
    pub fn try_zeroed(len: u64) -> io::Result<Self> {
        let allocated = |len| bytemuck::try_zeroed_vec(len).ok().map(Self::Allocated);
        let bytes =
            usize::try_from(len).ok().and_then(|len| Self::mapped(len).or_else(|| allocated(len)));
        let full = || format!("the host has no room for {len} bytes");
        bytes.ok_or_else(|| io::Error::new(io::ErrorKind::OutOfMemory, full()))
    }

    /// The next `len` bytes of `source`.
    pub fn read(mut source: impl io::Read, len: u64) -> io::Result<Self> {
        let mut bytes = Self::try_zeroed(len)?;
        source.read_exact(&mut bytes).map(|()| bytes)
    }

    pub fn copy_of(source: &[u8]) -> Self {
        let mut bytes = Self::zeroed(source.len());
        bytes.copy_from_slice(source);
        bytes
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        if bytes.len() < MIN_MAPPED { Self::Allocated(bytes) } else { Self::copy_of(&bytes) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Allocated(bytes) => bytes,
            Self::Mapped(pages) => pages,
        }
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Allocated(bytes) => bytes,
            Self::Mapped(pages) => pages,
        }
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}
