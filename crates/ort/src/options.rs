//! A session's options.

use std::path::PathBuf;

use vkiln::engine::{Engine, EngineBuilder};
use vkiln::{Adapter, Context, ContextConfig, DType};

use crate::failure::{Failure, Result};

/// ONNX Runtime keeps a provider's options among the session's, behind its name in lower case.
const PREFIX: &str = "ep.vkilnexecutionprovider.";

#[derive(Clone, Debug, Default)]
pub struct Options {
    device: Option<String>,
    half: Option<DType>,
    memory_limit: Option<u64>,
    cache_dir: Option<PathBuf>,
}

impl Options {
    /// Takes one of the session's entries, which may be somebody else's.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let Some(name) = key.strip_prefix(PREFIX) else { return Ok(()) };
        let wrong = |wanted| {
            Failure::invalid(format!("the option {name} is {value:?}, and has to be {wanted}"))
        };
        match name {
            "device" => self.device = Some(value.into()),
            "precision" => {
                self.half = match value {
                    "model" => None,
                    "f16" => Some(DType::F16),
                    "bf16" => Some(DType::BF16),
                    _ => return Err(wrong("model, f16 or bf16")),
                }
            }
            "memory_limit" => {
                let bytes = value.parse().ok().filter(|&bytes| bytes > 0);
                self.memory_limit = Some(bytes.ok_or_else(|| wrong("a positive number of bytes"))?);
            }
            "cache_dir" => self.cache_dir = Some(value.into()),
            _ => {
                let known = "device, precision, memory_limit and cache_dir";
                return Err(Failure::invalid(format!("there is no option {name:?}, only {known}")));
            }
        }
        Ok(())
    }

    /// The adapter's global Context, unless the options ask for one of the session's own.
    pub fn context(&self, usual: impl FnOnce() -> vkiln::Result<Adapter>) -> Result<Context> {
        let adapter = self.device.as_deref().map_or_else(usual, Adapter::find)?;
        if self.memory_limit.is_none() && self.cache_dir.is_none() {
            return Ok(Context::global(&adapter)?);
        }
        let mut config = ContextConfig::new();
        if let Some(bytes) = self.memory_limit {
            config = config.memory_limit(bytes);
        }
        if let Some(folder) = self.cache_dir.clone() {
            config = config.cache_dir(Some(folder).filter(|folder| !folder.as_os_str().is_empty()));
        }
        Ok(Context::new(&adapter, config)?)
    }

    pub fn builder(&self, context: &Context) -> EngineBuilder {
        let is = |dtype| self.half == Some(dtype);
        Engine::builder().context(context).f16(is(DType::F16)).bf16(is(DType::BF16))
    }
}
