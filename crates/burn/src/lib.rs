//! A backend for [Burn](https://burn.dev) 0.21 on [`vkiln`], for any GPU with a Vulkan driver.
//!
//! ```
//! use burn::{backend::Autodiff, tensor::Tensor};
//! use burn_vkiln::Vkiln;
//!
//! type B = Autodiff<Vkiln>;
//!
//! let x = Tensor::<B, 1>::from_floats([1.0, 2.0], &Default::default()).require_grad();
//! let gradients = x.clone().square().sum().backward();
//! assert_eq!(x.grad(&gradients).unwrap().to_data().to_vec::<f32>().unwrap(), [2.0, 4.0]);
//! ```
//!
//! Element-wise operations are put off until something needs their result, and then run fused.
//! An operation that fails does not panic. Its error comes from `try_into_data` on whatever is computed
//! from its result, and from the thread's next `sync`.
#![deny(unsafe_code)]

#[cfg(any(test, feature = "distributed"))]
mod all_reduce;
mod backend;
mod device;
#[cfg(any(feature = "field", feature = "nn"))]
mod differentiable;
#[cfg(feature = "distributed")]
mod distributed;
mod dtype;
#[cfg(feature = "field")]
pub mod field;
mod interop;
mod module;
#[cfg(feature = "nn")]
pub mod nn;
mod ops;
mod tensor;

pub use backend::Vkiln;
pub use device::VkilnDevice;
#[cfg(any(feature = "field", feature = "nn"))]
pub use differentiable::VkilnBackend;
pub use interop::{Kind, from_vkiln, into_vkiln};
pub use tensor::{VkilnQuantized, VkilnTensor};
pub use vkiln;

/// Runs the manual's code as tests.
#[cfg(all(doctest, feature = "field", feature = "nn"))]
#[doc = include_str!("../../../docs/burn.md")]
struct Manual;
