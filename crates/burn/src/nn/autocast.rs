//! Mixed precision.

use burn_backend::tensor::FloatTensor;
use burn_backend::{Backend, FloatDType, TensorMetadata};
use burn_core::module::{Module, ModuleMapper, ModuleVisitor, Param, ParamId};
use burn_tensor::Tensor;
use hashbrown::HashMap;

use crate::differentiable::{primitive, tensor};

/// A copy of `module` for one forward pass in `dtype`, whose gradients reach `module`'s own parameters in their type.
///
/// The two share their running states, such as a batch norm's statistics, which keep their type.
pub fn autocast<B: Backend, M: Module<B>>(module: &M, dtype: FloatDType) -> M {
    // Reading comes first: the copy of a parameter that was never read would draw values of its own.
    let mut masters = Masters::<B>(HashMap::new());
    module.visit(&mut masters);
    let copy = module.clone().map(&mut Cast(dtype));
    // A mapper cannot tell a running state from a parameter, but only the former changes in all copies.
    module.clone().map(&mut masters);
    copy
}

struct Cast(FloatDType);

impl<B: Backend> ModuleMapper<B> for Cast {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let (id, value, mapper) = param.consume();
        Param::from_mapped_value(id, value.cast(self.0), mapper)
    }
}

/// A module's tensors. As a mapper it puts back those whose type has changed.
struct Masters<B: Backend>(HashMap<ParamId, FloatTensor<B>>);

impl<B: Backend> ModuleVisitor<B> for Masters<B> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
        self.0.insert(param.id, primitive(param.val()));
    }
}

impl<B: Backend> ModuleMapper<B> for Masters<B> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let (id, value, mapper) = param.consume();
        let master = self.0.remove(&id).filter(|master| master.dtype() != value.dtype());
        Param::from_mapped_value(id, master.map_or(value, tensor), mapper)
    }
}
