//! Neural fields as Burn modules.
//!
//! ```
//! use burn::{backend::Autodiff, tensor::Tensor};
//! use burn_vkiln::{Vkiln, field::Field};
//! use vkiln::field::{Config, Module};
//!
//! let config = Config::from_json(r#"{"network": {"n_neurons": 16, "n_hidden_layers": 1}}"#)?;
//! let module = Module::network(&vkiln::context()?, 2, 3, config.network())?;
//! let field = Field::<Autodiff<Vkiln>>::new(module, 1337)?;
//! let colours = field.forward(Tensor::ones([5, 2], &field.params.device()));
//! assert_eq!(colours.dims(), [5, 3]);
//! assert!(field.params.grad(&colours.mean().backward()).is_some());
//! # Ok::<(), vkiln::Error>(())
//! ```

use burn_autodiff::Autodiff;
use burn_autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn_autodiff::grads::Gradients;
use burn_autodiff::ops::{Backward, Ops, OpsKind};
use burn_backend::tensor::FloatTensor;
use burn_backend::{Backend, DType, Element, TensorMetadata, TensorPrimitive};
// The derive macro expects this name.
use burn_core as burn;
use burn_core::module::Param;
use burn_tensor::Tensor;
use vkiln::DType::F32;
use vkiln::field::{ForwardContext, Module, Wanted};
use vkiln::{Expr, PadMode, Result};

use crate::{Vkiln, VkilnDevice, VkilnTensor};

/// In `f16`, the gradient by the outputs is scaled until its magnitudes add up to about this. Each
/// then stays clear of the smallest numbers, and their sums over the batch of the largest.
const SCALED_TOTAL: f64 = 128.0;

/// A [`vkiln::field::Module`] with its parameters.
///
/// It stays on its Module's device. To move it, load its record into one that was made elsewhere.
#[derive(burn::module::Module, Debug)]
pub struct Field<B: Backend> {
    /// In `f32`, and in tiny-cuda-nn's layout.
    pub params: Param<Tensor<B, 1>>,
    #[module(skip)]
    module: Module,
}

impl<B: FieldBackend> Field<B> {
    /// With the parameters that tiny-cuda-nn starts from for `seed`.
    pub fn new(module: Module, seed: u64) -> Result<Self> {
        let device = VkilnDevice::from_context(module.context());
        let params = Ok(module.initial_params(seed)?);
        let params = VkilnTensor::new(&device, DType::F32, [module.n_params()].into(), params);
        let params = Tensor::from_primitive(TensorPrimitive::Float(B::leaf(params)));
        Ok(Self { params: Param::from_tensor(params), module })
    }

    /// The Module that it runs.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// From `[rows, inputs]` to `[rows, outputs]`, without padding and in the input's type.
    ///
    /// Gradients reach the input and the parameters. They need no loss scale from you.
    pub fn forward(&self, input: Tensor<B, 2>) -> Tensor<B, 2> {
        let (input, params) = (input.into_primitive(), self.params.val().into_primitive());
        let outputs = B::run(&self.module, input.tensor(), params.tensor());
        Tensor::from_primitive(TensorPrimitive::Float(outputs))
    }
}

/// The backends on which a [`Field`] runs: [`Vkiln`], alone or in `Autodiff`.
pub trait FieldBackend: sealed::Runs {}

impl<B: sealed::Runs> FieldBackend for B {}

mod sealed {
    use super::*;

    pub trait Runs: Backend<Device = VkilnDevice> {
        fn leaf(tensor: VkilnTensor) -> FloatTensor<Self>;
        fn run(
            module: &Module,
            input: FloatTensor<Self>,
            params: FloatTensor<Self>,
        ) -> FloatTensor<Self>;
    }
}

fn arguments(
    module: &Module,
    input: &VkilnTensor,
    params: &VkilnTensor,
) -> Result<[vkiln::Tensor; 2]> {
    Ok([input.tensor()?.cast(F32)?, params.tensor()?.cast(module.param_precision())?])
}

