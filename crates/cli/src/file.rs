//! Output files, which appear whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::failure::{Failure, Result};

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Fails now, and not after the work, if a file has nowhere to go.
pub fn check_writable(path: &Path) -> Result<()> {
    let probe = tempfile::tempfile_in(folder_of(path));
    probe.map(drop).map_err(|error| Failure::cannot("write", path, error))
}

/// Writes a temporary file beside `path` and renames it into place.
pub fn write(path: &Path, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let write = || {
        // `create_new` gives it the usual permissions; temporary files are private.
        let file = tempfile::Builder::new().make_in(folder_of(path), |p| File::create_new(p))?;
        let mut writer = BufWriter::new(file);
        contents(&mut writer)?;
        writer.into_inner()?.persist(path)?;
        Ok(())
    };
    write().map_err(|error: io::Error| Failure::cannot("write", path, error))
}
