//! Softmax and layer norm.

use vkiln::DType::{self, F16, F32, I32};

use super::reduce::mean;
use super::unary::RSQRT_ULPS;
use crate::selftest::array::Array;
use crate::selftest::case::{Case, Table};
use crate::selftest::expected::{Approx, DIVISION_ULPS, Expected, ULP, exp_ulps, sum_ulps};
use crate::selftest::input::{Input, random};

const EPSILON: f32 = 1e-5;
const INF: f64 = f64::INFINITY;

const SHAPES: [(&str, &[usize]); 10] = [
    ("no-rows", &[0, 5]),
    ("width-0", &[3, 0]),
    ("width-1", &[3, 1]),
    ("width-3", &[3]),
    ("width-5", &[301, 5]),
    ("width-64", &[2, 19, 64]),
    ("width-301", &[37, 301]),
    ("width-1024", &[5, 1024]),
    ("width-4096", &[3, 4096]),
    ("width-100000", &[100_000]),
];

/// One invocation walks at most 4,096 elements of a row, and wider rows are composed from
/// reductions. Workgroups have 256 invocations, or 128 under the least limits.
const WIDE: [(&str, DType, usize); 4] = [
    ("widest-for-128", F16, 128 * 4096),
    ("widest-for-256", F32, 256 * 4096),
    ("too-wide-f32", F32, 256 * 4096 + 1),
    ("too-wide-f16", F16, 256 * 4096 + 1),
];

/// A row whose last element weighs so much that no result is right without it.
fn wide_row(dtype: DType, width: usize, last: f64) -> Input {
    random(dtype, [1, width]).repeating(1009).with(width - 1, last)
}

/// Inputs of every plain shape and kind of view.
fn layouts(dtype: DType) -> impl Iterator<Item = (&'static str, Input, usize)> {
    let matrix = || random(dtype, [9, 36]);
    let views = [
        ("unaligned", matrix().unaligned(), 36),
        ("transposed", matrix().transposed(), 36),
        ("sliced", matrix().sliced(1), 36),
        ("broadcast", random(dtype, [1, 36]).broadcast_to([3, 36]).unaligned(), 36),
    ];
    let plain = SHAPES.map(|(name, shape)| (name, random(dtype, shape), shape[shape.len() - 1]));
    plain.into_iter().chain(views)
}

fn softmax(x: &Array, axis: isize) -> Expected {
    let (axis, last) = (x.axis(axis), x.shape.len() - 1);
    let (lines, mut items) = (x.transpose(axis, last), Vec::with_capacity(x.items.len()));
    for row in lines.rows() {
        // From a finite peak, so that a row of nothing but -∞ gives zeros, as documented.
        let peak = row.iter().copied().fold(f64::MIN, f64::max);
        // The subtraction rounds too, and that error is magnified by the distance from the peak.
        let power = |&x: &f64| ((x - peak).exp(), 1.25 * exp_ulps(x - peak));
        let powers: Vec<_> = row.iter().map(power).collect();
        let (sum, ulps) = powers.iter().fold((0.0, 0.0), |s, p| (s.0 + p.0, s.1 + p.0 * p.1));
        let sum = if sum == 0.0 { 1.0 } else { sum };
        let shared = ulps / sum + sum_ulps(row.len()) + DIVISION_ULPS + 0.5;
        items
            .extend(powers.iter().map(|&(power, ulps)| Approx::within(power / sum, ulps + shared)));
    }
    Array { dtype: x.dtype, shape: lines.shape, items }.transpose(axis, last)
}

fn add_softmax<'a>(table: &'a mut Table, name: String, input: Input, axis: isize) -> &'a mut Case {
    table.computes(name, [input], move |x| x[0].softmax(axis), move |x| softmax(&x[0], axis))
}

pub fn softmax_cases(table: &mut Table) {
    for (name, dtype, width) in WIDE {
        add_softmax(table, format!("{name}/random"), wide_row(dtype, width, 14.0), -1);
        if name == "too-wide-f32" {
            let closed = random(dtype, [width]).between(-1e39, -1e39).repeating(1);
            add_softmax(table, format!("{name}/closed"), closed, -1);
        }
    }
    for dtype in [F32, F16] {
        let name = |detail| format!("{dtype}/{detail}");
        for (detail, input, _) in layouts(dtype) {
            add_softmax(table, name(detail), input, -1).also_split(detail == "width-301");
        }
        add_softmax(table, name("first-axis"), random(dtype, [35, 6]), 0);
        add_softmax(table, name("middle-axis"), random(dtype, [3, 7, 5]), 1);
        let rows = |width| random(dtype, [3, width]);
        let values = [
            ("spread", rows(300).between(-60.0, 60.0)),
            ("large", rows(300).between(10_000.0, 10_020.0)),
            ("very-negative", rows(300).between(-60_000.0, -59_900.0)),
            ("first-tile-closed", rows(3000).starting_with(&[-INF; 2999])),
            ("closed-row", rows(300).starting_with(&[-INF; 300])),
            ("closed-row-of-one", rows(1).with(1, -INF)),
            ("nan-stays-in-its-row", rows(5).with(7, f64::NAN)),
            ("infinity-stays-in-its-row", rows(5).with(7, INF)),
        ];
        for (detail, input) in values {
            add_softmax(table, name(detail), input, -1);
        }
    }
    table.refuses("integers", [random(I32, [3])], |x| x[0].softmax(0), "it takes floats");
    table.refuses("rank-0", [random(F32, [])], |x| x[0].softmax(-1), "has no axis -1");
}

