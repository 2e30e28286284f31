//! Sums, means, extremes and their indices.

use vkiln::DType::{self, Bool, F16, F32, I32, U8, U32};
use vkiln::{Axes, Result, Tensor};

use crate::selftest::array::Array;
use crate::selftest::case::{Case, Table};
use crate::selftest::element::wrap;
use crate::selftest::expected::{Approx, DIVISION_ULPS, Expected};
use crate::selftest::input::{Input, listed, random};

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Sum,
    Mean,
    Max,
    Min,
    Argmax,
    Argmin,
}
use Reduction::*;

const REDUCTIONS: [(&str, Reduction, &[DType]); 6] = [
    ("sum", Sum, &[F32, F16, I32, U32, U8, Bool]),
    ("mean", Mean, &[F32, F16]),
    ("max", Max, &[F32, F16, I32, U32, Bool]),
    ("min", Min, &[F32, I32, U8]),
    ("argmax", Argmax, &[F32, F16, U8]),
    ("argmin", Argmin, &[F32, I32, U32]),
];

/// A name, a shape and the axes to reduce. Sizes are not specialised on, so these share pipelines.
type Shape = (&'static str, &'static [usize], &'static [isize]);

const ONE_PASS: [Shape; 10] = [
    ("rank-0", &[], &[]),
    ("1", &[1], &[0]),
    ("3", &[3], &[0]),
    ("5", &[5], &[-1]),
    ("no-axes", &[2, 3], &[]),
    ("no-outputs", &[0, 5], &[1]),
    ("rows", &[37, 301], &[1]),
    ("short-rows", &[1001, 3], &[1]),
    ("columns", &[50, 301], &[0]),
    ("middle", &[3, 20, 5], &[1]),
];

const SEVERAL_PASSES: [Shape; 4] = [
    ("100000-deep", &[100_000], &[0]),
    ("long-rows", &[3, 8193], &[1]),
    ("long-columns", &[700, 37], &[0]),
    ("long-middle", &[2, 2100, 3], &[1]),
];

/// These are copied first, which costs pipelines of its own, or need three passes.
const COSTLY: [Shape; 5] = [
    ("outer-axes", &[40, 3, 230], &[0, 2]),
    ("axes-out-of-order", &[4, 3, 5], &[-1, 0]),
    ("alternate-axes", &[2, 3, 4, 3, 2], &[1, 3]),
    ("leading-axes", &[30, 40, 7], &[0, 1]),
    ("three-passes", &[66_000, 17], &[0]),
];

impl Reduction {
    fn on_device(self, x: &Tensor, axes: Axes) -> Result<Tensor> {
        match self {
            Sum => x.sum(axes),
            Mean => x.mean(axes),
            Max => x.max(axes),
            Min => x.min(axes),
            Argmax => x.argmax(axes),
            Argmin => x.argmin(axes),
        }
    }

    fn of_line(self, dtype: DType, line: &[f64]) -> Approx {
        let first_extreme = |sign: f64| {
            let better =
                |best: usize, i: usize| if sign * line[i] > sign * line[best] { i } else { best };
            line.iter().position(|x| x.is_nan()).unwrap_or_else(|| (0..line.len()).fold(0, better))
        };
        match self {
            Sum if dtype.is_float() => Approx::sum(line.iter().copied()),
            Sum => Approx::exact(wrap(dtype, line.iter().map(|&x| x as i64).sum())),
            Mean => mean(line),
            Max => Approx::any_zero(line[first_extreme(1.0)]),
            Min => Approx::any_zero(line[first_extreme(-1.0)]),
            Argmax => Approx::exact(first_extreme(1.0) as f64),
            Argmin => Approx::exact(first_extreme(-1.0) as f64),
        }
    }

    fn on_host(self, x: &Array, axes: &[isize]) -> Expected {
        let is_reduced = |axis: &usize| axes.iter().any(|&named| x.axis(named) == *axis);
        let (reduced, kept): (Vec<_>, Vec<_>) = (0..x.shape.len()).partition(is_reduced);
        let lines = x.permute(&[&kept[..], &reduced].concat());
        let (shape, rest) = lines.shape.split_at(kept.len());
        let dtype = match (self, x.dtype) {
            (Argmax | Argmin, _) | (Sum, U8 | Bool) => I32,
            (_, dtype) => dtype,
        };
        let len: usize = rest.iter().product();
        let output = |i| self.of_line(dtype, &lines.items[i * len..][..len]);
        Array::new(dtype, shape, (0..shape.iter().product()).map(output))
    }

    fn add<'a>(
        self,
        table: &'a mut Table,
        name: String,
        input: Input,
        axes: &'static [isize],
    ) -> &'a mut Case {
        table.computes(
            name,
            [input],
            move |x| self.on_device(&x[0], axes.into()),
            move |x| self.on_host(&x[0], axes),
        )
    }
}

