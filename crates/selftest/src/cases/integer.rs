//! Matmuls and convolutions of 8-bit integers.

use vkiln::DType::{self, F32, I8, I32, U8};
use vkiln::{Activation, Epilogue, IntegerOptions};

use super::conv::problem::{Method, conv};
use super::matmul;
use super::window::{Order, windows};
use crate::array::Array;
use crate::case::{Table, Tensors};
use crate::expected::{Approx, Expected};
use crate::input::{listed, random};

fn centred(levels: &Array, zero: &Array) -> Array {
    levels.zip(zero, I32, |level, zero| level - zero)
}

fn exact(sums: &Expected) -> Expected {
    sums.map(I32, |sum| Approx::exact(sum.value + 0.0))
}

/// The inputs are the operands, and then their zero points.
fn with_zeros<'a>(x: &'a Tensors) -> IntegerOptions<'a> {
    IntegerOptions::new().zero_points(&x[2], &x[3])
}

fn sums(x: &[Array]) -> Expected {
    exact(&matmul::reference(&centred(&x[0], &x[2]), &centred(&x[1], &x[3])))
}

fn matmuls(table: &mut Table) {
    let one = |dtype| random(dtype, []);
    let cases = [
        (
            "wide-loads",
            [random(U8, [37, 272]), random(I8, [272, 35]).transposed(), one(U8), one(I8)],
        ),
        (
            "words",
            [random(I8, [2, 5, 20]), random(U8, [20, 9]), random(I8, [2, 5, 1]), random(U8, [9])],
        ),
        (
            "bytes",
            [
                random(U8, [3, 1, 4, 7]).unaligned(),
                random(U8, [2, 7, 5]),
                one(U8),
                random(U8, [2, 1, 5]),
            ],
        ),
        (
            "teams-of-one-row",
            [
                random(I8, [2, 2, 1040]),
                random(U8, [2, 1040, 7]),
                random(I8, [2, 2, 1]),
                random(U8, [2, 1, 7]),
            ],
        ),
        ("vectors", [random(I8, [7]), random(I8, [7]), one(I8), one(I8)]),
        ("no-terms", [random(U8, [3, 0]), random(I8, [0, 5]), one(U8), one(I8)]),
        ("no-rows", [random(U8, [0, 4]), random(I8, [4, 5]), one(U8), one(I8)]),
        (
            "past-f32",
            [
                random(U8, [2, 1001]).whole(254, 255),
                random(U8, [1001, 3]).whole(254, 255),
                one(U8).whole(0, 0),
                one(U8).whole(0, 0),
            ],
        ),
        (
            "large-tiles",
            [
                random(U8, [1100, 16]).repeating(48),
                random(I8, [16, 1030]).transposed(),
                one(U8),
                one(I8),
            ],
        ),
    ];
    for (name, inputs) in cases {
        table
            .computes(
                format!("matmul/{name}"),
                inputs,
                |x: &Tensors| x[0].matmul_int8(&x[1], with_zeros(x)),
                sums,
            )
            .slow_in_software(name == "large-tiles");
    }
}

fn results(table: &mut Table) {
    // Powers of two, so that the products are exact and ties occur.
    let layer = |end| {
        [
            random(U8, [9, 32]).whole(0, 9),
            random(I8, [32, 3]).whole(-4, 4),
            random(U8, []).whole(4, 4),
            listed(I8, &[0.0]),
            listed(F32, &[0.5, 0.25, 8.0]),
            end,
        ]
    };
    let scaled = |x: &[Array]| sums(x).zip(&x[4], F32, |sum, scale| sum.value * scale);
    let floats = |x: &Tensors| {
        let end = Epilogue::new().bias(&x[5]).activation(Activation::Relu);
        x[0].matmul_int8(
            &x[1],
            with_zeros(x).dequantize(&x[4], end).input_scale(&x[4].slice(0, ..1)?),
        )
    };
    table.computes("result/floats", layer(random(F32, [3])), floats, move |x| {
        scaled(x).zip(&x[5], F32, |sum, bias| Approx::within((0.5 * sum + bias).max(0.0), 1.0))
    });
    for (dtype, lowest) in [(U8, 0.0), (I8, -128.0)] {
        let levels = |x: &Tensors| x[0].matmul_int8(&x[1], with_zeros(x).requantize(&x[4], &x[5]));
        table.computes(
            format!("result/{dtype}"),
            layer(listed(dtype, &[77.0])),
            levels,
            move |x| {
                scaled(x).map(dtype, |sum| {
                    Approx::exact((sum.round_ties_even() + 77.0).clamp(lowest, lowest + 255.0))
                })
            },
        );
    }
    let biased = |x: &Tensors| x[0].matmul_int8(&x[1], with_zeros(x).bias(&x[5]));
    table.computes("result/bias", layer(random(I32, [3]).whole(-9999, 9999)), biased, |x| {
        sums(x).zip(&x[5], I32, |sum, bias| Approx::exact(sum.value + bias))
    });
}

fn convolutions(table: &mut Table) {
    let cases = [
        (
            "stem",
            [3, 10],
            1,
            windows(&[9, 8], &[3, 3]).stride(&[2, 1]).padding(&[1, 1]),
            Order::First,
        ),
        (
            "wide-loads",
            [32, 34],
            1,
            windows(&[5, 6], &[3, 2]).uneven(&[2, 0], &[0, 1]),
            Order::Last,
        ),
        ("long-groups", [140_000, 2], 2, windows(&[1], &[1]), Order::First),
        ("groups", [8, 18], 2, windows(&[11], &[3]).dilation(&[2]).padding(&[2]), Order::Last),
        (
            "depthwise",
            [5, 10],
            5,
            windows(&[3, 4, 4], &[2, 3, 3]).padding(&[0, 1, 1]),
            Order::First,
        ),
    ];
    for (name, channels, groups, windows, order) in cases {
        let each_filter = [&[channels[1], 1][..], &vec![1; windows.image.len()]].concat();
        let problem = conv(2, channels, groups, windows);
        let operand = |dtype: DType, index: usize| {
            problem.inputs(Method::Forward, dtype, [order; 2]).swap_remove(index)
        };
        let inputs = [operand(U8, 0), operand(I8, 1), random(U8, []), random(I8, each_filter)];
        let [options, _] = problem.options();
        table.computes(
            format!("conv/{name}"),
            inputs,
            move |x: &Tensors| x[0].conv_int8(&x[1], &options, with_zeros(x)),
            move |x| {
                exact(
                    &problem.reference(
                        Method::Forward,
                        &[centred(&x[0], &x[2]), centred(&x[1], &x[3])],
                    ),
                )
            },
        );
    }
}

pub fn cases(table: &mut Table) {
    matmuls(table);
    results(table);
    convolutions(table);
    let multiply =
        |x: &Tensors| x[0].matmul_int8(&x[1], IntegerOptions::new().zero_points(x.get(2), None));
    let bytes = |shape: [usize; 2]| random(U8, shape);
    table.refuses("floats", [random(F32, [2, 2]), bytes([2, 2])], multiply, "has to be u8 or i8");
    table.refuses("inner-sizes", [bytes([2, 3]), bytes([2, 2])], multiply, "inner sizes differ");
    table.refuses(
        "zero-point-type",
        [bytes([2, 2]), bytes([2, 2]), random(I8, [])],
        multiply,
        "has to be 1 or 2 of u8",
    );
    let long = |shape: [usize; 2]| bytes([1, 1]).broadcast_to(shape);
    table.refuses(
        "long-sums",
        [long([1, 300_000]), long([300_000, 1])],
        multiply,
        "past the limit",
    );
}
