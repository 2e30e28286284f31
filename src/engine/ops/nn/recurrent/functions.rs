//! The activations that a recurrent layer names.

use crate::engine::model::Node;
use crate::{Expr, Result};

/// An activation of a value, an alpha and a beta.
type Apply = fn(Expr, f32, f32) -> Expr;

#[derive(Clone, Copy)]
pub(super) struct Function {
    pub apply: Apply,
    pub alpha: f32,
    pub beta: f32,
}

/// The activations of all directions. Only those that have an alpha or a beta take one.
pub(super) fn functions(
    node: &Node,
    defaults: &[&str],
    directions: usize,
) -> Result<Vec<Function>> {
    let needed = defaults.len() * directions;
    let names = match node.texts("activations")?.unwrap_or_default() {
        [] => defaults.repeat(directions),
        names if names.len() >= needed => names[..needed].iter().map(String::as_str).collect(),
        _ => return Err(node.invalid(format!("it needs {needed} activations"))),
    };
    let mut alphas = node.floats("activation_alpha")?.unwrap_or_default().iter();
    let mut betas = node.floats("activation_beta")?.unwrap_or_default().iter();
    let function = |name: &str| {
        let (apply, defaults): (Apply, &[f32]) = match &*name.to_ascii_lowercase() {
            "relu" => (|x, _, _| x.relu(), &[]),
            "tanh" => (|x, _, _| x.tanh(), &[]),
            "sigmoid" => (|x, _, _| x.sigmoid(), &[]),
            "softsign" => (|x, _, _| x.softsign(), &[]),
            "softplus" => (|x, _, _| x.softplus(), &[]),
            "leakyrelu" => (|x, alpha, _| x.leaky_relu(alpha), &[0.01]),
            "thresholdedrelu" => (|x, alpha, _| x.where_else(x.gt(alpha), 0.0), &[1.0]),
            "elu" => (|x, alpha, _| x.elu(alpha), &[1.0]),
            "affine" => (|x, alpha, beta| x * alpha + beta, &[1.0, 0.0]),
            "scaledtanh" => (|x, alpha, beta| (x * beta).tanh() * alpha, &[1.0, 1.0]),
            "hardsigmoid" => (|x, alpha, beta| x.hard_sigmoid(alpha, beta), &[0.2, 0.5]),
            _ => return Err(node.invalid(format!("there is no activation {name:?}"))),
        };
        let alpha = defaults.first().map_or(0.0, |default| *alphas.next().unwrap_or(default));
        let beta = defaults.get(1).map_or(0.0, |default| *betas.next().unwrap_or(default));
        Ok(Function { apply, alpha, beta })
    };
    names.into_iter().map(function).collect()
}
