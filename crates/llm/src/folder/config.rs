//! Reads transformers' `config.json`.

use serde_json::Value;
use vkiln::RopeScaling;

use crate::Config;
use crate::config::yarn_magnitude;

const MODEL_TYPES: [&str; 4] = ["llama", "mistral", "qwen2", "qwen3"];

/// `None` if the key is absent or null.
fn get<'a, T>(
    object: &'a Value,
    key: &str,
    what: &str,
    read: fn(&'a Value) -> Option<T>,
) -> Result<Option<T>, String> {
    let value = &object[key];
    (!value.is_null())
        .then(|| read(value).ok_or_else(|| format!("its {key} is {value}, and not {what}")))
        .transpose()
}

fn size(object: &Value, key: &str) -> Result<Option<usize>, String> {
    get(object, key, "a count", |value| {
        value.as_f64().filter(|&x| x == f64::from(x as u32)).map(|x| x as usize)
    })
}

fn number(object: &Value, key: &str) -> Result<Option<f64>, String> {
    get(object, key, "a number", Value::as_f64)
}

fn flag(object: &Value, key: &str) -> Result<bool, String> {
    Ok(get(object, key, "true or false", Value::as_bool)?.unwrap_or(false))
}

fn text<'a>(object: &'a Value, key: &str) -> Result<Option<&'a str>, String> {
    get(object, key, "text", Value::as_str)
}

fn scaling(json: &Value, rope: &Value, context_len: usize) -> Result<RopeScaling, String> {
    const ORIGINAL: &str = "original_max_position_embeddings";
    let required = |key| number(rope, key)?.ok_or(format!("its RoPE scaling has no {key}"));
    let original =
        number(json, ORIGINAL)?.or(number(rope, ORIGINAL)?).unwrap_or(context_len as f64);
    let (scaling, own): (_, &[&str]) =
        match text(rope, "rope_type")?.or(text(rope, "type")?).unwrap_or("default") {
            "default" => (RopeScaling::None, &[]),
            "linear" => (RopeScaling::Linear(required("factor")?), &["factor", ORIGINAL]),
            "llama3" => {
                let (low, high) = (required("low_freq_factor")?, required("high_freq_factor")?);
                (
                    RopeScaling::Llama3 { factor: required("factor")?, low, high, original },
                    &["factor", ORIGINAL, "low_freq_factor", "high_freq_factor"],
                )
            }
            "yarn" => {
                let (factor, slow, fast) = (
                    required("factor")?,
                    number(rope, "beta_slow")?.unwrap_or(1.0),
                    number(rope, "beta_fast")?.unwrap_or(32.0),
                );
                let magnitude = number(rope, "attention_factor")?.unwrap_or(yarn_magnitude(factor));
                (
                    RopeScaling::Yarn { factor, slow, fast, original, magnitude },
                    &["factor", ORIGINAL, "beta_slow", "beta_fast", "attention_factor"],
                )
            }
            other => {
                return Err(format!(
                    "its RoPE scaling is {other:?}, and only linear, llama3 and yarn are supported"
                ));
            }
        };
    let is_known = |key: &str, value: &Value| {
        own.contains(&key)
            || ["rope_type", "type", "rope_theta"].contains(&key)
            || value.is_null()
            || (key == "truncate" && *value == true)
            || (key == "partial_rotary_factor" && *value == 1.0)
    };
    match rope.as_object().into_iter().flatten().find(|(key, value)| !is_known(key, value)) {
        Some((key, _)) => Err(format!("its RoPE has {key:?}, which is not supported")),
        None => Ok(scaling),
    }
}

/// The sliding window, and the layers that have none.
fn window(
    json: &Value,
    model_type: &str,
    layers: usize,
) -> Result<(Option<usize>, Vec<usize>), String> {
    let stated = if json.get("sliding_window").is_some() {
        size(json, "sliding_window")?
    } else {
        Some(4096)
    };
    match model_type {
        "mistral" if json["layer_types"].is_null() => return Ok((stated, Vec::new())),
        "mistral" => {}
        "qwen2" | "qwen3" if flag(json, "use_sliding_window")? => {}
        _ => return Ok((None, Vec::new())),
    }
    let full = match json["layer_types"].as_array() {
        Some(types)
            if types.len() == layers
                && types
                    .iter()
                    .all(|kind| kind == "full_attention" || kind == "sliding_attention") =>
        {
            (0..layers).filter(|&layer| types[layer] == "full_attention").collect()
        }
        Some(_) => {
            return Err(
                "its layer_types are not full_attention or sliding_attention for each layer".into(),
            );
        }
        None => {
            (0..size(json, "max_window_layers")?.unwrap_or(28).min(layers).min(u16::MAX.into()))
                .collect()
        }
    };
    Ok((stated, full))
}

pub(super) fn read(json: &Value) -> Result<Config, String> {
    let model_type = text(json, "model_type")?.ok_or("it has no model_type")?;
    if !MODEL_TYPES.contains(&model_type) {
        return Err(format!(
            "its architecture is {model_type:?}, and only {} are supported",
            MODEL_TYPES.join(", ")
        ));
    } else if json["is_causal"] == false {
        return Err("its attention is not causal".into());
    } else if !json["quantization_config"].is_null() {
        return Err("it has a quantization_config, which is not supported; use a GGUF file or the original weights".into());
    } else if let Some(other) =
        text(json, "hidden_act")?.filter(|name| !["silu", "swish"].contains(name))
    {
        return Err(format!("its activation is {other:?}, and only silu is supported"));
    } else if number(json, "partial_rotary_factor")?.is_some_and(|share| share != 1.0)
        || flag(json, "rope_interleaved")?
    {
        return Err(
            "it has a partial_rotary_factor or rope_interleaved, which is not supported".into()
        );
    }
    let required = |key| size(json, key)?.ok_or(format!("it has no {key}"));
    let (width, heads, layers) = (
        required("hidden_size")?,
        required("num_attention_heads")?,
        required("num_hidden_layers")?,
    );
    let head_dim = size(json, "head_dim")?.unwrap_or(if model_type == "qwen3" {
        128
    } else {
        width / heads.max(1)
    });
    let object = |key| get(json, key, "an object", |value| value.is_object().then_some(value));
    let (rope, stated_len) = (
        object("rope_scaling")?.or(object("rope_parameters")?).unwrap_or(&Value::Null),
        required("max_position_embeddings")?,
    );
    let (rope_scaling, (window, full_layers)) =
        (scaling(json, rope, stated_len)?, window(json, model_type, layers)?);
    let bases = [
        number(rope, "rope_theta")?,
        number(&json["rope_parameters"], "rope_theta")?,
        number(json, "rope_theta")?,
    ];
    Config {
        architecture: model_type.into(),
        layers,
        width,
        hidden: required("intermediate_size")?,
        heads,
        kv_heads: size(json, "num_key_value_heads")?.unwrap_or(heads),
        head_dim,
        vocabulary: required("vocab_size")?,
        // Qwen's way to turn YaRN on leaves the stated length as it was.
        context_len: match rope_scaling {
            RopeScaling::Yarn { factor, original, .. } => {
                stated_len.max((factor * original) as usize)
            }
            _ => stated_len,
        },
        epsilon: number(json, "rms_norm_eps")?.unwrap_or(1e-6) as f32,
        rotary_dim: head_dim,
        rope_base: bases.into_iter().flatten().next().unwrap_or(10_000.0),
        rope_scaling,
        interleaved: false,
        window,
        full_layers,
        is_tied: flag(json, "tie_word_embeddings")?,
    }
    .checked()
}
