//! The commands for ONNX models and plans.

pub mod build;
pub mod check;
mod inputs;
pub mod inspect;
mod names;
mod precision;
pub mod run;
mod tune;

const PLAN_MAGIC: &[u8] = b"\x89VKILN\r\n";
