//! The plugin execution provider.
//!
//! ONNX Runtime asks which nodes vkiln takes (`partition`), and fuses those. Each group is written out as
//! an ONNX model (`serialize`), and built into an engine that one fused node runs (`kernel`).
//!
//! # Safety
//! One contract covers the `unsafe` here: ONNX Runtime calls each entry with the pointers that its headers
//! describe, and what it lends lives until the entry returns. The wrappers in `graph` and `value` are made
//! only from such pointers, and are not kept past that.
#![allow(
    clippy::undocumented_unsafe_blocks,
    unsafe_op_in_unsafe_fn,
    reason = "see the module's contract"
)]

#[macro_use]
mod runtime;

mod abi;
mod allocator;
mod cpu;
mod ep;
mod factory;
mod graph;
mod kernel;
mod logging;
mod memory;
mod partition;
mod python;
mod serialize;
mod stages;
mod value;

use std::ffi::CStr;

const NAME: &CStr = c"VkilnExecutionProvider";
/// "VK". With the card's own vendor, ONNX Runtime would hand our addresses to CUDA.
const VENDOR_ID: u32 = 0x564b;
