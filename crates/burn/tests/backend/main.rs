//! The backend against burn-flex, Burn's CPU backend, and what is its own.

#[cfg(feature = "distributed")]
compile_error!("burn-flex lacks `distributed`, whose tests are in examples/distributed");

#[macro_use]
mod compare;

mod errors;
#[cfg(feature = "field")]
mod field;
mod floats;
mod integers;
mod layers;
mod memory;
#[cfg(feature = "nn")]
mod precision;
mod quantized;
#[cfg(feature = "nn")]
mod recovery;
#[cfg(feature = "nn")]
mod training;
mod types;
