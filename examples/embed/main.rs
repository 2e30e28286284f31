//! Embeds sentences with all-MiniLM-L6-v2 on vkiln's operators, and prints their similarities.
//!
//! ```sh
//! cargo run --release --example embed -- "one sentence" "another"
//! cargo run --release --example embed -- --f16 --profile --check examples/embed/minilm.json
//! ```

mod bert;
mod check;
#[path = "../../crates/llm/src/hub.rs"]
mod hub;
mod tokens;
mod weights;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use clap::Parser;
use vkiln::{DType, Tensor};

use bert::{Bert, Config};
use check::Reference;
use weights::Weights;

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";

/// Embeds sentences with all-MiniLM-L6-v2 and prints their cosine similarities.
#[derive(Parser)]
struct Options {
    /// The sentences to compare
    #[arg(required_unless_present = "check", conflicts_with = "check", value_name = "SENTENCE")]
    sentences: Vec<String>,
    /// A folder with config.json, tokenizer.json and model.safetensors (f32 or f16)
    /// [default: the Hugging Face cache in HF_HOME, which is filled from huggingface.co or
    /// HF_ENDPOINT unless HF_HUB_OFFLINE is 1]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Compute in f16, on cooperative matrices where the device has them
    #[arg(long)]
    f16: bool,
    /// Print the GPU time by kernel
    #[arg(long)]
    profile: bool,
    /// Write a Chrome trace, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Embed the sentences of a file like minilm.json, and fail unless the results match it
    #[arg(long, value_name = "FILE")]
    check: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> Result<()> {
    let reference = options.check.as_deref().map(Reference::read).transpose()?;
    let sentences = reference.as_ref().map_or(options.sentences, Reference::sentences);
    let dtype = if options.f16 { DType::F16 } else { DType::F32 };
    let context = vkiln::context()?;
    let mut out = io::stdout().lock();
    writeln!(out, "device: {}, computing in {dtype}", context.adapter().name())?;

    let find = |file| match &options.model {
        Some(folder) => Ok(folder.join(file)),
        None => {
            hub::fetch(MODEL, file, &mut |_, _| {}).context("no model; offline, use --model DIR")
        }
    };
    let (config, tokenizer, weights) = (find(CONFIG)?, find(TOKENIZER)?, find(WEIGHTS)?);
    let unusable = |path: &Path| format!("cannot use {}", path.display());
    let config = Config::read(&config).with_context(|| unusable(&config))?;
    let tokenizer = tokens::read(&tokenizer).with_context(|| unusable(&tokenizer))?;
    let ids = tokens::encode(&tokenizer, &sentences, config.max_position_embeddings)?;
    if let Some(reference) = &reference {
        reference.check_ids(&ids)?;
    }
    let model = Weights::read(&context, &weights, dtype)
        .and_then(|weights| Bert::load(&weights, &config))
        .with_context(|| unusable(&weights))?;

    let profiling = options.profile || options.trace.is_some();
    if profiling {
        context.start_profiling()?;
    }
    let embeddings = model.embed(&ids)?;
    let profile = profiling.then(|| context.stop_profiling()).transpose()?;

    print_similarities(&mut out, &sentences, &embeddings)?;
    if let Some(profile) = profile {
        if options.profile {
            writeln!(out, "\n{profile}")?;
        }
        if let Some(path) = options.trace {
            profile.save_chrome_trace(path)?;
        }
    }
    if let Some(reference) = reference {
        let cosine = reference.worst_cosine(&embeddings.to_vec()?)?;
        let least = if options.f16 { 0.999 } else { 0.9999 };
        writeln!(out, "\ntoken ids match; worst cosine: {cosine:.7} (at least {least} is needed)")?;
        ensure!(cosine >= least, "the embeddings differ from the reference");
    }
    Ok(())
}

fn print_similarities(out: &mut impl Write, sentences: &[String], unit: &Tensor) -> Result<()> {
    let cosines = unit.matmul(&unit.t()?)?.to_vec::<f32>()?;
    ensure!(
        cosines.iter().all(|cosine| cosine.is_finite()),
        "the embeddings are not finite: the weights are damaged, or overflow the type"
    );
    let numbers: String = (1..=sentences.len()).map(|number| format!("{number:>7}")).collect();
    writeln!(out, "\n   {numbers}")?;
    for (i, (sentence, row)) in sentences.iter().zip(cosines.chunks(sentences.len())).enumerate() {
        let row: String = row.iter().map(|cosine| format!("{cosine:>7.3}")).collect();
        let start: String = sentence.chars().take(60).collect();
        let more = if start.len() < sentence.len() { "…" } else { "" };
        writeln!(out, "{:>3}{row}  {start:?}{more}", i + 1)?;
    }
    Ok(())
}
