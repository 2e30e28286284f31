//! Sums, products, extremes and their indices, and truth.

use vkiln::DType::{self, BF16, Bool, F16, F32, I8, I32, I64, U8, U32};
use vkiln::{Axes, Result, Tensor};

use crate::array::Array;
use crate::case::{Case, Table};
use crate::element::{edges, wrap};
use crate::expected::{Approx, DIVISION_ULPS, Expected, sum_ulps};
use crate::input::{Input, listed, random};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reduction {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
    Argmax,
    Argmin,
    ArgmaxLast,
    ArgminLast,
    Any,
    All,
}
use Reduction::*;

/// Reductions that differ in direction alone share their pipelines, and so a group.
const REDUCTIONS: [(&str, &[Reduction], &[DType]); 5] = [
    ("sum", &[Sum, Mean], &[F32, F16, BF16, I64, I32, I8, Bool]),
    ("prod", &[Prod], &[F32, I64, U8]),
    ("max", &[Max, Min], &[F32, F16, I64, I32, U32, I8]),
    ("argmax", &[Argmax, Argmin, ArgmaxLast, ArgminLast], &[F32, F16, I64, U8]),
    ("any", &[Any, All], &[F32, I64, Bool]),
];

/// A name, a shape and the axes to reduce. Sizes are not specialised on, so these share pipelines.
type Shape = (&'static str, &'static [usize], &'static [isize]);

const ONE_PASS: [Shape; 12] = [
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
    ("aligned-rows", &[70, 12], &[1]),
    ("aligned-middle", &[3, 9, 20], &[1]),
];

const SEVERAL_PASSES: [Shape; 4] = [
    ("100000-deep", &[100_000], &[0]),
    ("long-rows", &[3, 8193], &[1]),
    ("long-columns", &[700, 37], &[0]),
    ("long-middle", &[2, 2100, 3], &[1]),
];

/// These take a pass for each run of axes, or a copy if an index has to count across them.
const COSTLY: [Shape; 6] = [
    ("outer-axes", &[40, 3, 230], &[0, 2]),
    ("axes-out-of-order", &[4, 3, 5], &[-1, 0]),
    ("alternate-axes", &[2, 3, 4, 3, 2], &[1, 3]),
    ("leading-axes", &[30, 40, 7], &[0, 1]),
    ("tall", &[66_000, 17], &[0]),
    ("tall-aligned", &[3000, 136], &[0]),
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
            ArgmaxLast => x.argmax_last(axes),
            ArgminLast => x.argmin_last(axes),
            Prod => x.prod(axes),
            Any => x.any(axes),
            All => x.all(axes),
        }
    }

    fn of_line(self, dtype: DType, line: &[f64]) -> Approx {
        let first_extreme = |sign: f64| {
            let better =
                |best: usize, i: usize| if sign * line[i] > sign * line[best] { i } else { best };
            line.iter().position(|x| x.is_nan()).unwrap_or_else(|| (0..line.len()).fold(0, better))
        };
        let integers = line.iter().map(|&x| x as i64);
        match self {
            Sum if dtype.is_float() => Approx::sum(line.iter().copied()),
            Sum => Approx::exact(wrap(dtype, integers.fold(0, i64::wrapping_add))),
            Prod if dtype.is_float() => Approx::within(line.iter().product(), sum_ulps(line.len())),
            Prod => Approx::exact(wrap(dtype, integers.fold(1, i64::wrapping_mul))),
            Any => Approx::exact(line.iter().any(|&x| x != 0.0).into()),
            All => Approx::exact(line.iter().all(|&x| x != 0.0).into()),
            ArgmaxLast | ArgminLast => {
                let reversed: Vec<_> = line.iter().rev().copied().collect();
                let first = if self == ArgmaxLast { Argmax } else { Argmin };
                Approx::exact((line.len() - 1) as f64 - first.of_line(dtype, &reversed).value)
            }
            Mean => mean(line),
            Max => Approx::any_zero(line[first_extreme(1.0)]),
            Min => Approx::any_zero(line[first_extreme(-1.0)]),
            Argmax => Approx::exact(first_extreme(1.0) as f64),
            Argmin => Approx::exact(first_extreme(-1.0) as f64),
        }
    }

    fn on_host(self, x: &Array, axes: &[isize]) -> Expected {
        let dtype = match (self, x.dtype) {
            (Argmax | Argmin | ArgmaxLast | ArgminLast, _) | (Sum | Prod, I8 | U8 | Bool) => I32,
            (Any | All, _) => Bool,
            (_, dtype) => dtype,
        };
        reduce(x, axes, dtype, |line| self.of_line(dtype, line))
    }

    /// Values whose product neither overflows nor, by wrapping, becomes zero.
    fn input(self, dtype: DType, shape: &[usize]) -> Input {
        let input = random(dtype, shape);
        match self {
            Prod if dtype.is_float() => input.between(0.99, 1.01),
            Prod if shape.iter().product::<usize>() > 0 => input.whole(3, 3).with(0, 255.0),
            Any | All => input.whole(0, 1),
            _ => input,
        }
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

/// `of_line` of the elements that `axes` span, in row-major order.
pub fn reduce<T: Copy>(
    x: &Array,
    axes: &[isize],
    dtype: DType,
    of_line: impl Fn(&[f64]) -> T,
) -> Array<T> {
    let is_reduced = |axis: &usize| axes.iter().any(|&named| x.axis(named) == *axis);
    let (reduced, kept): (Vec<_>, Vec<_>) = (0..x.shape.len()).partition(is_reduced);
    let lines = x.permute(&[&kept[..], &reduced].concat());
    let (shape, rest) = lines.shape.split_at(kept.len());
    let len: usize = rest.iter().product();
    Array::new(
        dtype,
        shape,
        (0..shape.iter().product()).map(|i| of_line(&lines.items[i * len..][..len])),
    )
}

pub fn mean(line: &[f64]) -> Approx {
    let (sum, len) = (Approx::sum(line.iter().copied()), line.len() as f64);
    Approx::within(sum.value / len, DIVISION_ULPS).or_off_by(sum.slack / len)
}

pub fn cases(table: &mut Table) {
    for (group, reductions, dtypes) in REDUCTIONS {
        for &dtype in dtypes {
            for &reduction in reductions.iter().filter(|&&r| r != Mean || dtype.is_float()) {
                let prefix = format!("{group}-{dtype}/{reduction:?}").to_lowercase();
                shapes(table, &prefix, reduction, dtype);
                special_values(table, &prefix, reduction, dtype);
            }
        }
    }
    for (detail, shape, axes) in SEVERAL_PASSES.into_iter().chain([COSTLY[5]]) {
        let input = random(F32, shape).whole(-9, 9);
        Sum.add(table, format!("each-kernel/{detail}"), input, axes).on_each_kernel();
    }
    for dtype in [F16, BF16] {
        let large = [COSTLY[0], COSTLY[5]];
        for (detail, shape, axes) in ONE_PASS.into_iter().chain(SEVERAL_PASSES).chain(large) {
            table.computes(
                format!("sum_f32-{dtype}/{detail}"),
                [random(dtype, shape).between(0.0, 60_000.0)],
                move |x| x[0].sum_f32(axes),
                move |x| reduce(&x[0], axes, F32, |line| Sum.of_line(F32, line)),
            );
        }
    }
    let block = || random(F32, [3, 4, 5, 6]).whole(-9, 9);
    let views: [(_, _, &[isize]); 5] = [
        ("channels-last-pooled", block().stored_as(&[0, 2, 3, 1]), &[2, 3]),
        ("channels-last-by-channel", block().stored_as(&[0, 2, 3, 1]), &[0, 2, 3]),
        ("results-out-of-order", block().stored_as(&[3, 1, 0, 2]), &[1]),
        ("three-runs-stay", block().sliced(1), &[1]),
        ("broadcast-twice", random(F32, [4, 1, 6]).broadcast_to([3, 4, 5, 6]), &[0, 3]),
    ];
    for (detail, input, axes) in views {
        Sum.add(table, format!("axes/sum-{detail}"), input.clone(), axes);
        Argmax.add(table, format!("axes/argmax-{detail}"), input, axes);
    }
    Sum.add(table, "axes/rank-8".into(), random(F32, [2; 8]), &[0, 2, 4, 6]);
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
    table.mark_slow(&["each-kernel/tall", "sum-bf16", "any-i64", "max-u32", "max-f16", "prod-u8"]);
    table.mark_slow(&["sum_f32-bf16"]);
    let matrix = |dtype| [random(dtype, [2, 0])];
    table.refuses("max-of-nothing", matrix(F32), |x| x[0].max(1), "hold no element");
    table.refuses("argmin-of-nothing", matrix(F32), |x| x[0].argmin(..), "hold no element");
    table.refuses("mean-of-integers", matrix(I32), |x| x[0].mean(0), "it takes floats");
    table.refuses("sum_f32-of-integers", matrix(I32), |x| x[0].sum_f32(0), "it takes floats");
    table.refuses("axis-twice", matrix(F32), |x| x[0].sum([1, -1]), "twice");
    table.refuses("axis", matrix(F32), |x| x[0].sum(2), "has no axis 2");
}

fn shapes(table: &mut Table, prefix: &str, reduction: Reduction, dtype: DType) {
    let name = |detail| format!("{prefix}-{detail}");
    let random = |dtype, shape: &[usize]| reduction.input(dtype, shape);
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
    let matrix = || random(dtype, &[13, 35]);
    let views: [(_, _, &[isize]); 5] = [
        ("unaligned", matrix().unaligned(), &[1]),
        ("transposed", matrix().transposed(), &[1]),
        ("sliced", matrix().sliced(3), &[0]),
        ("strided", matrix().strided(), &[0, 1]),
        ("broadcast", random(dtype, &[13, 1]).broadcast_to([13, 35]), &[1]),
    ];
    for (detail, input, axes) in views {
        reduction.add(table, name(detail), input, axes);
    }
}

fn special_values(table: &mut Table, prefix: &str, reduction: Reduction, dtype: DType) {
    const LONG: usize = 20_000;
    const INF: f64 = f64::INFINITY;
    let mut add = |detail: &str, input, axes| {
        reduction.add(table, format!("{prefix}-{detail}"), input, axes);
    };
    // The first of equals has to win within an invocation, a workgroup and a pass.
    let ties = random(dtype, [LONG]).whole(1, 1);
    if reduction != Prod {
        add("ties", random(dtype, [9, 300]).whole(0, 3), &[1]);
        add("ties-in-columns", random(dtype, [300, 9]).whole(0, 3), &[0]);
    }
    add("one-among-zeros", random(dtype, [LONG]).whole(0, 0).with(LONG - 2, 1.0), &[0]);
    if !matches!(reduction, Sum | Mean | Prod) {
        add("edges", listed(dtype, &edges(dtype)), &[0]);
    }
    add(
        "ties-far-apart",
        [9001, 9002, 17_000].iter().fold(ties.clone(), |x, &i| x.with(i, 2.0).with(i + 5, 0.0)),
        &[0],
    );
    add("last-is-greatest", ties.clone().with(LONG - 1, 2.0), &[0]);
    if matches!(reduction, Sum | Mean | Prod | Any | All) {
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
    add("all-negative", random(dtype, [37]).between(-9.0, -1.0), &[0]);
    add("zeros", listed(dtype, &[-0.0, 0.0, -0.0]), &[0]);
    if matches!(reduction, Sum | Mean) {
        add("65536-ones", random(dtype, [65_536]).whole(1, 1), &[0]);
        add("long-fractions", random(dtype, [LONG]).between(0.0, 1.0), &[0]);
    }
}
