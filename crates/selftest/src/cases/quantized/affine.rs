//! Weights from affine blocks, and from quantising.

use vkiln::DType::{self, BF16, F16, F32, I8, U8};
use vkiln::{AffineBlocks, Epilogue, PackedWeights, Quantization, Tensor};

use super::product;
use crate::array::Array;
use crate::case::{Table, Tensors};
use crate::expected::{Approx, Expected};
use crate::input::{Input, random};

const N: usize = 11;

#[derive(Clone, Copy)]
struct Blocks {
    how: Quantization,
    k: usize,
    levels: DType,
    scales: DType,
    zero_points: Option<DType>,
}

impl Blocks {
    /// `x`, the levels, the scales and any zero points.
    fn inputs(self, x: Input) -> Vec<Input> {
        let shape = [N, self.k.div_ceil(self.how.block_len())];
        let levels = random(self.levels, [N, (self.k * self.how.bits()).div_ceil(8)]);
        let zero_points = self.zero_points.map(|dtype| random(dtype, shape).between(0.0, 15.0));
        [x, levels, random(self.scales, shape).between(-0.05, 0.05).transposed()]
            .into_iter()
            .chain(zero_points)
            .collect()
    }

    fn pack(self, x: &Tensors) -> vkiln::Result<PackedWeights> {
        let blocks = AffineBlocks {
            levels: x[1].clone(),
            scales: x[2].clone(),
            zero_points: x.get(3).cloned(),
        };
        PackedWeights::from_affine(&blocks, self.how, self.k)
    }

    fn weights(self, x: &[Array]) -> Array {
        let (bits, signed) = (self.how.bits(), self.levels == I8);
        Array::from_fn(F32, &[self.k, N], |at| {
            let byte = x[1].items[x[1].position(&[at[1], at[0] * bits / 8])] as i32;
            let code = byte >> (at[0] * bits % 8) & ((1 << bits) - 1);
            let level = if signed && code >> (bits - 1) == 1 { code - (1 << bits) } else { code };
            let of_block =
                |all: &Array| all.items[all.position(&[at[1], at[0] / self.how.block_len()])];
            let middle = if signed { 0.0 } else { f64::from(1 << (bits - 1)) };
            of_block(&x[2]) * (f64::from(level) - x.get(3).map_or(middle, of_block))
        })
    }
}

/// Each weight is within half a step of its own, or a whole one where the last level is missing.
fn quantized(matrix: &Array, how: Quantization, symmetric: bool) -> Expected {
    let (k, levels) = (matrix.shape[0], f64::from(1 << how.bits()));
    Array::from_fn(F32, &matrix.shape, |at| {
        let first = at[0] / how.block_len() * how.block_len();
        let block = (first..k.min(first + how.block_len()))
            .map(|row| matrix.items[matrix.position(&[row, at[1]])]);
        let (low, high) = block.fold((0f64, 0f64), |(low, high), x| (low.min(x), high.max(x)));
        let (value, longer) = (matrix.items[matrix.position(at)], high.max(-low));
        let step = if symmetric { 2.0 * longer / levels } else { (high - low) / (levels - 1.0) };
        let clips = symmetric && value.abs() > longer - step && value.abs() < longer;
        // The scale is rounded, which moves the outermost levels.
        let rounding = if matrix.dtype == F16 {
            longer / 1024.0 + levels * 0.5f64.powi(24)
        } else {
            longer * 1e-6
        };
        Approx {
            value,
            slack: if clips { step } else { step / 2.0 } + rounding + f64::MIN_POSITIVE,
        }
    })
}

pub fn cases(table: &mut Table) {
    let of = |bits, block_len, k, levels, scales, zero_points| Blocks {
        how: Quantization::new(bits, block_len),
        k,
        levels,
        scales,
        zero_points,
    };
    let kinds = [
        ("u4-32", of(4, 32, 96, U8, F16, None)),
        ("u4-16-zero-points", of(4, 16, 75, U8, F32, Some(U8))),
        ("u4-96-float-zero-points", of(4, 96, 200, U8, BF16, Some(F32))),
        ("i4-16", of(4, 16, 48, I8, F16, None)),
        ("u8-128-zero-points", of(8, 128, 260, U8, F16, Some(U8))),
        ("i8-by-column", of(8, 1000, 37, I8, F32, None)),
    ];
    for (name, blocks) in kinds {
        let (k, group) = (blocks.k, format!("affine-{name}"));
        let again = move |x: &Tensors| {
            let unpacked = blocks.pack(x)?.to_affine(blocks.how, blocks.levels)?;
            PackedWeights::from_affine(&unpacked, blocks.how, k)?.to_tensor()
        };
        let near = move |x: &[Array]| {
            blocks.weights(x).map(F32, |w| Approx::within(w, 2.0).or_off_by(1e-7))
        };
        table.computes(format!("{group}/round-trip"), blocks.inputs(random(F32, [1])), again, near);
        for (m, dtype) in [(2, F16), (1, F32), (19, F32)] {
            let multiply =
                move |x: &Tensors| x[0].matmul_weights(&blocks.pack(x)?, Epilogue::new());
            let inputs = blocks.inputs(random(dtype, [m, k]).unaligned());
            table
                .computes(format!("{group}/{dtype}-{m}"), inputs, multiply, move |x| {
                    product(&x[0], &blocks.weights(x))
                })
                .also_split(name == "u4-32");
        }
    }
    for (dtype, blocks) in [(F32, kinds[1].1), (F16, kinds[4].1)] {
        let multiply =
            move |x: &Tensors| x[0].matmul_weights(&blocks.pack(x)?.t()?, Epilogue::new());
        let reference = move |x: &[Array]| product(&x[0], &blocks.weights(x).transpose(0, 1));
        table.computes(
            format!("affine-transposed/{dtype}"),
            blocks.inputs(random(dtype, [9, N])),
            multiply,
            reference,
        );
    }

    for (dtype, bits, block_len, symmetric) in
        [(F16, 4, 32, true), (F32, 4, 16, false), (F16, 8, 32, true), (BF16, 8, 99, false)]
    {
        let how = Quantization::new(bits, block_len).symmetric(symmetric);
        let matrix = || random(dtype, [75, 6]);
        for (name, matrix) in [
            ("any", matrix()),
            ("tiny", matrix().between(0.0, 1e-5)),
            ("zeros", matrix().whole(0, 0)),
        ] {
            let operator = move |x: &Tensors| PackedWeights::quantize(&x[0], how)?.to_tensor();
            table.computes(
                format!("quantize-{dtype}-{bits}/{name}"),
                [matrix],
                operator,
                move |x| quantized(&x[0], how, symmetric),
            );
        }
    }

    let refusals = [
        ("bits", of(3, 32, 96, U8, F16, None), "levels have 4 or 8 bits"),
        ("block", of(4, 24, 96, U8, F16, None), "blocks of 24 are no multiple of 16"),
        ("levels", of(4, 32, 96, F16, F16, None), "is not a matrix of bytes"),
    ];
    for (name, blocks, message) in refusals {
        table.refuses(name, blocks.inputs(random(F32, [1])), move |x| blocks.pack(x), message);
    }
    let other = |x: &Tensors| {
        PackedWeights::quantize(&Tensor::zeros(x.context, [0, 3], F32)?, Quantization::new(4, 32))
    };
    table.refuses("empty", [], other, "quantised weights cannot be [0, 3]");
}
