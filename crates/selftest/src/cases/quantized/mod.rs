//! Quantised weights: their values, and matmuls by them.

mod affine;
pub mod gguf;

use gguf::Matrix;
use vkiln::DType::{self, BF16, F16, F32, I64};
use vkiln::GgufType::{self, Q4_0, Q4_K, Q6_K, Q8_0};
use vkiln::{Activation, Epilogue, PackedWeights};

use crate::array::Array;
use crate::case::{Case, Table, Tensors};
use crate::expected::{Approx, Expected, ULP};
use crate::input::{Input, listed, random};

/// `[M, K]` times `[K, N]`, with what the kernels may round.
fn product(x: &Array, weights: &Array) -> Expected {
    let (m, k, n) = (x.shape[0], x.shape[1], weights.shape[1]);
    let rounding = match x.dtype {
        // From three rows on, matrix units may take them.
        F16 if m > 2 => 0.5f64.powi(11),
        BF16 if m > 8 => 0.5f64.powi(8),
        _ => 4.0 * ULP,
    };
    // The GEMV holds 15 bits of a block's largest element, less a little.
    let fixed_point = if x.dtype != F32 && m <= 8 { 1.02 * 0.5f64.powi(15) } else { 0.0 };
    let blocks = |row: &[f64]| {
        Vec::from_iter(row.chunks(32).map(|block| block.iter().fold(0f64, |a, b| a.max(b.abs()))))
    };
    let largest = Vec::from_iter(x.rows().map(blocks));
    Array::from_fn(x.dtype, &[m, n], |at| {
        let pair = |i: usize| (x.items[at[0] * k + i], weights.items[i * n + at[1]]);
        let lost = |i| {
            pair(i).1.abs() * (rounding * pair(i).0.abs() + fixed_point * largest[at[0]][i / 32])
        };
        Approx::sum((0..k).map(|i| pair(i).0 * pair(i).1)).or_off_by((0..k).map(lost).sum())
    })
}

fn add<'a>(table: &'a mut Table, name: String, x: Input, matrix: Matrix) -> &'a mut Case {
    let multiply =
        move |x: &Tensors| x[0].matmul_weights(&matrix.pack(x.context)?, Epilogue::new());
    table.computes(name, [x], multiply, move |x| product(&x[0], &matrix.weights()))
}

fn formats(table: &mut Table) {
    for &kind in GgufType::ALL {
        let (k, name) =
            (if kind.block_len() == 256 { 768 } else { 160 }, kind.to_string().to_lowercase());
        let matrix = Matrix::new(kind, if kind.block_len() == 1 { 157 } else { k }, 21);
        let (unpack, k) =
            (move |x: &Tensors| matrix.pack(x.context)?.to_tensor()?.cast(F32), matrix.shape[0]);
        table.computes(format!("{name}/values"), [], unpack, move |_| {
            matrix.weights().map(F32, Approx::any_zero)
        });
        for (dtype, m) in [(F16, 1), (F32, 3), (F32, 9)] {
            add(table, format!("{name}/{dtype}-{m}"), random(dtype, [m, k]), matrix);
        }
        add(table, format!("{name}/f16-37"), random(F16, [37, k]), matrix)
            .on_matrix_units("quantized_fragments or quantized_coopmat")
            .slow_in_software(![Q4_K, GgufType::F16].contains(&kind));
    }
}

