//! A model's files, opened and checked.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use vkiln::Context;

use crate::files::{Files, Place, is_plain};
use crate::folder::TokenizerFiles;
use crate::gguf::Metadata;
use crate::load::Plan;
use crate::tensors::Entry;
use crate::{Config, Error, LoadOptions, Model, Progress, Result, Tokenizer, folder, gguf};

enum Vocabulary {
    Gguf(Metadata),
    Folder(TokenizerFiles),
}

/// A model's files, whose headers have been read. It needs no device.
pub struct Checkpoint {
    name: PathBuf,
    config: Config,
    plan: Plan,
    vocabulary: Vocabulary,
}

/// Where the model is, and the name of its GGUF file there if it is one.
fn locate(model: &Path) -> Result<(Place, Option<String>)> {
    if model.is_dir() {
        return Ok((Place::Folder(model.into()), None));
    }
    let parts = Vec::from_iter(model.to_str().unwrap_or_default().split('/'));
    let is_gguf = model.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
    let is_hub_name = if is_gguf { parts.len() >= 3 } else { parts.len() == 2 }
        && parts.iter().all(|part| is_plain(part));
    // A folder of that name shows that a path was meant.
    if is_hub_name && !Path::new(parts[0]).exists() {
        return Ok((Place::Hub(parts[..2].join("/")), is_gguf.then(|| parts[2..].join("/"))));
    }
    match (model.parent(), model.file_name().and_then(|name| name.to_str())) {
        (Some(folder), Some(name)) if model.exists() => {
            Ok((Place::Folder(folder.into()), Some(name.into())))
        }
        (_, None) if model.exists() => Err(Error::file(model, "its name is not UTF-8")),
        _ => Err(Error::file(
            model,
            "there is no such file or folder; a model on the hub is OWNER/NAME or OWNER/NAME/FILE.gguf",
        )),
    }
}

impl Checkpoint {
    /// Opens a GGUF file, any part of a split one, or a Hugging Face folder. `OWNER/NAME` and
    /// `OWNER/NAME/FILE.gguf` name those on the hub, and `progress` then follows their download.
    ///
    /// Whatever would change the model's results and is not supported is an error.
    pub fn open(model: impl AsRef<Path>, mut progress: impl FnMut(Progress)) -> Result<Self> {
        let (name, (place, file)) = (model.as_ref(), locate(model.as_ref())?);
        let mut files = Files { place, progress: &mut progress };
        let (config, tensors, names, vocabulary) = match file {
            Some(file) => gguf::open(&mut files, &file)
                .map(|(a, b, c)| (a, b, gguf::NAMES, Vocabulary::Gguf(c))),
            None => folder::open(&mut files)
                .map(|(a, b, c)| (a, b, folder::NAMES, Vocabulary::Folder(c))),
        }?;
        let plan =
            Plan::new(&config, tensors, &names).map_err(|reason| Error::file(name, reason))?;
        Ok(Self { name: name.into(), config, plan, vocabulary })
    }

    /// The model's sizes.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The files that hold its weights.
    pub fn weight_files(&self) -> Vec<&Path> {
        Vec::from_iter(BTreeSet::from_iter(self.plan.all.iter().map(Entry::file)))
    }

    /// Reads its tokenizer and chat template. A model runs without them.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        match &self.vocabulary {
            Vocabulary::Gguf(metadata) => {
                gguf::tokenizer(metadata).map_err(|reason| Error::file(&self.name, reason))
            }
            Vocabulary::Folder(files) => files.read(),
        }
    }

    /// Puts the weights on the device, a tensor at a time.
    pub fn load(
        &self,
        context: &Context,
        options: LoadOptions,
        mut progress: impl FnMut(Progress),
    ) -> Result<Model> {
        self.plan.load(&self.config, context, options, &mut progress)
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoint({:?})", self.name)
    }
}
