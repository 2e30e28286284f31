//! The commands for ONNX models and plans.

pub mod build;
pub mod check;
mod inputs;
pub mod inspect;
mod names;
pub mod run;
