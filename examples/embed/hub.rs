//! Model files from the Hugging Face hub, kept in the user's cache folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context as _, Result};
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A mirror may stay silent while it fetches the whole file for itself.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(300);

/// A folder that holds these `files` of `model`. Those that it lacks are downloaded.
pub fn fetch(model: &str, files: &[&str]) -> Result<PathBuf> {
    let folder = cache_folder()?.join("vkiln/models").join(model);
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let endpoint = env::var("HF_ENDPOINT").ok().filter(|endpoint| !endpoint.is_empty());
    let endpoint = endpoint.as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/');
    for file in files.iter().filter(|file| !folder.join(file).exists()) {
        let url = format!("{endpoint}/{model}/resolve/main/{file}");
        eprintln!("downloading {file} to {}", folder.display());
        download(&url, &folder, file)
            .with_context(|| format!("cannot download {url} (offline, use --model DIR)"))?;
    }
    Ok(folder)
}

fn cache_folder() -> Result<PathBuf> {
    let set = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    set.map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder for the model; set XDG_CACHE_HOME, or use --model DIR")
}

/// The file gets its name only when it is complete, so a broken transfer never enters the cache.
fn download(url: &str, folder: &Path, name: &str) -> Result<()> {
    let mut body = agent().get(url).call()?.into_body().into_reader();
    let mut partial = NamedTempFile::with_prefix_in(".partial-", folder)?;
    io::copy(&mut body, partial.as_file_mut())?;
    partial.as_file().sync_all()?;
    partial.persist(folder.join(name))?;
    Ok(())
}

fn agent() -> Agent {
    // ring builds with a C compiler alone, and much faster than the default provider.
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, and these files are public")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .root_certs(RootCerts::PlatformVerifier)
        .build();
    Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(SILENCE_TIMEOUT))
        .build()
        .new_agent()
}
