//! Matrix products.

use std::collections::HashMap;

use vkiln::DType::{self, F16, F32, I32};

use crate::selftest::array::{Array, broadcast_shape};
use crate::selftest::case::{Case, Table};
use crate::selftest::expected::{Approx, Expected};
use crate::selftest::input::{Input, random};

/// As in BLAS: whether the left and the right side are stored transposed.
const TRANSPOSES: [(&str, [bool; 2]); 4] =
    [("nn", [false, false]), ("nt", [false, true]), ("tn", [true, false]), ("tt", [true, true])];

/// Sizes `[m, k, n]` in whole vectors of 8: whole tiles, ragged ones, and less than one.
const ALIGNED: [[usize; 3]; 4] = [[64, 128, 64], [72, 136, 88], [8, 8, 8], [136, 24, 16]];
const ODD: [[usize; 3]; 4] = [[67, 131, 71], [3, 5, 7], [130, 17, 9], [2, 2, 2]];

/// Sizes `[m, n]` that make 96 tiles in a batch of 24, which is the least for a tile to be chosen,
/// and too few of the next larger one. Each side has two tiles, and the second is ragged.
///
/// Last comes the one layout that a software device runs unasked, as large tiles compile slowly.
const TILES: [(&str, [usize; 2], DType, Option<&str>); 4] = [
    // Fragments of 16.
    ("128x128", [216, 216], F16, None),
    // Fragments of 16, the largest tile of fragments of 8, and the portable kernel's large one.
    ("128x64", [216, 112], F16, Some("nt")),
    ("128x64", [216, 112], F32, Some("nn-odd")),
    // Fragments of 8. The smallest tile of each kernel serves all the other cases.
    ("64x32", [112, 56], F16, Some("tn")),
];

/// The distinct lines of `[batch.., lines, depth]`, and for each line which of those it is.
///
/// Large cases repeat a few lines, so that the host has to make few products.
fn distinct_lines(side: &Array) -> (Vec<&[f64]>, Array<usize>) {
    let (shape, depth) = (&side.shape[..side.shape.len() - 1], side.shape[side.shape.len() - 1]);
    let (mut lines, mut seen) = (Vec::new(), HashMap::new());
    let number = |index: usize| {
        let line = &side.items[index * depth..][..depth];
        *seen.entry(line.iter().map(|x| x.to_bits()).collect::<Vec<_>>()).or_insert_with(|| {
            lines.push(line);
            lines.len() - 1
        })
    };
    let numbers = Array::new(side.dtype, shape, (0..shape.iter().product()).map(number));
    (lines, numbers)
}

fn reference(a: &Array, b: &Array) -> Expected {
    let (a_rank, b_rank) = (a.shape.len(), b.shape.len());
    let b = if b_rank > 1 { &b.transpose(b_rank - 2, b_rank - 1) } else { b };
    let ((rows, row_numbers), (columns, column_numbers)) = (distinct_lines(a), distinct_lines(b));
    let dot = |row: &[f64], column: &[f64]| Approx::sum((0..row.len()).map(|i| row[i] * column[i]));
    let products: Vec<Vec<_>> =
        rows.iter().map(|row| columns.iter().map(|column| dot(row, column)).collect()).collect();

    // A side of one axis has no batch, and gives the result no axis.
    let (a_batch, m) = row_numbers.shape.split_at(a_rank.saturating_sub(2));
    let (b_batch, n) = column_numbers.shape.split_at(b_rank.saturating_sub(2));
    let batch = broadcast_shape(&[a_batch, b_batch]);
    let spread = |numbers: &Array<usize>, side: &[usize]| {
        let size = side.iter().product();
        numbers.broadcast(&[&batch[..], side].concat()).reshape(&[batch.iter().product(), size])
    };
    let mut items = Vec::new();
    for (rows, columns) in spread(&row_numbers, m).rows().zip(spread(&column_numbers, n).rows()) {
        for products in rows.iter().map(|&row| &products[row][..]) {
            items.extend(columns.iter().map(|&column| products[column]));
        }
    }
    Array { dtype: a.dtype, shape: [&batch[..], m, n].concat(), items }
}

