//! Where a model's files are: in a folder, or on the hub.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{Error, Result, hub};

/// No tokenizer is nearly so large.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// How far a download or the loading has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The file or the tensor at hand.
    pub name: &'a str,
    /// The bytes so far.
    pub done: u64,
    /// All the bytes.
    pub total: u64,
}

pub(crate) enum Place {
    Folder(PathBuf),
    Hub(String),
}

pub(crate) struct Files<'a> {
    pub place: Place,
    pub progress: &'a mut dyn FnMut(Progress),
}

/// Whether `part` of a path or a URL stays one part, within its folder.
pub(crate) fn is_plain(part: &str) -> bool {
    !part.trim_matches('.').is_empty()
        && part.chars().all(|c| c.is_alphanumeric() || "-_.+ ".contains(c))
}

impl Files<'_> {
    /// What errors call the model.
    pub fn name(&self) -> &Path {
        match &self.place {
            Place::Folder(folder) => folder,
            Place::Hub(model) => Path::new(model),
        }
    }

    /// The file's path, or why there is no such file.
    fn find(&mut self, name: &str) -> Result<Result<PathBuf>> {
        let Self { place, progress } = self;
        let (found, subject) = match place {
            Place::Folder(folder) => {
                (fs::metadata(folder.join(name)).map(|_| folder.join(name)), folder.join(name))
            }
            Place::Hub(model) => (
                hub::fetch(model, name, &mut |done, total| {
                    progress(Progress { name, done, total })
                }),
                PathBuf::from(&*model),
            ),
        };
        match found {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::file(subject, error)),
            found => Ok(found.map_err(|error| Error::file(subject, error))),
        }
    }

    pub fn optional(&mut self, name: &str) -> Result<Option<PathBuf>> {
        self.find(name).map(Result::ok)
    }

    pub fn required(&mut self, name: &str) -> Result<PathBuf> {
        self.find(name)?
    }
}

/// A plain file, and its length. Opening a pipe would wait for a writer.
pub(crate) fn open(path: &Path) -> Result<(File, u64)> {
    let about = fs::metadata(path).map_err(|error| Error::file(path, error))?;
    if !about.is_file() {
        return Err(Error::file(path, "it is not a plain file"));
    }
    Ok((File::open(path).map_err(|error| Error::file(path, error))?, about.len()))
}

/// A file's text, without a byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let ((mut file, len), mut text) = (open(path)?, String::new());
    if len > MAX_TEXT_BYTES {
        return Err(Error::file(
            path,
            format!("it has {len} bytes, and the limit is {MAX_TEXT_BYTES}"),
        ));
    }
    file.read_to_string(&mut text)
        .map_err(|error| Error::file(path, format!("it is no UTF-8 text: {error}")))?;
    Ok(text.strip_prefix('\u{feff}').map_or_else(|| text.clone(), String::from))
}

/// A file that holds a JSON object.
pub(crate) fn read_json(path: &Path) -> Result<Value> {
    match serde_json::from_str(&read_text(path)?) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(Error::file(path, "it holds no JSON object")),
        Err(error) => Err(Error::file(path, format!("it is not JSON: {error}"))),
    }
}
