//! Models as transformers saves them: `config.json`, safetensors and `tokenizer.json`.

mod config;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde_json::Value;
use vkiln::GgufType;

use crate::files::{self, Files, read_json, read_text};
use crate::load::Names;
use crate::template::Template;
use crate::tensors::{Kind, Source, Tensors};
use crate::tokenizer::Frame;
use crate::{Config, Error, Result, Tokenizer};

pub(crate) const NAMES: Names = Names {
    embedding: "model.embed_tokens",
    norm: "model.norm",
    output: "lm_head",
    layer: "model.layers",
    norms: ["input_layernorm", "post_attention_layernorm"],
    head_norms: ["self_attn.q_norm", "self_attn.k_norm"],
    attention: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"],
    feed_forward: ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
};
/// That of the format itself.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// What a tokenizer is made from.
pub(crate) struct TokenizerFiles {
    json: Result<PathBuf>,
    settings: Option<PathBuf>,
    special: Option<PathBuf>,
    template: Option<PathBuf>,
    stops: Vec<u32>,
}

pub(crate) fn open(files: &mut Files) -> Result<(Config, Tensors, TokenizerFiles)> {
    let path = files.required("config.json")?;
    let json = read_json(&path)?;
    let mut config = config::read(&json).map_err(|reason| Error::file(&path, reason))?;
    let generation = files
        .optional("generation_config.json")?
        .as_deref()
        .map(read_json)
        .transpose()?
        .unwrap_or_default();
    let ids = |json: &Value| {
        json["eos_token_id"].as_array().cloned().unwrap_or(vec![json["eos_token_id"].clone()])
    };
    let tokenizer = TokenizerFiles {
        json: files.required("tokenizer.json"),
        settings: files.optional("tokenizer_config.json")?,
        special: files.optional("special_tokens_map.json")?,
        template: files.optional("chat_template.jinja")?,
        stops: [&json, &generation]
            .into_iter()
            .flat_map(ids)
            .filter_map(|id| id.as_u64()?.try_into().ok())
            .collect(),
    };

    let mut tensors = Tensors::default();
    for path in shards(files)? {
        read_safetensors(&path, &mut tensors)?;
    }
    // As in transformers: old files' RoPE frequencies are not read, and an output that is there is not tied.
    tensors.0.retain(|name, _| !name.ends_with("rotary_emb.inv_freq"));
    config.is_tied &= !tensors.0.contains_key("lm_head.weight");
    Ok((config, tensors, tokenizer))
}

fn shards(files: &mut Files) -> Result<Vec<PathBuf>> {
    if let Some(whole) = files.optional("model.safetensors")? {
        return Ok(vec![whole]);
    }
    let Some(index) = files.optional("model.safetensors.index.json")? else {
        return Err(Error::file(
            files.name(),
            "it has neither model.safetensors nor model.safetensors.index.json",
        ));
    };
    let json = read_json(&index)?;
    let names = json["weight_map"].as_object().and_then(|map| {
        map.values()
            .map(|name| name.as_str().filter(|name| files::is_plain(name)))
            .collect::<Option<BTreeSet<_>>>()
    });
    let names = names.ok_or_else(|| {
        Error::file(&index, "its weight_map does not name files of its own folder")
    })?;
    names.into_iter().map(|name| files.required(name)).collect()
}

fn read_safetensors(path: &Path, tensors: &mut Tensors) -> Result<()> {
    let ((mut file, len), mut prefix, mut header) = (files::open(path)?, [0; 8], Vec::new());
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::file(path, format!("it is damaged, or no safetensors file: {cause}"))
    };
    file.read_exact(&mut prefix).map_err(|error| damaged(&error))?;
    let size = u64::from_le_bytes(prefix);
    if &prefix == b"version " {
        return Err(Error::file(path, "it is a pointer of Git LFS, and not the model itself"));
    } else if size > len.min(MAX_HEADER_BYTES) {
        return Err(damaged(&format_args!("its header claims {size} bytes")));
    }
    (&mut file).take(size).read_to_end(&mut header).map_err(|error| damaged(&error))?;
    let metadata: Metadata = serde_json::from_slice(&header).map_err(|error| damaged(&error))?;
    let source = Source::new(path, (file, len));
    for (name, info) in metadata.tensors() {
        let kind = match info.dtype {
            Dtype::F32 => Kind::F32,
            Dtype::F16 => Kind::Gguf(GgufType::F16),
            Dtype::BF16 => Kind::Gguf(GgufType::BF16),
            other => {
                return Err(Error::file(
                    path,
                    format!(
                        "the tensor {name:?} has the type {other}, and only F32, F16 and BF16 are supported"
                    ),
                ));
            }
        };
        tensors.add(
            &source,
            name,
            kind,
            info.shape.clone(),
            (8 + size).saturating_add(info.data_offsets.0 as u64),
        )?;
    }
    Ok(())
}

impl TokenizerFiles {
    pub fn read(&self) -> Result<Tokenizer> {
        let (path, settings) = (
            self.json.clone()?,
            self.settings.as_deref().map(read_json).transpose()?.unwrap_or_default(),
        );
        let special = self.special.as_deref().map(read_json).transpose()?.unwrap_or_default();
        let entries = [&special, &settings].into_iter().filter_map(Value::as_object).flatten();
        let tokens = BTreeMap::from_iter(entries.filter_map(|(key, value)| {
            let text = value.as_str().or(value["content"].as_str())?;
            key.ends_with("_token").then(|| (key.clone(), text.to_string()))
        }));
        let eos = tokens.get("eos_token").cloned().unwrap_or_default();
        let named = settings["chat_template"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|entry| entry["name"] == "default");
        let inline = named
            .map_or(&settings["chat_template"], |entry| &entry["template"])
            .as_str()
            .map(String::from);
        // An editor may have given the file Windows' line ends, which Jinja reads as plain ones.
        let source = self
            .template
            .as_deref()
            .map(read_text)
            .transpose()?
            .map(|text| text.replace("\r\n", "\n"))
            .or(inline);
        let template = source.map(|source| Template { source, tokens });
        let tokenizer =
            Tokenizer::new(&read_text(&path)?, Frame::default(), self.stops.clone(), template);
        Ok(tokenizer.map_err(|reason| Error::file(path, reason))?.stopping_at(&eos))
    }
}
