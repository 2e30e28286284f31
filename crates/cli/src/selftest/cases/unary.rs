//! Element-wise functions of one tensor.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use vkiln::DType::{self, Bool, F16, F32, I32, U8, U32};
use vkiln::{Result, Tensor};

use crate::selftest::array::Array;
use crate::selftest::case::Table;
use crate::selftest::element::{edges, wrap};
use crate::selftest::expected::{Approx, DIVISION_ULPS, ULP, exp_ulps};
use crate::selftest::input::{listed, random};

type Operator = fn(&Tensor) -> Result<Tensor>;
type OnFloats = (&'static str, Operator, &'static [DType], fn(f64) -> Approx);
type OnIntegers = (&'static str, Operator, fn(i64) -> i64);

/// One division and a short series, doubled where the sum with the exponent's part cancels.
pub const LOG_ULPS: f64 = 2.0 * (DIVISION_ULPS + 1.5);
/// What Vulkan allows `inversesqrt`.
pub const RSQRT_ULPS: f64 = 2.0;
/// From `exp(-2x)` at 0.3, where the series takes over and its error is magnified most.
const TANH_ULPS: f64 = 1.6 * 4.2 + DIVISION_ULPS + 1.0;

const ON_FLOATS: [OnFloats; 12] = [
    ("neg", Tensor::neg, &[F32, F16], |x| Approx::exact(-x)),
    ("abs", Tensor::abs, &[F32], |x| Approx::exact(x.abs())),
    ("relu", Tensor::relu, &[F32, F16], |x| Approx::any_zero(if x < 0.0 { 0.0 } else { x })),
    ("exp", Tensor::exp, &[F32, F16], |x| Approx::within(x.exp(), exp_ulps(x))),
    ("log", Tensor::log, &[F32], |x| Approx::within(x.ln(), LOG_ULPS)),
    ("sqrt", Tensor::sqrt, &[F32], |x| Approx::within(x.sqrt(), RSQRT_ULPS + DIVISION_ULPS)),
    ("rsqrt", Tensor::rsqrt, &[F32], |x| Approx::within(x.sqrt().recip(), RSQRT_ULPS)),
    ("tanh", Tensor::tanh, &[F32, F16], |x| Approx::within(x.tanh(), TANH_ULPS)),
    ("sigmoid", Tensor::sigmoid, &[F32], |x| sigmoid(x, 0.0)),
    ("silu", Tensor::silu, &[F32], |x| gated(x, sigmoid(x, 0.0))),
    ("gelu", Tensor::gelu, &[F32, F16], |x| gated(x, normal_distribution(x))),
    ("gelu_tanh", Tensor::gelu_tanh, &[F32], |x| {
        gated(x, sigmoid((8.0 / PI).sqrt() * (x + 0.044715 * x.powi(3)), 3.0))
    }),
];

const ON_INTEGERS: [OnIntegers; 3] = [
    ("neg", Tensor::neg, |x| -x),
    ("abs", Tensor::abs, i64::abs),
    ("relu", Tensor::relu, |x| x.max(0)),
];

pub fn cases(table: &mut Table) {
    for (name, operator, dtypes, reference) in ON_FLOATS {
        for &dtype in dtypes {
            let inputs = [
                ("edges", listed(dtype, &edges(dtype))),
                ("small", random(dtype, [1001]).between(-0.01, 0.01)),
                ("middling", random(dtype, [4001])),
                ("near-one", random(dtype, [1001]).between(0.999, 1.001)),
                ("large", random(dtype, [4001]).between(-110.0, 110.0)),
            ];
            for (detail, input) in inputs {
                table.computes(
                    format!("{name}-{dtype}/{detail}"),
                    [input],
                    move |x| operator(&x[0]),
                    move |x| x[0].map(dtype, reference),
                );
            }
            if (name, dtype) == ("tanh", F32) {
                table.computes(
                    "tanh-f32/saturates",
                    [listed(F32, &[45.0, -45.0])],
                    |x| x[0].tanh(),
                    |_| Array::new(F32, &[2], [1.0, -1.0]).exactly(),
                );
            }
        }
    }
    for (name, operator, reference) in ON_INTEGERS {
        for dtype in [I32, U32, U8] {
            table.computes(
                format!("{name}-{dtype}/edges"),
                [random(dtype, [301]).starting_with(&edges(dtype))],
                move |x| operator(&x[0]),
                move |x| x[0].map(dtype, |x| Approx::exact(wrap(dtype, reference(x as i64)))),
            );
        }
    }
    table.refuses("exp-of-integers", [random(I32, [3])], |x| x[0].exp(), "it takes floats");
    table.refuses("neg-of-bool", [random(Bool, [3])], |x| x[0].neg(), "it takes numbers");
}

/// The sigmoid of an `x` that is itself off by `ulps`.
fn sigmoid(x: f64, ulps: f64) -> Approx {
    let value = 1.0 / (1.0 + (-x).exp());
    let power = exp_ulps(x) + ulps * x.abs().min(104.0);
    Approx::within(value, power * (1.0 - value) + DIVISION_ULPS + 0.5)
}

/// `x` times `gate`. Where the gate is shut the limit is 0, even for an infinite `x`.
fn gated(x: f64, gate: Approx) -> Approx {
    if gate.value == 0.0 {
        return Approx::any_zero(0.0);
    }
    Approx::within(x * gate.value, 0.5).or_off_by(x.abs() * gate.slack)
}

/// The device takes the tail from a formula that is good to 7.5e-8: a polynomial of five terms in
/// a quotient, times `exp(-x²/2)`.
fn normal_distribution(x: f64) -> Approx {
    let z = x.abs() / SQRT_2;
    let tail = erfc(z) / 2.0;
    let ulps = 5.0 * DIVISION_ULPS + 2.0 * exp_ulps(z * z);
    let slack = Approx::within(tail, ulps).slack
        + tail.min(7.5e-8)
        + (1.0 - tail) * ULP * f64::from(x > 0.0);
    Approx { value: if x < 0.0 { tail } else { 1.0 - tail }, slack }
}

/// For `z` from 0 up: by a series of positive terms, and from 2 on by a continued fraction.
fn erfc(z: f64) -> f64 {
    let scale = FRAC_2_SQRT_PI * (-z * z).exp();
    if z < 2.0 {
        let series = (1..40).rev().fold(1.0, |rest, n| 1.0 + rest * z * z / (f64::from(n) + 0.5));
        return 1.0 - scale * z * series;
    }
    scale / 2.0 / (1..60).rev().fold(z, |rest, n| z + f64::from(n) / 2.0 / rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn erfc_matches_known_values() {
        for (z, known) in [(0.0, 1.0), (1.0, 0.157_299_207_050_285), (3.0, 2.209_049_699_858_5e-5)]
        {
            assert!((super::erfc(z) / known - 1.0).abs() < 1e-12, "{z}");
        }
    }
}
