//! Text to tokens and back.

use std::fmt;

use tokenizers::{DecodeOptions, EncodeOptions};

use crate::template::Template;
use crate::{Error, Message, Result};

/// The tokens that a GGUF file wants around each text. A `tokenizer.json` adds its own.
#[derive(Clone, Copy, Default)]
pub(crate) struct Frame {
    pub first: Option<u32>,
    pub last: Option<u32>,
}

/// A model's tokenizer, stop tokens and chat template.
#[derive(Clone)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    frame: Frame,
    stops: Vec<u32>,
    template: Option<Template>,
}

fn failed(error: impl fmt::Display) -> Error {
    Error::InvalidArgument(format!("the tokenizer failed: {error}"))
}

impl Tokenizer {
    pub(crate) fn new(
        json: &str,
        frame: Frame,
        stops: Vec<u32>,
        template: Option<Template>,
    ) -> Result<Self, String> {
        let inner = tokenizers::from_str(json)
            .map_err(|error| format!("its tokenizer cannot be read: {:.300}", error.to_string()))?;
        Ok(Self { inner, frame, stops, template })
    }

    pub(crate) fn stopping_at(mut self, token: &str) -> Self {
        self.stops.extend(self.inner.token_to_id(token));
        self
    }

    /// The tokens with which the model ends a text or a turn.
    pub fn stops(&self) -> &[u32] {
        &self.stops
    }

    /// Whether it can [encode a chat](Self::encode_chat).
    pub fn has_template(&self) -> bool {
        self.template.is_some()
    }

    fn ids(&self, text: &str, adds_own: bool) -> Result<Vec<u32>> {
        let options = EncodeOptions::default()
            .with_add_special_tokens(adds_own)
            .without_padding()
            .without_truncation();
        let encodings = self.inner.encode(text, &options).wait().map_err(failed)?;
        let ids = encodings.first().map_or(&[][..], |encoding| encoding.ids());
        Ok(self
            .frame
            .first
            .filter(|first| adds_own || ids.first() != Some(first))
            .into_iter()
            .chain(ids.iter().copied())
            .collect())
    }

    /// The tokens of `text`, after a BOS if the model has one. A special token's name stands for that token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.ids(text, true)?.into_iter().chain(self.frame.last).collect())
    }

    /// The tokens of a conversation, up to where the assistant's answer begins.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let template = self
            .template
            .as_ref()
            .ok_or_else(|| Error::InvalidArgument("the model has no chat template".into()))?;
        let text = template.render(messages).map_err(|error| {
            Error::InvalidArgument(format!("the chat template failed: {error}"))
        })?;
        self.ids(&text, false)
    }

    /// The text of `tokens`, without special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, &DecodeOptions::default()).map_err(failed)
    }

    /// Decodes the tokens that follow a `prompt` as they come.
    pub fn stream(&self, prompt: &[u32]) -> TextStream<'_> {
        // Whether a token begins with a space may depend on there being text before it.
        let is_whole = |token: &&u32| {
            self.decode(&[**token])
                .is_ok_and(|text| !text.is_empty() && !text.contains(char::REPLACEMENT_CHARACTER))
        };
        let tokens = Vec::from_iter(prompt.iter().rfind(is_whole).copied());
        TextStream { tokenizer: self, given: tokens.len(), tokens }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({} tokens)", self.inner.get_vocab_size(true))
    }
}

/// Turns tokens into text one by one. A character that spans tokens comes whole, with the last of them.
#[derive(Debug)]
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The text of the first `given` has been given out, and only tells how to begin the rest.
    tokens: Vec<u32>,
    given: usize,
}

impl TextStream<'_> {
    /// The text that `token` completes, which may be none.
    pub fn push(&mut self, token: u32) -> Result<String> {
        /// A character has no more bytes, and so no more tokens.
        const MAX_SPAN: usize = 4;
        self.tokens.push(token);
        let text = self.text_up_to(self.tokens.len())?;
        if text.is_empty() {
            return Ok(text);
        } else if !text.ends_with(char::REPLACEMENT_CHARACTER) {
            // Bytes that were no character must not join those that follow.
            let is_clean = !text.contains(char::REPLACEMENT_CHARACTER);
            self.tokens.drain(if is_clean { 0..self.given } else { self.given..self.tokens.len() });
            self.given = self.tokens.len();
            return Ok(text);
        }
        // A long run of such bytes is given out as it comes, unless the cut would part a character.
        let end = self.tokens.len().saturating_sub(MAX_SPAN);
        if end < self.given + MAX_SPAN {
            return Ok(String::new());
        }
        let old = self.text_up_to(end)?;
        if format!("{old}{}", self.tokenizer.decode(&self.tokens[end..])?) != text {
            return Ok(String::new());
        }
        self.tokens.drain(self.given..end);
        Ok(old)
    }

    /// What is left: U+FFFD for a character that was never completed.
    pub fn finish(self) -> Result<String> {
        self.text_up_to(self.tokens.len())
    }

    /// That of the tokens from `given` to `end`.
    fn text_up_to(&self, end: usize) -> Result<String> {
        let (before, all) = (
            self.tokenizer.decode(&self.tokens[..self.given])?,
            self.tokenizer.decode(&self.tokens[..end])?,
        );
        all.strip_prefix(&before).map_or_else(
            || self.tokenizer.decode(&self.tokens[self.given..end]),
            |new| Ok(new.into()),
        )
    }
}
