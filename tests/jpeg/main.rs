//! The JPEG encoder, through the public API.
#![cfg(feature = "jpeg")]

#[path = "../common/mod.rs"]
mod common;
mod exact;
mod fixtures;
mod memory;
mod ordering;
mod refusals;