pub fn mean(line: &[f64]) -> Approx {
    let (sum, len) = (Approx::sum(line.iter().copied()), line.len() as f64);
    Approx::within(sum.value / len, DIVISION_ULPS).or_off_by(sum.slack / len)
}

pub fn cases(table: &mut Table) {
    for (name, reduction, dtypes) in REDUCTIONS {
        for &dtype in dtypes {
            let group = format!("{name}-{dtype}");
            shapes(table, &group, reduction, dtype);
            special_values(table, &group, reduction, dtype);
        }
    }
    table.computes(
        "axes/all",
        [random(F32, [4, 5, 6]).transposed()],
        |x| x[0].sum(..),
        |x| Sum.on_host(&x[0], &[0, 1, 2]),
    );
    table.computes(
        "axes/kept",
        [random(F32, [4, 5, 6])],
        |x| x[0].sum(Axes::keep([0, 1])),
        |x| Sum.on_host(&x[0], &[0, 1]).reshape(&[1, 1, 6]),
    );
    let matrix = |dtype| [random(dtype, [2, 0])];
    table.refuses("max-of-nothing", matrix(F32), |x| x[0].max(1), "hold no element");
    table.refuses("argmin-of-nothing", matrix(F32), |x| x[0].argmin(..), "hold no element");
    table.refuses("mean-of-integers", matrix(I32), |x| x[0].mean(0), "it takes floats");
    table.refuses("axis-twice", matrix(F32), |x| x[0].sum([1, -1]), "twice");
    table.refuses("axis", matrix(F32), |x| x[0].sum(2), "has no axis 2");
}

fn shapes(table: &mut Table, group: &str, reduction: Reduction, dtype: DType) {
    let name = |detail| format!("{group}/{detail}");
    let sums_floats = dtype.is_float() && matches!(reduction, Sum | Mean);
    let thorough = dtype == F32 && matches!(reduction, Sum | Argmax);
    for (detail, shape, axes) in ONE_PASS {
        reduction.add(table, name(detail), random(dtype, shape), axes);
    }
    let costly = if thorough { &COSTLY[..] } else { &[] };
    for &(detail, shape, axes) in SEVERAL_PASSES.iter().chain(costly) {
        let input = random(dtype, shape);
        let input = if sums_floats { input.whole(-9, 9) } else { input };
        let splits = thorough && matches!(detail, "long-rows" | "long-columns");
        reduction.add(table, name(detail), input, axes).also_split(splits);
    }
    let matrix = || random(dtype, [13, 35]);
    let views: [(_, _, &[isize]); 5] = [
        ("unaligned", matrix().unaligned(), &[1]),
        ("transposed", matrix().transposed(), &[1]),
        ("sliced", matrix().sliced(3), &[0]),
        ("strided", matrix().strided(), &[0, 1]),
        ("broadcast", random(dtype, [13, 1]).broadcast_to([13, 35]), &[1]),
    ];
    for (detail, input, axes) in views {
        reduction.add(table, name(detail), input, axes);
    }
}

fn special_values(table: &mut Table, group: &str, reduction: Reduction, dtype: DType) {
    const LONG: usize = 20_000;
    const INF: f64 = f64::INFINITY;
    let mut add = |detail: &str, input, axes| {
        reduction.add(table, format!("{group}/{detail}"), input, axes);
    };
    // The first of equals has to win within an invocation, a workgroup and a pass.
    let ties = random(dtype, [LONG]).whole(1, 1);
    add("ties", random(dtype, [9, 300]).whole(0, 3), &[1]);
    add("ties-in-columns", random(dtype, [300, 9]).whole(0, 3), &[0]);
    add(
        "ties-far-apart",
        [9001, 9002, 17_000].iter().fold(ties.clone(), |x, &i| x.with(i, 2.0).with(i + 5, 0.0)),
        &[0],
    );
    add("last-is-greatest", ties.clone().with(LONG - 1, 2.0), &[0]);
    if matches!(reduction, Sum | Mean) {
        add("of-nothing", random(dtype, [3, 0]), &[1]);
    }
    if !dtype.is_float() {
        return;
    }
    add("nan", listed(dtype, &[1.0, INF, f64::NAN, -INF, -f64::NAN]), &[0]);
    add("nan-far-in", ties.with(12_345, f64::NAN).with(LONG - 1, f64::NAN), &[0]);
    add("infinities", listed(dtype, &[1.0, -INF, INF, INF, -INF]), &[0]);
    add("all-minus-infinity", listed(dtype, &[-INF; 5]), &[0]);
    add("all-infinity", listed(dtype, &[INF; 5]), &[0]);
    add("all-negative", random(dtype, [77]).between(-9.0, -1.0), &[0]);
    add("zeros", listed(dtype, &[-0.0, 0.0, -0.0]), &[0]);
    if matches!(reduction, Sum | Mean) {
        add("65536-ones", random(dtype, [65_536]).whole(1, 1), &[0]);
        add("long-fractions", random(dtype, [LONG]).between(0.0, 1.0), &[0]);
    }
}
