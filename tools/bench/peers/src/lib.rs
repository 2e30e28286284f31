//! What the peers share, so that they differ only in the API under test.

#![forbid(unsafe_code)]

pub mod adapter;
pub mod data;
pub mod harness;
pub mod timing;
pub mod workload;
