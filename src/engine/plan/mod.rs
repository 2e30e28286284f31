//! Plans: an optimised model in a file. docs/plans.md gives the format, which every later release
//! has to read.

mod read;
mod write;

use std::io::BufRead;
use std::path::Path;

pub(super) use read::read;

use super::Engine;
use super::import::within;
use super::model::Model;
use crate::{DType, Error, Result};

/// No ONNX file begins so, and a transfer that changes line ends or clears high bits changes it.
const MAGIC: &[u8; 8] = b"\x89VKILN\r\n";
/// Version 2 only adds to version 1, so one reader serves both.
const VERSION: u32 = 2;
/// A model's 16-bit type, by its number in a plan.
const HALVES: [Option<DType>; 3] = [None, Some(DType::F16), Some(DType::BF16)];
/// In the place of a value's number, an input or an output that is left out.
const ABSENT: u32 = u32::MAX;

/// The kinds of attribute, by ONNX's numbers for them.
mod kind {
    pub const FLOAT: u8 = 1;
    pub const INT: u8 = 2;
    pub const TEXT: u8 = 3;
    pub const ARRAY: u8 = 4;
    pub const GRAPH: u8 = 5;
    pub const FLOATS: u8 = 6;
    pub const INTS: u8 = 7;
    pub const TEXTS: u8 = 8;
}

/// Whether `bytes` begin as a plan does, though they may be cut short or damaged further on.
pub(super) fn is_plan(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC[..6])
}

/// `source` has the `len` bytes of the file at `path`.
pub(super) fn read_file(path: &Path, source: &mut dyn BufRead, len: u64) -> Result<Model> {
    read(source, len).map_err(|error| within(path.display(), error))
}

/// The device's own error, if writing failed because weights could not be read back.
fn cause_of(error: Error) -> Error {
    let Error::Io { cause, .. } = &error else { return error };
    cause.get_ref().and_then(|inner| inner.downcast_ref().cloned()).unwrap_or(error)
}

impl Engine {
    /// Writes a plan, which [`EngineBuilder::load_file`](super::EngineBuilder::load_file) opens on
    /// any device and in any later release. See [`file::save`](crate::file::save) for what
    /// becomes of a file that is there already.
    ///
    /// The weights are read back from the device one at a time, so this waits for it, and is an error
    /// in a capture.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        crate::file::save(path, |file| write::write(self, file)).map_err(cause_of)
    }

    /// The bytes that [`save`](Self::save) would write.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let written = write::write(self, &mut bytes);
        written.map_err(|error| error.downcast().unwrap_or_else(Error::other))?;
        Ok(bytes)
    }
}
