//! Chat templates, with what transformers gives them for a conversation without tools.

use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};

/// A template comes from a file, and has to end. Real ones take some hundred steps for a message.
const STEPS_A_MESSAGE: u64 = 100_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: String,
    /// What was said.
    pub content: String,
}

impl Message {
    /// A message in this role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

#[derive(Clone)]
pub(crate) struct Template {
    pub source: String,
    /// The texts of special tokens, by names such as `bos_token`.
    pub tokens: BTreeMap<String, String>,
}

impl Template {
    /// The conversation, up to where the assistant's next answer begins.
    pub fn render(&self, messages: &[Message]) -> Result<String, minijinja::Error> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.set_fuel(Some(STEPS_A_MESSAGE * (messages.len() as u64 + 1)));
        jinja.add_function("raise_exception", |reason: String| {
            Err::<Value, _>(minijinja::Error::new(ErrorKind::InvalidOperation, reason))
        });
        let messages = Value::from_iter(
            messages
                .iter()
                .map(|message| context! { role => &*message.role, content => &*message.content }),
        );
        jinja.add_function("strftime_now", |format: String| {
            let now = jiff::fmt::strtime::format(format, &jiff::Zoned::now());
            now.map_err(|error| {
                minijinja::Error::new(ErrorKind::InvalidOperation, error.to_string())
            })
        });
        self.tokens.iter().for_each(|(name, text)| jinja.add_global(name.clone(), text.clone()));
        // These tags only mark the answers for training.
        let source = ["{% ", "{%- "].iter().fold(self.source.clone(), |source, open| {
            let opened = source.replace(&format!("{open}generation "), &format!("{open}if true "));
            opened.replace(&format!("{open}endgeneration "), &format!("{open}endif "))
        });
        jinja.render_str(
            &source,
            context! { messages, add_generation_prompt => true, tools => (), documents => () },
        )
    }
}
