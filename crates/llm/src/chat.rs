//! A conversation, or a text that is continued.

use crate::{GenerateOptions, Generated, Message, Model, Result, Session, Tokenizer};

/// One sequence, in text. Its KV cache is kept from turn to turn.
#[derive(Debug)]
pub struct Chat<'a> {
    session: Session<'a>,
    tokenizer: &'a Tokenizer,
    /// The conversation so far. Put a system message first, or change what was said.
    pub messages: Vec<Message>,
}

impl<'a> Chat<'a> {
    /// An empty conversation. The `seed` decides what sampling picks.
    pub fn new(model: &'a Model, tokenizer: &'a Tokenizer, seed: u64) -> Result<Self> {
        Ok(Self { session: Session::new(model, 1, seed)?, tokenizer, messages: Vec::new() })
    }

    /// Answers the user's `text`, and adds both to the messages unless it fails. `show` gets the answer
    /// piece by piece, and returns whether to go on.
    pub fn reply(
        &mut self,
        text: &str,
        options: GenerateOptions,
        mut show: impl FnMut(&str) -> bool,
    ) -> Result<Generated> {
        let (mut messages, mut answer) = (self.messages.clone(), String::new());
        messages.push(Message::new("user", text));
        let generated =
            self.run(&self.tokenizer.encode_chat(&messages)?, &[], options, |piece| {
                answer += piece;
                show(piece)
            })?;
        messages.push(Message::new("assistant", answer));
        self.messages = messages;
        Ok(generated)
    }

    /// Continues `text` as it stands, without the template or the messages.
    pub fn complete(
        &mut self,
        text: &str,
        options: GenerateOptions,
        show: impl FnMut(&str) -> bool,
    ) -> Result<Generated> {
        let prompt = self.tokenizer.encode(text)?;
        self.run(&prompt, &prompt, options, show)
    }

    /// The new text follows on from that of `before`.
    fn run(
        &mut self,
        prompt: &[u32],
        before: &[u32],
        options: GenerateOptions,
        mut show: impl FnMut(&str) -> bool,
    ) -> Result<Generated> {
        let (mut stream, mut failure) = (self.tokenizer.stream(before), None);
        let mut all =
            self.session.generate(&[prompt], self.tokenizer.stops(), options, |_, token| {
                stream
                    .push(token)
                    .map_err(|error| failure = Some(error))
                    .is_ok_and(|piece| piece.is_empty() || show(&piece))
            })?;
        let rest = failure.map_or_else(|| stream.finish(), Err)?;
        if !rest.is_empty() {
            show(&rest);
        }
        Ok(all.remove(0))
    }
}
