//! vkiln inside ONNX Runtime, and in its place.
//!
//! - As a shared library, this is a plugin execution provider for ONNX Runtime 1.23 and later.
//! - As a Rust library, it is a backend for the `ort` crate that needs no C++ runtime: see [`api`].
//!
//! `docs/onnx-runtime.md` in vkiln's repository is the manual.

#[cfg(feature = "backend")]
mod backend;
mod failure;
mod ffi;
mod options;
mod proto;
mod provider;
mod runner;
mod types;

#[cfg(feature = "backend")]
pub use backend::api;
/// The version of `ort` that [`api`] is for, for programs that depend on it only through another crate.
#[cfg(feature = "backend")]
pub use ort;
