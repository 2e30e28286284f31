//! Writes a model's tokens and logits for a text, which tools/models compares with other implementations'.
//!
//! ```sh
//! cargo run --release --package vkiln-llm --example evaluate -- MODEL < request.json
//! ```
//!
//! The request has `text` or `ids`. With `logits`, that file gets a row of `f32` for each token: from
//! prefill, but for the last `decoded`. `dtype` may be `bf16` or `f32`, and `bits` quantises.

use std::error::Error;

use serde_json::{Value, json};
use vkiln::{DType, Quantization, Sampling};
use vkiln_llm::{Checkpoint, LoadOptions, Session};

fn main() -> Result<(), Box<dyn Error>> {
    let checkpoint = Checkpoint::open(std::env::args_os().nth(1).ok_or("name a model")?, |_| {})?;
    let request: Value = serde_json::from_reader(std::io::stdin())?;
    let ids: Vec<u32> = match request["text"].as_str() {
        Some(text) => checkpoint.tokenizer()?.encode(text)?,
        None => serde_json::from_value(request["ids"].clone())?,
    };
    if let Some(path) = request["logits"].as_str() {
        let dtype = [DType::BF16, DType::F32]
            .into_iter()
            .find(|dtype| request["dtype"] == dtype.to_string());
        let quantization = request["bits"]
            .as_u64()
            .map(|bits| Quantization::new(bits as usize, 32).symmetric(bits == 8));
        let options = LoadOptions::new().dtype(dtype.unwrap_or(DType::F16)).quantize(quantization);
        let model = checkpoint.load(&vkiln::context()?, options, |_| {})?;
        let decoded = request["decoded"].as_u64().unwrap_or(0) as usize;
        let (mut session, (prompt, rest)) =
            (Session::new(&model, 1, 0)?, ids.split_at(ids.len().saturating_sub(decoded)));
        let mut bytes = session.evaluate(0, prompt)?.to_bytes()?;
        for &token in rest {
            session.decode(&[Some(token)], Sampling::new())?;
            bytes.extend(session.decoded_logits().ok_or("nothing was decoded")?.to_bytes()?);
        }
        vkiln::file::save(path, |out| out.write_all(&bytes))?;
    }
    println!("{}", json!({ "ids": ids }));
    Ok(())
}
