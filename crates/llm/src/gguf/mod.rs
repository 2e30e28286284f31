//! Models in GGUF files.

mod header;
mod metadata;
mod vocabulary;

pub(crate) use metadata::Metadata;
use vkiln::RopeScaling;
pub(crate) use vocabulary::tokenizer;

use crate::config::yarn_magnitude;
use crate::files::Files;
use crate::load::Names;
use crate::tensors::{Kind, Tensors};
use crate::{Config, Error, Result};

pub(crate) const NAMES: Names = Names {
    embedding: "token_embd",
    norm: "output_norm",
    output: "output",
    layer: "blk",
    norms: ["attn_norm", "ffn_norm"],
    head_norms: ["attn_q_norm", "attn_k_norm"],
    attention: ["attn_q", "attn_k", "attn_v", "attn_output"],
    feed_forward: ["ffn_gate", "ffn_up", "ffn_down"],
};
const ARCHITECTURES: [&str; 3] = ["llama", "qwen2", "qwen3"];
/// Keys under the architecture's name that change no result.
const REMARKS: [&str; 5] = [
    "vocab_size",
    "tensor_data_layout",
    "rope.scaling.finetuned",
    "expert_used_count",
    "pooling_type",
];

/// Opens a file, or the set of files that it is a part of.
pub(crate) fn open(files: &mut Files, name: &str) -> Result<(Config, Tensors, Metadata)> {
    let (mut path, mut tensors) = (files.required(name)?, Tensors::default());
    let mut metadata = header::read(&path, &mut tensors)?;
    let parts = metadata.size("split.count").map_err(|reason| Error::file(&path, reason))?;
    if let Some(parts @ 2..) = parts {
        let suffix = |part: usize| format!("-{part:05}-of-{parts:05}.gguf");
        let own = metadata.size("split.no").ok().flatten().unwrap_or(0);
        let misnamed = || {
            Error::file(
                &path,
                format!(
                    "it is one of {parts} parts, so its name has to end in {}",
                    suffix(own + 1)
                ),
            )
        };
        let stem = name.strip_suffix(&suffix(own + 1)).ok_or_else(misnamed)?;
        for part in (0..parts).filter(|&part| part != own) {
            let other = files.required(&format!("{stem}{}", suffix(part + 1)))?;
            let found = header::read(&other, &mut tensors)?;
            if part == 0 {
                (path, metadata) = (other, found);
            }
        }
    }
    let mut config = config(&metadata, &tensors).map_err(|reason| Error::file(&path, reason))?;
    if let Some(entry) = tensors.0.remove("rope_freqs.weight") {
        if (entry.kind, &entry.shape[..]) != (Kind::F32, &[config.rotary_dim / 2])
            || config.rope_scaling != RopeScaling::None
        {
            return Err(Error::file(
                &path,
                "its rope_freqs are not one f32 for each pair, or come with another scaling",
            ));
        }
        let mut bytes = Vec::new();
        entry.read(&mut bytes)?;
        config.rope_scaling = RopeScaling::Factors(
            bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
        );
    }
    Ok((config, tensors, metadata))
}

fn config(metadata: &Metadata, tensors: &Tensors) -> Result<Config, String> {
    let architecture = metadata.required("general.architecture", Metadata::text)?;
    if !ARCHITECTURES.contains(&architecture) {
        return Err(format!(
            "its architecture is {architecture:?}, and only {} are supported",
            ARCHITECTURES.join(", ")
        ));
    }
    let known = std::cell::RefCell::new(Vec::from_iter(
        REMARKS.map(|name| format!("{architecture}.{name}")),
    ));
    let key = |name: &str| {
        known.borrow_mut().push(format!("{architecture}.{name}"));
        format!("{architecture}.{name}")
    };
    let (size, number) = (|name| metadata.size(&key(name)), |name| metadata.number(&key(name)));
    let required = |name| metadata.required(&key(name), Metadata::size);

    let (width, heads) = (required("embedding_length")?, required("attention.head_count")?);
    let head_dim = size("attention.key_length")?.unwrap_or(width / heads.max(1));
    if size("expert_count")?.unwrap_or(0) > 0 {
        return Err("it is a mixture of experts, and only dense models are supported".into());
    } else if size("attention.value_length")?.is_some_and(|len| len != head_dim) {
        return Err("its values and keys differ in length, which is not supported".into());
    } else if metadata.flag(&key("attention.causal"))? == Some(false) {
        return Err("its attention is not causal".into());
    }

    let context_len = required("context_length")?;
    let factor = [number("rope.scaling.factor")?, number("rope.scale_linear")?]
        .into_iter()
        .flatten()
        .find(|&factor| factor != 0.0);
    let original = size("rope.scaling.original_context_length")?.unwrap_or(context_len) as f64;
    let rope_scaling = match (metadata.text(&key("rope.scaling.type"))?.unwrap_or("linear"), factor)
    {
        ("none", _) | ("linear" | "yarn", None | Some(1.0)) => RopeScaling::None,
        ("linear", Some(factor)) => RopeScaling::Linear(factor),
        ("yarn", Some(factor)) => RopeScaling::Yarn {
            factor,
            slow: number("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0),
            fast: number("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0),
            original,
            magnitude: yarn_magnitude(factor) * number("rope.scaling.attn_factor")?.unwrap_or(1.0),
        },
        (other, _) => return Err(format!("its RoPE scaling is {other:?}, which is not supported")),
    };
    let embedding =
        tensors.0.get("token_embd.weight").ok_or("it has no tensor token_embd.weight")?;
    let config = Config {
        architecture: architecture.into(),
        layers: required("block_count")?,
        width,
        hidden: required("feed_forward_length")?,
        heads,
        kv_heads: size("attention.head_count_kv")?.unwrap_or(heads),
        head_dim,
        vocabulary: embedding.shape.first().copied().unwrap_or(0),
        context_len,
        epsilon: metadata.required(&key("attention.layer_norm_rms_epsilon"), Metadata::number)?
            as f32,
        rotary_dim: size("rope.dimension_count")?.unwrap_or(head_dim),
        rope_base: number("rope.freq_base")?.unwrap_or(10_000.0),
        rope_scaling,
        // GGUF's Llama has its queries' and keys' rows reordered for that.
        interleaved: architecture == "llama",
        window: size("attention.sliding_window")?.filter(|&window| window > 0),
        full_layers: Vec::new(),
        is_tied: !tensors.0.contains_key("output.weight"),
    };
    let (prefix, known) = (format!("{architecture}."), known.take());
    match metadata.0.keys().find(|key| key.starts_with(&prefix) && !known.contains(key)) {
        Some(key) => {
            Err(format!("it has {key:?}, which may change its results and is not supported"))
        }
        None => config.checked(),
    }
}
