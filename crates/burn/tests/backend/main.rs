//! The backend against burn-flex, Burn's CPU backend, and what is its own.

#[macro_use]
mod compare;

mod errors;
#[cfg(feature = "field")]
mod field;
mod floats;
mod integers;
mod layers;
mod memory;
mod quantized;
#[cfg(feature = "nn")]
mod training;
mod types;
