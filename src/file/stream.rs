//! Reads a large file piece by piece.
//!
//! A mapping would save a copy, but a file that is cut short under it kills the process with SIGBUS.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::time::SystemTime;

use crate::Result;

/// What tells one state of a file from another.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Version {
    pub len: u64,
    modified: Option<SystemTime>,
    created: Option<SystemTime>,
}

impl Version {
    pub fn of(file: &File) -> io::Result<Self> {
        let version = |found: Metadata| Self {
            len: found.len(),
            modified: found.modified().ok(),
            created: found.created().ok(),
        };
        file.metadata().map(version)
    }

    /// An error unless `file` is still in this state.
    pub fn check(self, file: &File) -> io::Result<()> {
        match Self::of(file)? == self {
            true => Ok(()),
            false => Err(io::Error::other("it changed while it was being read")),
        }
    }
}

/// A file that keeps the system's first error, which a parser would report as damage.
struct Source {
    file: File,
    failure: Option<io::Error>,
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::Interrupted => error,
            _ => self.failure.get_or_insert(error).kind().into(),
        })
    }
}

/// What `parse` makes of a plain file and its length, unless that was written to meanwhile.
pub(crate) fn stream<T>(
    path: &Path,
    parse: impl FnOnce(&mut dyn BufRead, u64) -> Result<T>,
) -> Result<T> {
    let read = || {
        let file = super::read::open(path)?;
        let version = Version::of(&file)?;
        let mut reader = BufReader::new(Source { file, failure: None });
        let outcome = parse(&mut reader, version.len);
        let Source { file, failure } = reader.into_inner();
        failure.map_or_else(|| version.check(&file), Err).map(|()| outcome)
    };
    read().map_err(|cause| super::failure(path, cause))?
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The contents of a file to which `change` happens once it is open.
    fn read_during(change: impl FnOnce(&Path)) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights");
        std::fs::write(&path, "old bytes").unwrap();
        File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
        stream(&path, |source, _| {
            change(&path);
            Ok(source.fill_buf().unwrap().to_vec())
        })
    }

    #[test]
    fn a_file_that_is_cut_or_overwritten_meanwhile_is_an_error() {
        for contents in ["", "new bytes"] {
            let error = read_during(|path| std::fs::write(path, contents).unwrap()).unwrap_err();
            assert!(error.to_string().contains("changed while it was being read"), "{error}");
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_file_that_is_replaced_meanwhile_is_read_as_it_was() {
        let replace = |path: &Path| crate::file::save(path, |new| new.write_all(b"new")).unwrap();
        assert_eq!(read_during(replace).unwrap(), b"old bytes");
    }
}
