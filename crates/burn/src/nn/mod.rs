//! burn-nn's modules and Burn's AdamW on vkiln's kernels for training, with the same records.
//!
//! ```
//! use burn::{backend::Autodiff, nn::LayerNormConfig, tensor::Tensor};
//! use burn_vkiln::{Vkiln, nn::InitFused};
//!
//! let device = Default::default();
//! let norm = LayerNormConfig::new(4).init_fused::<Autodiff<Vkiln>>(&device);
//! let gradients = norm.forward(Tensor::<_, 2>::ones([3, 4], &device)).sum().backward();
//! assert!(norm.gamma.grad(&gradients).is_some());
//! ```

mod adamw;
mod attention;
mod autocast;
mod fused;
mod loss;
mod norm;
mod transformer;

pub use adamw::FusedAdamW;
pub use attention::{MhaInput, MhaOutput};
pub use autocast::autocast;
pub use fused::{Fused, InitFused};
pub use loss::{log_softmax, softmax};
pub use transformer::TransformerEncoderInput;
