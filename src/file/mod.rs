//! Saves files so that nothing is lost. Plans, checkpoints, traces and all that the `vkiln` program
//! writes go through [`save`].
//!
//! ```
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("losses.txt");
//! vkiln::file::check_writable(&path)?; // Before the long work.
//! vkiln::file::save(&path, |file| writeln!(file, "0.25"))?;
//! # assert_eq!(std::fs::read(path).unwrap(), b"0.25\n");
//! # Ok::<(), vkiln::Error>(())
//! ```

#[cfg(unix)]
mod descriptor;
mod read;
#[cfg(feature = "engine")]
mod stream;
mod write;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(any(feature = "engine", feature = "field"))]
pub(crate) use read::read;
pub(crate) use read::read_at_most;
#[cfg(feature = "engine")]
pub(crate) use stream::{Version, stream};
pub(crate) use write::write_atomically;
pub use write::{Destination, check_writable, save};

use crate::Error;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// `path`, and each path that its symbolic links lead to in turn.
fn links(path: &Path) -> impl Iterator<Item = PathBuf> {
    let follow = |link: &PathBuf| Some(folder_of(link).join(link.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(1 + MAX_LINKS)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn failure(path: &Path, cause: io::Error) -> Error {
    Error::Io { path: path.to_owned(), cause: Arc::new(cause) }
}
