//! Sentences to WordPiece token ids.
//!
//! rten-text differs from BERT's own tokeniser in two corners: it keeps the known start of a word
//! that ends in an unknown character, and it reads a typed `[MASK]` as ordinary text.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use rten_text::Tokenizer;

/// sentence-transformers cuts this model's input here.
const MAX_TOKENS: usize = 256;

pub fn read(path: &Path) -> Result<Tokenizer> {
    // The error prints its own cause, which a chain of sources would repeat.
    Tokenizer::from_file(path).map_err(|error| anyhow!("{error}"))
}

/// Each sentence's ids, from `[CLS]` to `[SEP]`, cut with a warning to fit the model's `positions`.
pub fn encode(tokenizer: &Tokenizer, texts: &[String], positions: usize) -> Result<Vec<Vec<u32>>> {
    let limit = MAX_TOKENS.min(positions);
    let encode_one = |(number, text): (usize, &String)| {
        let mut ids = tokenizer.encode(&clean(text), None)?.into_token_ids();
        let count = ids.len();
        ensure!(count > 2, "sentence {number} is empty");
        if count > limit {
            eprintln!("warning: sentence {number} has {count} tokens, and is cut to {limit}");
            ids.drain(limit - 1..count - 1);
        }
        Ok(ids)
    };
    (1..).zip(texts).map(encode_one).collect()
}

/// The steps of BERT's normaliser that rten-text leaves out: invisible characters go, and each Han
/// character becomes a word.
fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for c in text.chars() {
        match u32::from(c) {
            _ if c.is_whitespace() => cleaned.push(' '),
            _ if c.is_control() => {}
            0xAD | 0x200B..=0x200F | 0x202A..=0x202E | 0x2060..=0x206F | 0xFEFF | 0xFFFD => {}
            0x3400..=0x4DBF | 0x4E00..=0x9FFF | 0xF900..=0xFAFF | 0x20000..=0x2FA1F => {
                cleaned.extend([' ', c, ' ']);
            }
            _ => cleaned.push(c),
        }
    }
    cleaned
}
