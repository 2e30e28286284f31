//! `vkiln generate`: answers a prompt, or chats.

use std::io::{BufRead, IsTerminal, Write};
use std::path::PathBuf;

use vkiln::{Context, Sampling};
use vkiln_llm::{Chat, Error, GenerateOptions, Generated, Message, Stop};

use super::Precision;
use crate::failure::{Failure, Result};
use crate::{DeviceChoice, console};

#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file, a Hugging Face folder, or OWNER/NAME or OWNER/NAME/FILE.gguf on the hub
    model: PathBuf,
    /// What to answer [default: chat, with a message on each line of stdin]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The system message
    #[arg(long, value_name = "TEXT", conflicts_with = "raw", allow_hyphen_values = true)]
    system: Option<String>,
    /// Continue the prompt as it stands, without the chat template
    #[arg(long)]
    raw: bool,
    /// The most tokens of an answer [default: until the model stops]
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
    /// 0 picks the likeliest token [default: 0, or 1 with any of the next three]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Pick among only so many of the likeliest tokens
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Pick among only the likeliest tokens that make up this share
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// The same seed gives the same text [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    precision: Precision,
}

pub fn run(arguments: &Arguments, device: &DeviceChoice) -> Result<()> {
    let Arguments { temperature, top_k, top_p, seed, .. } = *arguments;
    let samples = top_k.is_some() || top_p.is_some() || seed.is_some();
    let sampling = Sampling::new()
        .temperature(temperature.unwrap_or(u8::from(samples).into()))
        .top_k(top_k.unwrap_or(0))
        .top_p(top_p.unwrap_or(1.0));
    sampling.check().map_err(|error| Failure::Usage(error.to_string()))?;
    let options = GenerateOptions::new().sampling(sampling).max_tokens(arguments.tokens);

    let adapter = device.adapter()?;
    let checkpoint = super::open(&arguments.model)?;
    let tokenizer = checkpoint.tokenizer()?;
    if !arguments.raw && !tokenizer.has_template() {
        return Err(Failure::Failed(
            "the model has no chat template; add --raw to have it continue the text".into(),
        ));
    }
    let system = Vec::from_iter(arguments.system.iter().map(|text| Message::new("system", text)));
    if let Some(prompt) = &arguments.prompt {
        // Before the weights are loaded, which may take long.
        let conversation = [&system[..], &[Message::new("user", prompt)]].concat();
        let tokens = if arguments.raw {
            tokenizer.encode(prompt)
        } else {
            tokenizer.encode_chat(&conversation)
        }?;
        checkpoint.config().check_len(tokens.len())?;
    }
    let model = super::load(&checkpoint, &Context::global(&adapter)?, &arguments.precision)?;
    let mut chat = Chat::new(&model, &tokenizer, seed.unwrap_or_else(|| fastrand::u64(..)))?;
    chat.messages = system;

    let mut answer = |text: &str| {
        let mut printed = Ok(());
        let show = |piece: &str| {
            printed = console::stream(piece);
            printed.is_ok()
        };
        let outcome = if arguments.raw {
            chat.complete(text, options, show)
        } else {
            chat.reply(text, options, show)
        };
        printed.map(|()| outcome)
    };
    if let Some(prompt) = &arguments.prompt {
        return report(&answer(prompt)??);
    }
    let is_typed = std::io::stdin().is_terminal();
    loop {
        if is_typed {
            let _ = write!(std::io::stderr(), "> ");
        }
        let mut line = String::new();
        match std::io::stdin().lock().read_line(&mut line) {
            Ok(0) => return Ok(()),
            Ok(_) => {}
            Err(error) => return Err(Failure::Failed(format!("cannot read stdin: {error}"))),
        }
        let text = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        match (!text.trim().is_empty()).then(|| answer(text)).transpose()? {
            None => {}
            // Someone at the terminal can try a shorter message.
            Some(Err(error @ Error::ContextFull { .. })) if is_typed => {
                console::note(format_args!("error: {error}"))
            }
            Some(outcome) => report(&outcome?)?,
        }
    }
}

/// Ends the answer's line, and gives the speeds.
fn report(generated: &Generated) -> Result<()> {
    let Generated { tokens, stop, prefilled, prefill_time, steps, decode_time, .. } = generated;
    console::stream("\n")?;
    if *stop == Stop::Context {
        log::warn!("the answer ends here because the model's context is full");
    }
    let rate = |count: usize, time: &std::time::Duration| match count {
        0 => String::new(),
        _ => format!(" at {:.1} tokens/s", count as f64 / time.as_secs_f64()),
    };
    let (prompt, answer) = (rate(*prefilled, prefill_time), rate(*steps, decode_time));
    console::note(format_args!(
        "prompt: {prefilled} tokens{prompt}; answer: {} tokens{answer}",
        tokens.len()
    ));
    Ok(())
}
