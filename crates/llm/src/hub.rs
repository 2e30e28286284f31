//! Model files from the Hugging Face hub, in the cache that Python's `huggingface_hub` uses too.
//!
//! The `embed` example includes this file, so it needs nothing else of the crate.

use std::error::Error;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::{env, fs};

use hf_hub::{Cache, Repo};
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::redirect::Policy;

/// The path of `model`'s `file` in the cache, which is `HF_HUB_CACHE` or under `HF_HOME`. If it is not there it is
/// downloaded, from `HF_ENDPOINT` if that is set, unless `HF_HUB_OFFLINE` forbids it. `progress` gets the bytes so
/// far, and all of them. The error is of the kind `NotFound` if the file cannot be had without a fault.
pub fn fetch(model: &str, file: &str, progress: &mut dyn FnMut(u64, u64)) -> io::Result<PathBuf> {
    let chosen = env::var_os("HF_HUB_CACHE").filter(|folder| !folder.is_empty());
    let cache = chosen.map_or_else(Cache::from_env, |folder| Cache::new(folder.into()));
    if let Some(path) = cache.model(model.into()).get(file) {
        return Ok(path);
    }
    let not_found = |reason: String| io::Error::new(ErrorKind::NotFound, reason);
    if is_offline() {
        return Err(not_found(format!(
            "{file} of {model} is not in {}, and HF_HUB_OFFLINE is set",
            cache.path().display()
        )));
    }
    let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let url = format!("{}/{model}/resolve/main/{file}", hub.trim_end_matches('/'));
    // With a note of what the commit lacks, a model that is whole in the cache needs no network.
    let folder = cache.path().join(Repo::model(model.into()).folder_name());
    let commit =
        fs::read_to_string(folder.join("refs/main")).ok().filter(|commit| is_commit(commit));
    let note = commit.map(|commit| folder.join(".no_exist").join(commit).join(file));
    let found = match note.as_ref().is_some_and(|note| note.exists()) {
        true => Ok(None),
        false => download(&url, &cache, [model, file], progress),
    };
    match found {
        Ok(Some(path)) => Ok(path),
        Ok(None) => {
            // A cache that is read-only only costs the next run a request.
            let _ = note
                .map(|note| note.parent().map(fs::create_dir_all).map(|_| fs::write(&note, "")));
            Err(not_found(format!("there is no {url} (404)")))
        }
        Err(error) => {
            let causes = std::iter::successors(Some(&*error), |&error| error.source());
            let causes = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
            Err(io::Error::other(format!(
                "cannot download {url} into {}: {causes}",
                cache.path().display()
            )))
        }
    }
}

fn download(
    url: &str,
    cache: &Cache,
    [model, file]: [&str; 2],
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Option<PathBuf>, Box<dyn Error>> {
    let token = env::var("HF_TOKEN")
        .ok()
        .filter(|token| !token.is_empty())
        .or_else(|| Cache::from_env().token());
    // reqwest drops the token where a redirection leaves the host.
    let send =
        |request: RequestBuilder| token.iter().fold(request, RequestBuilder::bearer_auth).send();
    // The hub names the commit, and the storage to which it redirects does not.
    let within_hub = Policy::custom(|next| match next.previous() {
        [first, rest @ ..] if first.host() == next.url().host() && rest.len() < 8 => next.follow(),
        _ => next.stop(),
    });
    let about = send(Client::builder().redirect(within_hub).build()?.head(url))?;
    match about.status() {
        StatusCode::NOT_FOUND => return Ok(None),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            return Err(format!(
                "{status}: there is no such model, or it needs a token in HF_TOKEN"
            )
            .into());
        }
        _ => about.error_for_status_ref().map(drop)?,
    }
    let commit = about.headers().get("x-repo-commit").and_then(|commit| commit.to_str().ok());
    let commit = commit.filter(|commit| is_commit(commit)).ok_or("the server names no commit")?;

    let repository = cache.model(model.into());
    let path = repository.pointer_path(commit).join(file);
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut content = send(Client::builder().build()?.get(url))?.error_for_status()?;
    let (total, mut done) = (content.content_length().unwrap_or(0), 0);
    vkiln::file::save(&path, |out| {
        while let count @ 1.. = io::copy(&mut content.by_ref().take(1 << 20), out)? {
            done += count;
            progress(done, total.max(done));
        }
        Ok(())
    })?;
    repository.create_ref(commit)?;
    Ok(Some(path))
}

fn is_commit(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_hexdigit())
}

/// hf-hub does not read this variable. The values are those that `huggingface_hub` takes for true.
fn is_offline() -> bool {
    let value = env::var("HF_HUB_OFFLINE").unwrap_or_default();
    ["1", "on", "yes", "true"].iter().any(|word| value.eq_ignore_ascii_case(word))
}
