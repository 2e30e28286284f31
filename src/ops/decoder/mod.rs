//! The parts of a transformer decoder: linear layers with their norm, RoPE, KV caches and sampling.
//!
//! With quantised weights and up to eight rows, each linear layer is one dispatch.
//! Anything else is composed from other operators.

mod kv_cache;
mod linear;
mod positions;
mod projection;
mod rope;
mod sampling;

pub use kv_cache::KvCache;
pub use linear::{GatedWeights, LinearOptions};
pub use positions::Positions;
pub use projection::QkvWeights;
pub use rope::{Rope, RopeScaling};
pub use sampling::Sampling;
