//! Turns GGUF's vocabulary into a `tokenizer.json`.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Metadata;
use crate::Tokenizer;
use crate::template::Template;
use crate::tokenizer::Frame;

/// GGUF's types of token.
const NORMAL: f64 = 1.0;
const UNKNOWN: f64 = 2.0;
const CONTROL: f64 = 3.0;
const USER_DEFINED: f64 = 4.0;
/// Each split of a token is looked up, which takes time in its square.
const MAX_PIECE_BYTES: usize = 256;
/// Files often name only one of the control tokens that end a text.
const ENDINGS: [&str; 5] =
    ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>"];

/// The steps that split text into words, by GGUF's name for them, and whether a word that is a token skips
/// the merges. Models that do the latter also begin with a BOS.
fn pre_tokenizer(name: &str) -> Result<(Value, bool), String> {
    const CONTRACTIONS: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
    const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
    const UPPER: &str = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
    const LOWER: &str = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
    let bytes = |splits: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": splits});
    let by = |words: String, after_signs: &str| {
        let pattern =
            format!(r"{words}| ?[^\s\p{{L}}\p{{N}}]+[\r\n{after_signs}]*|\s*[\r\n]+|\s+(?!\S)|\s+");
        vec![
            json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false}),
            bytes(false),
        ]
    };
    let (steps, skips_merges) = match name {
        "llama3" | "llama-v3" | "llama-bpe" => {
            (by(format!(r"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}"), ""), true)
        }
        "qwen2" | "deepseek-r1-qwen" => {
            (by(format!(r"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}"), ""), false)
        }
        "tekken" => {
            (by(format!(r"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}"), "/"), true)
        }
        "smollm" => {
            (vec![json!({"type": "Digits", "individual_digits": true}), bytes(true)], false)
        }
        "gpt-2" => (vec![bytes(true)], false),
        _ => {
            return Err(format!(
                "its pre-tokenizer is {name:?}, and only llama-bpe, qwen2, tekken, smollm and gpt-2 are supported"
            ));
        }
    };
    Ok((json!({"type": "Sequence", "pretokenizers": steps}), skips_merges))
}

/// SentencePiece joins the neighbours that make the token of the highest score. These are the merges that do so.
fn merges_by_score<'a>(tokens: &'a [String], kinds: &[f64], scores: &[f64]) -> Vec<[&'a str; 2]> {
    let is_piece = |&id: &usize| kinds[id] == NORMAL && tokens[id].len() <= MAX_PIECE_BYTES;
    let pieces = HashMap::<&str, usize>::from_iter(
        (0..tokens.len()).filter(is_piece).map(|id| (&*tokens[id], id)),
    );
    let mut merges = Vec::new();
    for (&token, &id) in &pieces {
        let splits = token.char_indices().skip(1).map(|(at, _)| [&token[..at], &token[at..]]);
        merges.extend(
            splits
                .filter(|pair| pair.iter().all(|half| pieces.contains_key(half)))
                .map(|pair| (id, pair)),
        );
    }
    // Among equals the leftmost pair wins, which in a run of spaces is that with the longer left half.
    merges.sort_by(|a, b| {
        scores[b.0]
            .total_cmp(&scores[a.0])
            .then(b.1[0].len().cmp(&a.1[0].len()))
            .then(a.0.cmp(&b.0))
    });
    merges.into_iter().map(|merge| merge.1).collect()
}