fn shapes(table: &mut Table) {
    let matrix = Matrix::new(Q4_0, 96, 13);
    let x = |m| random(F16, [m, 96]);
    let inputs = [
        ("eight-rows", x(8)),
        ("no-rows", x(0)),
        ("transposed", x(5).transposed()),
        ("nan-in-padding", x(7).sliced(8)),
        ("nan-in-one-row", x(6).with(100, f64::NAN)),
        ("largest", x(5).between(-65_504.0, 65_504.0)),
        ("subnormal", x(5).between(-1e-6, 1e-6)),
        ("zeros", x(5).whole(0, 0)),
    ];
    for (name, x) in inputs {
        add(table, format!("gemv/{name}"), x, matrix);
    }
    add(table, "gemv-bf16/huge".into(), random(BF16, [1, 96]).between(-1e30, 1e30), matrix);
    add(
        table,
        "gemv-each-kernel/chunks".into(),
        random(F16, [2, 8448]),
        Matrix::new(Q6_K, 8448, 37),
    )
    .on_each_kernel();
    // A workgroup takes several passes along N.
    add(table, "gemv-passes/f16".into(), random(F16, [1, 64]), Matrix::new(Q4_0, 64, 40_001));
    for (m, k, n) in [(3, 4128, 36), (16, 640, 21), (100, 2080, 200), (70, 157, 21)] {
        let matrix = Matrix::new(if k % 32 == 0 { Q8_0 } else { GgufType::F16 }, k, n);
        add(table, format!("fragments/{m}x{k}x{n}"), random(F16, [m, k]), matrix)
            .on_each_kernel()
            .slow_in_software(true);
    }
    add(table, "long-k/f32".into(), random(F32, [1, 33_024]), Matrix::new(Q8_0, 33_024, 3));
    for dtype in [F32, F16, BF16] {
        add(
            table,
            format!("gemm-each-kernel/{dtype}"),
            random(dtype, [150, 512]),
            Matrix::new(Q4_K, 512, 136),
        )
        .on_each_kernel()
        .slow_in_software(true);
    }
    for m in [2, 20] {
        let layer = move |x: &Tensors| {
            let end = Epilogue::new().bias(&x[1]).residual(&x[2]).activation(Activation::Relu);
            x[0].matmul_weights(&matrix.pack(x.context)?, end)
        };
        let reference = move |x: &[Array]| {
            let addends = x[1].zip(&x[2], F32, |bias, residual| bias + residual);
            let end = |sum: Approx, addend: f64| Approx {
                value: (sum.value + addend).max(0.0),
                slack: sum.slack + 8.0 * ULP,
            };
            product(&x[0], &matrix.weights()).zip(&addends, F32, end)
        };
        let inputs = [random(F32, [m, 96]), random(F32, [13]), random(F32, [m, 13])];
        table.computes(format!("epilogue/{m}"), inputs, layer, reference);
    }
}

fn look_ups(table: &mut Table) {
    let matrix = Matrix::new(Q4_K, 256, 9);
    let look_up =
        move |dtype: DType| move |x: &Tensors| matrix.pack(x.context)?.columns(&x[0], dtype);
    let reference = move |x: &[Array]| {
        let weights = matrix.weights();
        let item = |at: &[usize]| {
            weights.items[at[2] * 9 + x[0].items[x[0].position(&at[..2])].rem_euclid(9.0) as usize]
        };
        Array::from_fn(F16, &[x[0].shape[0], x[0].shape[1], 256], |at| Approx::any_zero(item(at)))
    };
    table.computes("columns/any", [random(I64, [2, 3]).whole(-9, 8)], look_up(F16), reference);
    table.computes("columns/none", [random(I64, [2, 0])], look_up(F16), reference);
    table
        .computes(
            "columns/out-of-range",
            [random(I64, [1, 2]).whole(9, 9)],
            look_up(F16),
            reference,
        )
        .faults();
    table.refuses("columns-type", [listed(I64, &[0.0])], look_up(I64), "columns are floats");
}

pub fn cases(table: &mut Table) {
    formats(table);
    shapes(table);
    look_ups(table);
    affine::cases(table);
    let bytes = |len, shape| {
        move |x: &Tensors| PackedWeights::from_gguf(x.context, Q4_0, &vec![0; len], shape)
    };
    table.refuses("bytes", [], bytes(35, [32, 2]), "35 bytes are not 2 rows of 32 weights in Q4_0");
    table.refuses("part-of-a-block", [], bytes(18, [40, 1]), "whose blocks hold 32");
    let multiply = |x: &Tensors| {
        x[0].matmul_weights(&Matrix::new(Q4_0, 32, 2).pack(x.context)?, Epilogue::new())
    };
    table.refuses("inner-sizes", [random(F16, [1, 64])], multiply, "inner sizes differ");
    table.refuses("integers", [random(I64, [1, 32])], multiply, "it takes floats");
}
