//! Mixed precision.

use burn_backend::{Backend, FloatDType};
use burn_core::module::{Module, ModuleMapper, Param};
use burn_tensor::Tensor;

/// A copy of `module` for one forward pass in `dtype`, whose gradients reach `module`'s own parameters in their type.
///
/// Vectors that need no gradient, such as a batch norm's running statistics, keep their type.
pub fn autocast<B: Backend, M: Module<B>>(module: &M, dtype: FloatDType) -> M {
    module.clone().map(&mut Cast(dtype))
}

struct Cast(FloatDType);

impl<B: Backend> ModuleMapper<B> for Cast {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let (id, tensor, mapper) = param.consume();
        let is_cast = D > 1 || tensor.is_require_grad();
        Param::from_mapped_value(id, if is_cast { tensor.cast(self.0) } else { tensor }, mapper)
    }
}