pub(crate) fn tokenizer(metadata: &Metadata) -> Result<Tokenizer, String> {
    let key = |name: &str| format!("tokenizer.ggml.{name}");
    let model = metadata.required(&key("model"), Metadata::text)?;
    if !["gpt2", "llama"].contains(&model) {
        return Err(format!("its tokenizer is {model:?}, and only gpt2 and llama are supported"));
    }
    let tokens = metadata.required(&key("tokens"), Metadata::texts)?;
    let by_token = |name: &str, usual: f64| match metadata.numbers(&key(name))? {
        Some(all) if all.len() != tokens.len() => {
            Err(format!("it has {} tokens, and {} of {}", tokens.len(), all.len(), key(name)))
        }
        all => Ok(all.map_or(vec![usual; tokens.len()], <[_]>::to_vec)),
    };
    let kinds = by_token("token_type", NORMAL)?;
    let unknown = kinds.iter().position(|&kind| kind == UNKNOWN);
    let is_added = |&id: &usize| {
        [UNKNOWN, CONTROL, USER_DEFINED].contains(&kinds[id]) && !tokens[id].is_empty()
    };
    let added = |id: usize| {
        json!({"id": id, "content": tokens[id], "special": kinds[id] != USER_DEFINED,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    };
    let vocabulary =
        serde_json::Map::from_iter(tokens.iter().cloned().zip((0u32..).map(Value::from)));
    let mut all = json!({
        "version": "1.0",
        "added_tokens": Vec::from_iter((0..tokens.len()).filter(is_added).map(added)),
        "model": {"type": "BPE", "vocab": vocabulary},
    });
    let (usually_begins, usual_ids) = if model == "llama" {
        let replace = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let mut normalizers = vec![replace(" ", "▁")];
        let mut decoders =
            vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
        if metadata.flag(&key("add_space_prefix"))?.unwrap_or(true) {
            normalizers.insert(0, json!({"type": "Prepend", "prepend": "▁"}));
            decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
        }
        all["normalizer"] = json!({"type": "Sequence", "normalizers": normalizers});
        all["decoder"] = json!({"type": "Sequence", "decoders": decoders});
        all["model"]["byte_fallback"] = true.into();
        all["model"]["unk_token"] = json!(unknown.map(|id| &tokens[id]));
        all["model"]["merges"] = json!(merges_by_score(tokens, &kinds, &by_token("scores", 0.0)?));
        (true, [Some(1), Some(2)])
    } else {
        let (steps, skips_merges) = pre_tokenizer(metadata.required(&key("pre"), Metadata::text)?)?;
        let pair = |merge: &String| {
            merge
                .split_once(' ')
                .map(|pair| json!(pair))
                .ok_or(format!("its merge {merge:?} is no pair"))
        };
        all["pre_tokenizer"] = steps;
        all["decoder"] = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
        all["model"]["ignore_merges"] = skips_merges.into();
        all["model"]["merges"] = metadata
            .required(&key("merges"), Metadata::texts)?
            .iter()
            .map(pair)
            .collect::<Result<_, _>>()?;
        (skips_merges, [None; 2])
    };

    let id = |name: &str, usual: Option<usize>| match metadata
        .size(&key(&format!("{name}_token_id")))?
        .or(usual)
    {
        Some(id) if id >= tokens.len() => {
            Err(format!("its {name} token is {id}, and it has {} tokens", tokens.len()))
        }
        id => Ok(id.map(|id| id as u32)),
    };
    let (bos, eos) = (id("bos", usual_ids[0])?, id("eos", usual_ids[1])?);
    let endings = (0..tokens.len())
        .filter(|&id| kinds[id] == CONTROL && ENDINGS.contains(&&*tokens[id]))
        .map(|id| id as u32);
    let stops =
        [eos, id("eot", None)?, id("eom", None)?].into_iter().flatten().chain(endings).collect();
    let named =
        [("bos_token", bos), ("eos_token", eos), ("unk_token", unknown.map(|id| id as u32))];
    let named = named
        .into_iter()
        .filter_map(|(name, id)| Some((name.into(), tokens[id? as usize].clone())));
    let template = metadata
        .text("tokenizer.chat_template")?
        .map(|source| Template { source: source.into(), tokens: named.collect() });
    let frame = Frame {
        first: bos.filter(|_| {
            metadata.flag(&key("add_bos_token")).ok().flatten().unwrap_or(usually_begins)
        }),
        last: eos.filter(|_| metadata.flag(&key("add_eos_token")) == Ok(Some(true))),
    };
    Tokenizer::new(&all.to_string(), frame, stops, template)
}