fn layer_norm(x: &Array, weight: Option<&Array>, bias: Option<&Array>) -> Expected {
    let mut items = Vec::with_capacity(x.items.len());
    for row in x.rows() {
        let mean = mean(row);
        let squares: f64 = row.iter().map(|x| (x - mean.value) * (x - mean.value)).sum();
        let variance = squares / row.len() as f64 + f64::from(EPSILON);
        // A mean that is off adds its error's square to the variance, and a root halves an error.
        let variance_ulps =
            sum_ulps(row.len()) + DIVISION_ULPS + 2.0 + mean.slack.powi(2) / variance / ULP;
        let (scale, ulps) = (variance.sqrt().recip(), variance_ulps / 2.0 + RSQRT_ULPS + 1.5);
        items.extend(row.iter().enumerate().map(|(i, x)| {
            let factor = scale * weight.map_or(1.0, |weight| weight.items[i]);
            let scaled = (x - mean.value) * factor;
            let value = scaled + bias.map_or(0.0, |bias| bias.items[i]);
            let rounding = (ulps * scaled.abs() + 0.5 * value.abs()) * ULP;
            Approx { value, slack: rounding + mean.slack * factor.abs() }
        }));
    }
    Array { dtype: x.dtype, shape: x.shape.clone(), items }
}

/// The inputs are the rows, a weight and a bias. The flags say which of the last two are passed.
fn add_layer_norm<'a>(
    table: &'a mut Table,
    name: String,
    inputs: [Input; 3],
    [weight, bias]: [bool; 2],
) -> &'a mut Case {
    table.computes(
        name,
        inputs,
        move |x| x[0].layer_norm(weight.then_some(&x[1]), bias.then_some(&x[2]), EPSILON),
        move |x| layer_norm(&x[0], weight.then_some(&x[1]), bias.then_some(&x[2])),
    )
}

pub fn layer_norm_cases(table: &mut Table) {
    for (name, dtype, width) in WIDE {
        let affine = name == "too-wide-f16" || name == "widest-for-256";
        let factor = || random(dtype, [if affine { width } else { 0 }]).repeating(1013);
        let inputs = [wide_row(dtype, width, 2000.0), factor(), factor()];
        add_layer_norm(table, format!("{name}/random"), inputs, [affine; 2]);
    }
    for dtype in [F32, F16] {
        let name = |detail| format!("{dtype}/{detail}");
        let with_factors = |input, width| [input, random(dtype, [width]), random(dtype, [width])];
        for (detail, input, width) in layouts(dtype) {
            add_layer_norm(table, name(detail), with_factors(input, width), [true; 2])
                .also_split(detail == "width-301");
        }
        let rows = || random(dtype, [3, 256]);
        let values = [
            ("plain", rows(), [false, false]),
            ("weight-only", rows(), [true, false]),
            ("bias-only", rows(), [false, true]),
            ("large-offset", rows().between(999.0, 1001.0), [false, false]),
            ("squares-past-f16", rows().between(-60_000.0, 60_000.0), [false, false]),
            ("variance-below-epsilon", rows().between(-1e-3, 1e-3), [false, false]),
            ("constant", rows().whole(3, 3), [true, true]),
            ("nan-stays-in-its-row", rows().with(300, f64::NAN), [true, true]),
        ];
        for (detail, input, factors) in values {
            add_layer_norm(table, name(detail), with_factors(input, 256), factors);
        }
        let views = [rows(), random(dtype, [256]).strided(), random(dtype, [256]).unaligned()];
        add_layer_norm(table, name("factors-are-views"), views, [true; 2]);
    }
    let refusals = [
        ("weight-shape", random(F32, [2]), "must be [3]"),
        ("weight-type", random(F16, [3]), "types differ"),
    ];
    for (name, weight, message) in refusals {
        let inputs = [random(F32, [2, 3]), weight];
        table.refuses(name, inputs, |x| x[0].layer_norm(Some(&x[1]), None, EPSILON), message);
    }
    let integers = [random(I32, [3])];
    table.refuses("integers", integers, |x| x[0].layer_norm(None, None, EPSILON), "takes floats");
}