fn add_any<'a>(table: &'a mut Table, name: String, inputs: [Input; 2]) -> &'a mut Case {
    table.computes(name, inputs, |x| x[0].matmul(&x[1]), |x| reference(&x[0], &x[1]))
}

/// A product that is large enough for matrix units to be worth using.
fn add<'a>(table: &'a mut Table, dtype: DType, name: &str, inputs: [Input; 2]) -> &'a mut Case {
    let case = add_any(table, format!("{dtype}-{name}"), inputs);
    if dtype == F16 { case.on_matrix_units("matmul_coopmat") } else { case }
}

fn sides(dtype: DType, [m, k, n]: [usize; 3]) -> [Input; 2] {
    [random(dtype, [m, k]), random(dtype, [k, n])]
}

fn stored([a, b]: [Input; 2], transposes: [bool; 2]) -> [Input; 2] {
    let store = |side: Input, transposed| if transposed { side.transposed() } else { side };
    [store(a, transposes[0]), store(b, transposes[1])]
}

pub fn cases(table: &mut Table) {
    tiles(table);
    for dtype in [F32, F16] {
        depths(table, dtype);
        layouts(table, dtype);
        batches(table, dtype);
        small_shapes(table, dtype);
    }
    let of = |a: &[usize], b: &[usize]| [random(F32, a), random(F32, b)];
    let refusals = [
        ("inner-sizes", of(&[2, 3], &[4, 5]), "inner sizes differ: [2, 3] × [4, 5]"),
        ("batches", of(&[2, 1, 1], &[3, 1, 1]), "batches do not broadcast"),
        ("rank-0", of(&[], &[1]), "each side needs an axis"),
        ("types", [random(F32, [2]), random(F16, [2])], "types differ"),
        ("integers", sides(I32, [2, 2, 2]), "it takes floats"),
    ];
    for (name, inputs, message) in refusals {
        table.refuses(name, inputs, |x| x[0].matmul(&x[1]), message);
    }
}

fn tiles(table: &mut Table) {
    // Each way to load a tile: along and across the depth, by vectors and by elements.
    let layouts = [("nt", [false, true], 0), ("tn", [true, false], 0), ("nn-odd", [false; 2], 1)];
    for (tile, [m, n], dtype, in_software) in TILES {
        for (layout, transposes, odd) in layouts {
            // Several steps of the depth, and a part of one.
            let k = 72 + odd;
            let a = random(dtype, [4, 1, m + odd, k]).repeating(61);
            let b = random(dtype, [6, k, n + odd]).repeating(67);
            let name = format!("tile-{tile}-{layout}/batch");
            add(table, dtype, &name, stored([a, b], transposes))
                .slow_in_software(in_software != Some(layout));
        }
    }
}

/// Small whole numbers, whose sums are exact, so that one lost term of 100,000 shows.
fn depths(table: &mut Table, dtype: DType) {
    for k in [16_384, 16_392, 100_000] {
        let inputs = sides(dtype, [2, k, 3]).map(|side| side.whole(-2, 2).repeating(10_007));
        add(table, dtype, &format!("deep/{k}"), stored(inputs, [false, true]))
            .also_split(dtype == F32 && k == 16_392);
    }
    let inputs = [random(dtype, [2, 2, 16_392]), random(dtype, [2, 16_392, 2]).transposed()];
    add(table, dtype, "deep/batch", inputs.map(|side| side.whole(-2, 2)));
}

