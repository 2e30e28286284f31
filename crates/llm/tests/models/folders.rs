//! Hugging Face folders.

use std::fs;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use vkiln::DType;
use vkiln_llm::{Checkpoint, Message, Result, Session};

use crate::decoding::reference;
use crate::tiny::{HEAD_DIM, HIDDEN, LAYERS, Tiny, WIDTH, byte_tokens};
use crate::{assert_near, load};

const RENAMED: [(&str, &str); 13] = [
    ("attn_output", "self_attn.o_proj"),
    ("output_norm", "model.norm"),
    ("output", "lm_head"),
    ("token_embd", "model.embed_tokens"),
    ("blk", "model.layers"),
    ("attn_norm", "input_layernorm"),
    ("ffn_norm", "post_attention_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

/// As an editor on Windows would.
fn save_text(folder: &Path, name: &str, text: &str) {
    fs::write(folder.join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
}

fn save(tiny: &Tiny, folder: &Path, changes: &Value) {
    let mut config = json!({
        "model_type": "mistral", "hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_hidden_layers": LAYERS,
        "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 258, "max_position_embeddings": 16,
        "rms_norm_eps": 1e-5, "sliding_window": 3, "eos_token_id": [3, 4],
    });
    changes.as_object().unwrap().iter().for_each(|(key, value)| config[key] = value.clone());
    save_text(folder, "config.json", &format!("{config:#}"));
    let stored = |(name, tensor): (&String, &crate::tiny::Tensor)| {
        // RoPE pairs the halves of a head here, and neighbours in GGUF.
        let is_rotated = name.contains("attn_q") || name.contains("attn_k");
        let row = |row: usize| {
            if is_rotated {
                row / HEAD_DIM * HEAD_DIM
                    + row % (HEAD_DIM / 2) * 2
                    + row % HEAD_DIM / (HEAD_DIM / 2)
            } else {
                row
            }
        };
        let rows = Vec::from_iter(tensor.values.chunks(tensor.values.len() / tensor.shape[0]));
        let bytes = Vec::from_iter(
            (0..rows.len()).flat_map(|at| rows[row(at)]).flat_map(|value| value.to_le_bytes()),
        );
        (
            RENAMED.iter().fold(name.clone(), |name, (old, new)| name.replace(old, new)),
            tensor.shape.clone(),
            bytes,
        )
    };
    let all = Vec::from_iter(tiny.tensors.iter().map(stored));
    let views = all.iter().map(|(name, shape, bytes)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
    });
    fs::write(folder.join("model.safetensors"), safetensors::serialize(views, None).unwrap())
        .unwrap();
}

#[test]
fn a_folder_gives_the_logits_of_its_gguf_file_and_its_own_tokenizer() -> Result<()> {
    let (folder, tiny) = (tempfile::tempdir().unwrap(), Tiny::new(16));
    save(&tiny, folder.path(), &json!({}));
    let (checkpoint, tokens) = (Checkpoint::open(folder.path(), |_| {})?, [5, 6, 7, 8, 9]);
    let logits = Session::new(&load(&checkpoint, DType::F32)?, 1, 0)?.evaluate(0, &tokens)?;
    assert_near(&logits, &reference(&tiny, &tokens, 3).concat(), 1e-4);
    assert!(checkpoint.tokenizer().unwrap_err().to_string().contains("tokenizer.json"));

    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true});
    let vocabulary = serde_json::Map::from_iter(byte_tokens().zip((0..).map(Value::from)));
    let tokenizer = json!({"version": "1.0", "pre_tokenizer": bytes, "decoder": bytes, "model": {"type": "BPE", "vocab": vocabulary, "merges": []}});
    save_text(folder.path(), "tokenizer.json", &tokenizer.to_string());
    save_text(
        folder.path(),
        "tokenizer_config.json",
        r#"{"eos_token": {"content": "!"}, "chat_template": "unused"}"#,
    );
    save_text(
        folder.path(),
        "chat_template.jinja",
        "{% for m in messages %}\n{{ m.content }}\n{% endfor %}\n{{ eos_token }}{{ bos_token }}\n",
    );
    save_text(folder.path(), "special_tokens_map.json", r#"{"bos_token": "?"}"#);
    let tokenizer = Checkpoint::open(folder.path(), |_| {})?.tokenizer()?;
    assert_eq!(tokenizer.encode_chat(&[Message::new("user", "a")])?, b"a\n!?".map(u32::from));
    assert_eq!(tokenizer.stops(), [3, 4, 33]);
    Ok(())
}

#[test]
fn a_configuration_that_would_give_other_results_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let cases = [
        (json!({"model_type": "gemma"}), "its architecture is \"gemma\""),
        (json!({"hidden_act": "gelu"}), "its activation is \"gelu\""),
        (json!({"is_causal": false}), "not causal"),
        (json!({"quantization_config": {}}), "quantization_config"),
        (
            json!({"rope_scaling": {"type": "dynamic", "factor": 2}}),
            "its RoPE scaling is \"dynamic\"",
        ),
        (
            json!({"rope_parameters": {"rope_type": "yarn", "factor": 2, "mscale": 1}}),
            "its RoPE has \"mscale\"",
        ),
        (json!({"num_hidden_layers": 1}), "it has the tensor \"model.layers.1."),
        (json!({"hidden_size": "32"}), "its hidden_size is \"32\", and not a count"),
    ];
    for (changes, message) in cases {
        save(&Tiny::new(16), folder.path(), &changes);
        let error = Checkpoint::open(folder.path(), |_| {}).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    save(&Tiny::new(16), folder.path(), &json!({}));
    fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    save_text(
        folder.path(),
        "model.safetensors.index.json",
        r#"{"weight_map": {"a": "../elsewhere"}}"#,
    );
    assert!(
        Checkpoint::open(folder.path(), |_| {})
            .unwrap_err()
            .to_string()
            .contains("files of its own folder")
    );
}

#[test]
fn layer_types_and_an_output_of_its_own_override_the_window_and_the_tie() -> Result<()> {
    let (folder, tiny, tokens) = (tempfile::tempdir().unwrap(), Tiny::new(16), [5, 6, 7, 8, 9]);
    let changes =
        json!({"layer_types": ["full_attention", "full_attention"], "tie_word_embeddings": true});
    save(&tiny, folder.path(), &changes);
    let model = load(&Checkpoint::open(folder.path(), |_| {})?, DType::F32)?;
    let logits = Session::new(&model, 1, 0)?.evaluate(0, &tokens)?;
    assert_near(&logits, &reference(&tiny, &tokens, tokens.len()).concat(), 1e-4);
    Ok(())
}
