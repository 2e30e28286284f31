//! Weights that are not in the model's messages: in files beside it, or detached from its own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::graph::charge;
use super::schema::{entry, tensor};
use super::wire::Message;
use super::{ALLOWANCE, LFS_ADVICE, LFS_HEADER, invalid};
use crate::Result;
use crate::engine::bytes::Bytes;
use crate::file::Version;

/// Tied weights may share their bytes, but a small model may not ask for one file over and over.
const MAX_READINGS: u64 = 4;

#[derive(Default)]
pub(super) struct External {
    folder: Option<PathBuf>,
    /// Where the model's file really is, if it is a link.
    store: Option<PathBuf>,
    /// By file: how it was at first, and the bytes read so far.
    taken: BTreeMap<PathBuf, (Version, u64)>,
    detached: Vec<Arc<Bytes>>,
    /// How many more of those bytes may be asked for. A function may name its attribute many times.
    detached_allowance: usize,
}

impl External {
    pub fn in_folder(folder: Option<&Path>) -> Self {
        Self { folder: folder.map(Path::to_owned), ..Self::default() }
    }

    pub fn beside(file: &Path, detached: Vec<Arc<Bytes>>) -> Self {
        let store = file.canonicalize().ok().and_then(|real| Some(real.parent()?.to_owned()));
        let bytes: usize = detached.iter().map(|bytes| bytes.len()).sum();
        let detached_allowance = bytes.saturating_mul(2).saturating_add(ALLOWANCE);
        let folder = Self::in_folder(Some(crate::file::folder_of(file)));
        Self { store, detached, detached_allowance, ..folder }
    }

    /// The elements with this number among those that were detached.
    pub fn detached(&mut self, number: u64) -> Result<Option<Arc<Bytes>>> {
        let found = usize::try_from(number).ok().and_then(|index| self.detached.get(index));
        charge(&mut self.detached_allowance, found.map_or(0, |bytes| bytes.len()))?;
        Ok(found.cloned())
    }

    /// The real paths of the files that were read, in order.
    pub fn into_files(self) -> Vec<PathBuf> {
        self.taken.into_keys().collect()
    }

    /// The `len` bytes of a tensor.
    pub fn read(&mut self, tensor: Message, len: u64) -> Result<Bytes> {
        let (mut location, mut offset, mut claimed) = ("", 0, len);
        for pair in tensor.messages(tensor::EXTERNAL) {
            let pair = pair?;
            let (key, value) = (pair.text(entry::KEY)?, pair.text(entry::VALUE)?);
            let bad = |_| invalid(format!("its external data has the {key} {value:?}"));
            match key {
                "location" => location = value,
                "offset" => offset = value.parse().map_err(bad)?,
                "length" => claimed = value.parse().map_err(bad)?,
                _ => {}
            }
        }
        // Some exporters write a length of 0 for one that follows from the shape.
        if claimed != len && claimed != 0 {
            return Err(invalid(format!("it takes {len} bytes, and its external data {claimed}")));
        }
        self.read_range(location, offset, len)
            .map_err(|error| invalid(format!("its external data {location:?}: {error}")))
    }

    fn read_range(&mut self, location: &str, offset: u64, len: u64) -> io::Result<Bytes> {
        let path = self.resolve(Path::new(location))?;
        let mut file = File::open(&path)?;
        // It is opened anew for each tensor, since a model may have thousands of files.
        let (version, taken) = self.taken.entry(path).or_insert((Version::of(&file)?, 0));
        version.check(&file)?;
        let size = version.len;
        let mut start = [0; LFS_HEADER.len()];
        if file.read_exact(&mut start).is_ok() && start == LFS_HEADER {
            return Err(io::Error::other(LFS_ADVICE));
        }
        if offset.checked_add(len).is_none_or(|end| end > size) {
            let reason = format!("it is cut short: {len} bytes at {offset} are past its {size}");
            return Err(io::Error::other(reason));
        }
        *taken += len;
        if *taken > size.saturating_mul(MAX_READINGS) {
            return Err(io::Error::other("too many tensors share the same bytes"));
        }
        file.seek(SeekFrom::Start(offset))?;
        let bytes = Bytes::read(&file, len);
        version.check(&file).and(bytes)
    }

    /// The real path of a plain file that belongs to the model.
    fn resolve(&self, location: &Path) -> io::Result<PathBuf> {
        let outside = || io::Error::other("it lies outside the model's folder");
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !location.components().all(descends) {
            return Err(outside());
        }
        let unknown = "its folder is unknown: name it with `EngineBuilder::external_data`";
        let folder = self.folder.as_ref().ok_or_else(|| io::Error::other(unknown))?;
        let folder = folder.canonicalize()?;
        let real = folder.join(location).canonicalize().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                io::Error::other(format!("it is missing from {}", folder.display()))
            }
            _ => error,
        })?;
        // In Hugging Face's cache, the files under snapshots/ are links into blobs/ beside it.
        let snapshots = folder.ancestors().find(|ancestor| ancestor.ends_with("snapshots"));
        let blobs = snapshots.map(|snapshots| snapshots.with_file_name("blobs"));
        let stores = [self.store.as_deref(), blobs.as_deref()];
        if !real.starts_with(&folder) && !stores.iter().flatten().any(|&s| real.parent() == Some(s))
        {
            return Err(outside());
        }
        // Opening a pipe would block.
        if real.is_file() { Ok(real) } else { Err(io::Error::other("it is not a plain file")) }
    }
}