fn unpadded(module: &Module, input: &VkilnTensor, outputs: Result<vkiln::Tensor>) -> VkilnTensor {
    let width = module.n_unpadded_output_dims();
    input.derive([input.size(0), width], |_| outputs?.slice(1, ..width))
}

impl<F: Element, I: Element> sealed::Runs for Vkiln<F, I> {
    fn leaf(tensor: VkilnTensor) -> VkilnTensor {
        tensor
    }

    fn run(module: &Module, input: VkilnTensor, params: VkilnTensor) -> VkilnTensor {
        let outputs =
            arguments(module, &input, &params).and_then(|[x, p]| module.inference(&x, &p));
        unpadded(module, &input, outputs)
    }
}

impl<F: Element, I: Element, C: CheckpointStrategy> sealed::Runs for Autodiff<Vkiln<F, I>, C> {
    fn leaf(tensor: VkilnTensor) -> FloatTensor<Self> {
        <Self as burn_backend::AutodiffBackend>::from_inner(tensor)
    }

    fn run(
        module: &Module,
        input: FloatTensor<Self>,
        params: FloatTensor<Self>,
    ) -> FloatTensor<Self> {
        let nodes = [input.node, params.node];
        let (input, params) = (input.primitive, params.primitive);
        match Backward::<Vkiln<F, I>, 2>::prepare::<C>(Step, nodes).compute_bound().stateful() {
            OpsKind::UnTracked(node) => node.finish(Vkiln::<F, I>::run(module, input, params)),
            OpsKind::Tracked(node) => {
                let both =
                    arguments(module, &input, &params).and_then(|[x, p]| module.forward(&x, &p));
                let outputs = unpadded(module, &input, both.clone().map(|both| both.0));
                let (module, pass) = (module.clone(), both.map(|both| both.1));
                node.finish(Saved { module, pass, arguments: [input, params] }, outputs)
            }
        }
    }
}

#[derive(Debug)]
struct Step;

#[derive(Clone, Debug)]
struct Saved {
    module: Module,
    pass: Result<ForwardContext>,
    arguments: [VkilnTensor; 2],
}

impl Saved {
    /// By the input and by the parameters, where wanted.
    fn gradients(&self, gradient: VkilnTensor, wanted: Wanted) -> Result<[Option<Expr>; 2]> {
        let (module, gradient) = (&self.module, gradient.tensor()?.cast(F32)?);
        let scale = match module.output_precision() {
            F32 => Expr::from(1.0),
            // A power of two, which changes no digit.
            _ => {
                let room = (SCALED_TOTAL / gradient.abs()?.sum(..)?.expr()).log2();
                Expr::from(2.0).pow(room.floor().clamp(-100.0, 100.0)).eval()?.expr()
            }
        };
        let padding = (module.n_output_dims() - module.n_unpadded_output_dims()) as isize;
        let scaled = (&scale * gradient).cast(module.output_precision()).eval()?;
        let scaled = scaled.pad([(0, 0), (0, padding)], PadMode::Constant(0.into()))?;
        let found = module.backward(self.pass.as_ref().map_err(Clone::clone)?, &scaled, wanted)?;
        Ok([found.input, found.params].map(|one| Some(one?.expr().cast(F32) / &scale)))
    }
}

impl<F: Element, I: Element> Backward<Vkiln<F, I>, 2> for Step {
    type State = Saved;

    fn backward(self, ops: Ops<Saved, 2>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let mut wanted = Wanted::empty();
        wanted.set(Wanted::INPUT, ops.parents[0].is_some());
        wanted.set(Wanted::PARAMS, ops.parents[1].is_some());
        let found = ops.state.gradients(gradients.consume::<Vkiln<F, I>>(&ops.node), wanted);
        for (index, (parent, argument)) in ops.parents.iter().zip(&ops.state.arguments).enumerate()
        {
            let Some(parent) = parent else { continue };
            let gradient = argument.derive(argument.shape(), |own| match &found.clone()?[index] {
                Some(gradient) => gradient.eval(),
                None => vkiln::Tensor::zeros(own.context(), own.shape(), F32),
            });
            gradients.register::<Vkiln<F, I>>(parent.id, gradient);
        }
    }
}
