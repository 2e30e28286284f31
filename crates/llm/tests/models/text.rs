//! Tokenizers, templates and chats.

use vkiln::DType;
use vkiln_llm::{Chat, GenerateOptions, Message, Result};

use crate::tiny::{END, Tiny};
use crate::{load, open};

#[test]
fn a_character_that_spans_tokens_comes_whole() -> Result<()> {
    let tokenizer = open(&Tiny::new(8))?.tokenizer()?;
    let (mut stream, tokens) = (tokenizer.stream(&[]), tokenizer.encode("a🦙<|start|>é")?);
    let pieces = tokens
        .iter()
        .chain(&[0xff, 98, 0xe4])
        .map(|&token| stream.push(token))
        .collect::<Result<Vec<_>>>()?;
    assert_eq!(pieces, ["a", "", "", "", "🦙", "", "", "é", "", "\u{fffd}b", ""]);
    assert_eq!((stream.finish()?, tokenizer.stops()), ("\u{fffd}".into(), &[END][..]));

    // However long a run of bytes that are no characters, one that ends it is not cut.
    for count in 10..20 {
        let mut stream = tokenizer.stream(&[]);
        let bytes = std::iter::repeat_n(0xff, count).chain("🦙".bytes());
        let text = bytes.map(|byte| stream.push(byte.into())).collect::<Result<String>>()?;
        assert_eq!(text, "\u{fffd}".repeat(count) + "🦙");
    }
    Ok(())
}

#[test]
fn a_chat_reads_only_what_is_new() -> Result<()> {
    let checkpoint = open(&Tiny::new(80))?;
    let (model, tokenizer) = (load(&checkpoint, DType::F32)?, checkpoint.tokenizer()?);
    let (mut chat, options, mut shown) =
        (Chat::new(&model, &tokenizer, 0)?, GenerateOptions::new().max_tokens(2), String::new());
    let first = chat.reply("Hi", options, |piece| {
        shown += piece;
        true
    })?;
    assert_eq!(
        chat.messages,
        [Message::new("user", "Hi"), Message::new("assistant", tokenizer.decode(&first.tokens)?)]
    );
    assert_eq!((first.prefilled, &shown), (19, &chat.messages[1].content));
    assert!(chat.reply(&"x".repeat(80), options, |_| true).is_err());

    let mut fresh = Chat::new(&model, &tokenizer, 0)?;
    fresh.messages.clone_from(&chat.messages);
    let [kept, anew] =
        [chat.reply("More", options, |_| true)?, fresh.reply("More", options, |_| true)?];
    assert_eq!(kept.tokens, anew.tokens);
    assert!(kept.prefilled + first.prefilled <= anew.prefilled);
    Ok(())
}

#[test]
fn a_template_that_refuses_or_never_ends_is_an_error() -> Result<()> {
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    for (template, message) in [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        (endless, "fuel"),
    ] {
        let tokenizer =
            open(Tiny::new(8).text("tokenizer.chat_template", template))?.tokenizer()?;
        let error = tokenizer.encode_chat(&[Message::new("user", "a")]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    Ok(())
}

#[test]
fn a_template_has_the_date_and_no_tools() -> Result<()> {
    let template = "{%- generation %}{{ strftime_now('%Y')[:2] }}{% endgeneration %}{{ 'y' if tools is none }}";
    let tokenizer = open(Tiny::new(8).text("tokenizer.chat_template", template))?.tokenizer()?;
    assert_eq!(tokenizer.encode_chat(&[Message::new("user", "a")])?, b"20y".map(u32::from));
    Ok(())
}