fn layouts(table: &mut Table, dtype: DType) {
    for (layout, transposes) in TRANSPOSES {
        let of = |sizes| stored(sides(dtype, sizes), transposes);
        for (kind, sizes, margin) in [("aligned", ALIGNED, 8), ("odd", ODD, 2)] {
            let group = format!("{layout}-{kind}");
            for sizes @ [m, k, n] in sizes {
                add(table, dtype, &format!("{group}/{m}x{k}x{n}"), of(sizes))
                    .also_split(group == "nt-aligned" && k > 128);
            }
            if group == "nt-aligned" {
                // Aligned along the depth alone, so that whole and ragged fragments are stored.
                add(table, dtype, "nt-aligned/odd-rows", of([67, 24, 40]));
                add(table, dtype, "nt-aligned/odd-columns", of([40, 24, 67]));
            }
            let padded = of(sizes[1]).map(|side| side.sliced(margin));
            add(table, dtype, &format!("{group}/nan-in-padding"), padded);
            // Each has to reach its own row or column, and no other.
            let [a, b] = of(sizes[1]);
            let special = [a.with(1, f64::NAN), b.with(2, f64::INFINITY)];
            add(table, dtype, &format!("{group}/nan-and-infinity"), special);
        }
        let shifted = of(ALIGNED[3]).map(Input::unaligned);
        add(table, dtype, &format!("{layout}-odd/offset-1"), shifted);
    }
    let [a, b] = stored(sides(dtype, ALIGNED[3]), [false, true]);
    let one_aligned = if dtype == F16 { [a, b.unaligned()] } else { [a.unaligned(), b] };
    add(table, dtype, "nt-one-aligned/offset-1", one_aligned);
}

fn batches(table: &mut Table, dtype: DType) {
    let side = |batch: &[usize], matrix: [usize; 2]| random(dtype, [batch, &matrix].concat());
    let (a, b) = (|batch: &[usize]| side(batch, [9, 11]), |batch: &[usize]| side(batch, [11, 13]));
    let inputs = [
        ("both", [a(&[3]), b(&[3])]),
        ("left-only", [a(&[2, 3]), b(&[])]),
        ("left-only-transposed", [a(&[3]).stored_as(&[1, 0, 2]), b(&[])]),
        ("right-only", [a(&[]), b(&[2, 3])]),
        ("right-of-size-1", [a(&[3]), b(&[1, 1])]),
        ("crossed", [a(&[2, 1]), b(&[3])]),
        ("broadcast-view", [a(&[1]).broadcast_to([3, 9, 11]), b(&[])]),
        ("permuted", [a(&[2, 3]).stored_as(&[0, 2, 1, 3]), b(&[2, 3]).stored_as(&[1, 2, 0, 3])]),
        ("three-axes", [a(&[2, 1, 4]), b(&[3, 1])]),
        ("three-axes-permuted", [a(&[2, 3, 2]).stored_as(&[2, 1, 0, 3, 4]), b(&[2, 3, 2])]),
        ("batch-innermost", [a(&[3]).stored_as(&[1, 2, 0]), b(&[3])]),
        ("strided", [a(&[]).strided(), b(&[]).strided()]),
        ("repeated-row", [side(&[], [1, 11]).broadcast_to([9, 11]), b(&[])]),
        ("repeated-depth", [side(&[], [9, 1]).broadcast_to([9, 11]), b(&[])]),
    ];
    for (name, inputs) in inputs {
        add(table, dtype, &format!("batch/{name}"), inputs)
            .also_split(dtype == F16 && name == "crossed");
    }
}

/// Shapes that need no matrix units, or no kernel at all.
fn small_shapes(table: &mut Table, dtype: DType) {
    let shapes: [(&str, &[usize], &[usize]); 12] = [
        ("dot", &[37], &[37]),
        ("matrix-vector", &[70, 37], &[37]),
        ("vector-matrix", &[37], &[37, 70]),
        ("batch-vector", &[2, 3, 5, 7], &[7]),
        ("vector-batch", &[7], &[3, 7, 5]),
        ("outer", &[5, 1], &[1, 7]),
        ("1x1x1", &[1, 1], &[1, 1]),
        ("depth-0", &[2, 0], &[0, 3]),
        ("dot-of-nothing", &[0], &[0]),
        ("no-rows", &[0, 3], &[3, 2]),
        ("no-columns", &[2, 3], &[3, 0]),
        ("no-batch", &[0, 2, 3], &[3, 2]),
    ];
    for (name, a, b) in shapes {
        add_any(table, format!("{dtype}-small/{name}"), [random(dtype, a), random(dtype, b)]);
    }
}
