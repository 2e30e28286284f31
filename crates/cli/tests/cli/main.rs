//! Runs the built `vkiln` as a user would. `VKILN_BIN` names another build to test.

mod bench;
mod engine;
mod field;
mod files;
mod folder;
mod info;
mod jpeg;
mod llm;
#[path = "../../../../tests/models/onnx.rs"]
mod onnx;
mod report;
mod run;
mod selftest;
#[path = "../../../llm/tests/models/tiny.rs"]
mod tiny;
mod tune;
mod usage;
