//! The commands for ONNX models and plans.

pub mod check;
