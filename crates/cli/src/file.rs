//! A command's files: no output replaces an input or another output, and Ctrl-C cuts none short.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use file_id::{FileId, get_file_id};
use vkiln::file::Destination;

use crate::failure::{Failure, Result};
use crate::{console, interrupt};

/// What is the same for every spelling of a file's path, and every link to it.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Existing(FileId),
    /// A real path in lower case, since the file system may ignore case.
    Planned(String),
}

/// The files that a command reads and writes. Claim them all before any work.
#[derive(Default)]
pub struct Claims(HashMap<Identity, (PathBuf, String)>);

impl Claims {
    /// No later output may replace these. One that is missing fails when it is read.
    pub fn inputs(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> &mut Self {
        paths.into_iter().for_each(|path| self.keep(path.as_ref(), "an input".into()));
        self
    }

    /// No later output may replace the file at `path`. `role` says what it is.
    pub fn keep(&mut self, path: &Path, role: String) {
        if let Ok(id) = get_file_id(path) {
            self.0.insert(Identity::Existing(id), (path.into(), role));
        }
    }

    /// Fails if `path` cannot be written, or is claimed.
    pub fn check(&self, path: &Path) -> Result<()> {
        self.unclaimed(path).map(drop)
    }

    /// As [`check`](Self::check), and claims it.
    pub fn output(&mut self, path: &Path) -> Result<()> {
        let identity = self.unclaimed(path)?;
        self.0.extend(identity.map(|identity| (identity, (path.into(), "another output".into()))));
        Ok(())
    }

    /// A pipe or a device has no identity: it holds nothing to lose, so outputs may share it.
    fn unclaimed(&self, path: &Path) -> Result<Option<Identity>> {
        let existing = get_file_id(path).ok().filter(|_| path.is_file()).map(Identity::Existing);
        // Before the permissions, so that a read-only input is refused as an input.
        existing.iter().try_for_each(|identity| self.refuse_if_claimed(path, identity))?;
        match vkiln::file::check_writable(path).map_err(cannot_write)? {
            Destination::File(real) if existing.is_none() => {
                let planned = Identity::Planned(real.to_string_lossy().to_lowercase());
                self.refuse_if_claimed(path, &planned).map(|()| Some(planned))
            }
            _ => Ok(existing),
        }
    }

    fn refuse_if_claimed(&self, path: &Path, identity: &Identity) -> Result<()> {
        let Some((other, role)) = self.0.get(identity) else { return Ok(()) };
        let (path, other) = (path.display(), other.display());
        Err(Failure::Usage(format!("writing {path} would overwrite {other}, which is {role}")))
    }
}

fn cannot_write(error: vkiln::Error) -> Failure {
    match &error {
        vkiln::Error::Io { path, cause, .. } => Failure::cannot("write", path, cause),
        _ => error.into(),
    }
}

/// Whether a plain file starts with `magic`, as far as it goes. `None` if it cannot be read.
pub fn starts_as(path: &Path, magic: &[u8]) -> Option<bool> {
    let (file, mut start) = (path.is_file().then(|| File::open(path))?.ok()?, Vec::new());
    file.take(magic.len() as u64).read_to_end(&mut start).ok()?;
    Some(magic.starts_with(&start))
}

/// Whether saving to `path` would replace a file that does not start with `magic`.
pub fn would_replace_other(path: &Path, magic: &[u8]) -> bool {
    let is_stream =
        matches!(vkiln::file::check_writable(path), Ok(vkiln::file::Destination::Stream));
    !is_stream && starts_as(path, magic) == Some(false)
}

/// Makes a folder for outputs, unless it is there.
pub fn make_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).map_err(|error| Failure::cannot("make the folder", path, error))
}

/// Whether what is printed would land in the file at `path`.
fn is_stdout(path: &Path) -> bool {
    let is_same = |other| get_file_id(path).is_ok_and(|id| get_file_id(other).ok() == Some(id));
    cfg!(unix) && is_same("/dev/stdout") && !is_same("/dev/null")
}

/// Runs `save`, a call of the library that writes `path`. Ctrl-C waits for it, because on some file
/// systems it would leave a temporary file.
pub fn saving(path: &Path, save: impl FnOnce() -> vkiln::Result<()>) -> Result<()> {
    if is_stdout(path) {
        console::give_up_stdout();
    }
    let save = || save().map_err(cannot_write);
    // A pipe's reader may never come.
    let is_stream = path.exists() && !path.is_file();
    if is_stream { interrupt::allow(save) } else { interrupt::defer(save) }
}

/// Saves what `contents` writes, whole or not at all.
pub fn write(path: &Path, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    saving(path, || vkiln::file::save(path, contents))
}
