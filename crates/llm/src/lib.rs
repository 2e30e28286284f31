//! Language models on vkiln: dense Llama, Mistral, Qwen2 and Qwen3, from a GGUF file, a Hugging Face
//! folder or the hub. It uses vkiln's public API alone.
//!
//! Open a [`Checkpoint`], load its [`Model`], and talk to it through a [`Chat`], or in tokens through a
//! [`Session`]. docs/language-models.md has an example.
#![forbid(unsafe_code)]

mod chat;
mod checkpoint;
mod config;
mod error;
mod files;
mod folder;
mod generate;
mod gguf;
mod hub;
mod load;
mod model;
mod session;
mod template;
mod tensors;
mod tokenizer;

pub use chat::Chat;
pub use checkpoint::Checkpoint;
pub use config::Config;
pub use error::{Error, Result};
pub use files::Progress;
pub use generate::{GenerateOptions, Generated, Stop};
pub use load::LoadOptions;
pub use model::Model;
pub use session::Session;
pub use template::Message;
pub use tokenizer::{TextStream, Tokenizer};

/// Compiles the manual's code.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/language-models.md")]
struct Manual;
