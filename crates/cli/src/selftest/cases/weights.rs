//! Products with packed weights.

use vkiln::Activation::{Gelu, Relu};
use vkiln::DType::{BF16, F16, F32, I32};
use vkiln::{Epilogue, PackedWeights, Tensor};

use super::epilogue::{add_layer, layer};
use super::matmul;
use crate::selftest::case::{Case, Table, Tensors};
use crate::selftest::input::{Input, random};

fn packed(x: &Tensor, weights: &Tensor, end: Epilogue) -> vkiln::Result<Tensor> {
    x.matmul_weights(&PackedWeights::new(weights)?, end)
}

fn product(x: &Tensors) -> vkiln::Result<Tensor> {
    packed(&x[0], &x[1], Epilogue::new())
}

fn add<'a>(table: &'a mut Table, name: &str, inputs: [Input; 2]) -> &'a mut Case {
    table.computes(name, inputs, product, |x| matmul::reference(&x[0], &x[1]))
}

pub fn cases(table: &mut Table) {
    let side = |shape: &[usize]| random(F16, shape);
    let (x, w) = (|| side(&[37, 128]), || side(&[128, 44]));
    let products = [
        ("ragged", [x(), w()]),
        ("whole", [side(&[32, 192]), side(&[192, 64]).transposed()]),
        ("one-step", [side(&[5, 64]), side(&[64, 4])]),
        ("vector", [side(&[128]), w()]),
        ("batch", [side(&[2, 3, 7, 128]), w()]),
        ("batch-permuted", [side(&[2, 7, 128]).stored_as(&[1, 0, 2]), w()]),
        ("repeated-row", [side(&[1, 128]).broadcast_to([9, 128]), w()]),
        ("transposed", [x().transposed(), w().strided()]),
        ("offset-1", [x().unaligned(), w().unaligned()]),
        ("nan-in-padding", [x().sliced(8), w().sliced(8)]),
        // Each has to reach its own row or column, and no other.
        ("nan-and-infinity", [x().with(36 * 128, f64::NAN), w().with(43, f64::INFINITY)]),
        ("no-rows", [side(&[0, 128]), w()]),
        ("deepest", [side(&[5, 16_384]), side(&[16_384, 8])].map(|side| side.whole(-2, 2))),
    ];
    for (name, inputs) in products {
        add(table, &format!("f16/{name}"), inputs).also_split(name == "ragged");
    }
    for [k, n] in [[72, 44], [128, 43], [0, 4], [64, 0], [16_448, 4]] {
        let inputs = [side(&[5, k]), side(&[k, n])].map(|side| side.whole(-2, 2));
        add(table, &format!("f16-unpacked/{k}x{n}"), inputs);
    }
    for dtype in [F32, F16, BF16] {
        add_layer(table, format!("{dtype}-layer/dense"), layer(dtype, [37, 128, 44]), Gelu, packed);
        let unpack = |x: &Tensors| PackedWeights::new(&x[0])?.to_tensor();
        let matrix = [random(dtype, [128, 44]).transposed()];
        table.computes(format!("{dtype}-layer/unpacked"), matrix, unpack, |x| x[0].exactly());
    }
    for dtype in [F16, BF16] {
        for sizes @ [m, ..] in [[21, 832, 108], [421, 192, 620]] {
            let [x, w, bias, residual] = layer(dtype, sizes);
            let inputs = [x.repeating(61), w.repeating(67), bias, residual];
            add_layer(table, format!("{dtype}-each-kernel-{m}/dense"), inputs, Relu, packed)
                .on_each_kernel()
                .slow_in_software(true);
        }
    }

    let refusals = [
        ("inner-sizes", [side(&[2, 64]), w()], "inner sizes differ: [2, 64] × [128, 44]"),
        ("types", [random(F32, [2, 128]), w()], "types differ"),
        ("rank", [x(), side(&[128])], "the weights have to be a matrix, and are [128]"),
        ("integers", [x(), random(I32, [128, 4])], "it takes floats"),
    ];
    for (name, inputs, message) in refusals {
        table.refuses(name, inputs, product, message);
    }
}
