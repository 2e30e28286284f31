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

use burn_backend::{Backend, DType};
// The derive macro expects this name.
use burn_core as burn;
use burn_core::module::Param;
use burn_tensor::Tensor;
use vkiln::DType::F32;
use vkiln::field::{ForwardContext, Module, Wanted};
use vkiln::{Expr, PadMode, Result};

use crate::differentiable::{leaf, primitive, tensor};
use crate::{VkilnBackend, VkilnDevice, VkilnTensor};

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

impl<B: VkilnBackend> Field<B> {
    /// With the parameters that tiny-cuda-nn starts from for `seed`.
    pub fn new(module: Module, seed: u64) -> Result<Self> {
        let device = VkilnDevice::from_context(module.context());
        let params = Ok(module.initial_params(seed)?);
        let params = VkilnTensor::new(&device, DType::F32, [module.n_params()].into(), params);
        Ok(Self { params: Param::from_tensor(leaf(params)), module })
    }

    /// The Module that it runs.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// From `[rows, inputs]` to `[rows, outputs]`, without padding and in the input's type.
    ///
    /// Gradients reach the input and the parameters. They need no loss scale from you.
    pub fn forward(&self, input: Tensor<B, 2>) -> Tensor<B, 2> {
        let module = self.module.clone();
        tensor(B::run(
            [primitive(input), primitive(self.params.val())],
            |[input, params], is_tracked| {
                let both = forward(&module, &input, &params, is_tracked);
                let width = module.n_unpadded_output_dims();
                let outputs =
                    input.derive([input.size(0), width], |_| both.clone()?.0.slice(1, ..width));
                let pass = both.map(|both| both.1);
                (outputs, move |gradient: &vkiln::Tensor, wanted| {
                    match pass.as_ref().map_err(Clone::clone)? {
                        Some(pass) => gradients(&module, pass, gradient, wanted),
                        None => Ok([None, None]),
                    }
                })
            },
        ))
    }
}

fn forward(
    module: &Module,
    input: &VkilnTensor,
    params: &VkilnTensor,
    is_tracked: bool,
) -> Result<(vkiln::Tensor, Option<ForwardContext>)> {
    let (input, params) =
        (input.tensor()?.cast(F32)?, params.tensor()?.cast(module.param_precision())?);
    match is_tracked {
        true => module.forward(&input, &params).map(|(outputs, pass)| (outputs, Some(pass))),
        false => module.inference(&input, &params).map(|outputs| (outputs, None)),
    }
}

/// By the input and by the parameters, where wanted.
fn gradients(
    module: &Module,
    pass: &ForwardContext,
    gradient: &vkiln::Tensor,
    [by_input, by_params]: [bool; 2],
) -> Result<[Option<vkiln::Tensor>; 2]> {
    let (gradient, mut wanted) = (gradient.cast(F32)?, Wanted::empty());
    wanted.set(Wanted::INPUT, by_input);
    wanted.set(Wanted::PARAMS, by_params);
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
    let found = module.backward(pass, &scaled, wanted)?;
    let unscaled = |one: Option<vkiln::Tensor>| {
        one.map(|one| (one.expr().cast(F32) / &scale).eval()).transpose()
    };
    Ok([unscaled(found.input)?, unscaled(found.params)?])
}
