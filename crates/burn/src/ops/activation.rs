//! Activations and their gradients.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use burn_backend::ops::ActivationOps;
use vkiln::Expr;

use super::prelude::*;

/// `gradient` through a function whose `slope` takes about `steps`.
fn through(x: Value, gradient: Value, steps: u32, slope: fn(&Expr) -> Expr) -> Value {
    let (dtype, gradient) = (x.dtype(), gradient.cast_like(&x));
    Value::fuse([x, gradient], dtype, steps + 1, move |[x, gradient]| slope(x) * gradient)
}

/// The normal distribution function, and `x` times its density.
fn gelu_slope(x: &Expr) -> Expr {
    let scaled = x * FRAC_1_SQRT_2;
    let density = (-(&scaled * &scaled)).exp() * FRAC_2_SQRT_PI;
    (scaled.erf() + scaled * density + 1.0) * 0.5
}

impl<F: Element, I: Element> ActivationOps<Self> for Vkiln<F, I> {
    methods! {
        relu(x) = x.map(Expr::relu);
        relu_backward(y, gradient) = y.zip(gradient, |y, gradient| y.le(0).select(0, gradient));
        leaky_relu(x, slope: Scalar) = x.with(slope, |x, slope| x.leaky_relu(slope));
        prelu(x, slopes) = x.zip(slopes, |x, slopes| x.leaky_relu(slopes));
        gelu(x) = x.map(Expr::gelu);
        gelu_backward(x, gradient) = through(x, gradient, 10, gelu_slope);
        sigmoid(x) = x.map(Expr::sigmoid);
        sigmoid_backward(y, gradient) = through(y, gradient, 2, |y| y * (1.0 - y));
        hard_sigmoid(x, slope: Scalar, offset: Scalar) =
            x.map(move |x| x.hard_sigmoid(number(slope), number(offset)));
        log_sigmoid(x) = x.map(Expr::log_sigmoid);
        log_sigmoid_backward(x, gradient) = through(x, gradient, 2, |x| (-x).sigmoid());
        softmax(x, dim: usize) = x.along(dim, Tensor::softmax);
        log_softmax(x, dim: usize) = x.along(dim, Tensor::log_softmax);
    }
}
