//! The tensors of a model's files, by name.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use vkiln::{DType, GgufType};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    F32,
    Gguf(GgufType),
}

impl Kind {
    /// `None` if it is quantised.
    pub fn dtype(self) -> Option<DType> {
        match self {
            Self::F32 => Some(DType::F32),
            Self::Gguf(GgufType::F16) => Some(DType::F16),
            Self::Gguf(GgufType::BF16) => Some(DType::BF16),
            Self::Gguf(_) => None,
        }
    }

    /// The bytes of a tensor, if its rows are whole blocks.
    pub fn bytes(self, shape: &[usize]) -> Option<u64> {
        let (len, bytes) = match self {
            Self::F32 => (1, 4),
            Self::Gguf(kind) => (kind.block_len(), kind.block_bytes()),
        };
        let elements = shape.iter().try_fold(1u64, |all, &size| all.checked_mul(size as u64))?;
        (elements / len as u64)
            .checked_mul(bytes as u64)
            .filter(|_| shape.last().unwrap_or(&1).is_multiple_of(len))
    }
}

/// An open file, which is read and not mapped: one that is cut short under a mapping kills the process.
pub(crate) struct Source {
    pub path: PathBuf,
    file: Mutex<File>,
    len: u64,
}

impl Source {
    pub fn new(path: &Path, (file, len): (File, u64)) -> Arc<Self> {
        Arc::new(Self { path: path.into(), file: Mutex::new(file), len })
    }
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub name: String,
    pub kind: Kind,
    /// Outermost first, so a matrix is `[N, K]`.
    pub shape: Vec<usize>,
    pub bytes: u64,
    source: Arc<Source>,
    offset: u64,
}

impl Entry {
    pub fn file(&self) -> &Path {
        &self.source.path
    }

    /// Replaces the `buffer`'s contents by the tensor's.
    pub fn read(&self, buffer: &mut Vec<u8>) -> Result<()> {
        let mut file = self.source.file.lock().unwrap_or_else(PoisonError::into_inner);
        let failed = |error: &dyn std::fmt::Display| {
            Error::file(&self.source.path, format!("cannot read {:?}: {error}", self.name))
        };
        buffer.clear();
        buffer.try_reserve_exact(self.bytes as usize).map_err(|error| failed(&error))?;
        let count = file
            .seek(SeekFrom::Start(self.offset))
            .and_then(|_| (&mut *file).take(self.bytes).read_to_end(buffer));
        match count.map_err(|error| failed(&error))? as u64 == self.bytes {
            true => Ok(()),
            false => Err(failed(&"the file was cut short meanwhile")),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Tensors(pub BTreeMap<String, Entry>);

impl Tensors {
    pub fn add(
        &mut self,
        source: &Arc<Source>,
        name: String,
        kind: Kind,
        shape: Vec<usize>,
        offset: u64,
    ) -> Result<()> {
        let refuse = |reason: String| Err(Error::file(&source.path, reason));
        let Some(bytes) = kind.bytes(&shape) else {
            return refuse(format!("the tensor {name:?} cannot be {shape:?} in {kind:?}"));
        };
        if offset.checked_add(bytes).is_none_or(|end| end > source.len) {
            return refuse(format!(
                "it is cut short: the tensor {name:?} has {bytes} bytes from {offset} on, and the file has {}",
                source.len
            ));
        } else if self.0.contains_key(&name) {
            return refuse(format!("the tensor {name:?} is there twice"));
        }
        self.0.insert(
            name.clone(),
            Entry { name, kind, shape, bytes, source: source.clone(), offset },
        );
        Ok(())
    }
}
