//! Reads plain files only: a device or a pipe might never end.

use std::io::Read;
use std::path::Path;

/// The bytes of `path`, if it is a plain file of no more than `limit` of them.
pub(crate) fn read_at_most(path: &Path, limit: u64) -> Option<Vec<u8>> {
    // Opening a pipe would block, so look first.
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= limit)?;
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

#[cfg(any(feature = "engine", feature = "field"))]
pub(super) fn open(path: &Path) -> std::io::Result<std::fs::File> {
    match path.metadata()?.is_file() {
        true => std::fs::File::open(path),
        false => Err(std::io::Error::other("it is not a plain file")),
    }
}

/// The bytes of a plain file.
#[cfg(any(feature = "engine", feature = "field"))]
pub(crate) fn read(path: &Path) -> crate::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = open(path).and_then(|mut file| file.read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|cause| super::failure(path, cause))
}
