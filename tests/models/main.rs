//! Reading ONNX and plans, through the public API.
#![cfg(feature = "engine")]

mod cases;
#[path = "../common/mod.rs"]
mod common;
mod doubles;
mod external;
mod fixtures;
mod int4;
mod mutation;
mod onnx;
mod plans;
mod reading;
mod sequences;
mod weights;
