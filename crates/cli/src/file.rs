//! Output files, which appear whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::failure::{Failure, Result};

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Fails now, and not after the work, if a file has nowhere to go.
pub fn check_writable(path: &Path) -> Result<()> {
    if path.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(Failure::cannot("write", path, "it names a folder"));
    }
    // This finds a name that the file system does not take.
    if let Some(error) =
        path.symlink_metadata().err().filter(|e| e.kind() != io::ErrorKind::NotFound)
    {
        return Err(Failure::cannot("write", path, error));
    }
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
        let file = writer.into_inner()?;
        // The bytes have to be on the disk before the name is.
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|error: io::Error| Failure::cannot("write", path, error))
}

/// As [`check_writable`] for each of `outputs`, which also have to differ from each other and from
/// all `inputs`.
pub fn check_outputs(inputs: &[&PathBuf], outputs: &[&PathBuf]) -> Result<()> {
    let place = |path: &Path| Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
    for (index, &output) in outputs.iter().enumerate() {
        if output.is_dir() {
            return Err(Failure::cannot("write", output, "it is a folder"));
        }
        check_writable(output)?;
        // Opening a pipe to compare it would block.
        let is_same = |other: &&&PathBuf| match other.is_file() && output.is_file() {
            true => same_file::is_same_file(other, output).unwrap_or(place(other) == place(output)),
            false => place(other) == place(output),
        };
        if let Some(other) = inputs.iter().chain(&outputs[..index]).find(is_same) {
            let (output, other) = (output.display(), other.display());
            return Err(Failure::Usage(format!("writing {output} would overwrite {other}")));
        }
    }
    Ok(())
}
