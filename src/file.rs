//! Files that appear whole or not at all.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use crate::{Error, Result};

/// The bytes of `path`, if it is a plain file of no more than `limit` of them.
pub(crate) fn read_at_most(path: &Path, limit: u64) -> Option<Vec<u8>> {
    // Opening a pipe would block, so look first.
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= limit)?;
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The bytes of a plain file. A device or a pipe might never end.
#[cfg(any(feature = "engine", feature = "field"))]
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = path.metadata().and_then(|file| match file.is_file() {
        true => std::fs::read(path),
        false => Err(io::Error::other("it is not a plain file")),
    });
    bytes.map_err(|e| Error::Io { path: path.to_owned(), cause: Arc::new(e) })
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a temporary file beside `path` and renames it into place.
pub(crate) fn write_atomically(
    path: &Path,
    contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let write = || {
        // `make_in` keeps the permissions that any new file gets; temporary files are private.
        let file =
            tempfile::Builder::new().make_in(folder_of(path), |p| std::fs::File::create_new(p))?;
        let mut writer = BufWriter::new(file);
        contents(&mut writer)?;
        let file = writer.into_inner()?;
        // Or a power cut could leave the name with neither the old bytes nor the new.
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|e: io::Error| Error::Io { path: path.to_owned(), cause: Arc::new(e) })
}
