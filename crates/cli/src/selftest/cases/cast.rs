//! Conversions between all types.

use vkiln::DType::{self, Bool, F16, F32, I32, U8};

use crate::selftest::array::Array;
use crate::selftest::case::Table;
use crate::selftest::element::{ALL, decode, edges, wrap};
use crate::selftest::expected::{Approx, Expected};
use crate::selftest::input::{Input, listed, random};

/// Where rounding and saturation change course: the limits of each type, and ties of `f16`.
const TURNS: [f64; 16] = [
    0.999,
    2.5,
    255.0,
    255.9,
    256.0,
    2049.0,
    2051.0,
    65_519.0,
    65_520.0,
    1e5,
    2_147_483_520.0,
    2_147_483_648.0,
    4_294_967_040.0,
    4_294_967_296.0,
    1.0 / (1 << 25) as f64,
    3.0 / (1 << 25) as f64,
];

/// Comparing rounds to the result's type as Rust's `as` does, which is what a cast promises.
fn reference(source: &Array, to: DType) -> Expected {
    let wraps = !source.dtype.is_float() && !to.is_float() && to != Bool;
    source.map(to, |x| match x {
        _ if wraps => Approx::exact(wrap(to, x as i64)),
        _ if x.is_nan() && !to.is_float() => Approx::exact((to == Bool).into()),
        _ => Approx::exact(x),
    })
}

fn add(table: &mut Table, (from, to): (DType, DType), detail: &str, input: Input) {
    let name = format!("{from}-to-{to}/{detail}");
    table.computes(name, [input], move |x| x[0].cast(to), move |x| reference(&x[0], to));
}

pub fn cases(table: &mut Table) {
    let every_f16: Vec<_> = (0..1 << 16).map(|bits| decode(F16, bits)).collect();
    for from in ALL {
        let values = [edges(from), TURNS.into(), TURNS.map(|turn| -turn).into()].concat();
        for to in ALL {
            add(table, (from, to), "edges", listed(from, &values));
            add(table, (from, to), "random", random(from, [1003]));
            if from.is_float() {
                add(table, (from, to), "large", random(from, [1003]).between(-7e4, 7e4));
                add(table, (from, to), "tiny", random(from, [1003]).between(-1e-4, 1e-4));
            }
            if matches!((from, to), (F16, F32) | (F32, F16)) {
                add(table, (from, to), "every-f16", listed(from, &every_f16));
            }
            if matches!((from, to), (F16, F32) | (F32, F16) | (U8, I32) | (F32, U8) | (F16, Bool)) {
                add(table, (from, to), "unaligned", listed(from, &values).unaligned());
            }
        }
    }
}
