//! Functions of floats, and activations.

use super::step::{Step, row};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::Operator;
use crate::engine::value::Value;
use crate::tensor::DType;
use crate::{Expr, Result};

/// A row from a method of `Expr`, and the attributes with their defaults that are its arguments.
macro_rules! function {
    ($name:literal, $method:path $(, $attribute:literal = $default:expr)*) => {
        row($name, |call| {
            let y = $method(&call.expr(0)? $(, call.node.float($attribute)?.unwrap_or($default))*);
            one(Value::pending(y)?)
        })
    };
}

pub(super) const TABLE: &[Operator] = &[
    function!("Acos", Expr::acos),
    function!("Acosh", Expr::acosh),
    function!("Asin", Expr::asin),
    function!("Asinh", Expr::asinh),
    function!("Atan", Expr::atan),
    function!("Atanh", Expr::atanh),
    function!("Celu", Expr::celu, "alpha" = 1.0),
    function!("Cos", Expr::cos),
    function!("Cosh", Expr::cosh),
    function!("Elu", Expr::elu, "alpha" = 1.0),
    function!("Erf", Expr::erf),
    function!("Exp", Expr::exp),
    row("Gelu", gelu),
    function!("HardSigmoid", Expr::hard_sigmoid, "alpha" = 0.2, "beta" = 0.5),
    function!("HardSwish", Expr::hard_swish),
    function!("LeakyRelu", Expr::leaky_relu, "alpha" = 0.01),
    function!("Log", Expr::log),
    function!("Mish", Expr::mish),
    row("PRelu", prelu),
    function!("Relu", Expr::relu),
    function!("Selu", selu, "alpha" = 1.673_263_2, "gamma" = 1.050_701),
    row("Shrink", shrink),
    function!("Sigmoid", Expr::sigmoid),
    function!("Sign", Expr::sign),
    function!("Sin", Expr::sin),
    function!("Sinh", Expr::sinh),
    function!("Softplus", Expr::softplus),
    function!("Softsign", Expr::softsign),
    function!("Swish", swish, "alpha" = 1.0),
    function!("Tan", Expr::tan),
    function!("Tanh", Expr::tanh),
    function!("ThresholdedRelu", thresholded_relu, "alpha" = 1.0),
];

fn selu(x: &Expr, alpha: f32, gamma: f32) -> Expr {
    x.elu(alpha) * gamma
}

fn swish(x: &Expr, alpha: f32) -> Expr {
    if alpha == 1.0 { x.silu() } else { x * (x * alpha).sigmoid() }
}

fn thresholded_relu(x: &Expr, alpha: f32) -> Expr {
    x.gt(alpha).select(x, 0)
}

fn gelu(call: &Call) -> Result<Outputs> {
    one(Value::pending(match call.node.text("approximate")?.unwrap_or("none") {
        "none" => call.expr(0)?.gelu(),
        "tanh" => call.expr(0)?.gelu_tanh(),
        other => return Err(call.node.invalid(format!("there is no approximation {other:?}"))),
    })?)
}

fn prelu(call: &Call) -> Result<Outputs> {
    match call.dtype(0)?.is_float() {
        true => Step::new(|[x, slope]| x.leaky_relu(slope)).run(call),
        false => {
            let x = call.expr(0)?;
            one(Value::pending(x.lt(0).select(&x * call.expr(1)?, &x))?)
        }
    }
}

fn shrink(call: &Call) -> Result<Outputs> {
    let bias = call.node.float("bias")?.unwrap_or(0.0);
    let threshold = call.node.float("lambd")?.unwrap_or(0.5);
    let x = call.expr(0)?.cast(DType::F32);
    let y = x.lt(-threshold).select(&x + bias, x.gt(threshold).select(&x - bias, 0.0));
    one(Value::pending(y.cast(call.dtype(0)?))?)
}
